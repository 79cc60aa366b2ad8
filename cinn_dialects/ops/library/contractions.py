"""Matrix products and convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cinn_dialects.dialects.dtypes import I8, U8
from cinn_dialects.dialects.index import Index, maximum, product
from cinn_dialects.errors import ShapeError, TypingError
from cinn_dialects.lang.expr import Expr
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import AxisVar, Tensor, reduce_axis
from cinn_dialects.ops.library.views import reshape
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Ints,
    all_of,
    broadcast,
    constant,
    for_each_axis,
    of_one_type,
    require,
    same,
    shown,
    spread,
    stage,
    with_rank,
)
from cinn_dialects.ops.windows import Padding, Window, counts, padded, windows

Product = Callable[[Expr, Expr], Expr]

_FEWEST_LANES = 8
_CHANNELS = "the channels of the images and of the filters"


@operator
def matmul(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    """NumPy's product, with batch axes that broadcast. `trans_` swaps the last two axes."""
    of_one_type(x, y)
    return _matmul(x, y, trans_x, trans_y, Expr.__mul__)


@operator
def matmul_u8_i8(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    """`matmul` of a u8 and an i8 tensor, in i32."""
    return _matmul(x, y, trans_x, trans_y, _product_of_bytes)


def _product_of_bytes(a: Expr, b: Expr) -> Expr:
    if (a.dtype, b.dtype) != (U8, I8):
        raise TypingError(f"it multiplies u8 by i8, not {a.dtype} by {b.dtype}")
    return a.astype("i32") * b.astype("i32")


def _matmul(x: Tensor, y: Tensor, trans_x: bool, trans_y: bool, times: Product) -> Tensor:
    left, right = (list(with_rank(each, 1)) for each in (x, y))
    rows = [left.pop(-1 if trans_x else -2)] if x.ndim > 1 else []
    columns = [right.pop(-2 if trans_y else -1)] if y.ndim > 1 else []
    k = reduce_axis(same(left.pop(), right.pop(), "the extents that are multiplied"))
    batch = broadcast(left, right)

    def element(*at: Any) -> Any:
        outer, i, j = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(at) - len(columns) :]
        a = x[*spread(left, outer), *((k, *i) if trans_x else (*i, k))]
        b = y[*spread(right, outer), *((*j, k) if trans_y else (k, *j))]
        return reduce("sum", times(a, b), k)

    return stage([*batch, *rows, *columns], element)


