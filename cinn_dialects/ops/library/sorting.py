"""Sorting, as a merge sort whose levels are the steps of a recurrence.

Each element of a level finds its own source by a binary search of the two runs that it merges. An
axis of n takes n log² n comparisons, and memory for n log n positions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cinn_dialects.dialects.dtypes import I32, I64, DType
from cinn_dialects.dialects.index import Index
from cinn_dialects.lang.expr import Expr, apply, as_dtype, cast, select
from cinn_dialects.lang.tensor import Tensor, default_axis_names, define, recurrence
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import Size, axis_in, replaced, require, stage

# No tensor has this many elements, so it bounds a symbolic extent.
_LONGEST = 1 << 40


def _is_less(a: Expr, b: Expr) -> Expr:
    """With NaN as the largest value."""
    return ~(a >= b) & (a == a) if as_dtype(a.dtype).is_float else a < b


def _merged(
    place: Expr,
    width: Expr,
    length: Expr,
    steps: int,
    overtakes: Callable[[Expr, Expr], Expr],
) -> Expr:
    """Where the element at a place comes from, when neighbouring runs of a width are merged.

    `overtakes(b, a)` says whether the element at b, in the second run, goes before that at a.
    """
    rank = place & (2 * width - 1)
    first = place - rank
    second = apply("min", first + width, length)
    end = apply("min", second + width, length)
    # The elements before this one are those of the first run up to `cut`, and those of the second
    # up to `both - cut`. The cut moves on while that leaves no element overtaken.
    both = second + place
    cut, last_cut = apply("max", first, both - end), apply("min", second, place)
    for step in reversed(range(steps)):
        tried = cut + (1 << step)
        moves = (tried <= last_cut) & ~overtakes(both - tried, tried - 1)
        cut = cut + moves.astype(cut.dtype) * (1 << step)
    other = both - cut
    return select((other < end) & ((cut >= second) | overtakes(other, cut)), other, cut)


def _order(x: Tensor, axis: int, descending: bool, count: Size) -> Tensor:
    """The positions of the first `count` elements in sorted order along an axis."""
    extent = x.extents[axis]
    longest = _LONGEST if extent.value is None else extent.value
    shape = replaced(x.extents, axis, count)
    if longest <= 1:
        return stage(shape, lambda *at: at[axis])
    levels = (longest - 1).bit_length()
    steps = min(1 << levels - 1, Index.of(count).value or longest).bit_length()
    dtype: DType = I32 if 4 * longest <= I32.limits[1] else I64
    widths = recurrence(
        [levels], lambda own, n: select(n > 0, own[n - 1] * 2, cast(1, dtype)), "widths"
    )

    def level(order: Tensor, *at: Any) -> Expr:
        *row, n, i = at
        if order.element is None:  # a recurrence is first asked only for its type
            return cast(0, dtype)

        def source(place: Expr) -> Expr:
            return select(n > 0, order[*row, n - 1, place], place)

        def overtakes(later: Expr, earlier: Expr) -> Expr:
            a, b = (x[*row[:axis], source(place), *row[axis:]] for place in (later, earlier))
            return _is_less(b, a) if descending else _is_less(a, b)

        place = cast(i, dtype)
        found = source(_merged(place, widths[n], cast(extent, dtype), steps, overtakes))
        if count == extent:
            return found
        # Only the start of each run can reach the result, and it needs only the starts below it.
        return select(place & (2 * widths[n] - 1) < cast(count, dtype), found, 0)

    extents = [*replaced(x.extents, axis), levels, extent]
    order = define("order", default_axis_names(len(extents)), extents, level, recursive=True)
    return stage(shape, lambda *at: order[*replaced(at, axis), levels - 1, at[axis]].astype(I64))


def _taken(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    return stage(positions.extents, lambda *at: x[replaced(at, axis, positions[at])], "values")


@operator
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> Tensor:
    """The `i64` positions that sort an axis. Equal elements keep their order; NaN is largest."""
    axis = axis_in(axis, x.ndim)
    return _order(x, axis, descending, x.extents[axis])


@operator
def sort(x: Tensor, *, axis: int = -1, descending: bool = False) -> Tensor:
    """The elements in the order of `argsort`."""
    return _taken(x, argsort(x, axis=axis, descending=descending), axis_in(axis, x.ndim))


@operator
def top_k(x: Tensor, *, k: Size, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `k` of `sort` and of `argsort`: the largest elements, or the smallest."""
    axis = axis_in(axis, x.ndim)
    for inequality in (k, x.extents[axis] - k):
        require(inequality, f"cannot take {k} of {x.extents[axis]} elements")
    positions = _order(x, axis, largest, k)
    return _taken(x, positions, axis), positions
