"""Gathers and scatters, where data says which element is meant.

A negative index counts from the end, and one that is still outside its axis fails the call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from cinn_dialects.dialects.dtypes import I64
from cinn_dialects.dialects.index import Index, product
from cinn_dialects.dialects.reductions import STEPS
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, apply, as_dtype, as_expr, select, typed
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.library.views import reshape
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Size,
    all_of,
    axis_in,
    constant,
    integral,
    literal,
    of_one_type,
    replaced,
    require,
    same,
    stage,
    with_rank,
)

Combining = Literal["none", "add", "mul", "max", "min"]
_REDUCTIONS = {step: kind for kind, step in STEPS.items()}


def _position(indices: Tensor, at: Sequence[Any], extent: Size) -> Expr:
    index = integral(indices)[tuple(at)].astype(I64)
    return select(index < 0, index + extent, index)


@operator
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Takes whole slices along an axis, which the axes of `indices` replace, as `np.take`."""
    axis = axis_in(axis, x.ndim)
    stop = axis + indices.ndim

    def element(*at: Any) -> Expr:
        return x[*at[:axis], _position(indices, at[axis:stop], x.extents[axis]), *at[stop:]]

    return stage(replaced(x.extents, axis, *indices.extents), element)


def _check_inside(indices: Tensor, x: Tensor, axis: int) -> None:
    for other, (extent, limit) in enumerate(zip(with_rank(indices, x.ndim, x.ndim), x.extents)):
        if other != axis:
            require(limit - extent, f"the indices are longer than the tensor on axis {other}")


@operator(aliases=["take_along_axis"])
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """Takes one element along an axis for each index, as `np.take_along_axis`."""
    axis = axis_in(axis, x.ndim)
    _check_inside(indices, x, axis)
    return stage(
        indices.extents, lambda *at: x[replaced(at, axis, _position(indices, at, x.extents[axis]))]
    )


def _depth(indices: Tensor, available: int) -> int:
    depth = constant(with_rank(indices, 1)[-1], "the last extent of the indices")
    if not 1 <= depth <= available:
        raise ShapeError(f"each index must have from 1 to {available} subscripts, not {depth}")
    return depth


@operator
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    """Each row of `indices` holds subscripts for the axes after the `batch_dims` shared ones."""
    if not 0 <= batch_dims < min(x.ndim, indices.ndim):
        raise ShapeError(f"batch_dims must be below both ranks and not negative, not {batch_dims}")
    depth, rows = _depth(indices, x.ndim - batch_dims), indices.ndim - 1
    for mine, theirs in zip(x.extents[:batch_dims], indices.extents):
        same(mine, theirs, "the batch extents")

    def element(*at: Any) -> Expr:
        picked = (
            _position(indices, (*at[:rows], n), x.extents[batch_dims + n]) for n in range(depth)
        )
        return x[*at[:batch_dims], *picked, *at[rows:]]

    return stage([*indices.extents[:rows], *x.extents[batch_dims + depth :]], element)


@operator
def lookup_table(table: Tensor, ids: Tensor, *, padding_idx: int = -1) -> Tensor:
    """The row of a table for each id, or zeros for `padding_idx` unless that is -1."""
    rows, width = with_rank(table, 2, 2)
    if padding_idx == -1:
        return gather(table, ids)
    if padding_idx < 0:
        raise ShapeError(f"padding_idx must be a row or -1, not {padding_idx}")

    def element(*at: Any) -> Expr:
        row = _position(ids, at[:-1], rows)
        return select(row == padding_idx, literal(0, table), table[row, at[-1]])

    return stage([*ids.extents, width], element)


@operator
def one_hot(
    indices: Tensor,
    *,
    depth: Size,
    on: float = 1,
    off: float = 0,
    axis: int = -1,
    dtype: str = "f32",
) -> Tensor:
    """A new axis that is `on` at each index. It is all `off` for an index that is outside it."""
    axis, element = axis_in(axis, indices.ndim + 1), as_dtype(dtype)
    values = [typed(as_expr(element.rounded(each)), element) for each in (on, off)]
    return stage(
        [*indices.extents[:axis], depth, *indices.extents[axis:]],
        lambda *at: select(_position(indices, replaced(at, axis), depth) == at[axis], *values),
    )


def _targets(shape: Sequence[Index], position: Callable[..., Expr], extent: Index) -> Tensor:
    """Positions along an axis. A filter would skip one that is outside it, but a read fails."""
    places = stage([extent], lambda i: i, "scattered")
    return stage(shape, lambda *at: places[position(*at)], "targets")


