"""Convolutions, pooling and resampling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

from cinn_dialects.dialects.index import Index, maximum
from cinn_dialects.errors import ParseError, ShapeError
from cinn_dialects.frontend.onnx.table import Builder, Ints, along, converts, positions
from cinn_dialects.frontend.values import Value
from cinn_dialects.ops.shapes import axes_in, fraction_of
from cinn_dialects.ops.windows import Window, windows

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
_PADDINGS = {"VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _sliding(auto_pad: AutoPad, pads: Ints, strides: Ints, dilations: Ints) -> dict[str, Any]:
    """The attributes of a window, as our operators spell them."""
    if len(pads) % 2 or (auto_pad != "NOTSET" and any(pads)):
        raise ParseError(f"the pads cannot be {list(pads)} with auto_pad={auto_pad}")
    pairs = list(zip(pads, pads[len(pads) // 2 :])) if any(pads) else 0
    stride, dilation = (each if set(each) - {1} else 1 for each in (strides, dilations))
    return {"stride": stride, "padding": _PADDINGS.get(auto_pad, pairs), "dilation": dilation}


def _windows(image: Sequence[Any], *geometry: Any, **named: Any) -> list[Window]:
    return windows([*map(Index.of, image)], *geometry, **named)


def _check_filters(w: Value, kernel_shape: Ints) -> None:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the filters are {list(w.shape)}")


@converts("Conv")
def conv(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_filters(w, kernel_shape)
    return g.conv2d(x, w, bias, groups=group, **_sliding(auto_pad, pads, strides, dilations))


@converts("ConvTranspose")
def conv_transpose(
    g: Builder,
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    _check_filters(w, kernel_shape)
    rank, attrs = x.ndim - 2, _sliding(auto_pad, pads, strides, dilations)
    attrs |= {"groups": group, "output_padding": output_padding or 0}
    if not output_shape and not auto_pad.startswith("SAME"):
        return g.conv2d_transpose(x, w, bias, **attrs)
    axes = _windows(x.shape[2:], w.shape[2:], attrs["stride"], dilations or 1, 0)
    wanted: Sequence[Any] = output_shape[-rank:] or [each.extent * each.stride for each in axes]
    cuts = []
    for each, more, extent in zip(axes, output_padding or [0] * rank, wanted, strict=True):
        total = g.fixed((each.extent - 1) * each.stride + each.reach + more - extent, "padding")
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        cuts.append((before, total - before))
    if min(map(min, cuts)) >= 0:
        return g.conv2d_transpose(x, w, bias, **attrs | {"padding": cuts})
    whole = g.conv2d_transpose(x, w, **attrs | {"padding": 0})
    y = g.pad(whole, pads=[(0, 0), (0, 0), *((-before, -after) for before, after in cuts)])
    return g.add(y, along(g, bias, 1, x.ndim)) if bias else y


def _pooling(size: Ints, ceil_mode: int, auto_pad: AutoPad, *steps: Ints) -> dict[str, Any]:
    """With `auto_pad`, the result's extents are the same in either rounding."""
    rounds_up = bool(ceil_mode) and auto_pad == "NOTSET"
    return _sliding(auto_pad, *steps) | {
        "size": size,
        "ceil_mode": rounds_up,
        "drop_empty": rounds_up,
    }


def _without_overhang(g: Builder, x: Value, attrs: dict[str, Any]) -> dict[str, Any]:
    """The same windows, with more padding where `ceil_mode` lets the last one overhang."""
    if not attrs["ceil_mode"]:
        return attrs
    steps = attrs["size"], attrs["stride"], attrs["dilation"], attrs["padding"]
    padding = [
        (each.before, maximum(each.after + (count - 1) * each.stride - each.room, 0))
        for each, count in zip(_windows(x.shape[2:], *steps), g.max_pool(x, **attrs).shape[2:])
    ]
    return attrs | {"padding": padding, "ceil_mode": False, "drop_empty": False}


