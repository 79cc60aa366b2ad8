"""The passes that turn the options of a build into IR: its target, and its choice of schedule."""

from __future__ import annotations

from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.schedule import SequenceOp, sequence_of
from cinn_dialects.errors import ArgumentError
from cinn_dialects.passes.pipelines import position_after, progress
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.target import Target


@dataclass(frozen=True)
class SetTargetPass(ModulePass):
    """Sets `loops.target`. What is not given stays as it was saved, or is this machine's."""

    name = "cinn-set-target"
    isa: str | None = None
    threads: int | None = None
    l1: int | None = None
    l2: int | None = None
    dots: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        self._changed(Target())

    def _changed(self, target: Target) -> Target:
        return replace(target, **{k: value for k, value in vars(self).items() if value is not None})

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        saved = op.attributes.get(loops.TargetAttr.name)
        old = saved.data if isinstance(saved, loops.TargetAttr) else Target.host(self.isa)
        new = self._changed(old)
        if new.isa != old.isa and progress(op, "c") > position_after("after-loops", "c"):
            raise ArgumentError(
                f"this IR has vectors for {old.isa}, so it cannot be compiled for {new.isa}",
                help="choose the instruction set before it is vectorised.",
            )
        op.attributes[loops.TargetAttr.name] = loops.TargetAttr(new)


class DropSchedule(Pattern[compute.FuncOp]):
    matches = compute.FuncOp

    def rewrite(self, op: compute.FuncOp, rewriter: PatternRewriter) -> None:
        # An empty schedule stays, or else the function would be given an automatic one.
        sequence = sequence_of(op) or rewriter.insert(
            SequenceOp(op.sym_name.data), InsertPoint.after(op)
        )
        stages = {stage.tensor.data for stage in op.stages}
        for each in sequence.primitives:
            named = [each.stage.data, *each.arguments.data]
            if each.primitive() != "ctrl_depend" or not stages.issuperset(named):
                rewriter.erase(each)


@dataclass(frozen=True)
class DropSchedulePass(PatternPass):
    """Leaves each function its plain nests, and the orderings that say what a buffer ends as."""

    name = "cinn-drop-schedule"

    def patterns(self) -> list[RewritePattern]:
        return [DropSchedule()]
