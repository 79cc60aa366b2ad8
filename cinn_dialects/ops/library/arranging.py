"""Operators that join, repeat, turn and pad tensors. Where an element comes from is not data."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, Literal

from cinn_dialects.dialects.index import ZERO, Facts, Index, maximum
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, select
from cinn_dialects.lang.functions import clip
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops.library.views import expand_dims
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Ints,
    Size,
    axes_in,
    axis_in,
    literal,
    of_one_type,
    read_as,
    replaced,
    require,
    same,
    shown,
    stage,
    with_rank,
)
from cinn_dialects.ops.windows import padded


@operator
def broadcast_to(x: Tensor, *, shape: Sequence[Size]) -> Tensor:
    """Repeats a tensor along new leading axes, and along those of extent 1."""
    extents = [Index.of(extent) for extent in shape]
    return stage(extents, lambda *at: read_as(x, extents, at))


@operator
def concat(*xs: Tensor, axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    of_one_type(*xs)
    axis, shape = axis_in(axis, xs[0].ndim), list(xs[0].extents)
    for x in xs:
        for other, extent in enumerate(with_rank(x, len(shape), len(shape))):
            if other != axis:
                shape[other] = same(shape[other], extent, f"the extents of axis {other}")
    parts = [x for x in xs if x.extents[axis] != 0] or [xs[0]]
    starts = list(accumulate((x.extents[axis] for x in parts), initial=ZERO))

    def among(first: int, stop: int, at: Sequence[Any]) -> Expr:
        """Halving keeps the conditionals shallow, however many parts there are."""
        if (middle := (first + stop) // 2) == first:
            return parts[first][replaced(at, axis, at[axis] - starts[first])]
        return select(at[axis] < starts[middle], among(first, middle, at), among(middle, stop, at))

    return stage(replaced(shape, axis, starts[-1]), lambda *at: among(0, len(parts), at))


@operator
def stack(*xs: Tensor, axis: int = 0) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return concat(*(expand_dims(x, axes=axis) for x in xs), axis=axis)


def _moved(x: Tensor, shape: Sequence[Size], sources: dict[int, Callable[[Any], Any]]) -> Tensor:
    """Along some axes, an element comes from a function of its subscript."""
    return stage(
        shape, lambda *at: x[tuple(sources[a](i) if a in sources else i for a, i in enumerate(at))]
    )


@operator(aliases=["reverse"])
def flip(x: Tensor, *, axes: Ints | None = None) -> Tensor:
    """Reverses the order along some axes, or all."""

    def turned(extent: Index) -> Callable[[Any], Any]:
        return lambda i: extent - 1 - i

    return _moved(x, x.extents, {a: turned(x.extents[a]) for a in axes_in(axes, x.ndim)})


@operator
def repeat(x: Tensor, *, repeats: Size, axis: int = 0) -> Tensor:
    """Repeats each element along an axis."""
    require(repeats, f"cannot repeat {repeats} times")
    axis = axis_in(axis, x.ndim)
    shape = replaced(x.extents, axis, x.extents[axis] * repeats)
    return _moved(x, shape, {axis: lambda i: i // repeats})


@operator
def tile(x: Tensor, *, repeats: Sequence[Size]) -> Tensor:
    """Repeats the whole tensor along each axis. The shorter of rank and `repeats` gains 1s."""
    for count in repeats:
        require(count, f"cannot repeat {count} times")
    if len(repeats) > x.ndim:
        x = expand_dims(x, axes=list(range(len(repeats) - x.ndim)))
    counts = [*[1] * (x.ndim - len(repeats)), *repeats]
    shape = [extent * count for extent, count in zip(x.extents, counts)]
    return _moved(x, shape, {a: _wrap(x.extents[a]) for a, n in enumerate(counts) if n != 1})


def _wrap(extent: Index) -> Callable[[Any], Any]:
    return lambda i: i % extent


@operator
def roll(x: Tensor, *, shifts: Size | Sequence[Size], axes: Ints) -> Tensor:
    """Moves the elements toward the end of some axes. Those that leave come in at the start."""
    over = axes_in(axes, x.ndim)
    distances = list(shifts) if isinstance(shifts, Sequence) else [shifts] * len(over)
    if len(distances) != len(over):
        raise ShapeError(f"the shifts {shown(distances)} do not match the axes {over}")

    def rolled(extent: Index, shift: Index) -> Callable[[Any], Any]:
        # Two runs with a steady stride are cheaper than a remainder for each element.
        return lambda i: select(i < shift, i - shift + extent, i - shift)

    sources = {a: rolled(x.extents[a], shift % x.extents[a]) for a, shift in zip(over, distances)}
    return _moved(x, x.extents, sources)


def _border(mode: str, extent: Index, before: Index, after: Index) -> Callable[[Any], Any]:
    """From a subscript in the padded axis to the one that it copies. Cutting comes first."""
    first = maximum(-before, 0)
    kept = extent - first - maximum(-after, 0)
    if not all(map(Facts().proves, (-before, -after))):
        require(kept - 1, f"there is no element for the {mode} padding to copy")

    def source(i: Any) -> Any:
        i, last = i - before - first, kept - 1
        if mode == "edge" or last == 0:
            return first + clip(i, 0, last)
        if mode == "wrap":
            return first + i % kept
        reflects_once = all(Facts().proves(last - width) for width in (before, after))
        return first + last - abs(last - (abs(i) if reflects_once else i % (2 * last)))

    return source


@operator
def pad(
    x: Tensor,
    *,
    pads: Sequence[Sequence[Size]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    value: float = 0,
) -> Tensor:
    """Adds `[before, after]` elements along each axis, or cuts them if negative."""
    if len(pads) != x.ndim or any(len(pair) != 2 for pair in pads):
        raise ShapeError(f"pads needs a [before, after] for each of {x.ndim} axes")
    pairs = [(Index.of(before), Index.of(after)) for before, after in pads]
    shape = [extent + before + after for extent, (before, after) in zip(x.extents, pairs)]
    for extent in shape:
        require(extent, f"the padding leaves an extent of {extent}")
    if mode == "constant":
        return padded(x, pairs, value)
    borders = {a: _border(mode, x.extents[a], *p) for a, p in enumerate(pairs) if p != (0, 0)}
    return _moved(x, shape, borders)


def _triangle(x: Tensor, is_kept: Callable[[Expr], Expr]) -> Tensor:
    return stage(
        with_rank(x, 2), lambda *at: select(is_kept(at[-1] - at[-2]), x[at], literal(0, x))
    )


@operator
def triu(x: Tensor, *, k: Size = 0) -> Tensor:
    """Zeroes each matrix below its diagonal `k`, which counts upward from the main one."""
    return _triangle(x, lambda diagonal: diagonal >= k)


@operator
def tril(x: Tensor, *, k: Size = 0) -> Tensor:
    """Zeroes each matrix above its diagonal `k`, which counts upward from the main one."""
    return _triangle(x, lambda diagonal: diagonal <= k)
