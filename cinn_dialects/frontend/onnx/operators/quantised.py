"""Quantised operators, as the formulas that define them."""

from __future__ import annotations

from typing import Any

import numpy as np

from cinn_dialects.frontend.onnx.operators.images import AutoPad, conv
from cinn_dialects.frontend.onnx.table import Builder, Ints, along, converts
from cinn_dialects.frontend.onnx.tensors import dtype_of
from cinn_dialects.frontend.values import Value
from cinn_dialects.ops.shapes import axis_in


def _spread(g: Builder, parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point of a tensor, of an axis or of blocks, to broadcast with `x`."""
    if block_size:
        whole = g.repeat(parameter, repeats=block_size, axis=axis)
        return g.slice(whole, axes=[axis], starts=[0], ends=[x.shape[axis]])
    if parameter.shape in ((), (1,)):
        return g.reshape(parameter, shape=[])
    return along(g, parameter, axis_in(axis, x.ndim), x.ndim) if parameter.ndim == 1 else parameter


def _centred(g: Builder, x: Value, zero: Value | None, axis: int, block_size: int = 0) -> Value:
    wide = g.cast(x, dtype="i32")
    if zero is None:
        return wide
    return g.subtract(wide, g.cast(_spread(g, zero, x, axis, block_size), dtype="i32"))


def _saturated(g: Builder, x: Value, zero: Value | None, dtype: str) -> Value:
    shifted = g.add(g.round(x), g.cast(zero, dtype=x.dtype)) if zero else g.round(x)
    limits = np.iinfo(dtype)
    return g.cast(g.clip(shifted, low=limits.min, high=limits.max), dtype=dtype)


@converts("QuantizeLinear")
def quantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    """`saturate` applies only to 8-bit floats."""
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else "uint8"
    working = dtype_of(precision) if precision else scale.dtype.replace("int32", "float64")
    operands = (g.cast(each, dtype=working) for each in (x, _spread(g, scale, x, axis, block_size)))
    offset = _spread(g, zero, x, axis, block_size) if zero else None
    return _saturated(g, g.divide(*operands), offset, dtype)


@converts("DequantizeLinear")
def dequantize(
    g: Builder,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    centred = g.cast(_centred(g, x, zero, axis, block_size), dtype=scale.dtype)
    y = g.multiply(centred, _spread(g, scale, x, axis, block_size))
    return g.cast(y, dtype=dtype_of(output_dtype)) if output_dtype else y


@converts("DynamicQuantizeLinear")
def dynamic_quantize(g: Builder, x: Value) -> list[Value]:
    low, high = g.min(g.reduce_min(x), 0), g.max(g.reduce_max(x), 0)
    scale = g.select(g.equal(low, high), 1, g.divide(g.subtract(high, low), 255))
    zero = _saturated(g, g.divide(g.negative(low), scale), None, "uint8")
    return [quantize(g, x, scale, zero), scale, zero]


@converts("MatMulInteger")
def matmul_integer(
    g: Builder, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    return g.matmul(_centred(g, a, a_zero, -2), _centred(g, b, b_zero, -1))


@converts("QLinearMatMul")
def quantised_matmul(g: Builder, *inputs: Value) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    sums = matmul_integer(g, a, b, a_zero, b_zero)
    scale = g.multiply(_spread(g, a_scale, a, -2), _spread(g, b_scale, b, -1))
    return _requantised(g, sums, scale, *(_spread(g, e, sums, -2) for e in (y_scale, y_zero)))


def _requantised(g: Builder, sums: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    scaled = g.multiply(g.cast(sums, dtype=scale.dtype), g.divide(scale, y_scale))
    return _saturated(g, scaled, y_zero, y_zero.dtype)


@converts("ConvInteger", "QLinearConv")
def quantised_conv(
    g: Builder,
    *inputs: Any,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    def sums(x: Value, w: Value, x_zero: Any = None, w_zero: Any = None, bias: Any = None) -> Value:
        return conv(
            g,
            _centred(g, x, x_zero, 1),
            _centred(g, w, w_zero, 0),
            bias,
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            kernel_shape=kernel_shape,
            pads=pads,
            strides=strides,
        )

    if g.node.op_type == "ConvInteger":
        return sums(*inputs)
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    y = sums(x, w, x_zero, w_zero, *bias)
    scale = g.multiply(*(_spread(g, each, y, 1) for each in (x_scale, w_scale)))
    return _requantised(g, y, scale, *(_spread(g, each, y, 1) for each in (y_scale, y_zero)))
