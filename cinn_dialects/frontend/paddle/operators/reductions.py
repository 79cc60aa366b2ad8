"""Products, reductions, norms and sorting."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cinn_dialects.frontend.paddle.mapping import Element, maps
from cinn_dialects.frontend.paddle.operators.elementwise import power, scale
from cinn_dialects.frontend.paddle.operators.images import Format, channels_first, in_format
from cinn_dialects.frontend.values import FoldingBuilder, Value
from cinn_dialects.ops.shapes import Size


@maps("matmul", "bmm")
def matmul(
    g: FoldingBuilder,
    x: Value,
    y: Value,
    *,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
) -> Value:
    return scale(g, g.matmul(x, y, trans_x=transpose_x, trans_y=transpose_y), alpha)


@maps("mul")
def mul(
    g: FoldingBuilder, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1
) -> Value:
    return g.mul(x, y, x_num_col_dims=x_num_col_dims, y_num_col_dims=y_num_col_dims)


@maps("einsum")
def einsum(g: FoldingBuilder, x: Sequence[Value], *, equation: str) -> Value:
    return g.einsum(*x, equation=equation)


@maps(
    **{kind: kind for kind in ("sum", "prod", "max", "min", "mean", "all", "any")},
    amax="max",
    amin="min",
    mean_all="mean",
)
def reduce(
    kind: str,
    g: FoldingBuilder,
    x: Value,
    axis: Sequence[int] = (),
    *,
    keepdim: bool = False,
    reduce_all: bool = False,
    dtype: Element | None = None,
) -> Value:
    is_narrow = x.dtype in ("bool", "int16", "int32")
    usual = (
        "bool" if kind in ("all", "any") else "int64" if kind == "sum" and is_narrow else x.dtype
    )
    axes = None if reduce_all or not axis or not x.ndim else axis
    return g.apply(f"reduce_{kind}", g.cast(x, dtype=dtype or usual), axes=axes, keepdims=keepdim)


@maps(argmax="argmax", argmin="argmin")
def extreme_place(
    op_type: str,
    g: FoldingBuilder,
    x: Value,
    axis: int = -1,
    *,
    keepdims: bool = False,
    flatten: bool = False,
    dtype: Element | None = None,
) -> Value:
    if flatten:
        found = g.reshape(g.apply(op_type, g.flatten(x)), shape=[1] * x.ndim * keepdims)
    else:
        found = g.apply(op_type, x, axis=axis, keepdims=keepdims)
    return g.cast(found, dtype=dtype or "int64")


@maps("cumsum")
def cumsum(
    g: FoldingBuilder,
    x: Value,
    axis: int = -1,
    *,
    flatten: bool = False,
    exclusive: bool = False,
    reverse: bool = False,
) -> Value:
    return g.cumsum(g.flatten(x) if flatten else x, axis=axis, exclusive=exclusive, reverse=reverse)


@maps("argsort")
def argsort(
    g: FoldingBuilder, x: Value, *, axis: int = -1, descending: bool = False, stable: bool = False
) -> Sequence[Value]:
    """Ours is always stable."""
    order = g.argsort(x, axis=axis, descending=descending)
    return g.gather_elements(x, order, axis=axis), order


@maps("topk")
def top_k(
    g: FoldingBuilder,
    x: Value,
    k: Size = 1,
    *,
    axis: int = -1,
    largest: bool = True,
    sorted: bool = True,
) -> Sequence[Value]:
    """Ours is always sorted."""
    return g.top_k(x, k=k, axis=axis, largest=largest)


@maps(softmax="softmax", log_softmax="log_softmax")
def softmax(op_type: str, g: FoldingBuilder, x: Value, *, axis: int = -1) -> Value:
    return g.apply(op_type, x, axis=axis)


@maps("norm")
def normalise(g: FoldingBuilder, x: Value, *, axis: int, epsilon: float = 1e-10) -> Value:
    squares = g.reduce_sum(g.multiply(x, x), axes=[axis], keepdims=True)
    return g.divide(x, g.sqrt(g.add(squares, epsilon)))


@maps("p_norm")
def p_norm(
    g: FoldingBuilder,
    x: Value,
    *,
    porder: float = 2.0,
    axis: int = -1,
    keepdim: bool = False,
    asvector: bool = False,
    epsilon: float = 1e-12,
) -> Value:
    """Only the gradient uses `epsilon`."""
    over = {"axes": None if asvector else [axis], "keepdims": keepdim}
    if math.isinf(porder):
        return g.apply("reduce_max" if porder > 0 else "reduce_min", g.abs(x), **over)
    if porder == 0:
        return g.reduce_sum(g.cast(g.not_equal(x, 0), dtype=x.dtype), **over)
    return power(g, g.reduce_sum(power(g, g.abs(x), porder), **over), 1 / porder)


def _affine(
    g: FoldingBuilder, x: Value, scale: Value | None, bias: Value | None, shape: Sequence[Size]
) -> list[Value]:
    """A norm's scale and bias, which are stored flat, and of which each may be absent."""
    return [
        g.reshape(each, shape=shape) if each else g.full(shape=shape, value=value, dtype=x.dtype)
        for each, value in ((scale, 1), (bias, 0))
    ]


@maps("batch_norm", "sync_batch_norm")
def batch_norm(
    g: FoldingBuilder,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    data_format: Format = "NCHW",
    is_test: bool = True,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> Value:
    x = channels_first(g, x, data_format)
    if not use_global_stats and (trainable_statistics or not is_test):
        others = [0, *range(2, x.ndim)]
        centre = g.reduce_mean(x, axes=others, keepdims=True)
        squares = power(g, g.subtract(x, centre), 2)
        mean, variance = g.flatten(centre), g.reduce_mean(squares, axes=others)
    affine = _affine(g, x, scale, bias, mean.shape)
    return in_format(g, g.batch_norm(x, *affine, mean, variance, epsilon=epsilon), data_format)


@maps("layer_norm")
def layer_norm(
    g: FoldingBuilder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    affine = _affine(g, x, scale, bias, x.shape[begin_norm_axis:]) if scale or bias else []
    return g.layer_norm(x, *affine, axis=begin_norm_axis, epsilon=epsilon)


@maps("group_norm")
def group_norm(
    g: FoldingBuilder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: Format = "NCHW",
) -> Value:
    x = channels_first(g, x, data_format)
    affine = _affine(g, x, scale, bias, [x.shape[1]])
    return in_format(g, g.group_norm(x, *affine, groups=groups, epsilon=epsilon), data_format)


@maps("instance_norm")
def instance_norm(
    g: FoldingBuilder,
    x: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-5,
) -> Value:
    return g.instance_norm(x, *_affine(g, x, scale, bias, [x.shape[1]]), epsilon=epsilon)
