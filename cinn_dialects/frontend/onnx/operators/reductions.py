"""Reductions, running sums, and softmax with its relatives."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from cinn_dialects.dialects.index import product
from cinn_dialects.frontend.onnx.operators.shaping import flatten
from cinn_dialects.frontend.onnx.table import Builder, Ints, converts, is_float, positions
from cinn_dialects.frontend.values import Value
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.ops.shapes import axes_in, axis_in


def _mean(g: Builder, x: Value, **over: Any) -> Value:
    if is_float(x):
        return g.reduce_mean(x, **over)
    count = product(x.shape[axis] for axis in over["axes"])
    sums = g.reduce_sum(g.cast(x, dtype="i64"), **over)
    return g.trunc_divide(sums, count)


def _extreme(kind: str, g: Builder, x: Value, **over: Any) -> Value:
    """Over no elements it is the type's other limit, where the library would refuse."""
    if any(x.shape[axis] == 0 for axis in over["axes"]):
        limit = as_dtype(x.dtype).limits[kind == "min"]
        x = g.pad(x, pads=[(0, int(a in over["axes"])) for a in range(x.ndim)], value=limit)
    return g.apply(f"reduce_{kind}", x, **over)


def _log_sum_exp(g: Builder, x: Value, **over: Any) -> Value:
    top = _extreme("max", g, x, axes=over["axes"], keepdims=True)
    top = g.select(g.is_finite(top), top, 0)
    logs = g.log(g.reduce_sum(g.exp(g.subtract(x, top)), **over))
    return g.add(logs, g.reshape(top, shape=logs.shape))


_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceSum": lambda g, x, **over: g.reduce_sum(x, **over),
    "ReduceProd": lambda g, x, **over: g.reduce_prod(x, **over),
    "ReduceMax": partial(_extreme, "max"),
    "ReduceMin": partial(_extreme, "min"),
    "ReduceMean": _mean,
    "ReduceL1": lambda g, x, **over: g.reduce_sum(g.abs(x), **over),
    "ReduceSumSquare": lambda g, x, **over: g.reduce_sum(g.multiply(x, x), **over),
}
# Integers go through these as f64.
_FLOAT_REDUCTIONS: dict[str, Callable[..., Value]] = {
    "ReduceL2": lambda g, x, **over: g.sqrt(g.reduce_sum(g.multiply(x, x), **over)),
    "ReduceLogSum": lambda g, x, **over: g.log(g.reduce_sum(x, **over)),
    "ReduceLogSumExp": _log_sum_exp,
}


@converts(*_REDUCTIONS, *_FLOAT_REDUCTIONS)
def reduction(
    g: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axes: Ints = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Value:
    chosen = g.constants(given or axes, "axes") or ([] if noop_with_empty_axes else None)
    name = g.node.op_type
    terms = x if name in _REDUCTIONS or is_float(x) else g.cast(x, dtype="f64")
    reduce = (_REDUCTIONS | _FLOAT_REDUCTIONS)[name]
    result = reduce(g, terms, axes=axes_in(chosen, x.ndim), keepdims=bool(keepdims))
    return g.cast(result, dtype=x.dtype)


@converts("ArgMax", "ArgMin")
def arg_extreme(
    g: Builder, x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    name = g.node.op_type.lower()
    return g.apply(name, x, axis=axis, keepdims=bool(keepdims), last=bool(select_last_index))


@converts("CumSum", "CumProd")
def running(g: Builder, x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
    name, flags = g.node.op_type.lower(), {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    return g.apply(name, x, axis=g.one(axis, "axis"), **flags)


def _hardmax(g: Builder, x: Value, axis: int) -> Value:
    is_first = g.equal(g.argmax(x, axis=axis, keepdims=True), positions(g, x, axis))
    return g.cast(is_first, dtype=x.dtype)


_NORMALISERS: dict[str, Callable[[Builder, Value, int], Value]] = {
    "Softmax": lambda g, x, axis: g.softmax(x, axis=axis),
    "LogSoftmax": lambda g, x, axis: g.log_softmax(x, axis=axis),
    "Hardmax": _hardmax,
}


@converts(*_NORMALISERS)
def softmax(g: Builder, x: Value, *, axis: int | None = None) -> Value:
    """Before opset 13 these work on all the axes from `axis` as one."""
    normalise, is_old = _NORMALISERS[g.node.op_type], g.node.opset < 13
    axis = axis_in((1 if is_old else -1) if axis is None else axis, x.ndim)
    if not is_old or axis == x.ndim - 1:
        return normalise(g, x, axis)
    return g.reshape(normalise(g, flatten(g, x, axis=axis), 1), shape=x.shape)
