"""Convolution, pooling, resizing and padding. Ours take channels first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, Literal

from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.paddle.mapping import maps
from cinn_dialects.frontend.values import FoldingBuilder, Value
from cinn_dialects.ops.shapes import Size
from cinn_dialects.ops.windows import windows

Format = Literal["AnyLayout", "NC", "NCL", "NCW", "NCHW", "NCDHW", "NLC", "NWC", "NHWC", "NDHWC"]
Algorithm = Literal["EXPLICIT", "SAME", "VALID"]
_METHODS = {"nearest": "nearest", "bicubic": "cubic"} | dict.fromkeys(
    ("linear", "bilinear", "trilinear"), "linear"
)


def channels_first(g: FoldingBuilder, x: Value, format: Format) -> Value:
    if x.ndim < 3 or not format.endswith("C"):
        return x
    return g.transpose(x, axes=[0, x.ndim - 1, *range(1, x.ndim - 1)])


def in_format(g: FoldingBuilder, x: Value, format: Format) -> Value:
    if x.ndim < 3 or not format.endswith("C"):
        return x
    return g.transpose(x, axes=[0, *range(2, x.ndim), 1])


def _pairs(numbers: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(numbers[::2], numbers[1::2], strict=True)


def _padding(x: Value, paddings: Sequence[int], algorithm: Algorithm) -> Any:
    """Twice as many numbers as axes are `[top, bottom, left, right]`."""
    if algorithm != "EXPLICIT" or not paddings:
        return "same" if algorithm == "SAME" else 0
    return list(_pairs(paddings)) if len(paddings) == 2 * (x.ndim - 2) else paddings


@maps("conv2d", "conv3d", "depthwise_conv2d")
def conv(
    g: FoldingBuilder,
    x: Value,
    filter: Value,
    *,
    bias: Value | None = None,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Algorithm = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: Format = "NCHW",
) -> Value:
    result = g.conv2d(
        channels_first(g, x, data_format),
        filter,
        bias,
        stride=strides or 1,
        padding=_padding(x, paddings, padding_algorithm),
        dilation=1 if padding_algorithm == "SAME" else dilations or 1,
        groups=groups,
    )
    return in_format(g, result, data_format)


@maps("conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose")
def conv_transpose(
    g: FoldingBuilder,
    x: Value,
    filter: Value,
    output_size: Sequence[Size] = (),
    *,
    bias: Value | None = None,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    padding_algorithm: Algorithm = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: Format = "NCHW",
) -> Value:
    x, padding = channels_first(g, x, data_format), _padding(x, paddings, padding_algorithm)
    if padding == "same":  # that of a forward convolution of the input
        axes = windows([*map(Index.of, x.shape[2:])], filter.shape[2:], strides or 1, 1, "same")
        padding, dilations = [(each.before, each.after) for each in axes], ()
    if output_size:  # which lies within a stride of the least size, so it is cut from the most
        output_padding = [stride - 1 for stride in strides]
    result = g.conv2d_transpose(
        x,
        filter,
        bias,
        stride=strides or 1,
        padding=padding,
        output_padding=output_padding or 0,
        dilation=dilations or 1,
        groups=groups,
    )
    if output_size:
        starts = [0] * len(output_size)
        cut = g.slice(result, axes=[*range(2, x.ndim)], starts=starts, ends=output_size)
        result = g.reshape(cut, shape=[*result.shape[:2], *output_size])
    return in_format(g, result, data_format)


@maps(pool2d="avg", pool3d="avg", max_pool2d_with_index="max", max_pool3d_with_index="max")
def pool(
    usual_type: str,
    g: FoldingBuilder,
    x: Value,
    kernel_size: Sequence[Size],
    *,
    pooling_type: Literal["max", "avg"] | None = None,
    strides: Sequence[int] = (),
    paddings: Sequence[int] = (),
    padding_algorithm: Algorithm = "EXPLICIT",
    ceil_mode: bool = False,
    exclusive: bool = True,
    global_pooling: bool = False,
    adaptive: bool = False,
    data_format: Format = "NCHW",
) -> Value:
    x, kind = channels_first(g, x, data_format), pooling_type or usual_type
    if global_pooling or (adaptive and all(size == 1 for size in kernel_size)):
        reduction = "reduce_max" if kind == "max" else "reduce_mean"
        result = g.apply(reduction, x, axes=[*range(2, x.ndim)], keepdims=True)
    else:
        result = g.pool2d(
            x,
            pooling_type=kind,
            ksize=kernel_size,
            strides=strides or 1,
            paddings=_padding(x, paddings, padding_algorithm),
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            adaptive=adaptive,
        )
    return in_format(g, result, data_format)


def _scaled(extent: Size, scale: float) -> Size:
    """floor(extent * scale), for the simple fraction that the file's float stands for."""
    ratio = Fraction(scale).limit_denominator(10_000)
    return extent * ratio.numerator // ratio.denominator