@operator
def mul(x: Tensor, y: Tensor, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Tensor:
    """The product of two tensors as matrices, whose rows are their first `num_col_dims` axes."""
    for each, count in ((x, x_num_col_dims), (y, y_num_col_dims)):
        if not 0 < count < each.ndim:
            raise ShapeError(f"{shown(each.extents)} is no matrix with rows of {count} axes")
    rows, columns = x.extents[:x_num_col_dims], y.extents[y_num_col_dims:]
    left = reshape(x, shape=[*rows, product(x.extents[x_num_col_dims:])])
    right = reshape(y, shape=[product(y.extents[:y_num_col_dims]), product(columns)])
    return reshape(matmul(left, right), shape=[*rows, *columns])


def _group_size(channels: Index, groups: int) -> int:
    count = constant(channels, "the number of channels")
    if groups < 1 or count % groups:
        raise ShapeError(f"{count} channels cannot form {groups} groups")
    return count // groups


def biased(sums: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return sums
    same(with_rank(bias, 1, 1)[0], sums.extents[1], "the bias and the output channels")
    return stage(sums.extents, lambda *at: sums[at] + bias[at[1]], "biased")


@operator(aliases=["conv", "conv1d", "conv3d"], name="conv2d")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates images `[N, C, ...]` of any rank with filters `[M, C / groups, ...]`."""
    return biased(_conv(x, w, (stride, dilation, padding), groups, Expr.__mul__), bias)


@operator
def conv2d_u8_i8(
    x: Tensor, w: Tensor, *, stride: Ints = 1, padding: Padding = 0, dilation: Ints = 1
) -> Tensor:
    """`conv2d` of u8 images with i8 filters, in i32."""
    return _conv(x, w, (stride, dilation, padding), 1, _product_of_bytes)


def _conv(
    x: Tensor, w: Tensor, geometry: tuple[Ints, Ints, Padding], groups: int, times: Product
) -> Tensor:
    batch, channels, *image = with_rank(x, 3)
    filters, depth, *sizes = with_rank(w, x.ndim, x.ndim)
    outputs = _group_size(filters, groups)
    same(channels, depth * groups, _CHANNELS)
    axes = windows(image, sizes, *geometry)
    source = padded(x, [(each.before, each.after) for each in axes])
    c, offsets = reduce_axis(depth, "c"), [reduce_axis(size, "r") for size in sizes]

    def element(n: Any, m: Any, *at: Any) -> Any:
        cells = (each.cell(i, r) for each, i, r in zip(axes, at, offsets))
        first = m // outputs * depth if groups > 1 else 0
        return reduce("sum", times(source[n, c + first, *cells], w[m, c, *offsets]), [c, *offsets])

    return stage([batch, filters, *counts(axes)], element, "sums")


@operator
def depthwise_conv2d(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
) -> Tensor:
    """A convolution with one group for each channel."""
    groups = constant(with_rank(x, 3)[1], "the number of channels")
    return conv(x, w, bias, stride=stride, padding=padding, dilation=dilation, groups=groups)


class _Tap(NamedTuple):
    """A pixel and a cell of the filter whose product falls on cell `u` of the uncut result."""

    axis: AxisVar
    pixel: Expr
    offset: Expr
    tests: list[Expr]


def _tap(window: Window, u: Expr) -> _Tap:
    """Solves `pixel * stride + offset * dilation = u`, so that no zero is multiplied."""
    stride, dilation = window.stride, window.dilation
    common = math.gcd(stride, dilation)
    period, gap = stride // common, dilation // common
    t = reduce_axis(window.size.ceildiv(period), "t")
    first = u // common * pow(gap, -1, period) % period
    offset = first + t * period
    pixel = u // stride - (first * dilation // stride if gap > 1 else 0) - t * gap
    tests = [u % common == 0] * (common > 1) + [offset < window.size] * (window.size % period != 0)
    return _Tap(t, pixel, offset, tests)


@operator(aliases=["conv1d_transpose", "conv3d_transpose"], name="conv2d_transpose")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The adjoint of a convolution, with filters `[C, M / groups, ...]`.

    `padding` is cut from the result, and `output_padding` is added at its end.
    """
    batch, channels, *image = with_rank(x, 3)
    depth, outputs, *sizes = with_rank(w, x.ndim, x.ndim)
    inputs = _group_size(same(channels, depth, _CHANNELS), groups)
    if isinstance(padding, str):
        raise ShapeError("a transposed convolution needs its padding as numbers")
    axes = windows(image, sizes, stride, dilation, padding)
    extra = for_each_axis(output_padding, len(image), "output_padding")
    shape = [
        (each.extent - 1) * each.stride + each.reach - each.before - each.after + more
        for each, more in zip(axes, extra)
    ]
    for extent in shape:
        require(extent, f"the padding leaves an extent of {extent}")
    leads = [(each.reach - 1) // each.stride for each in axes]
    # The sums start and end at whole strides, so that each phase of a stride can become an axis.
    steps = [(each.before + extent).ceildiv(each.stride) for each, extent in zip(axes, shape)]
    ends = [maximum(count - each.extent, 0) for each, count in zip(axes, steps)]
    source, c = padded(x, list(zip(leads, ends))), reduce_axis(inputs, "c")

    # With one axis or few channels, the lanes of a vector run along a row. Each phase of that
    # stride is then an image of its own, so that the sums read whole rows.
    filters = outputs * groups
    phases = axes[-1].stride if len(axes) == 1 or (filters.value or 0) < _FEWEST_LANES else 1

    def element(n: Any, m: Any, *at: Any) -> Expr:
        taps = list(map(_tap, axes, (*at[:-1], at[-1] * phases + n % phases)))
        channel, column = (m // outputs * inputs + c, m % outputs) if groups > 1 else (c, m)
        pixel = source[n // phases, channel, *(tap.pixel + lead for tap, lead in zip(taps, leads))]
        weight = w[channel, column, *(tap.offset for tap in taps)]
        where = all_of([test for tap in taps for test in tap.tests])
        return reduce("sum", pixel * weight, [c, *(tap.axis for tap in taps)], where)

    *uncut, row = (count * each.stride for each, count in zip(axes, steps))
    sums = stage([batch * phases, filters, *uncut, row // phases], element, "sums")

    def cut(n: Any, m: Any, *at: Any) -> Expr:
        *outer, u = (i + each.before for i, each in zip(at, axes))
        return sums[n * phases + u % phases, m, *outer, u // phases]

    if phases > 1 or sums.extents != (batch, filters, *shape):
        return biased(stage([batch, filters, *shape], cut, "cut"), bias)
    return biased(sums, bias)
