"""Matrix products and normalisations."""

from __future__ import annotations

import math
from typing import Any, Literal

from onnx import TensorProto

from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.onnx.table import Builder, converts, is_float
from cinn_dialects.frontend.values import Value


def _scaled(g: Builder, x: Value, factor: float) -> Value:
    if not is_float(x) and not float(factor).is_integer():
        raise UnsupportedError(f"Gemm of integers with the factor {factor}")
    return x if factor == 1 else g.multiply(x, factor)


@converts("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = _scaled(g, g.matmul(a, b, trans_x=bool(transA) and a.ndim > 1, trans_y=bool(transB)), alpha)
    return y if c is None or beta == 0 else g.add(y, _scaled(g, c, beta))


@converts("Einsum")
def einsum(g: Builder, *inputs: Value, equation: str) -> Value:
    return g.einsum(*inputs, equation=equation.replace(" ", ""))


@converts("BatchNormalization")
def batch_norm(
    g: Builder,
    x: Value,
    *parameters: Value,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Value]:
    scale, bias, *stored = (g.cast(each, dtype=x.dtype) for each in parameters)
    if not training_mode:
        return [g.batch_norm(x, scale, bias, *stored, epsilon=epsilon)]
    axes = [0, *range(2, x.ndim)]
    mean = g.reduce_mean(x, axes=axes, keepdims=True)
    centred = g.subtract(x, mean)
    current = [g.reshape(mean, shape=[-1]), g.reduce_mean(g.multiply(centred, centred), axes=axes)]
    running = [
        g.cast(g.add(g.multiply(old, momentum), g.multiply(new, 1 - momentum)), dtype=like.dtype)
        for old, new, like in zip(stored, current, parameters[2:])
    ]
    return [g.batch_norm(x, scale, bias, *current, epsilon=epsilon), *running]


@converts("InstanceNormalization")
def instance_norm(
    g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5
) -> Value:
    return g.instance_norm(x, scale, bias, epsilon=epsilon)


@converts("LayerNormalization", "RMSNormalization")
def layer_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Any:
    if g.node.outputs > 1 or stash_type != TensorProto.FLOAT or scale.dtype != x.dtype:
        return NotImplemented
    name = "layer_norm" if g.node.op_type == "LayerNormalization" else "rms_norm"
    return g.apply(name, x, scale, bias, axis=axis, epsilon=epsilon)


@converts("GroupNormalization")
def group_norm(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = TensorProto.FLOAT,
) -> Any:
    if stash_type != TensorProto.FLOAT:
        return NotImplemented
    if g.node.opset < 21:  # one scale and bias for each group, not for each channel
        repeats = g.fixed(x.shape[1], "channels") // num_groups
        scale, bias = (g.repeat(each, repeats=repeats, axis=0) for each in (scale, bias))
    return g.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


@converts("LpNormalization")
def lp_norm(g: Builder, x: Value, *, axis: int = -1, p: Literal[1, 2] = 2) -> Value:
    sums = g.reduce_sum(g.abs(x) if p == 1 else g.multiply(x, x), axes=[axis], keepdims=True)
    return g.select(g.equal(sums, 0), 0, g.divide(x, sums if p == 1 else g.sqrt(sums)))


@converts("LRN")
def local_response_norm(
    g: Builder, x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    batch, channels, *image = x.shape
    squares = g.reshape(g.multiply(x, x), shape=[batch, 1, channels, math.prod(image)])
    padding = [((size - 1) // 2, size // 2), (0, 0)]
    means = g.avg_pool(squares, size=[size, 1], padding=padding, count_padding=True)
    base = g.add(g.multiply(g.reshape(means, shape=x.shape), alpha), bias)
    return g.divide(x, g.pow(base, beta))