@maps(*(f"{method}_interp" for method in _METHODS))
def interpolate(
    g: FoldingBuilder,
    x: Value,
    out_size: Sequence[Size] = (),
    size_tensor: Sequence[Size] = (),
    scale_tensor: Sequence[float] = (),
    *,
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] = (),
    interp_method: Literal["nearest", "linear", "bilinear", "trilinear", "bicubic"] = "bilinear",
    align_corners: bool = True,
    align_mode: Literal[0, 1] = 1,
    data_format: Format = "NCHW",
) -> Value:
    x, rank = channels_first(g, x, data_format), x.ndim - 2
    scales = [] if size_tensor else [each for each in scale_tensor or scale if each > 0]
    scales *= rank if len(scales) == 1 else 1
    scaled = [_scaled(extent, each) for extent, each in zip(x.shape[2:], scales)]
    sizes = size_tensor or out_size or scaled or [out_d, out_h, out_w][-rank:]
    if len(sizes) != rank or any(isinstance(size, int) and size < 1 for size in sizes):
        raise ParseError(f"an image of {rank} axes cannot be resized to {sizes}")
    if tuple(sizes) == x.shape[2:]:
        return in_format(g, x, data_format)
    mode = _METHODS[interp_method]
    is_centred = mode == "cubic" or (mode == "linear" and align_mode == 0)
    if mode == "cubic" and 1 in sizes and not align_corners:
        raise UnsupportedError("bicubic_interp to an extent of 1 without align_corners")
    unaligned = "pytorch_half_pixel" if is_centred else "asymmetric"
    result = g.resize(
        x,
        sizes=sizes,
        mode=mode,
        coordinates="align_corners" if align_corners else unaligned,
        scales=scales if scales and not align_corners else None,
        nearest="round_prefer_ceil" if align_corners else "floor",
    )
    return in_format(g, result, data_format)


@maps("grid_sample")
def grid_sample(
    g: FoldingBuilder,
    x: Value,
    grid: Value,
    *,
    mode: Literal["bilinear", "nearest"] = "bilinear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = True,
) -> Value:
    method = _METHODS[mode]
    return g.grid_sample(x, grid, mode=method, padding=padding_mode, align_corners=align_corners)


@maps("pad")
def pad(g: FoldingBuilder, x: Value, pad_value: float = 0.0, *, paddings: Sequence[Size]) -> Value:
    return g.pad(x, pads=list(_pairs(paddings)), value=pad_value)


@maps("pad3d")
def pad3d(
    g: FoldingBuilder,
    x: Value,
    paddings: Sequence[Size],
    *,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    pad_value: float = 0.0,
    data_format: Format = "NCDHW",
) -> Value:
    """`paddings` starts with the last axis of the image."""
    image, none = list(_pairs(paddings))[::-1], (0, 0)
    pads = [none, *image, none] if data_format.endswith("C") else [none, none, *image]
    ours = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return g.pad(x, pads=pads, mode=ours, value=pad_value)


@maps("pixel_shuffle")
def pixel_shuffle(
    g: FoldingBuilder, x: Value, *, upscale_factor: int = 1, data_format: Format = "NCHW"
) -> Value:
    x, r = channels_first(g, x, data_format), upscale_factor
    n, c, h, w = x.shape
    cells = g.reshape(x, shape=[n, c // r**2, r, r, h, w])
    moved = g.transpose(cells, axes=[0, 1, 4, 2, 5, 3])
    return in_format(g, g.reshape(moved, shape=[n, c // r**2, h * r, w * r]), data_format)


@maps("channel_shuffle")
def channel_shuffle(
    g: FoldingBuilder, x: Value, *, groups: int = 1, data_format: Format = "NCHW"
) -> Value:
    x = channels_first(g, x, data_format)
    n, c, h, w = x.shape
    moved = g.transpose(g.reshape(x, shape=[n, groups, c // groups, h, w]), axes=[0, 2, 1, 3, 4])
    return in_format(g, g.reshape(moved, shape=x.shape), data_format)
