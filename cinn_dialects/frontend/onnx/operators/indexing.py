"""Operators that pick or place elements by their subscripts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal

from cinn_dialects.frontend.onnx.table import Builder, along, converts, is_float, positions
from cinn_dialects.frontend.values import Known, Value
from cinn_dialects.ops.shapes import axis_in

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]


@converts("Gather")
def gather(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather(x, indices, axis=axis)


@converts("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    return g.gather_elements(x, indices, axis=axis)


@converts("GatherND")
def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return g.gather_nd(x, indices, batch_dims=batch_dims)


def _scattered(
    g: Builder, scatter: Callable[..., Value], x: Value, at: Value, new: Value, reduction: Reduction
) -> Value:
    if reduction != "mean":
        return scatter(x, at, new, reduction=reduction)
    ones, new_ones = (g.full(shape=each.shape, value=1, dtype=x.dtype) for each in (x, new))
    sums, counts = (scatter(a, at, b, reduction="add") for a, b in ((x, new), (ones, new_ones)))
    return g.divide(sums, counts) if is_float(x) else g.floor_divide(sums, counts)


@converts("ScatterElements", "Scatter")
def scatter_elements(
    g: Builder, x: Value, at: Value, new: Value, *, axis: int = 0, reduction: Reduction = "none"
) -> Value:
    return _scattered(g, partial(g.scatter_elements, axis=axis), x, at, new, reduction)


@converts("ScatterND")
def scatter_nd(
    g: Builder, x: Value, at: Value, new: Value, *, reduction: Reduction = "none"
) -> Value:
    return _scattered(g, g.scatter_nd, x, at, new, reduction)


@converts("TensorScatter")
def tensor_scatter(
    g: Builder,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Value:
    axis = axis_in(axis, cache.ndim)
    at = positions(g, update, axis)
    at = g.add(at, along(g, starts, 0, cache.ndim)) if starts else at
    at = g.mod(at, cache.shape[axis]) if mode == "circular" else at
    return g.scatter_elements(cache, g.broadcast_to(at, shape=update.shape), update, axis=axis)


@converts("OneHot")
def one_hot(g: Builder, indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    axis, count = axis_in(axis, indices.ndim + 1), g.one(depth, "depth")
    count = int(count) if isinstance(count, float) else count
    at = g.expand_dims(g.cast(indices, dtype="i64"), axes=[axis])
    if g.node.opset >= 11:
        at = g.select(g.less_than(at, 0), g.add(at, count), at)
    classes = along(g, g.arange(start=0, stop=count, step=1, dtype="i64"), axis, at.ndim)
    off, on = (g.gather(values, Known.of(n)) for n in (0, 1))
    return g.select(g.equal(at, classes), on, off)


@converts("Trilu")
def trilu(g: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    diagonal = g.subtract(positions(g, x, -1), positions(g, x, -2))
    offset = g.reshape(k, shape=[]) if k else 0
    return g.select(g.apply("greater_equal" if upper else "less_equal", diagonal, offset), x, 0)


@converts("ReverseSequence")
def reverse_sequence(
    g: Builder,
    x: Value,
    lengths: Value,
    *,
    batch_axis: Literal[0, 1] = 1,
    time_axis: Literal[0, 1] = 0,
) -> Value:
    time, ends = positions(g, x, time_axis), along(g, lengths, batch_axis, x.ndim)
    source = g.select(g.less_than(time, ends), g.subtract(g.subtract(ends, 1), time), time)
    return g.gather_elements(x, g.broadcast_to(source, shape=x.shape), axis=time_axis)


@converts("TopK")
def top_k(
    g: Builder,
    x: Value,
    count: Value | None = None,
    *,
    k: int = 0,
    axis: int = -1,
    largest: int = 1,
    sorted: int = 1,
) -> tuple[Value, Value]:
    """With `sorted=0` any order will do, so the sorted one does."""
    return g.top_k(x, k=g.one(count or k, "k"), axis=axis, largest=bool(largest))
