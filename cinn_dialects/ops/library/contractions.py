"""Matrix products and convolutions."""

from __future__ import annotations

from typing import Any

from cinn_dialects.dialects.index import Index, maximum, product
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.library.views import reshape
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Ints,
    broadcast,
    constant,
    for_each_axis,
    require,
    same,
    shown,
    spread,
    stage,
    with_rank,
)
from cinn_dialects.ops.windows import Padding, counts, padded, paddings, windows


@operator
def matmul(x: Tensor, y: Tensor, *, trans_x: bool = False, trans_y: bool = False) -> Tensor:
    """NumPy's product, with batch axes that broadcast. `trans_` swaps the last two axes."""
    left, right = (list(with_rank(each, 1)) for each in (x, y))
    rows = [left.pop(-1 if trans_x else -2)] if x.ndim > 1 else []
    columns = [right.pop(-2 if trans_y else -1)] if y.ndim > 1 else []
    k = reduce_axis(same(left.pop(), right.pop(), "the extents that are multiplied"))
    batch = broadcast(left, right)

    def element(*at: Any) -> Any:
        outer, i, j = at[: len(batch)], at[len(batch) :][: len(rows)], at[len(at) - len(columns) :]
        a = x[*spread(left, outer), *((k, *i) if trans_x else (*i, k))]
        b = y[*spread(right, outer), *((*j, k) if trans_y else (k, *j))]
        return reduce("sum", a * b, k)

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


def _biased(sums: Tensor, bias: Tensor | None) -> Tensor:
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
    batch, channels, *image = with_rank(x, 3)
    filters, depth, *sizes = with_rank(w, x.ndim, x.ndim)
    outputs = _group_size(filters, groups)
    same(channels, depth * groups, "the channels of the images and of the filters")
    axes = windows(image, sizes, stride, dilation, padding)
    source = padded(x, [(each.before, each.after) for each in axes])
    c, offsets = reduce_axis(depth, "c"), [reduce_axis(size, "r") for size in sizes]

    def element(n: Any, m: Any, *at: Any) -> Any:
        cells = (each.cell(i, r) for each, i, r in zip(axes, at, offsets))
        first = m // outputs * depth if groups > 1 else 0
        return reduce("sum", source[n, c + first, *cells] * w[m, c, *offsets], [c, *offsets])

    return _biased(stage([batch, filters, *counts(axes)], element, "sums"), bias)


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
    inputs, rank = (
        _group_size(same(channels, depth, "the channels of the images and of the filters"), groups),
        len(image),
    )
    if isinstance(padding, str):
        raise ShapeError("a transposed convolution needs its padding as numbers")
    axes = windows(image, sizes, stride, dilation, paddings(padding, rank))
    extra = for_each_axis(output_padding, rank, "output_padding")
    shape = [
        (each.extent - 1) * each.stride + each.reach - each.before - each.after + more
        for each, more in zip(axes, extra)
    ]
    for extent in shape:
        require(extent, f"the padding leaves an extent of {extent}")
    # Cell u of the uncut result is the sum of x[i] * w[r] over i * stride + r * dilation = u. With
    # no dilation that is r = u % stride + t * stride and i = u // stride - t, for each tap t.
    spaced = [each.dilation > 1 for each in axes]
    taps = [each.size if s else each.size.ceildiv(each.stride) for each, s in zip(axes, spaced)]
    lead = [(each.reach - 1) // each.stride for each in axes]
    ends = [maximum((e + a.before - 1) // a.stride - a.extent + 1, 0) for a, e in zip(axes, shape)]
    source = padded(x, list(zip(lead, ends)))
    c, steps = reduce_axis(inputs, "c"), [reduce_axis(count, "t") for count in taps]

    def element(n: Any, m: Any, *at: Any) -> Any:
        cells, offsets, where = [], [], None
        for each, i, t, is_spaced, first in zip(axes, at, steps, spaced, lead):
            u = i + each.before
            r = t if is_spaced else u % each.stride + t * each.stride
            cells.append(
                (u - r * each.dilation) // each.stride + first
                if is_spaced
                else u // each.stride - t + first
            )
            offsets.append(r)
            if each.stride > 1 and (is_spaced or each.size % each.stride != 0):
                test = (u - r * each.dilation) % each.stride == 0 if is_spaced else r < each.size
                where = test if where is None else where & test
        channel = m // outputs * inputs + c if groups > 1 else c
        weight = w[channel, m % outputs if groups > 1 else m, *offsets]
        return reduce("sum", source[n, channel, *cells] * weight, [c, *steps], where)

    return _biased(stage([batch, outputs * groups, *shape], element, "sums"), bias)
