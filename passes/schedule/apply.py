"""Lowers each `compute.func` to a `loops.func` under its schedule, once that is proved legal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import NameAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import DType
from cinn_dialects.dialects.index import ZERO, Index, product
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.loops.partition import peel_marked
from cinn_dialects.passes.loops.simplify import simplify
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.layout import Storage
from cinn_dialects.passes.schedule.legality import Prover
from cinn_dialects.passes.schedule.ordering import Ordering
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.placement import Placer
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.schedule.prefetch import Prefetcher
from cinn_dialects.passes.schedule.ranges import Range
from cinn_dialects.passes.schedule.recurrences import fold_steps
from cinn_dialects.passes.schedule.statements import Body, StageBuilder

REGISTER_BYTES = 2048
MAX_DEPTH = 80
# A function that carries this attribute was lowered without its proof, and may only be printed.
UNPROVED = "unproved"


class LoopTree:
    """Builds the function: its buffers, and the stages in their places."""

    def __init__(self, source: compute.FuncOp, verify: bool) -> None:
        self.plan = plan = Plan(source)
        ordering = Ordering(plan)
        sharing = {nest for group in ordering.sharings for nest in group.writers}
        self.stages = Placer(plan, loops.target_of(source), sharing).place_all()
        self.bodies = ordering.bodies(self.stages)
        if verify:
            Prover(plan, self.stages, ordering).prove()
        for nest, placed in self.stages.items():
            private = nest.name not in plan.outputs and nest not in sharing
            if private and placed.parent is None and plan.is_recurrence(nest):
                fold_steps(placed, plan, self.stages)
        self.buffer_of: dict[str, str] = {}
        for group in ordering.sharings:
            names = [nest.name for nest in group.writers]
            buffer = next((name for name in names if name in plan.outputs), names[0])
            self.buffer_of |= {name: buffer for name in names if name != buffer}
        self.storage = {placed.name: placed.storage for placed in self.stages.values()}
        for op in plan.func.inputs:
            self.storage[op.tensor.data] = Storage(op.tensor.data, [ZERO] * len(op.shape), op.shape)
        self.buffers = Namer(plan.tensors)
        self.variables = Namer(source.sizes.data)
        self.prefetchers: dict[Range | None, list[Prefetcher]] = {}
        self.stored_in: dict[Range | None, list[Placed]] = {}
        for placed in self.stages.values():
            if len(placed.path) > MAX_DEPTH:
                message = (
                    f"{placed.name} is {len(placed.path)} loops deep, and the limit is {MAX_DEPTH}"
                )
                raise ScheduleError(message, location_of(placed.nest.stage))
            self.variables.taken.update(each.variable for each in placed.ranges)
            for prefetch in placed.nest.prefetches:
                prefetcher = Prefetcher(plan, list(self.stages.values()), placed, prefetch)
                self.prefetchers.setdefault(prefetcher.loop, []).append(prefetcher)
            around = placed.context[: placed.storage_depth]
            self.stored_in.setdefault(around[-1] if around else None, []).append(placed)

    def build(self) -> loops.FuncOp:
        source = self.plan.func
        outputs = [self.buffer_of.get(name, name) for name in source.outputs.data]
        func = loops.FuncOp(source.sym_name.data, source.sizes.data, outputs)
        build = Builder(func.body.block)
        arguments: list[tuple[loops.Space, compute.InputOp | compute.StageOp]]
        arguments = [("input", op) for op in source.inputs]
        arguments += [("output", self.plan.tensors[name]) for name in dict.fromkeys(outputs)]
        for space, tensor in arguments:
            build.location = tensor.location
            build.insert(loops.BufferOp(space, tensor.tensor.data, tensor.shape, tensor.dtype))
        func.body.block.add_ops(
            op.clone() for op in source.body.ops if isinstance(op, compute.RefuseOp)
        )
        self.body(build, None, None, lambda _: None)
        for op in func.walk() if self.buffer_of else ():
            if isinstance(op, loops.AccessOp) and op.buffer.data in self.buffer_of:
                # The tensor's own name stays beside the buffer's, for people to read.
                op.attributes["tensor"] = op.buffer
                op.buffer = NameAttr(self.buffer_of[op.buffer.data])
        return func

    def allocate(
        self,
        build: Builder,
        name: str,
        shape: Sequence[Index],
        dtype: DType,
        around: Sequence[Range],
    ) -> loops.BufferOp:
        return self._declare(build, self.buffers.fresh(name), shape, dtype, around)

    def _declare(
        self,
        build: Builder,
        name: str,
        shape: Sequence[Index],
        dtype: DType,
        around: Sequence[Range],
    ) -> loops.BufferOp:
        space: loops.Space = (
            "thread" if any(r.loop.kind == "parallel" for r in around) else "shared"
        )
        if (
            not any(extent.terms for extent in shape)
            and product(shape).const * dtype.bytes <= REGISTER_BYTES
        ):
            space = "register"
        return build.insert(loops.BufferOp(space, name, shape, dtype))

    def has_guests(self, loop: Range) -> bool:
        return len(self.bodies[loop]) > 1 or loop in self.stored_in or loop in self.prefetchers

    def body(self, build: Builder, loop: Range | None, owner: Placed | None, rest: Body) -> None:
        """Fills a loop with the stages that were placed in it and the rest of its owner."""
        for placed in self.stored_in.get(loop, ()):
            if placed.name not in self.buffer_of and placed.name not in self.plan.outputs:
                build.location = placed.nest.stage.location
                around = placed.context[: placed.storage_depth]
                self._declare(
                    build, placed.name, placed.storage.shape, placed.nest.stage.dtype, around
                )
        for prefetcher in self.prefetchers.get(loop, ()):
            prefetcher.build(Builder(build.at, build.location), self)
        for member in self.bodies[loop]:
            # Each gets a builder of its own, so that no load is reused after another's stores.
            if member is owner:
                rest(Builder(build.at, member.nest.stage.location))
            else:
                StageBuilder(member, self).build(Builder(build.at))


@dataclass
class ApplySchedule(Pattern[compute.FuncOp]):
    matches = compute.FuncOp
    verify: bool = True

    def rewrite(self, op: compute.FuncOp, rewriter: PatternRewriter) -> None:
        func = LoopTree(op, self.verify).build()
        if not self.verify:
            func.attributes[UNPROVED] = UnitAttr()
        if sequence := sequence_of(op):
            rewriter.erase(sequence)
        rewriter.replace(op, func)
        simplify(func)
        peel_marked(func)


@dataclass(frozen=True)
class ApplySchedulePass(PatternPass):
    """Proves each function's schedule and builds its loops. With no schedule, the plain nests."""

    name = "cinn-apply-schedule"
    verify: bool = True

    def patterns(self) -> list[RewritePattern]:
        return [ApplySchedule(self.verify)]
