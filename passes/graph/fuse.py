"""Groups instructs that should become one function, going by how their formulas read.

Any group is right, since the scheduler decides inside it what to store. A group pays if it saves a
trip to memory: a contraction takes the elementwise work that follows it, and other instructs join
the one group that uses them. Layers whose tensors outgrow the caches are then chained, so that they
run row by row.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from xdsl.dialects.builtin import IntAttr
from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops, mir
from cinn_dialects.dialects.index import ONE, var
from cinn_dialects.dialects.places import PLAIN
from cinn_dialects.ops.instructs import Editor
from cinn_dialects.passes.graph.editing import is_view, meaning_of, operator_of
from cinn_dialects.passes.graph.kernels import is_weight, present_function, schedule_of
from cinn_dialects.passes.graph.relayout import is_recurrence
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.target import Target

_MOST_STAGES, _MOST_LAYERS = 40, 4
# For each thread, which computes again the rows at the start of its share.
_FEWEST_ROWS = 8


class _Access(NamedTuple):
    """`alone` is for what has no kernel, or a schedule or an order of its own."""

    kind: Literal["map", "reduction", "contraction", "alone"]
    stages: int = 0
    # The operands of which each element of the result needs only the element in its own place.
    pointwise: tuple[int, ...] = ()
    # Whether it is one reduction that makes an image, whose rows are its outermost axis.
    by_rows: bool = False


def _access(op: mir.InstructOp, target: Target) -> _Access:
    if is_view(op) or schedule_of(op):
        return _Access("alone")
    func = present_function(op, target)
    if any(is_recurrence(stage) or stage.buffer for stage in func.stages):
        return _Access("alone")
    if any(isinstance(each, compute.ReduceOp) for each in func.walk()):
        plan = Plan(func)
        heavy = any(Work(plan, nest, target).is_contraction for nest in plan.live_nests())
        result, sums = mir.type_of(op.results[0]), [n for n in plan.live_nests() if n.reduction]
        rows = result.shape[result.layout.order[1]] if result.layout.order[1:2] == (2,) else ONE
        by_rows = len(sums) == 1 and typical(rows) >= _FEWEST_ROWS * target.threads
        return _Access("contraction" if heavy else "reduction", len(func.stages), (), by_rows)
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


def _bytes(type: mir.Type) -> int:
    return typical(type.elements) * type.dtype.bytes


class _Fuser:
    def __init__(self, graph: mir.GraphOp) -> None:
        target, alike = loops.target_of(graph), dict[Hashable, _Access]()
        self.access: dict[object, _Access] = {}
        # The contractions, and the maps that could be their epilogues.
        self.heavy: set[object] = set()
        for op in graph.instructs:
            if (key := meaning_of(op)) not in alike:
                alike[key] = _access(op, target)
            self.access[op] = alike[key]
        for op in graph.instructs:
            access = self.access[op]
            follows = any(self._could_follow(op.operands[n]) for n in access.pointwise)
            self.heavy.update([op] if follows or access.kind == "contraction" else [])
        self.groups: dict[object, _Group] = {}
        for op in reversed(graph.instructs):
            self._place(op)
        self._chain(graph, target)

    def _could_follow(self, value: SSAValue) -> bool:
        """A tensor that a reduction reads too is stored in any case."""
        users = (self.access[use.operation] for use in value.uses if use.operation in self.access)
        return value.owner in self.heavy and all(each.kind == "map" for each in users)

    def _chain(self, graph: mir.GraphOp, target: Target) -> None:
        members: dict[_Group, list[mir.InstructOp]] = defaultdict(list)
        for op in graph.instructs:
            members[self.groups[op]].append(op)
        for op in graph.instructs:
            own, homes = (
                self.groups[op],
                {self.groups.get(use.operation) for use in op.results[0].uses},
            )
            if op is not members[own][-1] or len(op.results) > 1 or len(homes) != 1:
                continue
            if (reader := homes.pop()) and self._pays(members[own], members[reader], target):
                self.groups |= dict.fromkeys(members[own], reader)
                members[reader] = members[own] + members[reader]

    def _pays(
        self, first: list[mir.InstructOp], second: list[mir.InstructOp], target: Target
    ) -> bool:
        """Whether both work by rows, with weights that stay in cache, on tensors that do not."""
        if any(all(self.access[op].kind == "map" for op in side) for side in (first, second)):
            return False
        ops = first + second
        layers = [op for op in ops if self.access[op].kind != "map"]
        weights = {value for op in ops for value in op.operands if is_weight(value)}
        between = mir.type_of(first[-1].results[0])
        # Layers such as attention's have the same rows, and make them long only in between.
        rows = {mir.type_of(op.results[0]).shape[:-1] for op in layers}
        alike = rows == {between.shape[:-1]} and len(between.shape) > 2 and between.layout == PLAIN
        alike &= all(self.access[op].kind != "alone" for op in layers)
        alike &= not any(map(is_weight, (v for op in layers for v in op.operands)))
        is_large = _bytes(between) > target.l2 * target.threads // (8 if alike else 2)
        return (
            (alike or all(self.access[op].by_rows for op in layers))
            and len(layers) <= _MOST_LAYERS
            and sum(self.access[op].stages for op in ops) <= _MOST_STAGES
            and is_large
            and sum(_bytes(mir.type_of(value)) for value in weights) <= target.l2 // 4
        )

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
