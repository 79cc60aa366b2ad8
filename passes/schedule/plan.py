"""A function with its primitives replayed: each stage's nest, and the formulas after inlining.

Mistakes of form are refused here, as each primitive arrives. Whether the finished schedule keeps
the answer is for `legality.py`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.ir import Operation

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, NameAttr, location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import var
from cinn_dialects.dialects.schedule import PrimitiveOp, sequence_of
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.errors import ScheduleError, located, suggest
from cinn_dialects.passes.rewriting import erase
from cinn_dialects.passes.schedule.formula import Copier, Formula
from cinn_dialects.passes.schedule.layout import check_layout
from cinn_dialects.passes.schedule.nest import Accumulator, Nest, Prefetch, Site
from cinn_dialects.passes.schedule.reindexing import reindexed, transposed
from cinn_dialects.passes.schedule.tensorize import match_for, tensorize

MAX_INLINED_OPS = 200_000
# The primitives that rewrite a stage's formula, and leave its loops alone.
_OF_FORMULAS = ("reindex", "tensorize", "reverse_compute_inline")

Tensor = compute.InputOp | compute.StageOp


def stage_of(op: Operation) -> compute.StageOp:
    while not isinstance(op, compute.StageOp):
        parent = op.parent_op()
        assert parent is not None
        op = parent
    return op


class Plan:
    """The function that it is given is left as it is: formulas are rewritten in a copy."""

    def __init__(self, func: compute.FuncOp) -> None:
        self.func = func.clone()
        self.outputs = set(func.outputs.data)
        self.tensors = self.func.tensors
        self.nests = {stage.tensor.data: Nest.of(stage) for stage in self.func.stages}
        self.orderings: list[tuple[Nest, Nest, PrimitiveOp]] = []
        self.sharings: list[tuple[Nest, Nest, PrimitiveOp]] = []
        self._reads: dict[str, dict[compute.ReadOp, None]] = defaultdict(dict)
        self._inlined_ops = 0
        self._namers: dict[compute.StageOp, Namer] = {}
        self._record_reads(self.func)
        sequence = sequence_of(func)
        for op in sequence.primitives if sequence else ():
            self.apply(op)

    def _record_reads(self, root: Operation) -> None:
        for op in root.walk():
            if isinstance(op, compute.ReadOp):
                self._reads[op.tensor.data][op] = None

    def reads_of(self, tensor: str) -> list[compute.ReadOp]:
        """The reads of a tensor by stages that are still computed."""
        stages = ((op, stage_of(op).tensor.data) for op in self._reads[tensor])
        return [op for op, name in stages if name in self.outputs or not self.nests[name].inlined]

    def consumers(self, tensor: str) -> list[Nest]:
        names = dict.fromkeys(stage_of(op).tensor.data for op in self.reads_of(tensor))
        return [self.nests[name] for name in names if name != tensor]

    def is_recurrence(self, nest: Nest) -> bool:
        return any(stage_of(op) is nest.stage for op in self._reads[nest.name])

    def tensor(self, name: str) -> Tensor:
        if name not in self.tensors:
            raise ScheduleError(
                f"unknown tensor {name}", help=suggest(name, self.tensors, "tensors")
            )
        return self.tensors[name]

    def nest(self, name: str) -> Nest:
        if isinstance(self.tensor(name), compute.InputOp):
            raise ScheduleError(
                f"{name} is an input, so it has no loops to schedule",
                help=f"{name}.cache_read() makes a copy of it that has.",
            )
        if self.nests[name].inlined and name not in self.outputs:
            raise ScheduleError(f"{name} was inlined, so it has no loops any more")
        return self.nests[name]

    def apply(self, op: PrimitiveOp) -> None:
        with located(location_of(op)):
            if problem := op.problem():
                raise ScheduleError(f"{op.primitive()} {problem}")
            if op.primitive() == "cache_read":
                return self._cache_read(op, *op.arguments.data)
            nest = self.nest(op.stage.data)
            kinds = op.PARAMETERS.values()
            arguments: list[Any] = []
            owner = nest
            for kind, value in zip(kinds, op.arguments.data):
                # A loop that follows a stage is one of that stage's.
                if kind == "stage":
                    arguments.append(owner := self.nest(str(value)))
                elif kind == "loops" and isinstance(value, tuple):
                    arguments.append([owner.find(name) for name in value])
                else:
                    arguments.append(owner.find(value) if "loop" in kind and value else value)
            getattr(self, f"_{op.primitive()}")(nest, op, *arguments)
            nest.history.append(op)

    def _split(self, nest: Nest, op: PrimitiveOp, loop: Any, factor: int, tail: str) -> None:
        nest.split(loop, factor, tail, op.names.data, op)

    def _split_outer(self, nest: Nest, op: PrimitiveOp, loop: Any, parts: int, tail: str) -> None:
        nest.split(loop, parts, tail, op.names.data, op, "split_outer")

    def _tile(self, nest: Nest, op: PrimitiveOp, first: Any, second: Any, *rest: Any) -> None:
        if first is second:
            raise ScheduleError("tile needs two different loops")
        names, tail = op.names.data, rest[2]
        first_outer, first_inner = nest.split(first, rest[0], tail, names[0::2], op)
        second_outer, second_inner = nest.split(second, rest[1], tail, names[1::2], op)
        nest.reorder([first_outer, second_outer, first_inner, second_inner])

    def _fuse(self, nest: Nest, op: PrimitiveOp, loops: Any) -> None:
        nest.fuse(loops, op.names.data[0], op)

    def _reorder(self, nest: Nest, op: PrimitiveOp, loops: Any) -> None:
        nest.reorder(loops)

    def _skew(self, nest: Nest, op: PrimitiveOp, outer: Any, inner: Any, factor: int) -> None:
        nest.skew(outer, inner, factor, op.names.data[0], op)

    def _unroll(self, nest: Nest, op: PrimitiveOp, loop: Any) -> None:
        loop.kind = "unroll"

    def _vectorize(self, nest: Nest, op: PrimitiveOp, loop: Any) -> None:
        loop.kind = "vector"

    def _parallel(self, nest: Nest, op: PrimitiveOp, loop: Any) -> None:
        loop.kind = "parallel"

    def _tensorize(self, nest: Nest, op: PrimitiveOp, loop: Any, intrinsic: str) -> None:
        match = match_for(nest.stage, loop.name if loop in nest.roots else None, intrinsic)
        for read in nest.stage.reads:
            del self._reads[read.tensor.data][read]
        for words in tensorize(match, op.names.data):
            self.add_stage(words, nest.stage).history.append(op)
        self._record_reads(nest.stage)

    def _reindex(self, nest: Nest, op: PrimitiveOp, tensor: str, axes: Any) -> None:
        copy = reindexed(nest, self.tensor(tensor), axes, op.names.data[0])
        self.add_stage(copy, nest.stage).history.append(op)
        self.redirect([r for r in nest.stage.reads if r.tensor.data == tensor], copy.tensor.data)

    def _transpose(self, nest: Nest, op: PrimitiveOp, axes: Any) -> None:
        if self.is_recurrence(nest):
            raise ScheduleError(
                f"cannot transpose {nest.name}, which reads its own earlier elements"
            )
        shaped = any(each.primitive() not in _OF_FORMULAS for each in nest.history)
        sites = (site for n in self.nests.values() for site in (n.site, n.storage_site) if site)
        if shaped or any(site.host is nest for site in sites):
            raise ScheduleError(f"cannot transpose {nest.name} once it has a schedule")
        inner = transposed(nest.stage, axes, op.names.data[0])
        self.add_stage(inner, nest.stage).history.append(op)
        self._record_reads(nest.stage)
        nest.reduction, nest.loops = None, [loop for loop in nest.roots if not loop.reduces]
        nest.roots = list(nest.loops)

    def _compute_at(self, nest: Nest, op: PrimitiveOp, host: Nest, loop: Any) -> None:
        inside: Nest | None = host
        while inside is not None and inside is not nest:
            inside = inside.site.host if inside.site else None
        if inside is nest:
            where = "itself" if host is nest else f"{host.name}, which is inside {nest.name}"
            raise ScheduleError(f"cannot compute {nest.name} inside {where}")
        nest.site = Site(host, loop, op)

    _reverse_compute_at = _compute_at_schedule = _compute_at

    def _store_at(self, nest: Nest, op: PrimitiveOp, host: Nest, loop: Any) -> None:
        nest.storage_site = Site(host, loop, op)

    def _cache_write(self, nest: Nest, op: PrimitiveOp, loop: Any) -> None:
        nest.accumulators.append(Accumulator(loop, None, op))

    def _rfactor(self, nest: Nest, op: PrimitiveOp, loop: Any, at: Any) -> None:
        if not loop.reduces:
            reducing = ", ".join(each.name for each in nest.loops if each.reduces)
            raise ScheduleError(
                f"cannot rfactor {loop.name}, which is not a reduction loop of {nest.name}",
                help=f"its reduction loops are {reducing}." if reducing else "it has no reduction.",
            )
        nest.accumulators.append(Accumulator(at, loop, op))

    def _transform_layout(self, nest: Nest, op: PrimitiveOp, layout: Any) -> None:
        check_layout(layout, nest.name, len(nest.stage.shape))
        nest.layout = layout

    def _prefetch(self, nest: Nest, op: PrimitiveOp, tensor: str, loop: Any, distance: int) -> None:
        self.tensor(tensor)
        nest.prefetches.append(Prefetch(tensor, loop, distance, op))

    def _copy_transform(self, nest: Nest, op: PrimitiveOp, other: Nest) -> None:
        nest.copy_transform(other)

    def _share_buffer_with(self, nest: Nest, op: PrimitiveOp, other: Nest) -> None:
        self.sharings.append((other, nest, op))

    def _ctrl_depend(self, nest: Nest, op: PrimitiveOp, other: Nest) -> None:
        self.orderings.append((other, nest, op))

    def _compute_inline(self, nest: Nest, op: PrimitiveOp) -> None:
        if self.is_recurrence(nest):
            raise ScheduleError(f"cannot inline {nest.name}, which reads its own earlier elements")
        self._inline(nest)

    def _inline(self, nest: Nest) -> None:
        formula, size = Formula(nest.stage, None), sum(1 for _ in nest.stage.walk())
        for read in self._without_twins(self.reads_of(nest.name)):
            self._inlined_ops += size
            if self._inlined_ops > MAX_INLINED_OPS:
                raise ScheduleError(
                    f"inlining {nest.name} passes the limit of"
                    f" {MAX_INLINED_OPS} inlined operations",
                    help="use compute_at for a stage that is read in several places.",
                )
            consumer, before = stage_of(read), read.prev_op
            if consumer not in self._namers:
                self._namers[consumer] = Namer(variables_in(consumer) | set(self.func.sizes.data))
            axes = dict(zip(nest.stage.inner_variables(), read.subscripts.data))
            copier = Copier(formula, Builder(read), axes, self._namers[consumer])
            read.result.replace_all_uses_with(copier.value(formula.result))
            new = read.prev_op
            while new is not before and new is not None:
                self._record_reads(new)
                new = new.prev_op
            del self._reads[nest.name][read]
            erase(read)
        nest.inlined = True

    def _without_twins(self, reads: list[compute.ReadOp]) -> list[compute.ReadOp]:
        """Merges equal reads in one block, so that a formula is not copied twice."""
        firsts: dict[object, compute.ReadOp] = {}
        for read in reads:
            first = firsts.setdefault(key := (read.parent, read.subscripts), read)
            if first is not read:
                firsts[key], twin = (
                    (first, read) if first.is_before_in_block(read) else (read, first)
                )
                twin.result.replace_all_uses_with(firsts[key].result)
                del self._reads[twin.tensor.data][twin]
                erase(twin)
        return list(firsts.values())

    def _reverse_compute_inline(self, nest: Nest, op: PrimitiveOp) -> None:
        producer = self.elementwise_producer(nest)
        if producer is None:
            raise ScheduleError(
                f"cannot fold {nest.name} into a producer",
                help=f"{nest.name} must have no reduction, and be the only reader of a stage of its"
                " own shape that is not an output, at its own indices."
                " Otherwise use compute_inline on the producer.",
            )
        if (
            nest.steps
            or nest.site
            or any(n.site and n.site.host is nest for n in self.nests.values())
        ):
            raise ScheduleError(
                f"cannot fold {nest.name} into {producer.name} once it has a schedule"
            )
        # The producer's ops stay as they are, so that its loops still name their axes.
        stage, result = producer.stage, producer.stage.body.block.last_op
        assert isinstance(result, compute.YieldOp)
        axes = dict(zip(nest.stage.inner_variables(), map(var, stage.inner_variables())))
        formula = Formula(nest.stage, None)
        copier = Copier(formula, Builder(result), axes, Namer(variables_in(stage)))
        copier.copies.update(dict.fromkeys(self.reads_of(producer.name), result.operands[0]))
        result.operands[0] = copier.value(formula.result)
        for read in nest.stage.reads:
            del self._reads[read.tensor.data][read]
        self._record_reads(stage)
        self._namers.pop(stage, None)
        del self.nests[producer.name], self.tensors[producer.name]
        for key in ("tensor", "element", "buffer"):
            stage.properties.pop(key, None)
            stage.properties |= {k: v for k, v in nest.stage.properties.items() if k == key}
        stage.detach()
        self.func.body.block.insert_op_before(stage, nest.stage)
        erase(nest.stage)
        self.nests[producer.name], self.tensors[producer.name] = producer, stage
        producer.history.append(op)
        for pairs in (self.orderings, self.sharings):
            pairs[:] = [
                (producer if a is nest else a, producer if b is nest else b, o) for a, b, o in pairs
            ]

    def elementwise_producer(self, nest: Nest) -> Nest | None:
        """A stage that only this one reads, element for element; a reduction if there is one."""
        if nest.reduction or self.is_recurrence(nest):
            return None
        own = tuple(map(var, nest.stage.inner_variables()))
        found = []
        for name in dict.fromkeys(read.tensor.data for read in nest.stage.reads):
            producer, reads = self.nests.get(name), self.reads_of(name)
            plain = producer and not producer.stage.buffer and name not in self.outputs
            aligned = all(r.subscripts.data == own and stage_of(r) is nest.stage for r in reads)
            if producer and plain and aligned and producer.stage.shape == nest.stage.shape:
                found.append(producer)
        return max(reversed(found), key=lambda each: each.reduction is not None, default=None)

    def _cache_read(self, op: PrimitiveOp, readers: Any, layout: Any, along: Any) -> None:
        source, name = self.tensor(op.stage.data), op.names.data[0]
        tensor = source.tensor.data
        if isinstance(source, compute.StageOp):
            self.nest(tensor)
        wanted = [self.nest(reader) for reader in readers] or self.consumers(tensor)
        for reader in wanted:
            if reader not in self.consumers(tensor):
                raise ScheduleError(
                    f"{tensor} cannot read a copy of itself"
                    if reader.name == tensor
                    else f"{reader.name} does not read {tensor}",
                    help=suggest(
                        "", (n.name for n in self.consumers(tensor)), f"readers of {tensor}"
                    ),
                )
        if not wanted:
            raise ScheduleError(f"no stage reads {tensor}")
        stages = [reader.stage for reader in wanted]
        reads = [read for read in self.reads_of(tensor) if stage_of(read) in stages]
        reads = [
            r for r in reads if along is None or any(along in s.vars for s in r.subscripts.data)
        ]
        if not reads:
            raise ScheduleError(f"no read of {tensor} moves with an axis {along}")
        namer = Namer(self.func.sizes.data)
        axes = [
            Axis(namer.fresh(s.atom.name if s.atom and s.atom.name else f"i{axis}"), extent)
            for axis, (s, extent) in enumerate(zip(reads[0].subscripts.data, source.shape))
        ]
        copy = compute.StageOp(name, AxesAttr(tuple(axes)), source.dtype)
        build = Builder(copy.body.block, op.location)
        build.yield_(build.read(tensor, [var(axis.name) for axis in axes], source.dtype))
        copy.location = op.location
        if layout:
            check_layout(layout, name, len(axes))
        first = next(stage for stage in self.func.stages if stage in stages)
        self.add_stage(copy, first).layout = layout
        self.nests[name].history.append(op)
        self.redirect(reads, name)

    def add_stage(self, stage: compute.StageOp, before: Operation) -> Nest:
        name = stage.tensor.data
        if name in self.tensors:
            raise ScheduleError(f"there is already a tensor {name}", help="choose another name.")
        self.func.body.block.insert_op_before(stage, before)
        self.tensors[name], self.nests[name] = stage, Nest.of(stage)
        self._record_reads(stage)
        return self.nests[name]

    def redirect(self, reads: Iterable[compute.ReadOp], tensor: str) -> None:
        for read in reads:
            del self._reads[read.tensor.data][read]
            read.tensor = NameAttr(tensor)
            self._reads[tensor][read] = None

    def live_nests(self) -> Sequence[Nest]:
        """The stages that an output needs, producers first."""
        needed, nests = set(self.outputs), []
        bound = {self.nests[name].stage.buffer for name in self.outputs} - {None}
        for stage in reversed(self.func.stages):
            nest = self.nests[stage.tensor.data]
            if nest.name in needed or (stage.buffer in bound and not nest.inlined):
                nests.append(nest)
                needed.update(read.tensor.data for read in stage.reads)
        return nests[::-1]
