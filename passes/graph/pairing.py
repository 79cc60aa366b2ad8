"""Gives a product with few columns twice as many, one for its even terms and one for its odd.

24 columns fill a vector and a half, and 48 fill three. With 16, one load of a pair of numbers then
serves two vectors. Only the order of the sum changes, and the weights are arranged at build time.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import ceil, prod
from typing import NamedTuple

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, IndicesAttr, NameAttr, indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.graph.narrowing import float_products
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.schedule.plan import stage_of
from cinn_dialects.target import Target

# Adding the two halves costs as much as a few terms.
_FEWEST_TERMS, _MOST_VECTORS = 32, 3


class _Product(NamedTuple):
    """A sum of rows times weights, and the axis of it along which the rows lie in memory."""

    total: compute.ReduceOp
    rows: compute.ReadOp
    weights: compute.ReadOp
    term: Axis


def _pays(columns: int, terms: int, lanes: int) -> bool:
    if not lanes <= 2 * columns <= 2 * _MOST_VECTORS * lanes:
        return False
    is_fuller = ceil(2 * columns / lanes) < 2 * ceil(columns / lanes)
    # Half a vector of columns gains so much that half the terms pay.
    return (is_fuller or columns <= lanes) and terms >= _FEWEST_TERMS * min(columns / lanes, 1)


def _as_product(total: compute.ReduceOp, shapes: Mapping[str, Sequence[Index]]) -> _Product | None:
    """`shapes` has the tensors that are known at build time."""
    reads = [op for op in total.body.ops if isinstance(op, compute.ReadOp)]
    known = [read for read in reads if read.tensor.data in shapes]
    if total.filter.blocks or len(total.body.ops) != 4 or (len(reads), len(known)) != (2, 1):
        return None
    weights, rows = known[0], reads[reads[0] is known[0]]
    column = stage_of(total).axes.data[-1]
    own = list(zip(weights.subscripts.data, shapes[weights.tensor.data]))
    for axis in (each for each in total.axes.data if each.extent % 2 == 0):
        names = {axis.name, column.name}
        uses = sum(bool(names & index.vars) for op in total.walk() for index in indices_in(op))
        whole = (var(axis.name), axis.extent) in own and own[-1] == (
            var(column.name),
            column.extent,
        )
        if whole and uses == 3 and rows.subscripts.data[-1:] == (var(axis.name),):
            return _Product(total, rows, weights, axis)
    return None


def _pairs(found: _Product, shape: Sequence[Index], name: str) -> compute.StageOp:
    """The weights, with those of two terms side by side in each column."""
    along, extents = found.weights.subscripts.data.index(var(found.term.name)), list(shape)
    extents[along], extents[-1] = shape[along] // 2, shape[-1] * 2
    axes = tuple(Axis(f"i{at}", extent) for at, extent in enumerate(extents))
    *at, last = (var(axis.name) for axis in axes)
    at[along] = at[along] * 2 + last % 2
    stage = compute.StageOp(name, AxesAttr(axes), F32)
    build = Builder(stage.body.block)
    build.yield_(build.read(found.weights.tensor.data, [*at, last // 2], F32))
    return stage


def _halves(found: _Product, pairs: str, name: str) -> compute.StageOp:
    """Takes the sum over, and leaves the sum of its two halves in its place."""
    total, rows, weights, term = found
    *outer, column = stage_of(total).axes.data
    own, build = var(column.name), Builder(total)
    parts = ([*(var(axis.name) for axis in outer), own * 2 + n] for n in (0, 1))
    total.result.replace_all_uses_with(
        build.apply("add", *(build.read(name, at, F32) for at in parts))
    )
    rows.subscripts = IndicesAttr((*rows.subscripts.data[:-1], var(term.name) * 2 + own % 2))
    weights.tensor = NameAttr(pairs)
    shorter = term._replace(extent=term.extent // 2)
    total.axes = AxesAttr(tuple(shorter if each == term else each for each in total.axes.data))
    wider = column._replace(extent=column.extent * 2)
    stage = compute.StageOp(name, AxesAttr((*outer, wider)), F32)
    total.detach()
    build = Builder(stage.body.block)
    build.yield_(build.insert(total).result)
    return stage


def pair_terms(func: compute.FuncOp, constants: Collection[str], target: Target) -> None:
    """`constants` are the inputs that are known at build time."""
    shapes = {name: func.tensors[name].shape for name in constants}
    for stage in func.stages:
        fixed = not any(extent.terms for extent in stage.shape)
        if fixed and all(read.tensor.data in shapes for read in stage.reads):
            shapes[stage.tensor.data] = stage.shape
    namer, lanes = Namer(func.tensors), target.vector_bytes // F32.bytes
    for product in float_products(func):
        total, stage = product.parent_op(), stage_of(product)
        assert isinstance(total, compute.ReduceOp)
        columns = sum(extent.value or 0 for extent in stage.shape[-1:])
        pays = _pays(columns, prod(map(typical, total.axes.indices())), lanes)
        if pays and (found := _as_product(total, shapes)):
            build, shape = Builder(stage), shapes[found.weights.tensor.data]
            pairs = build.insert(_pairs(found, shape, namer.fresh("pairs")))
            build.insert(_halves(found, pairs.tensor.data, namer.fresh("halves")))
