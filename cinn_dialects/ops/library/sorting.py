"""Stable sorting, by one of three formulas that the extent and the number of results decide."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cinn_dialects.dialects.dtypes import I32, I64
from cinn_dialects.dialects.index import Index
from cinn_dialects.lang.expr import Expr, apply, as_dtype, cast, select
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, default_axis_names, define, recurrence, reduce_axis
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import Size, axis_in, literal, replaced, require, stage

# No tensor has this many elements, so it bounds a symbolic extent.
_LONGEST = 1 << 40
# Up to here, comparing all pairs in vectors is quicker than the gathers of a merge.
_LONGEST_COUNTED = 2048
# Pruning pays for its stages on an axis this long, with groups this large.
_SHORTEST_PRUNED, _SMALLEST_GROUP = 256, 3


class _Keys(NamedTuple):
    """A tensor to sort along an axis."""

    x: Tensor
    axis: int
    descending: bool

    @property
    def extent(self) -> Index:
        return self.x.extents[self.axis]

    def along(self, extent: Size, formula: Callable[..., Any], name: str) -> Tensor:
        """A tensor with another extent on the axis: `formula(row, i)`, for each row of the rest."""
        shape = replaced(self.x.extents, self.axis, extent)
        return stage(shape, lambda *at: formula(replaced(at, self.axis), at[self.axis]), name)

    def read(self, tensor: Tensor, row: Sequence[Any], i: Any) -> Expr:
        return tensor[*row[: self.axis], i, *row[self.axis :]]

    def precedes(self, row: Sequence[Any], i: Any, j: Any) -> Expr:
        """Whether key i goes strictly before key j. NaN is the largest."""
        a, b = (self.read(self.x, row, each) for each in ((j, i) if self.descending else (i, j)))
        return ~(a >= b) ^ (a != a) if as_dtype(a.dtype).is_float else a < b


def _order(keys: _Keys, count: Size) -> Tensor:
    """The positions of the first `count` keys in sorted order."""
    length, wanted = keys.extent.value, Index.of(count).value
    if length is None:
        return _by_merging(keys, count, _LONGEST)
    size = math.isqrt(length // wanted) if wanted else 0
    if wanted and length >= _SHORTEST_PRUNED and size >= _SMALLEST_GROUP:
        return _by_pruning(keys, wanted, size)
    if length <= _LONGEST_COUNTED:
        return _by_counting(keys, count)
    return _by_merging(keys, count, length)


def _by_counting(keys: _Keys, count: Size) -> Tensor:
    """A key's rank is the number of those before it, and a scatter turns ranks into positions."""
    k = reduce_axis(keys.extent)

    def rank(row: Sequence[Any], i: Expr) -> Expr:
        is_before = select(k < i, ~keys.precedes(row, i, k), keys.precedes(row, k, i))
        return reduce("sum", is_before.astype(I32), k)

    ranks = keys.along(keys.extent, rank, "ranks")
    return keys.along(
        count, lambda row, i: reduce("sum", k, k, keys.read(ranks, row, k) == cast(i, I32)), "order"
    )


def _by_pruning(keys: _Keys, count: int, size: int) -> Tensor:
    """The first k keys lie in the k groups of neighbours that have the best keys."""
    x, k, dtype = keys.x, reduce_axis(size), as_dtype(keys.x.dtype)
    worst = dtype.limits[0] if keys.descending else math.nan if dtype.is_float else dtype.limits[1]

    def key(row: Sequence[Any], i: Expr) -> Expr:
        """What fills up the last group goes last."""
        return select(i < keys.extent, keys.read(x, row, i), literal(worst, x))

    def best(row: Sequence[Any], group: Expr) -> Expr:
        value = key(row, group * size + k)
        if keys.descending or not dtype.is_float:
            return reduce("max" if keys.descending else "min", value, k)
        least = reduce("min", select(value == value, value, math.inf), k)
        return select(reduce("any", value == value, k), least, math.nan)

    chosen = _order(keys._replace(x=keys.along(keys.extent.ceildiv(size), best, "best")), count)
    # Back in their own order, the groups keep the sort stable.
    groups = _taken(chosen, _order(_Keys(chosen, keys.axis, False), count), keys.axis)

    def position(row: Sequence[Any], i: Expr) -> Expr:
        return keys.read(groups, row, i // size) * size + i % size

    candidates = keys.along(count * size, lambda row, i: key(row, position(row, i)), "candidates")
    winners = _order(keys._replace(x=candidates), count)
    return keys.along(count, lambda row, i: position(row, keys.read(winners, row, i)), "order")


def _by_merging(keys: _Keys, count: Size, longest: int) -> Tensor:
    """A recurrence whose level n holds sorted runs of 2**n positions, in n log² n comparisons."""
    levels, dtype = (longest - 1).bit_length(), I32 if 4 * longest <= I32.limits[1] else I64
    widths = recurrence(
        [levels], lambda own, n: select(n > 0, own[n - 1] * 2, cast(1, dtype)), "widths"
    )

    def merged(order: Tensor, row: Sequence[Any], n: Expr, place: Expr) -> Expr:
        """Each place finds its own source, by a binary search of two runs of level n."""

        def overtakes(later: Expr, earlier: Expr) -> Expr:
            return keys.precedes(row, order[*row, n, later], order[*row, n, earlier])

        first = place & -2 * widths[n]
        second = apply("min", first + widths[n], cast(keys.extent, dtype))
        end = apply("min", second + widths[n], cast(keys.extent, dtype))
        # Before this place come the first run up to `cut`, and the second up to `both - cut`. The
        # cut moves on for as long as it takes in no element that is overtaken.
        both = second + place
        cut, last_cut = apply("max", first, both - end), apply("min", second, place)
        for step in reversed(range(levels)):
            tried = cut + (1 << step)
            moves = (widths[n] >= 1 << step) & (
                (tried <= last_cut) & ~overtakes(both - tried, tried - 1)
            )
            cut = cut + moves.astype(dtype) * (1 << step)
        other = both - cut
        takes_other = (other < end) & ((cut >= second) | overtakes(other, cut))
        return order[*row, n, select(takes_other, other, cut)]

    def level(order: Tensor, *at: Any) -> Expr:
        *row, n, i = at
        place = cast(i, dtype)
        # A recurrence is first asked only for its type.
        return select(n > 0, merged(order, row, n - 1, place), place) if order.element else place

    shape = [*replaced(keys.x.extents, keys.axis), levels + 1, keys.extent]
    order = define("runs", default_axis_names(len(shape)), shape, level, recursive=True)
    return keys.along(count, lambda row, i: order[*row, levels, i].astype(I64), "order")


def _taken(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    return stage(positions.extents, lambda *at: x[replaced(at, axis, positions[at])], "values")


@operator
def argsort(x: Tensor, *, axis: int = -1, descending: bool = False) -> Tensor:
    """The `i64` positions that sort an axis. Equal elements keep their order; NaN is largest."""
    axis = axis_in(axis, x.ndim)
    return _order(_Keys(x, axis, descending), x.extents[axis])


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
    positions = _order(_Keys(x, axis, largest), k)
    return _taken(x, positions, axis), positions
