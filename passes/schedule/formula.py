"""Reading and copying the ops of a stage's formula."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

from xdsl.ir import Block, Operation, Region, SSAValue

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import (
    AxesAttr,
    Axis,
    HoldsIndices,
    indices_in,
)
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import BOOL, dtype_of
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.dialects.scoping import Namer


def own_reduction(stage: compute.StageOp) -> compute.ReduceOp | None:
    """The reduction whose axes are loops of the stage: its last, unless data sets the extents."""
    data = {op.variable.data for op in stage.body.ops if isinstance(op, compute.LetOp)}
    for op in reversed(stage.body.block.ops):
        if isinstance(op, compute.ReduceOp):
            return None if any(extent.vars & data for extent in op.axes.indices()) else op
    return None


class ScatterKey(NamedTuple):
    """A filter's test that `value`, which is data, equals `place`, which moves with `axis`."""

    value: SSAValue
    place: Index
    axis: str


class Formula:
    """A stage's ops, and what each needs: the ops that give its operands and its variables."""

    def __init__(self, stage: compute.StageOp, reduction: compute.ReduceOp | None) -> None:
        self.stage = stage
        self.reduction = reduction
        self.result = compute.yielded(stage.body)
        self._order = {op: number for number, op in enumerate(stage.walk())}
        self._needs: dict[Operation, set[Operation]] = {}
        self._scan(stage.body.block, {})

    def _scan(self, block: Block, lets: Mapping[str, Operation]) -> set[Operation]:
        """Records the needs of a block's ops, and gives those that lie outside it."""
        lets, outside = dict(lets), set()
        for op in block.ops:
            needs = {operand.owner for operand in op.operands}
            needs.update(lets[n] for index in indices_in(op) for n in index.vars if n in lets)
            for inner in (inner for region in op.regions for inner in region.blocks):
                needs |= self._scan(inner, lets)
            self._needs[op] = {need for need in needs if isinstance(need, Operation)}
            outside |= {need for need in self._needs[op] if need.parent is not block}
            if isinstance(op, compute.LetOp):
                lets[op.variable.data] = op
        return outside

    def needs(self, op: Operation) -> set[Operation]:
        return self._needs[op]

    def slice(self, value: SSAValue, done: Iterable[Operation] = ()) -> list[Operation]:
        """The ops that compute a value, in order, apart from those that are `done`."""
        assert isinstance(value.owner, Operation)
        known = done if isinstance(done, ChainMap | set) else set(done)
        found, stack = set(), [value.owner]
        while stack:
            if (op := stack.pop()) not in found and op not in known:
                found.add(op)
                stack += self._needs[op]
        return sorted(found, key=self._order.__getitem__)

    def _reads_for(self, values: Iterable[SSAValue]) -> list[compute.ReadOp]:
        done = [self.reduction] if self.reduction else []
        ops = (op for value in values for top in self.slice(value, done) for op in top.walk())
        return list(dict.fromkeys(op for op in ops if isinstance(op, compute.ReadOp)))

    @cached_property
    def term_reads(self) -> list[compute.ReadOp]:
        """The reads of the reduction's term and filter."""
        regions = self.reduction.regions if self.reduction else ()
        return self._reads_for(compute.yielded(region) for region in regions if region.blocks)

    @cached_property
    def result_reads(self) -> list[compute.ReadOp]:
        """The reads that come after the reduction, or all of them if there is none."""
        return self._reads_for([self.result])

    @cached_property
    def filters(self) -> list[SSAValue]:
        """The parts of the reduction's filter. Each is tested only if those before it hold."""
        filtered = self.reduction and self.reduction.filter.blocks
        stack = [compute.yielded(self.reduction.filter)] if self.reduction and filtered else []
        parts = []
        while stack:
            op = (value := stack.pop()).owner
            if isinstance(op, compute.IfOp) and constant_of(compute.yielded(op.otherwise)) is False:
                stack += [compute.yielded(op.then), op.condition]
            elif isinstance(op, Operation) and operation_of(op) == "and":
                stack += reversed(op.operands)
            else:
                parts.append(value)
        return parts

    @cached_property
    def scatter_keys(self) -> dict[SSAValue, ScatterKey]:
        """The filters that name the one place along an axis to which a term goes."""
        keys: dict[SSAValue, ScatterKey] = {}
        used: set[str] = set()
        for extent in self.reduction.axes.indices() if self.reduction else ():
            used |= extent.vars
        for part in self.filters:
            op = part.owner
            if isinstance(op, Operation) and operation_of(op) == "eq":
                for value, other in (op.operands, op.operands[::-1]):
                    if key := self._scatter_key(value, other, used | self.variables(value)):
                        keys[part] = key
            used |= self.variables(part)
        return keys

    def variables(self, value: SSAValue) -> set[str]:
        """The index variables on which a value depends."""
        ops = (op for top in self.slice(value) for op in top.walk())
        return {name for op in ops for index in indices_in(op) for name in index.vars}

    def _scatter_key(self, value: SSAValue, other: SSAValue, used: set[str]) -> ScatterKey | None:
        source = other.owner.value.owner if isinstance(other.owner, compute.CastOp) else other.owner
        dtype = dtype_of(value)
        if not isinstance(source, compute.IndexOp) or dtype is BOOL or dtype.is_float:
            return None
        index = source.expr.data
        for name, extent in self.stage.axes.data:
            offset = (index - var(name)).value
            if offset is None or name in used:
                continue
            # A cast that wraps would send a term to several places. No axis outgrows an i32.
            last = None if extent.terms else extent.const - 1 + offset
            fits = dtype.bytes >= 4 if last is None else last <= dtype.limits[1]
            if fits and offset >= dtype.limits[0]:
                return ScatterKey(value, index, name)
        return None


