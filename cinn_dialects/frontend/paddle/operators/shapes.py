"""Operators that make tensors, change their shape, or pick their elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cinn_dialects.dialects.index import product
from cinn_dialects.frontend.paddle.mapping import Element, maps
from cinn_dialects.frontend.paddle.operators.elementwise import saturated
from cinn_dialects.frontend.values import FoldingBuilder, Known, Value
from cinn_dialects.ops.shapes import Size, axis_in, constant, replaced

# Paddle writes a slice that runs to the end with at least this as its bound.
_TO_THE_END = 10**9


@maps("full")
def full(
    g: FoldingBuilder,
    *,
    shape: Sequence[Size],
    value: Value | float = 0.0,
    dtype: Element = Element("float32"),  # noqa: B008
    str_value: str = "",
) -> Value:
    """The legacy format holds `value` as a float32, and all its digits in `str_value`."""
    if isinstance(value, Value):
        return g.broadcast_to(g.cast(value, dtype=dtype), shape=shape)
    if str_value:
        value = int(str_value) if str_value.lstrip("-").isdigit() else float(str_value)
    return g.full(shape=shape, value=saturated(value, dtype), dtype=dtype)


@maps("full_with_tensor")
def full_with_tensor(
    g: FoldingBuilder, value: Value | float, shape: Sequence[Size], *, dtype: Element
) -> Value:
    return full(g, shape=shape, value=value, dtype=dtype)


@maps("full_like")
def full_like(
    g: FoldingBuilder, x: Value, value: Value | float = 0.0, *, dtype: Element | None = None
) -> Value:
    return full(g, shape=x.shape, value=value, dtype=dtype or Element(x.dtype))


@maps("full_batch_size_like")
def full_batch_size_like(
    g: FoldingBuilder,
    x: Value,
    *,
    shape: Sequence[int],
    dtype: Element,
    value: float = 0.0,
    str_value: str = "",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    extents = replaced(shape, output_dim_idx, x.shape[input_dim_idx])
    return full(g, shape=extents, value=value, dtype=dtype, str_value=str_value)


@maps("full_int_array")
def full_int_array(g: FoldingBuilder, *, value: Sequence[int], dtype: Element) -> Value:
    return Known.of(np.array(value, np.int64), dtype)


@maps("assign_value")
def assign_value(
    g: FoldingBuilder,
    output: Value | None = None,
    *,
    shape: Sequence[int],
    dtype: Element,
    values: Sequence[float] = (),
    bool_values: Sequence[float] = (),
    int32_values: Sequence[float] = (),
    int64_values: Sequence[float] = (),
    fp32_values: Sequence[float] = (),
    fp64_values: Sequence[float] = (),
) -> Value:
    """Older files have a list for each type."""
    given = values or bool_values or int32_values or int64_values or fp32_values or fp64_values
    return g.reshape(Known.of([saturated(each, dtype) for each in given], dtype), shape=shape)


@maps("arange")
def arange(
    g: FoldingBuilder, start: Value, end: Value, step: Value, *, dtype: Element | None = None
) -> Value:
    first, stop, gap = (g.scalar(each, "a bound of arange") for each in (start, end, step))
    return g.arange(start=first, stop=stop, step=gap, dtype=dtype or start.dtype)


@maps(shape="int32", shape64="int64")
def shape(dtype: str, g: FoldingBuilder, x: Value) -> Value:
    return g.shape_of(x, dtype)


@maps("numel")
def numel(g: FoldingBuilder, x: Value) -> Value:
    return Known.of(product(x.shape), "int64")


@maps("reshape")
def reshape(g: FoldingBuilder, x: Value, shape: Sequence[Size]) -> Value:
    """A 0 copies the extent at its position."""
    return g.reshape(x, shape=[x.shape[axis] if e == 0 else e for axis, e in enumerate(shape)])


@maps("flatten")
def flatten(g: FoldingBuilder, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    return g.flatten(x, start=start_axis, stop=stop_axis)


@maps("flatten2")
def as_matrix(g: FoldingBuilder, x: Value, *, axis: int = 1) -> Value:
    return g.reshape(x, shape=[product(x.shape[:axis]), product(x.shape[axis:])])


@maps("squeeze")
def squeeze(g: FoldingBuilder, x: Value, axis: Sequence[int] = ()) -> Value:
    """A listed axis stays if its extent is not 1. An open one goes, and must then be 1."""
    if not axis or not x.ndim:
        return g.reshape(x, shape=[extent for extent in x.shape if extent != 1])
    listed = sorted({axis_in(each, x.ndim) for each in axis})
    return g.squeeze(x, axes=[a for a in listed if x.shape[a] == 1 or type(x.shape[a]) is not int])


@maps("unsqueeze")
def unsqueeze(g: FoldingBuilder, x: Value, axis: Sequence[int]) -> Value:
    """The axes are added one after another."""
    extents = list(x.shape)
    for each in axis:
        extents.insert(axis_in(each, len(extents) + 1), 1)
    return g.reshape(x, shape=extents)


@maps("transpose")
def transpose(g: FoldingBuilder, x: Value, *, perm: Sequence[int]) -> Value:
    return g.transpose(x, axes=perm)


@maps("expand")
def expand(g: FoldingBuilder, x: Value, shape: Sequence[Size]) -> Value:
    """A -1 keeps the extent."""
    own = [1] * (len(shape) - x.ndim) + list(x.shape)
    return g.broadcast_to(x, shape=[o if e == -1 else e for o, e in zip(own, shape, strict=True)])


@maps("expand_as")
def expand_as(
    g: FoldingBuilder, x: Value, y: Value | None = None, *, target_shape: Sequence[int] = ()
) -> Value:
    return expand(g, x, y.shape if y else target_shape)


@maps("tile")
def tile(g: FoldingBuilder, x: Value, repeat_times: Sequence[Size]) -> Value:
    repeats = [1] * (x.ndim - len(repeat_times)) + list(repeat_times)
    return g.tile(unsqueeze(g, x, [0] * (len(repeats) - x.ndim)), repeats=repeats)


@maps(concat="concat", stack="stack")
def join(op_type: str, g: FoldingBuilder, x: Sequence[Value], axis: int = 0) -> Value:
    return g.apply(op_type, *x, axis=axis)


@maps("split")
def split(
    g: FoldingBuilder, x: Value, sections: Sequence[Size] = (), axis: int = 0, *, num: int = 0
) -> Sequence[Value]:
    return g.split(x, sections=num or sections, axis=axis)


@maps("split_with_num")
def split_with_num(g: FoldingBuilder, x: Value, axis: int, *, num: int) -> Sequence[Value]:
    return split(g, x, axis=axis, num=num)


@maps("unstack", "unbind")
def unstack(g: FoldingBuilder, x: Value, *, axis: int = 0, num: int = 0) -> Sequence[Value]:
    count = num or constant(x.shape[axis], "the extent that is unstacked")
    parts = g.split(x, sections=count, axis=axis)
    return [g.squeeze(part, axes=[axis]) for part in (parts if count > 1 else [parts])]


@maps("slice", "strided_slice")
def slice_(
    g: FoldingBuilder,
    x: Value,
    starts: Sequence[Size],
    ends: Sequence[Size],
    strides: Sequence[int] = (),
    *,
    axes: Sequence[int],
    decrease_axis: Sequence[int] = (),
) -> Value:
    steps, stops = strides or [1] * len(axes), []
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        is_last = axis in decrease_axis and start == -1 and end == 0  # x[i], where i is -1
        is_open = step > 0 and isinstance(end, int) and end >= _TO_THE_END
        stops.append(x.shape[axis] if is_last or is_open else end)
    part = g.slice(x, axes=axes, starts=starts, ends=stops, steps=strides or None)
    return g.squeeze(part, axes=decrease_axis) if decrease_axis else part


@maps("flip")
def flip(g: FoldingBuilder, x: Value, *, axis: Sequence[int]) -> Value:
    return g.flip(x, axes=axis)


@maps("roll")
def roll(g: FoldingBuilder, x: Value, shifts: Sequence[Size], *, axis: Sequence[int] = ()) -> Value:
    if axis:
        return g.roll(x, shifts=shifts, axes=axis)
    return g.reshape(g.roll(g.flatten(x), shifts=shifts, axes=[0]), shape=x.shape)


@maps(tril=True, triu=False, tril_triu=False)
def triangle(
    is_lower: bool, g: FoldingBuilder, x: Value, *, diagonal: int = 0, lower: bool = False
) -> Value:
    return g.apply("tril" if is_lower or lower else "triu", x, k=diagonal)


@maps("gather", "index_select")
def gather(g: FoldingBuilder, x: Value, index: Value, axis: int = 0) -> Value:
    """A column of indices counts as a vector."""
    is_column = index.ndim == 2 and index.shape[1] == 1
    return g.gather(x, g.squeeze(index, axes=[1]) if is_column else index, axis=axis)


@maps("gather_nd")
def gather_nd(g: FoldingBuilder, x: Value, index: Value) -> Value:
    return g.gather_nd(x, index)


@maps("take_along_axis")
def take_along_axis(g: FoldingBuilder, x: Value, index: Value, *, axis: int) -> Value:
    return g.gather_elements(x, index, axis=axis)


@maps("scatter")
def scatter(
    g: FoldingBuilder, x: Value, index: Value, updates: Value, *, overwrite: bool = True
) -> Value:
    """Without `overwrite`, a row that is named becomes the sum of its updates."""
    rows = g.reshape(index, shape=[-1, 1])
    updates = updates if index.ndim else g.expand_dims(updates, axes=[0])
    if overwrite:
        return g.scatter_nd(x, rows, updates)
    cleared = g.scatter_nd(x, rows, full_like(g, updates))
    return g.scatter_nd(cleared, rows, updates, reduction="add")


@maps(embedding=False, lookup_table=True)
def embedding(
    is_column: bool, g: FoldingBuilder, x: Value, weight: Value, *, padding_idx: int = -1
) -> Value:
    ids = g.squeeze(x, axes=[-1]) if is_column else x
    return g.lookup_table(weight, ids, padding_idx=padding_idx)


@maps("one_hot")
def one_hot(
    g: FoldingBuilder, x: Value, num_classes: Size, *, dtype: Element | None = None
) -> Value:
    return g.one_hot(x, depth=num_classes, dtype=dtype or "float32")
