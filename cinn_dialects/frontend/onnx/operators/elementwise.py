"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any, Literal

from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.onnx.table import Builder, converts, is_float
from cinn_dialects.frontend.onnx.tensors import dtype_of
from cinn_dialects.frontend.values import Known, Value

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish"
    " Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh Equal PRelu"
)
_DIRECT = {name: name.lower() for name in _SAME_NAME.split()} | {
    "And": "logical_and",
    "BitwiseAnd": "bitwise_and",
    "BitwiseNot": "bitwise_not",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "Greater": "greater_than",
    "GreaterOrEqual": "greater_equal",
    "HardSwish": "hard_swish",
    "IsNaN": "is_nan",
    "Less": "less_than",
    "LessOrEqual": "less_equal",
    "MatMul": "matmul",
    "Mul": "multiply",
    "Neg": "negative",
    "Not": "logical_not",
    "Or": "logical_or",
    "Sub": "subtract",
    "Where": "select",
    "Xor": "logical_xor",
}
_VARIADIC = {"Max": "max", "Min": "min", "Sum": "add", "Mean": "add"}


@converts(*_DIRECT)
def direct(g: Builder, *inputs: Value) -> Value:
    return g.apply(_DIRECT[g.node.op_type], *inputs)


@converts(*_VARIADIC)
def variadic(g: Builder, *inputs: Value) -> Value:
    result = reduce(partial(g.apply, _VARIADIC[g.node.op_type]), inputs)
    return g.divide(result, len(inputs)) if g.node.op_type == "Mean" else result


@converts("Identity")
def identity(g: Builder, x: Value) -> Value:
    return x


@converts("Dropout")
def dropout(
    g: Builder,
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int = 0,
) -> list[Value]:
    if g.one(training, "training_mode") and g.one(rate or ratio, "ratio") != 0:
        raise UnsupportedError("Dropout in training mode, which is random")
    if g.node.outputs < 2:
        return [x]
    return [x, g.full(shape=x.shape, value=1, dtype="bool" if g.node.opset >= 10 else x.dtype)]


@converts("Cast")
def cast(g: Builder, x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    """The other attributes apply only to types of 8-bit floats."""
    return g.cast(x, dtype=dtype_of(to))


@converts("CastLike")
def cast_like(
    g: Builder, x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up"
) -> Value:
    return g.cast(x, dtype=like.dtype)


@converts("Div")
def divide(g: Builder, a: Value, b: Value) -> Value:
    return g.divide(a, b) if is_float(a) else g.trunc_divide(a, b)


@converts("Mod")
def mod(g: Builder, a: Value, b: Value, *, fmod: Literal[0, 1] = 0) -> Value:
    return g.remainder(a, b) if fmod else g.mod(a, b)


@converts("Pow")
def power(g: Builder, base: Value, exponent: Value) -> Value:
    """The result has the type of the base, and the exponent may have another."""
    if is_float(base) or not is_float(exponent):
        return g.pow(base, g.cast(exponent, dtype=base.dtype))
    return g.cast(g.pow(*(g.cast(e, dtype="f64") for e in (base, exponent))), dtype=base.dtype)


@converts("BitShift")
def bit_shift(g: Builder, x: Value, count: Value, *, direction: Literal["LEFT", "RIGHT"]) -> Value:
    return g.left_shift(x, count) if direction == "LEFT" else g.right_shift(x, count)


@converts("IsInf")
def is_inf(g: Builder, x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return g.is_inf(x)
    # Nothing equals NaN.
    return g.equal(x, -math.inf if detect_negative else math.inf if detect_positive else math.nan)


@converts("Clip")
def clip(
    g: Builder,
    x: Value,
    low: Value | None = None,
    high: Value | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Value:
    limits: list[Any] = [low or min, high or max]
    if not isinstance(x, Known) and all(
        not isinstance(e, Value) or (isinstance(e, Known) and not e.is_symbolic) for e in limits
    ):
        return g.clip(x, low=g.one(limits[0], "min"), high=g.one(limits[1], "max"))
    for op_type, limit in zip(("max", "min"), limits):
        limit = g.reshape(limit, shape=[]) if isinstance(limit, Value) else limit
        x = x if limit is None else g.apply(op_type, x, limit)
    return x


@converts("LeakyRelu")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return g.leaky_relu(x, slope=alpha)


@converts("Elu")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.elu(x, alpha=alpha)


@converts("Selu")
def selu(
    g: Builder, x: Value, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Value:
    return g.multiply(g.elu(x, alpha=alpha), gamma)


@converts("HardSigmoid")
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.hard_sigmoid(x, slope=alpha, offset=beta)


@converts("Gelu")
def gelu(g: Builder, x: Value, *, approximate: Literal["none", "tanh"] = "none") -> Value:
    return g.gelu(x, approximate=approximate == "tanh")


@converts("Swish")
def swish(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.swish(x, beta=alpha)


@converts("Softsign")
def softsign(g: Builder, x: Value) -> Value:
    return g.divide(x, g.add(g.abs(x), 1))


@converts("ThresholdedRelu")
def thresholded_relu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.select(g.greater_than(x, alpha), x, 0)
