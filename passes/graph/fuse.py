"""Groups instructs that should become one function, going by how their formulas read.

Any group is right, since the scheduler decides inside it what to store. A group pays if it saves a
trip to memory: a contraction takes the elementwise work that follows it, and other instructs join
the one group that uses them.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from xdsl.dialects.builtin import IntAttr
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops, mir
from cinn_dialects.dialects.index import var
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.passes.graph.editing import is_view, meaning_of, operator_of
from cinn_dialects.passes.graph.kernels import present_function, schedule_of
from cinn_dialects.passes.graph.relayout import is_recurrence
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.target import Target

_MOST_STAGES = 40


class _Access(NamedTuple):
    """`alone` is for what has no kernel, or a schedule or an order of its own."""

    kind: Literal["map", "reduction", "contraction", "alone"]
    stages: int = 0
    # The operands of which each element of the result needs only the element in its own place.
    pointwise: tuple[int, ...] = ()


def _access(op: mir.InstructOp, target: Target) -> _Access:
    if is_view(op) or schedule_of(op):
        return _Access("alone")
    func = present_function(op, target)
    if any(is_recurrence(stage) or stage.buffer for stage in func.stages):
        return _Access("alone")
    if any(isinstance(each, compute.ReduceOp) for each in func.walk()):
        plan = Plan(func)
        heavy = any(Work(plan, nest, target).is_contraction for nest in plan.live_nests())
        return _Access("contraction" if heavy else "reduction", len(func.stages))
    tensors, scattered = func.tensors, set()
    for stage in reversed(func.stages):
        for read in stage.reads:
            # Further axes hold the parts of one element, as those of a complex number.
            in_place = tensors[read.tensor.data].shape[: len(stage.shape)] == stage.shape and all(
                subscript == var(axis.name) or axis.extent == 1
                for subscript, axis in zip(read.subscripts.data, stage.axes.data)
            )
            if not in_place or stage.tensor.data in scattered:
                scattered.add(read.tensor.data)
    pointwise = (n for n, each in enumerate(func.inputs) if each.tensor.data not in scattered)
    return _Access("map", len(func.stages), tuple(pointwise) if len(op.results) == 1 else ())


@dataclass(eq=False)
class _Group:
    stages: int = 0
    kinds: set[str] = field(default_factory=set)
    # The members whose result reaches the group's own element by element.
    tail: set[mir.InstructOp] = field(default_factory=set)


class _Fuser:
    def __init__(self, graph: mir.GraphOp) -> None:
        target, alike = loops.target_of(graph), dict[Hashable, _Access]()
        self.access: dict[object, _Access] = {}
        # The contractions, and the maps that could be their epilogues.
        self.heavy: set[object] = set()
        for op in graph.instructs:
            if (key := meaning_of(op)) not in alike:
                alike[key] = _access(op, target)
            access = self.access[op] = alike[key]
            follows = any(op.operands[n].owner in self.heavy for n in access.pointwise)
            self.heavy.update([op] if follows or access.kind == "contraction" else [])
        self.groups: dict[object, _Group] = {}
        for op in reversed(graph.instructs):
            self._place(op)

    def _place(self, op: mir.InstructOp) -> None:
        access, uses = self.access[op], [use for result in op.results for use in result.uses]
        homes = {self.groups.get(use.operation) for use in uses}
        group, in_tail = homes.pop() if len(homes) == 1 else None, True
        if group:
            in_tail = all(
                use.operation in group.tail and use.index in self.access[use.operation].pointwise
                for use in uses
            )
        if not group or not self._joins(op, group, in_tail):
            group, in_tail = _Group(), True
        self.groups[op] = group
        group.stages += access.stages
        group.kinds.add(access.kind)
        group.tail.update([op] if in_tail else [])

    def _joins(self, op: mir.InstructOp, group: _Group, in_tail: bool) -> bool:
        access = self.access[op]
        if "alone" in (access.kind, *group.kinds) or group.stages + access.stages > _MOST_STAGES:
            return False
        if access.kind == "contraction":
            return in_tail and group.kinds == {"map"}
        if access.kind == "reduction":
            return "contraction" not in group.kinds
        return in_tail or op not in self.heavy


def _copy_literals(graph: mir.GraphOp) -> None:
    """Each user of a `full` gets its own, so that it is a literal in every function."""
    editor = Editor(graph)
    for op in (op for op in graph.instructs if operator_of(op) == "full"):
        for use in list(op.results[0].uses)[1:]:
            copy = editor.at(use.operation).one("full", [], op.names.data[0], **op.attrs)
            mir.retype(copy, mir.type_of(op.results[0]))
            copy.owner.kernels = op.kernels  # type: ignore[union-attr]
            use.operation.operands[use.index] = copy


class Fuse(Pattern[mir.GraphOp]):
    matches = mir.GraphOp

    def rewrite(self, op: mir.GraphOp, rewriter: PatternRewriter) -> None:
        if any(each.group is not None for each in op.instructs):
            return
        _copy_literals(op)
        groups = _Fuser(op).groups
        numbers = {group: n for n, group in enumerate(reversed(dict.fromkeys(groups.values())))}
        for each in op.instructs:
            each.group = IntAttr(numbers[groups[each]])


@dataclass(frozen=True)
class FusePass(PatternPass):
    """Gives one group to the instructs that are to be one function. A graph with groups is left."""

    name = "cinn-fuse"

    def patterns(self) -> list[RewritePattern]:
        return [Fuse()]