@converts("AveragePool")
def average_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    attrs = _pooling(kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    if count_include_pad and attrs["dilation"] != 1:
        # Frameworks never count an overhang, but have no dilation either. There, onnx counts it.
        attrs = _without_overhang(g, x, attrs)
    return g.avg_pool(x, count_padding=bool(count_include_pad), **attrs)


@converts("MaxPool")
def max_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: Literal[0, 1] = 0,
    strides: Ints = (),
) -> list[Value]:
    attrs = _pooling(kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    y = g.max_pool(x, **attrs)
    if g.node.outputs < 2:
        return [y]
    within = g.max_pool_indices(x, **attrs)
    if storage_order:  # the position is to be column-major
        rest, within = within, 0
        for extent in reversed(x.shape[2:]):
            within = g.add(g.multiply(within, extent), g.mod(rest, extent))
            rest = g.floor_divide(rest, extent)
    image = g.add(g.multiply(positions(g, x, 0), x.shape[1]), positions(g, x, 1))
    return [y, g.add(g.multiply(image, math.prod(x.shape[2:])), within)]


@converts("MaxUnpool")
def max_unpool(
    g: Builder,
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    attrs = _sliding("NOTSET", pads, strides, ())
    axes = _windows(x.shape[2:], kernel_shape, **attrs)
    image = [(e.extent - 1) * e.stride + e.size - e.before - e.after for e in axes]
    shape = g.ints(output_shape or [*x.shape[:2], *image], "output_shape")
    zeros = g.full(shape=[math.prod(shape)], value=0, dtype=x.dtype)
    flat = g.scatter_elements(zeros, *(g.reshape(e, shape=[-1]) for e in (indices, x)), axis=0)
    return g.reshape(flat, shape=shape)


@converts("LpPool")
def lp_pool(
    g: Builder,
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    attrs = _pooling(kernel_shape, ceil_mode, auto_pad, pads, strides, dilations)
    means = g.avg_pool(g.pow(g.abs(x), p), count_padding=True, **_without_overhang(g, x, attrs))
    sums = g.multiply(means, math.prod(kernel_shape))
    return g.pow(sums, 1 / p)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: Builder, x: Value) -> Value:
    name = "reduce_max" if g.node.op_type == "GlobalMaxPool" else "reduce_mean"
    return g.apply(name, x, axes=list(range(2, x.ndim)), keepdims=True)


@converts("GlobalLpPool")
def global_lp_pool(g: Builder, x: Value, *, p: int = 2) -> Value:
    return g.pow(
        g.reduce_sum(g.pow(g.abs(x), p), axes=list(range(2, x.ndim)), keepdims=True), 1 / p
    )


@converts("Col2Im")
def col2im(
    g: Builder,
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    """Adds each element into its cell of the padded image, and then cuts the padding off."""
    image, block = g.constants(image_shape, "image_shape"), g.constants(block_shape, "block_shape")
    axes = _windows(image, block, **_sliding("NOTSET", pads, strides, dilations))
    batch, channels, rank = x.shape[0], x.shape[1] // math.prod(block), len(image)
    columns = g.reshape(x, shape=[batch, channels, *block, *(e.positions for e in axes)])
    padded, cells = [e.before + e.extent + e.after for e in axes], 0
    for axis, (each, extent) in enumerate(zip(axes, padded), 2):
        offset = g.multiply(positions(g, columns, axis), each.dilation)
        cell = g.add(offset, g.multiply(positions(g, columns, axis + rank), each.stride))
        cells = g.add(g.multiply(cells, extent), cell)
    at = g.broadcast_to(cells, shape=columns.shape)
    zeros = g.full(shape=[batch, channels, math.prod(padded)], value=0, dtype=x.dtype)
    flat = (g.reshape(each, shape=[batch, channels, -1]) for each in (at, columns))
    sums = g.scatter_elements(zeros, *flat, axis=2, reduction="add")
    cuts = [(0, 0), (0, 0), *((-each.before, -each.after) for each in axes)]
    return g.pad(g.reshape(sums, shape=[batch, channels, *padded]), pads=cuts)


def _scaled(extent: Any, scale: float) -> Any:
    ratio = fraction_of(scale)
    return extent * ratio.numerator // ratio.denominator


def _resized(
    g: Builder,
    x: Value,
    sizes: dict[int, Any],
    scales: dict[int, float],
    boxes: dict[int, tuple[float, float]],
    **attrs: Any,
) -> Value:
    """Each table is by axis. Our operator takes the last axes, from the first that changes."""
    changed = [
        axis
        for axis, size in sizes.items()
        if size != x.shape[axis] or scales.get(axis, 1) != 1 or boxes.get(axis, (0, 1)) != (0, 1)
    ]
    if not changed:
        return x
    last = range(max(min(*changed, x.ndim - 2), 0), x.ndim)
    if scales and attrs["coordinates"] not in ("align_corners", "tf_crop_and_resize"):
        attrs["scales"] = [float(scales.get(axis, 1)) for axis in last]
    if attrs["coordinates"] == "tf_crop_and_resize":
        attrs["roi"] = [boxes.get(axis, (0, 1))[end] for end in (0, 1) for axis in last]
    return g.resize(x, sizes=[sizes.get(axis, x.shape[axis]) for axis in last], **attrs)


@converts("Upsample")
def upsample(
    g: Builder, x: Value, scales: Value, *, mode: Literal["nearest", "linear"] = "nearest"
) -> Value:
    """Also Resize in opset 10, which rounds down where it enlarges and up where it shrinks."""
    factors = dict(zip(range(x.ndim), g.constants(scales, "scales"), strict=True))
    for nearest, enlarges in (("floor", True), ("ceil", False)):
        part = {axis: factor for axis, factor in factors.items() if (factor >= 1) == enlarges}
        sizes = {axis: _scaled(x.shape[axis], factor) for axis, factor in part.items()}
        x = _resized(g, x, sizes, part, {}, mode=mode, coordinates="asymmetric", nearest=nearest)
    return x


@converts("Resize")
def resize(
    g: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal[
        "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"
    ] = "round_prefer_floor",
) -> Value:
    if g.node.opset < 11:
        return upsample(g, x, roi, mode=mode)  # type: ignore[arg-type]
    chosen = axes_in(axes, x.ndim)
    scales, sizes = (None if e is None or e.shape == (0,) else e for e in (scales, sizes))
    if (scales is None) == (sizes is None):
        raise ParseError("Resize needs either scales or sizes")
    factors: Sequence[float] = g.constants(scales, "scales")
    if scales:
        extents = [_scaled(x.shape[a], f) for a, f in zip(chosen, factors, strict=True)]
    elif keep_aspect_ratio_policy == "stretch":
        extents = g.ints(sizes, "sizes")
    else:
        given = [g.fixed(x.shape[axis], "aspect ratio") for axis in chosen]
        ratios = [new / old for new, old in zip(g.constants(sizes, "sizes"), given, strict=True)]
        factor = min(ratios) if keep_aspect_ratio_policy == "not_larger" else max(ratios)
        factors, extents = [factor] * len(given), [int(factor * old + 0.5) for old in given]
    is_cropped = coordinate_transformation_mode == "tf_crop_and_resize"
    corners = g.constants(roi, "roi") if is_cropped else []
    boxes = list(zip(corners, corners[len(chosen) :]))
    return _resized(
        g,
        x,
        dict(zip(chosen, extents, strict=True)),
        dict(zip(chosen, factors)),
        dict(zip(chosen, boxes, strict=bool(corners))),
        mode=mode,
        coordinates=coordinate_transformation_mode,
        nearest=nearest_mode,
        cubic_a=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        antialias=bool(antialias),
        outside=extrapolation_value,
    )


@converts("GridSample")
def grid_sample(
    g: Builder,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Value:
    attrs = {"padding": padding_mode, "align_corners": bool(align_corners)}
    return g.grid_sample(x, grid, mode=mode.removeprefix("bi"), **attrs)
