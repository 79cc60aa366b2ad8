"""Gives a product with few columns twice as many, one for its even terms and one for its odd.

24 columns fill a vector and a half, and 48 fill three. With 16, one load of a pair of numbers then
serves two vectors. Only the order of the sum changes, and the weights are arranged at build time.
"""

from __future__ import annotations

from collections.abc import Collection
from math import ceil, prod

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32
from cinn_dialects.dialects.index import var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.graph.narrowing import float_products
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.rewriting import erase
from cinn_dialects.passes.schedule.plan import stage_of
from cinn_dialects.target import Target

# Adding the two halves costs as much as a few terms.
_FEWEST_TERMS, _MOST_VECTORS = 32, 3


def _pays(stage: compute.StageOp, terms: int, lanes: int) -> bool:
    columns = stage.shape[-1].value or 0 if stage.shape else 0
    vectors = ceil(columns / lanes)
    is_fuller = ceil(2 * columns / lanes) < 2 * vectors
    return lanes <= 2 * columns and vectors <= _MOST_VECTORS and terms >= (
        _FEWEST_TERMS // 2 if is_fuller and vectors == 1 else _FEWEST_TERMS
    ) and (is_fuller or vectors == 1)


def _paired_axis(
    total: compute.ReduceOp, rows: compute.ReadOp, weights: compute.ReadOp, column: str
) -> Axis | None:
    """The axis of the sum along which the rows lie in memory, if only the two reads use it."""
    for axis in (each for each in total.axes.data if each.extent % 2 == 0):
        own = var(axis.name)
        uses = [i for op in total.walk() for i in indices_in(op) if i.vars & {axis.name, column}]
        in_place = rows.subscripts.data[-1:] == (own,) and own in weights.subscripts.data
        if in_place and weights.subscripts.data[-1] == var(column) and len(uses) == 3:
            return axis
    return None


def _pair(
    total: compute.ReduceOp, rows: compute.ReadOp, weights: compute.ReadOp, term: Axis, namer: Namer
) -> None:
    stage, half = stage_of(total), term.extent // 2
    func, build = stage.parent_op(), Builder(stage)
    assert isinstance(func, compute.FuncOp)
    *outer, column = stage.axes.data
    along, shape = weights.subscripts.data.index(var(term.name)), func.tensors[weights.tensor.data].shape
    names = Namer(func.sizes.data)
    axes = [Axis(names.fresh(f"i{at}"), extent) for at, extent in enumerate(shape)]
    axes[along], axes[-1] = axes[along]._replace(extent=half), axes[-1]._replace(extent=shape[-1] * 2)
    *at, last = (var(axis.name) for axis in axes)
    at[along] = at[along] * 2 + last % 2
    pairs = build.insert(compute.StageOp(namer.fresh("pairs"), AxesAttr(tuple(axes)), F32))
    inner = build.inside(pairs.body.block)
    inner.yield_(inner.read(weights.tensor.data, [*at, last // 2], F32))

    wider = AxesAttr((*outer, column._replace(extent=column.extent * 2)))
    halves = build.insert(compute.StageOp(namer.fresh("halves"), wider, F32))
    reads = [(each.tensor.data, each.subscripts.data) for each in (rows, weights)]
    for op in reversed(list(total.body.ops)):
        erase(op)
    inner, own = build.inside(total.body.block), var(column.name)
    left = inner.read(reads[0][0], [*reads[0][1][:-1], var(term.name) * 2 + own % 2], F32)
    inner.yield_(inner.apply("mul", left, inner.read(pairs.tensor.data, reads[1][1], F32)))
    total.axes = AxesAttr(tuple(a._replace(extent=half) if a == term else a for a in total.axes.data))

    inner, place = Builder(total), [var(axis.name) for axis in outer]
    parts = (inner.read(halves.tensor.data, [*place, own * 2 + n], F32) for n in (0, 1))
    total.result.replace_all_uses_with(inner.apply("add", *parts))
    total.detach()
    inner = build.inside(halves.body.block)
    inner.yield_(inner.insert(total).result)


def pair_terms(func: compute.FuncOp, constants: Collection[str], target: Target) -> None:
    """`constants` are the inputs that are known at build time."""
    lanes, known = target.vector_bytes // F32.bytes, set(constants)
    for stage in func.stages:
        if all(read.tensor.data in known for read in stage.reads):
            known.add(stage.tensor.data)
    namer = Namer(func.tensors)
    for product in float_products(func):
        total, stage = product.parent_op(), stage_of(product)
        assert isinstance(total, compute.ReduceOp)
        plain = not total.filter.blocks and len(total.body.ops) == 4 and stage.tensor.data not in known
        if not plain or not _pays(stage, prod(map(typical, total.axes.indices())), lanes):
            continue
        rows, weights = sorted(total.body.ops, key=lambda op: not isinstance(op, compute.ReadOp))[:2]
        assert isinstance(rows, compute.ReadOp) and isinstance(weights, compute.ReadOp)
        rows, weights = (weights, rows) if rows.tensor.data in known else (rows, weights)
        if weights.tensor.data in known and (term := _paired_axis(total, rows, weights, stage.axes.data[-1].name)):
            if func.tensors[weights.tensor.data].shape[weights.subscripts.data.index(var(term.name))] == term.extent:
                _pair(total, rows, weights, term, namer)
