"""Arithmetic, comparisons and activations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np

from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.paddle.mapping import Element, maps
from cinn_dialects.frontend.values import FoldingBuilder, Known, Value

# Above this, softplus(x) is x to the precision of float32.
_SOFTPLUS_IS_LINEAR = 20.0


def _same_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


def is_float(x: Value) -> bool:
    return np.dtype(x.dtype).kind == "f"


def _like(g: FoldingBuilder, number: Value | float, x: Value) -> Value:
    """An attribute in the type of the tensor that it meets."""
    return g.cast(number, dtype=x.dtype) if isinstance(number, Value) else Known.of(number, x.dtype)


@maps(
    **_same_names("sqrt rsqrt exp expm1 erf log log2 log10 log1p floor ceil round trunc"),
    **_same_names("sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"),
    **_same_names("abs sign reciprocal bitwise_not relu sigmoid silu"),
    isnan="is_nan",
    isinf="is_inf",
    isfinite="is_finite",
)
def unary(op_type: str, g: FoldingBuilder, x: Value) -> Value:
    return g.apply(op_type, x)


@maps(
    **_same_names("add subtract multiply atan2 bitwise_and bitwise_or bitwise_xor"),
    **_same_names("equal not_equal less_than less_equal greater_than greater_equal"),
    maximum="max",
    minimum="min",
    remainder="mod",
    elementwise_pow="pow",
)
def binary(op_type: str, g: FoldingBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    """The operand of lower rank lines up with the other from `axis` on."""
    is_numpy = axis in (-1, abs(x.ndim - y.ndim))
    return g.apply(op_type, x, y) if is_numpy else g.apply(op_type, x, y, axis=axis)


@maps("divide")
def divide(g: FoldingBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    return binary("divide" if is_float(x) else "trunc_divide", g, x, y, axis=axis)


@maps("floor_divide")
def floor_divide(g: FoldingBuilder, x: Value, y: Value, *, axis: int = -1) -> Value:
    if is_float(x):
        return g.floor(divide(g, x, y, axis=axis))
    return binary("floor_divide", g, x, y, axis=axis)


@maps(**_same_names("logical_and logical_or logical_xor logical_not"))
def logical(op_type: str, g: FoldingBuilder, x: Value, y: Value | None = None) -> Value:
    return g.apply(op_type, *(g.cast(each, dtype="bool") for each in (x, y) if each))


@maps("assign", "share_data")
def assign(g: FoldingBuilder, x: Value) -> Value:
    return x


@maps("cast")
def cast(g: FoldingBuilder, x: Value, *, dtype: Element) -> Value:
    return g.cast(x, dtype=dtype)


@maps("add_n")
def add_n(g: FoldingBuilder, x: Sequence[Value]) -> Value:
    return g.sum(*x)


@maps("where")
def where(g: FoldingBuilder, condition: Value, x: Value, y: Value) -> Value:
    return g.select(condition, x, y)


@maps("masked_fill")
def masked_fill(g: FoldingBuilder, x: Value, mask: Value, value: Value | float) -> Value:
    return g.select(mask, _like(g, value, x), x)


@maps("square")
def square(g: FoldingBuilder, x: Value) -> Value:
    return g.multiply(x, x)


@maps("pow")
def power(g: FoldingBuilder, x: Value, y: Value | float = 1.0) -> Value:
    return square(g, x) if y == 2 else g.pow(x, _like(g, y, x))


@maps("scale")
def scale(
    g: FoldingBuilder,
    x: Value,
    scale: Value | float = 1.0,
    *,
    bias: Value | float = 0.0,
    bias_after_scale: bool = True,
) -> Value:
    # As two steps, it also serves integers and shapes. A step that does nothing is left out.
    steps = [("multiply", scale, 1), ("add", bias, 0)]
    for op_type, operand, neutral in steps if bias_after_scale else reversed(steps):
        x = x if operand == neutral else g.apply(op_type, x, _like(g, operand, x))
    return x


@maps("clip")
def clip(g: FoldingBuilder, x: Value, min: Value | float, max: Value | float) -> Value:
    if is_float(x) and not isinstance(min, Value) and not isinstance(max, Value):
        return g.clip(x, low=min, high=max)
    low, high = (_like(g, saturated(bound, x.dtype), x) for bound in (min, max))
    return g.min(g.max(x, low), high)


def saturated(number: Value | float, dtype: str) -> Value | float:
    """Files hold integers as floats, which round the largest ones out of their range."""
    if isinstance(number, Value) or np.dtype(dtype).kind not in "iu":
        return number
    return int(min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max))


@maps("hardtanh")
def hard_tanh(g: FoldingBuilder, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return g.clip(x, low=t_min, high=t_max)


@maps("relu6")
def relu6(g: FoldingBuilder, x: Value, *, threshold: float = 6.0) -> Value:
    return g.relu6(x) if threshold == 6 else g.clip(x, low=0.0, high=threshold)


@maps("leaky_relu")
def leaky_relu(g: FoldingBuilder, x: Value, *, negative_slope: float = 0.02) -> Value:
    return g.leaky_relu(x, slope=negative_slope)


@maps("prelu")
def prelu(
    g: FoldingBuilder,
    x: Value,
    alpha: Value,
    *,
    mode: Literal["all", "channel", "element"] = "all",
    data_format: str = "NCHW",
) -> Value:
    after_channels = [] if data_format.endswith("C") else [1] * (x.ndim - 2)
    shape = {"all": [], "channel": [-1, *after_channels], "element": x.shape[1:]}[mode]
    return g.prelu(x, g.reshape(alpha, shape=shape))


@maps("elu")
def elu(g: FoldingBuilder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.elu(x, alpha=alpha)


@maps("gelu")
def gelu(g: FoldingBuilder, x: Value, *, approximate: bool = False) -> Value:
    return g.gelu(x, approximate=approximate)


@maps("swish")
def swish(g: FoldingBuilder, x: Value, *, beta: float = 1.0) -> Value:
    return g.swish(x, beta=beta)


@maps("hardsigmoid")
def hard_sigmoid(g: FoldingBuilder, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return g.hard_sigmoid(x, slope=slope, offset=offset)


@maps("hardswish")
def hard_swish(
    g: FoldingBuilder, x: Value, *, offset: float = 3.0, threshold: float = 6.0, scale: float = 6.0
) -> Value:
    return g.hard_swish(x, offset=offset, threshold=threshold, scale=scale)


@maps("softplus")
def softplus(g: FoldingBuilder, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    scaled = scale(g, x, beta)
    smooth = scale(g, g.softplus(scaled), 1 / beta)
    if threshold >= _SOFTPLUS_IS_LINEAR:
        return smooth
    return g.select(g.greater_than(scaled, threshold), x, smooth)


@maps("mish")
def mish(g: FoldingBuilder, x: Value, *, lambda_: float = 20.0) -> Value:
    if lambda_ >= _SOFTPLUS_IS_LINEAR:
        return g.mish(x)
    return g.multiply(x, g.tanh(softplus(g, x, threshold=lambda_)))


@maps("dropout")
def dropout(
    g: FoldingBuilder,
    x: Value,
    seed_tensor: Value | None = None,
    p: float = 0.5,
    *,
    mode: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
    is_test: bool = True,
) -> Value:
    if p and not is_test:
        raise UnsupportedError("dropout with is_test=False, which is random")
    return x if mode == "upscale_in_train" else scale(g, x, 1 - p)
