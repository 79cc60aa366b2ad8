"""Functions of each element of one tensor: maths, activations and scaling."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

from cinn_dialects.dialects.operations import UNARY_MATHS
from cinn_dialects.errors import ArgumentError
from cinn_dialects.lang.expr import Expr, apply, as_dtype, select
from cinn_dialects.lang.functions import ELEMENTWISE, clip, relu, sigmoid
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops import bits
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import elementwise, floating, integral, literal

Function = Callable[[Expr], Any]


def _softplus(v: Expr) -> Expr:
    # exp(v) itself would overflow where the answer is simply v.
    return relu(v) + apply("log1p", apply("exp", -abs(v)))


def _unchanged(v: Expr) -> Expr:
    return v


_OF_FLOATS: dict[str, tuple[Function, str]] = {
    **{name: (ELEMENTWISE[name], f"`{name}(x)`.") for name in UNARY_MATHS},
    "round": (ELEMENTWISE["round"], "The nearest whole number, with halves going to even."),
    "is_nan": (ELEMENTWISE["isnan"], "Whether `x` is NaN."),
    "is_inf": (ELEMENTWISE["isinf"], "Whether `x` is infinite."),
    "is_finite": (ELEMENTWISE["isfinite"], "Whether `x` is neither infinite nor NaN."),
    "reciprocal": (lambda v: 1 / v, "`1 / x`."),
    "sigmoid": (sigmoid, "`1 / (1 + exp(-x))`."),
    "softplus": (_softplus, "`log(1 + exp(x))`, without overflow."),
    "mish": (lambda v: v * apply("tanh", _softplus(v)), "`x * tanh(softplus(x))`."),
}
# Those of the above that mean something for other types too.
_OF_OTHERS: dict[str, Function] = {
    **dict.fromkeys(("floor", "ceil", "round", "trunc"), _unchanged),
    **dict.fromkeys(("is_nan", "is_inf"), lambda _: False),
    "is_finite": lambda _: True,
}
_OF_INTEGERS: dict[str, tuple[Function, str]] = {
    "clz": (bits.leading_zeros, "The number of zeros above the highest bit that is set."),
    "popc": (bits.ones, "The number of bits that are set."),
}
_OF_ANY: dict[str, tuple[Function, str]] = {
    "abs": (abs, "The magnitude."),
    "sign": (ELEMENTWISE["sign"], "-1, 0 or 1; NaN stays NaN."),
    "negative": (lambda v: -v, "`-x`."),
    "logical_not": (lambda v: ~v.astype("bool"), "Whether `x` is 0."),
    "bitwise_not": (lambda v: ~v, "Each bit inverted."),
    "relu": (relu, "`max(x, 0)`."),
    "relu6": (lambda v: clip(v, 0, 6), "`min(max(x, 0), 6)`."),
}


def _register(name: str, function: Function, summary: str) -> None:
    def formula(x: Tensor) -> Tensor:
        if name in _OF_OTHERS and not as_dtype(x.dtype).is_float:
            return elementwise(_OF_OTHERS[name], x)
        if name not in _OF_ANY:
            (floating if name in _OF_FLOATS else integral)(x)
        return elementwise(function, x)

    formula.__name__, formula.__doc__ = name, summary
    operator(formula)


for _name, _entry in (_OF_ANY | _OF_FLOATS | _OF_INTEGERS).items():
    _register(_name, *_entry)


@operator(aliases=["silu"])
def swish(x: Tensor, *, beta: float = 1.0) -> Tensor:
    """`x * sigmoid(beta * x)`."""
    return elementwise(lambda v: v / (1 + apply("exp", v * -beta)), floating(x))


@operator
def gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """`x` times the normal distribution function of `x`, or the approximation of that by `tanh`."""

    def element(v: Expr) -> Expr:
        if not approximate:
            return 0.5 * v * (1 + apply("erf", v * math.sqrt(0.5)))
        # (1 + tanh(u)) / 2 = sigmoid(2 * u), which does not cancel for negative u.
        slope = -2 * math.sqrt(2 / math.pi)
        return v / (1 + apply("exp", v * (slope + slope * 0.044715 * (v * v))))

    return elementwise(element, floating(x))


@operator
def hard_sigmoid(x: Tensor, *, slope: float = 0.2, offset: float = 0.5) -> Tensor:
    """`clip(slope * x + offset, 0, 1)`."""
    return elementwise(lambda v: clip(v * slope + offset, 0, 1), floating(x))


@operator
def hard_swish(
    x: Tensor, *, offset: float = 3.0, threshold: float = 6.0, scale: float = 6.0
) -> Tensor:
    """`x * clip(x + offset, 0, threshold) / scale`."""
    if scale == 0:
        raise ArgumentError("the scale cannot be 0")
    return elementwise(lambda v: v * (clip(v + offset, 0, threshold) * (1 / scale)), floating(x))


@operator
def leaky_relu(x: Tensor, *, slope: float = 0.01) -> Tensor:
    """`slope * x` where `x` is negative, and `x` elsewhere."""
    return elementwise(lambda v: select(v < 0, v * slope, v), floating(x))


@operator
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """`alpha * (exp(x) - 1)` where `x` is negative, and `x` elsewhere."""
    return elementwise(lambda v: select(v < 0, apply("expm1", v) * alpha, v), floating(x))


@operator(name="clip")
def clipped(x: Tensor, *, low: float | None = None, high: float | None = None) -> Tensor:
    """`min(max(x, low), high)`, with either limit or both."""
    lowest, highest = as_dtype(x.dtype).limits

    def element(v: Expr) -> Expr:
        for name, limit in (("max", low), ("min", high)):
            if limit is not None:
                v = apply(name, v, literal(min(max(limit, lowest), highest), x))
        return v

    return elementwise(element, x)


@operator(name="scale")
def scaled(
    x: Tensor, *, scale: float = 1.0, bias: float = 0.0, bias_after_scale: bool = True
) -> Tensor:
    """`x * scale + bias`, or else `(x + bias) * scale`. Integers need whole numbers."""
    if scale % 1 or bias % 1:
        floating(x)
    steps = [("mul", scale)] * (scale != 1) + [("add", bias)] * (bias != 0)

    def element(v: Expr) -> Expr:
        for name, number in steps if bias_after_scale else reversed(steps):
            v = apply(name, v, literal(number, x))
        return v

    return elementwise(element, x)


@operator
def dropout_infer(
    x: Tensor,
    *,
    probability: float = 0.5,
    implementation: Literal["downgrade_in_infer", "upscale_in_train"] = "downgrade_in_infer",
) -> Tensor:
    """`x * (1 - probability)`, or `x` itself if it was scaled in training."""
    if not 0 <= probability <= 1:
        raise ArgumentError(f"a probability is from 0 to 1, not {probability}")
    return x if implementation == "upscale_in_train" else scaled(x, scale=1 - probability)