def _scattered(
    x: Tensor,
    reduction: Combining,
    count: Index,
    chooser: Sequence[int],
    lands: Callable[[Any, Sequence[Any]], Expr | None],
    update: Callable[[Any, Sequence[Any]], Expr],
) -> Tensor:
    """Combines element `at` with `update(k, at)` for each of `count` k that `lands(k, at)`.

    Only the axes in `chooser` matter to `lands`. It equates data with subscripts, which the
    compiler runs in linear time.
    """
    k = reduce_axis(count)
    if count == 0:
        return x
    if reduction != "none":
        kind = _REDUCTIONS[reduction]
        terms = stage(x.extents, lambda *at: reduce(kind, update(k, at), k, lands(k, at)), "terms")
        return stage(x.extents, lambda *at: apply(reduction, x[at], terms[at]))

    def last_writer(*chosen: Any) -> Expr:
        at = dict(zip(chooser, chosen))
        return reduce("max", k, k, lands(k, [at.get(axis) for axis in range(x.ndim)]))

    writers = stage([x.extents[axis] for axis in chooser], last_writer, "writers")

    def element(*at: Any) -> Expr:
        writer = writers[tuple(at[axis] for axis in chooser)]
        return select(writer >= 0, update(writer, at), x[at])

    return stage(x.extents, element)


def _check_updates(updates: Tensor, shape: Sequence[Index]) -> None:
    for extent, wanted in zip(with_rank(updates, len(shape), len(shape)), shape):
        same(extent, wanted, "the extents of the updates and of their places")


@operator
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: Combining = "none"
) -> Tensor:
    """Puts each update where `gather_elements` would take it. Of several, the last one stays."""
    of_one_type(x, updates)
    axis = axis_in(axis, x.ndim)
    _check_inside(indices, x, axis)
    _check_updates(updates, indices.extents)
    extent = x.extents[axis]
    targets = _targets(indices.extents, lambda *at: _position(indices, at, extent), extent)
    shorter = [a for a in range(x.ndim) if a != axis and indices.extents[a] != x.extents[a]]

    def lands(k: Any, at: Sequence[Any]) -> Expr | None:
        inside = (at[a] < indices.extents[a] for a in shorter)
        return all_of([*inside, targets[replaced(at, axis, k)] == at[axis]])

    return _scattered(
        x,
        reduction,
        indices.extents[axis],
        range(x.ndim),
        lands,
        lambda k, at: updates[replaced(at, axis, k)],
    )


def _scattered_slices(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: Combining
) -> Tensor:
    """Row k of `indices` names a slice of `x` from an axis on, and `updates` has k there."""
    of_one_type(x, updates)
    count, depth = indices.extents[0], indices.extents[1].const
    axes = range(axis, axis + depth)

    def targets_on(n: int, extent: Index) -> Tensor:
        return _targets([count], lambda k: _position(indices, (k, n), extent), extent)

    targets = [targets_on(n, x.extents[a]) for n, a in enumerate(axes)]
    return _scattered(
        x,
        reduction,
        count,
        axes,
        lambda k, at: all_of([each[k] == at[a] for each, a in zip(targets, axes)]),
        lambda k, at: updates[*at[:axis], k, *at[axes.stop :]],
    )


@operator
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, *, reduction: Combining = "none"
) -> Tensor:
    """Puts each update where `gather_nd` would take it. Of several, the last one stays."""
    depth, rows = _depth(indices, x.ndim), indices.extents[:-1]
    _check_updates(updates, [*rows, *x.extents[depth:]])
    if len(rows) != 1:
        indices = reshape(indices, shape=[product(rows), depth])
        updates = reshape(updates, shape=[product(rows), *x.extents[depth:]])
    return _scattered_slices(x, indices, updates, 0, reduction)


def _along(x: Tensor, updates: Tensor, index: Tensor, axis: int, reduction: Combining) -> Tensor:
    axis, [count] = axis_in(axis, x.ndim), with_rank(index, 1, 1)
    _check_updates(updates, replaced(x.extents, axis, count))
    return _scattered_slices(x, reshape(index, shape=[count, 1]), updates, axis, reduction)


@operator
def scatter_assign(x: Tensor, updates: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """Puts slice k of `updates` at `index[k]` along an axis. Of several, the last one stays."""
    return _along(x, updates, index, axis, "none")


@operator
def scatter_add(x: Tensor, updates: Tensor, index: Tensor, *, axis: int = 0) -> Tensor:
    """Adds slice k of `updates` at `index[k]` along an axis."""
    return _along(x, updates, index, axis, "add")
