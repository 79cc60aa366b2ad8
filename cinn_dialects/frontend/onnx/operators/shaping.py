"""Operators that make tensors, tell their shapes, or move whole runs of their elements."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from cinn_dialects.dialects.index import Index, maximum, product
from cinn_dialects.errors import ParseError, ShapeError
from cinn_dialects.frontend.onnx.table import Builder, Ints, converts, is_float, positions
from cinn_dialects.frontend.onnx.tensors import dtype_of
from cinn_dialects.frontend.values import Known, Value
from cinn_dialects.ops.shapes import axes_in, axis_in, broadcast


@converts("Constant")
def constant(
    g: Builder,
    *,
    value: Known | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
) -> Value:
    given = [Known.of(e, "f32", g.name) for e in (value_float, value_floats) if e is not None]
    given += [Known.of(e, "i64", g.name) for e in (value_int, value_ints) if e is not None]
    given += [value] if value else []
    if len(given) != 1:
        raise ParseError(f"Constant needs one value, not {len(given)}")
    return given[0]


@converts("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Value, *, value: Known | None = None) -> Value:
    value = value or Known.of(0.0)
    return g.full(shape=g.ints(shape, "shape"), value=g.one(value, "value"), dtype=value.dtype)


@converts("Range")
def arange(g: Builder, start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    """`stash_type` applies only to 16-bit floats."""
    bounds = {"start": start, "stop": limit, "step": delta}
    return g.arange(**{k: g.one(v, "bounds") for k, v in bounds.items()}, dtype=start.dtype)


@converts("EyeLike")
def eye_like(g: Builder, x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    is_one = g.equal(g.add(positions(g, x, 0), k), positions(g, x, 1))
    return g.cast(is_one, dtype=dtype_of(dtype) if dtype else x.dtype)


@converts("Shape")
def shape(g: Builder, x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Known.of(g.shape_of(x).array[start:end], "i64", g.name)


@converts("Size")
def size(g: Builder, x: Value) -> Value:
    return Known.of(product(x.shape), "i64", g.name)


@converts("Reshape")
def reshape(g: Builder, x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    extents = g.ints(shape, "shape")
    if not allowzero:
        extents = [x.shape[axis] if e == 0 else e for axis, e in enumerate(extents)]
    return g.reshape(x, shape=extents)


@converts("Flatten")
def flatten(g: Builder, x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else axis_in(axis, x.ndim)
    return g.reshape(x, shape=[math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


@converts("Squeeze")
def squeeze(g: Builder, x: Value, given: Value | None = None, *, axes: Ints | None = None) -> Value:
    if given is None and axes is None:
        for extent in x.shape:
            g.fixed(extent, "axes")  # an open extent might be 1
        return g.squeeze(x)
    return g.squeeze(x, axes=g.constants(given or axes, "axes"))


@converts("Unsqueeze")
def unsqueeze(g: Builder, x: Value, given: Value | None = None, *, axes: Ints = ()) -> Value:
    return g.expand_dims(x, axes=g.constants(given or axes, "axes"))


@converts("Transpose")
def transpose(g: Builder, x: Value, *, perm: Ints | None = None) -> Value:
    return g.transpose(x, axes=perm)


@converts("Expand")
def expand(g: Builder, x: Value, shape: Value) -> Value:
    extents = broadcast(*([*map(Index.of, each)] for each in (x.shape, g.ints(shape, "shape"))))
    return g.broadcast_to(x, shape=[e if e.terms else e.const for e in extents])


@converts("Tile")
def tile(g: Builder, x: Value, repeats: Value) -> Value:
    if len(counts := g.ints(repeats, "repeats")) != x.ndim:
        raise ShapeError(f"Tile needs {x.ndim} repeats, not {len(counts)}")
    return g.tile(x, repeats=counts)


@converts("Concat")
def concat(g: Builder, *inputs: Value, axis: int) -> Value:
    return g.concat(*inputs, axis=axis)


@converts("Split")
def split(
    g: Builder,
    x: Value,
    given: Value | None = None,
    *,
    axis: int = 0,
    split: Ints | None = None,
    num_outputs: int = 0,
) -> Any:
    extent = Index.of(x.shape[axis_in(axis, x.ndim)])
    sections: Any = g.ints(given or split, "split") if given or split else g.node.outputs
    if num_outputs:
        if given or num_outputs < g.node.outputs or num_outputs > max(g.node.outputs, 1 << 16):
            raise ParseError(f"Split cannot have num_outputs={num_outputs} here")
        share = extent.ceildiv(num_outputs)
        sections = [share] * (num_outputs - 1) + [extent - share * (num_outputs - 1)]
    if isinstance(x, Known) and x.is_symbolic and not isinstance(sections, int):
        ends = np.cumsum([g.fixed(each, "split") for each in sections])[:-1]
        return [Known.of(part, x.dtype) for part in np.split(x.array, ends, axis)]
    return g.split(x, sections=sections, axis=axis)


@converts("Slice")
def cut(
    g: Builder,
    x: Value,
    first: Value | None = None,
    last: Value | None = None,
    given_axes: Value | None = None,
    steps: Value | None = None,
    *,
    starts: Ints | None = None,
    ends: Ints | None = None,
    axes: Ints = (),
) -> Value:
    begins, stops = g.ints(first or starts, "starts"), g.ints(last or ends, "ends")
    chosen = axes_in(g.constants(given_axes or axes, "axes") or range(len(begins)), x.ndim)
    strides = g.constants(steps, "steps") or [1] * len(begins)
    for n, (axis, begin, stride) in enumerate(zip(chosen, begins, strides, strict=True)):
        if stride < 0 and isinstance(begin, int) and begin < -1:
            # Going backwards from before the start gives element 0, where Python gives nothing.
            start = maximum(x.shape[axis] + begin, 0)
            begins[n] = start if start.terms else start.const
    return g.slice(x, axes=chosen, starts=begins, ends=stops, steps=strides)


@converts("Pad")
def pad(
    g: Builder,
    x: Value,
    given: Value | None = None,
    filling: Value | None = None,
    axes: Value | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
    pads: Ints | None = None,
    value: float = 0,
) -> Value:
    amounts = g.ints(given or pads, "pads")
    chosen = axes_in(g.constants(axes, "axes") if axes else None, x.ndim)
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"Pad needs {2 * len(chosen)} pads, not {len(amounts)}")
    by_axis = dict(zip(chosen, zip(amounts, amounts[len(chosen) :])))
    pairs = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    if mode != "constant" or filling is None or filling.shape == (0,):
        return g.pad(x, pads=pairs, mode=mode, value=value if is_float(x) else int(value))
    if isinstance(filling, Known) and not filling.is_symbolic:
        return g.pad(x, pads=pairs, value=g.one(filling, "constant_value"))
    is_inside = g.pad(g.full(shape=x.shape, value=True, dtype="bool"), pads=pairs, value=False)
    return g.select(is_inside, g.pad(x, pads=pairs), g.reshape(filling, shape=[]))


@converts("DepthToSpace")
def depth_to_space(
    g: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (batch, channels, height, width), b = x.shape, blocksize
    depth = channels // (b * b)
    parts, order = (
        ((b, b, depth), (3, 4, 1, 5, 2)) if mode == "DCR" else ((depth, b, b), (1, 4, 2, 5, 3))
    )
    blocks = g.transpose(g.reshape(x, shape=[batch, *parts, height, width]), axes=[0, *order])
    return g.reshape(blocks, shape=[batch, depth, height * b, width * b])


@converts("SpaceToDepth")
def space_to_depth(
    g: Builder, x: Value, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR"
) -> Value:
    (batch, channels, height, width), b = x.shape, blocksize
    blocks = g.reshape(x, shape=[batch, channels, height // b, b, width // b, b])
    moved = g.transpose(blocks, axes=[0, *((3, 5, 1) if mode == "DCR" else (1, 3, 5)), 2, 4])
    return g.reshape(moved, shape=[batch, channels * b * b, height // b, width // b])
