"""The greatest or the mean element of each window of images `[N, C, ...]`, of any rank."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from cinn_dialects.dialects.index import ZERO, Index, maximum, minimum, product
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, as_dtype, cast
from cinn_dialects.lang.functions import clip, reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import Ints, Size, floating, require, stage, with_rank
from cinn_dialects.ops.windows import Padding, Window, counts, padded, windows

Sizes = Size | Sequence[Size]


def _sizes(size: Sizes, x: Tensor) -> list[Index]:
    rank = len(with_rank(x, 3)) - 2
    sizes = list(size) if isinstance(size, Sequence) else [size] * rank
    if len(sizes) != rank:
        raise ShapeError(f"one size is needed for each of {rank} axes, not {sizes}")
    return [Index.of(each) for each in sizes]


def _counts(axes: Sequence[Window], ceil_mode: bool, drop_empty: bool) -> list[Index]:
    if not ceil_mode:
        return counts(axes)
    found = counts([each._replace(after=each.after + each.stride - 1) for each in axes])
    starting_inside = [(each.before + each.extent).ceildiv(each.stride) for each in axes]
    return list(map(minimum, found, starting_inside)) if drop_empty else found


def _end_padding(window: Window, count: Index) -> Index:
    """How far the last window passes the image."""
    return maximum(window.cell(count - 1, window.size - 1) + 1 - window.before - window.extent, 0)


def _pooled(
    kind: str, x: Tensor, axes: Sequence[Window], shape: Sequence[Index], border: float
) -> Tensor:
    source = padded(
        x, [(each.before, _end_padding(each, n)) for each, n in zip(axes, shape)], border
    )
    offsets = [reduce_axis(each.size, "r") for each in axes]

    def element(n: Any, c: Any, *at: Any) -> Expr:
        return reduce(kind, source[n, c, *map(Window.cell, axes, at, offsets)], offsets)

    return stage([*x.extents[:2], *shape], element, "pooled")


def _greatest(x: Tensor, axes: Sequence[Window], ceil_mode: bool, drop_empty: bool) -> Tensor:
    lowest = as_dtype(x.dtype).limits[0]
    return _pooled("max", x, axes, _counts(axes, ceil_mode, drop_empty), lowest)


@operator
def max_pool(
    x: Tensor,
    *,
    size: Sizes,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    drop_empty: bool = False,
) -> Tensor:
    """The greatest element of each window.

    `ceil_mode` adds a last window that overhangs the padding, unless it starts after the image
    and `drop_empty` is set.
    """
    axes = windows(x.extents[2:], _sizes(size, x), stride, dilation, padding)
    return _greatest(x, axes, ceil_mode, drop_empty)


@operator
def max_pool_indices(
    x: Tensor,
    *,
    size: Sizes,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    drop_empty: bool = False,
) -> Tensor:
    """The row-major position in its image of the first greatest element of each window."""
    axes = windows(x.extents[2:], _sizes(size, x), stride, dilation, padding)
    top = _greatest(x, axes, ceil_mode, drop_empty)
    offsets = [reduce_axis(each.size, "r") for each in axes]

    def element(n: Any, c: Any, *at: Any) -> Expr:
        cells = [each.cell(i, r) - each.before for each, i, r in zip(axes, at, offsets)]
        nearest = [clip(cell, 0, each.extent - 1) for cell, each in zip(cells, axes)]
        value, position = x[n, c, *nearest], 0
        is_top = (value == top[n, c, *at]) | (value != value)
        for cell, each in zip(cells, axes):
            position = position * each.extent + cell
            is_top = is_top & (cell >= 0) & (cell < each.extent)
        return reduce("min", position, offsets, is_top)

    return stage(top.extents, element)


def _counted_cells(window: Window, position: Any, first: Index, stop: Index) -> Expr:
    """How many cells of a window lie in a range of the padded image."""

    def before(limit: Index) -> Expr:
        distance = limit - window.cell(position, 0)
        return clip((distance + window.dilation - 1) // window.dilation, 0, window.size)

    return before(stop) - before(first)


@operator
def avg_pool(
    x: Tensor,
    *,
    size: Sizes,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    drop_empty: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The mean of each window, which are those of `max_pool`. An overhang is never counted."""
    axes = windows(x.extents[2:], _sizes(size, floating(x)), stride, dilation, padding)
    shape = _counts(axes, ceil_mode, drop_empty)
    sums = _pooled("sum", x, axes, shape, 0)
    ranges = [
        (ZERO, a.before + a.extent + a.after) if count_padding else (a.before, a.before + a.extent)
        for a in axes
    ]
    spare = (stop - 1 - a.cell(n - 1, a.size - 1) for a, n, (_, stop) in zip(axes, shape, ranges))
    if all(first == 0 for first, _ in ranges) and all(minimum(each, 0) == 0 for each in spare):
        cells = cast(product(each.size for each in axes), x.dtype)
        return stage(sums.extents, lambda *at: sums[at] / cells)

    def share(*at: Any) -> Expr:
        sides = (_counted_cells(a, i, *limits) for a, i, limits in zip(axes, at, ranges))
        return 1 / math.prod(side.astype(x.dtype) for side in sides)  # type: ignore[return-value]

    shares = stage(shape, share, "shares")
    return stage(sums.extents, lambda *at: sums[at] * shares[at[2:]])


def _adaptive(kind: str, x: Tensor, size: Sizes) -> Tensor:
    sizes, image = _sizes(size, x), x.extents[2:]
    for extent in (*sizes, *image):
        require(extent - 1, "adaptive pooling needs extents of at least 1")

    def element(n: Any, c: Any, *at: Any) -> Expr:
        starts = [i * extent // count for i, extent, count in zip(at, image, sizes)]
        stops = [((i + 1) * e + count - 1) // count for i, e, count in zip(at, image, sizes)]
        offsets = [reduce_axis(stop - start, "r") for start, stop in zip(starts, stops)]
        value = reduce(kind, x[n, c, *(start + r for start, r in zip(starts, offsets))], offsets)
        if kind == "max":
            return value
        return value / cast(math.prod(r.extent for r in offsets), x.dtype)

    return stage([*x.extents[:2], *sizes], element)


@operator
def adaptive_max_pool(x: Tensor, *, size: Sizes) -> Tensor:
    """The greatest element of each of `size` windows that cover the image.

    Window i runs from `floor(i * extent / size)` up to `ceil((i + 1) * extent / size)`.
    """
    return _adaptive("max", x, size)


@operator
def adaptive_avg_pool(x: Tensor, *, size: Sizes) -> Tensor:
    """The mean of each window of `adaptive_max_pool`."""
    return _adaptive("sum", floating(x), size)


@operator
def pool2d(
    x: Tensor,
    *,
    pooling_type: Literal["max", "avg"],
    ksize: Sizes = 1,
    strides: Ints = 1,
    paddings: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
) -> Tensor:
    """The other poolings, with CINN's attributes. A window is cut to the padded image's size."""
    if global_pooling or adaptive:
        pool = adaptive_max_pool if pooling_type == "max" else adaptive_avg_pool
        return pool(x, size=1 if global_pooling else ksize)
    axes = windows(x.extents[2:], _sizes(ksize, x), strides, 1, paddings)
    size = [minimum(each.size, each.before + each.extent + each.after) for each in axes]
    common: dict[str, Any] = {"stride": strides, "padding": paddings, "ceil_mode": ceil_mode}
    if pooling_type == "max":
        return max_pool(x, size=size, **common)
    return avg_pool(x, size=size, count_padding=not exclusive, **common)