class Copier:
    """Copies parts of a formula to another place, with other expressions for its variables."""

    def __init__(
        self, formula: Formula, build: Builder, variables: Mapping[str, Index], namer: Namer
    ) -> None:
        self.formula = formula
        self.build = build
        self.variables = dict(variables)
        self.namer = namer
        self.copies: ChainMap[Operation, SSAValue | None] = ChainMap()

    def inside(self, build: Builder) -> Self:
        """A copier for a nested block, which reuses what has been copied so far."""
        inner = copy(self)
        inner.build, inner.variables = build, dict(self.variables)
        inner.copies = self.copies.new_child()
        return inner

    def value(self, value: SSAValue) -> SSAValue:
        for op in self.formula.slice(value, self.copies):
            self.build.location = op.location
            self.copies[op] = self._copy(op)
        return self._copied(value)

    def _copied(self, value: SSAValue) -> SSAValue:
        assert isinstance(value.owner, Operation)
        copied = self.copies[value.owner]
        assert copied is not None
        return copied

    def index(self, index: Index) -> Index:
        return index.substitute(self.variables)

    def _copy(self, op: Operation) -> SSAValue | None:
        operands = [self._copied(operand) for operand in op.operands]
        if isinstance(op, compute.ReadOp):
            return self.read(op, [self.index(each) for each in op.subscripts.data])
        if isinstance(op, compute.ReduceOp):
            return self.reduce(op)
        if isinstance(op, compute.LetOp):
            self.variables[op.variable.data] = var(name := self.namer.fresh(op.variable.data))
            self.build.let(name, operands[0])
            return None
        if isinstance(op, compute.IfOp):
            branch = compute.IfOp(operands[0], op.result_types)
            for source, target in zip(op.regions, branch.regions):
                self._copy_region(source, target.block)
            return self.build.insert(branch).results[0]
        properties = {
            key: value.mapped(self.index) if isinstance(value, HoldsIndices) else value
            for key, value in op.properties.items()
        }
        if isinstance(op, compute.CheckedOp):
            return self.build.create(type(op), operands, op.result.type, **properties).result
        return self.build.pure(type(op), operands, op.results[0].type, properties)

    def _copy_region(self, source: Region, target: Block) -> None:
        inner = self.inside(self.build.inside(target))
        inner.build.yield_(inner.value(compute.yielded(source)))

    def renamed_axes(self, op: compute.ReduceOp) -> list[Axis]:
        """Gives a reduction's axes new names, from here on."""
        axes = []
        for name, extent in op.axes.data:
            axes.append(Axis(self.namer.fresh(name), self.index(extent)))
            self.variables[name] = var(axes[-1].name)
        return axes

    def read(self, op: compute.ReadOp, subscripts: Sequence[Index]) -> SSAValue:
        return self.build.read(op.tensor.data, subscripts, dtype_of(op.result))

    def reduce(self, op: compute.ReduceOp) -> SSAValue:
        inner = self.inside(self.build)
        properties = {"kind": op.kind, "axes": AxesAttr(tuple(inner.renamed_axes(op)))}
        regions = [Region([Block() for _ in region.blocks]) for region in op.regions]
        for source, target in zip(op.regions, regions):
            if source.blocks:
                inner._copy_region(source, target.block)
        copied = op.create(result_types=op.result_types, properties=properties, regions=regions)
        return self.build.insert(copied).result
