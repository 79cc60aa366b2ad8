"""Operators that read images between their pixels: resizing, and sampling at given points."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce as fold
from operator import add, mul
from typing import Any, Literal, NamedTuple

from cinn_dialects.dialects.dtypes import F64, I64
from cinn_dialects.dialects.index import Index, maximum
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, apply, cast, select
from cinn_dialects.lang.functions import clip, reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Size,
    floating,
    fraction_of,
    literal,
    of_one_type,
    replaced,
    require,
    same,
    stage,
    with_rank,
)

Mode = Literal["nearest", "linear", "cubic"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
Rounding = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
# A Fraction, or an f64 formula if it depends on a symbolic size.
Real = Any

# How many pixels a filter reaches on each side.
_RADII = {"linear": 1, "cubic": 2}
# Beyond this a quotient is no simple subscript.
_LARGEST_DENOMINATOR = 1 << 20
_HALF = Fraction(1, 2)


def _weight(mode: str, distance: Expr, a: float) -> Expr:
    """The triangle, or Keys's cubic, at a distance from its centre."""
    d = abs(distance)
    if mode == "linear":
        return apply("max", 1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return select(d <= 1, near, select(d < 2, far, 0))


class _Line(NamedTuple):
    """Pixel i of the result lies at `slope * i + offset` in the source."""

    slope: Real
    offset: Real

    def at(self, i: Expr) -> Expr:
        return cast(i, F64) * self.slope + self.offset

    def floor(self, i: Expr, shift: Real = 0, sign: int = 1) -> Expr:
        """The floor of the place plus a shift, or its ceiling if the sign is -1."""
        slope, offset = self.slope * sign, (self.offset + shift) * sign
        if isinstance(slope, Fraction) and isinstance(offset, Fraction):
            scale = math.lcm(slope.denominator, offset.denominator)
            if scale <= _LARGEST_DENOMINATOR:
                start = int(offset * scale) * sign + (scale - 1) * (sign < 0)
                return (i * (int(slope * scale) * sign) + start) // scale
        return apply("floor", _Line(slope, offset).at(i)).astype(I64) * sign


def _real(size: Index) -> Real:
    return cast(size, F64) if size.terms else Fraction(size.const)


def _line(kind: str, old: Index, new: Index, scale: Real, roi: tuple[float, float]) -> _Line:
    source = _real(old)
    wanted = source * scale

    def unless_single(usual: Callable[[], Real], single: Real) -> Real:
        """A result of one pixel has no spacing to go by."""
        if new.terms:
            return select(cast(new, I64) > 1, cast(usual(), F64), single)
        is_single = new == 1 or (isinstance(wanted, Fraction) and wanted == 1)
        return single if is_single else usual()

    if kind in ("align_corners", "tf_crop_and_resize"):
        start, end = (Fraction(each) * (source - 1) for each in roi)
        centre = (start + end) / 2 if kind == "tf_crop_and_resize" else Fraction(0)
        slope = unless_single(lambda: (end - start) / (wanted - 1), Fraction(0))
        return _Line(slope, unless_single(lambda: start, centre))
    slope = 1 / scale
    if kind == "half_pixel_symmetric":
        return _Line(slope, (source - 1 - (_real(new) - 1) * slope) / 2)
    if kind == "pytorch_half_pixel":
        return _Line(slope, unless_single(lambda: (slope - 1) / 2, Fraction(0)))
    offsets = {"half_pixel": (slope - 1) / 2, "tf_half_pixel_for_nn": slope / 2}
    return _Line(slope, offsets.get(kind, Fraction(0)))


def _nearest(x: Tensor, axis: int, new: Index, line: _Line, rounding: str) -> Tensor:
    sign = -1 if rounding in ("ceil", "round_prefer_floor") else 1
    shift = _HALF * sign if rounding.startswith("round") else 0

    def element(*at: Any) -> Expr:
        pixel = clip(line.floor(at[axis], shift, sign), 0, x.extents[axis] - 1)
        return x[replaced(at, axis, pixel)]

    return stage(replaced(x.extents, axis, new), element, "resized")


class _Filter(NamedTuple):
    mode: str
    cubic_a: float
    exclude_outside: bool
    antialias: bool


def _filtered(
    x: Tensor, axis: int, new: Index, line: _Line, scale: Real, settings: _Filter
) -> Tensor:
    """The weights of each pixel's taps are a table, worked out in f64."""
    old, radius = x.extents[axis], _RADII[settings.mode]
    reach = Index.of(radius)
    narrowing: Real = 1
    if settings.antialias:
        # Shrinking widens the filter. A symbolic scale is known only to be at least new / old.
        narrowing = apply("min", cast(scale, F64), 1)
        exact = isinstance(scale, Fraction)
        reach = maximum(math.ceil(radius / scale) if exact else (old * radius).ceildiv(new), radius)

    def pixel(i: Expr, tap: Any) -> Expr:
        return line.floor(i) + tap + 1 - reach

    def weight(i: Expr, tap: Expr) -> Expr:
        distance = (cast(pixel(i, tap), F64) - line.at(i)) * narrowing
        value = _weight(settings.mode, distance, settings.cubic_a)
        inside = (pixel(i, tap) >= 0) & (pixel(i, tap) < old)
        return select(inside, value, 0) if settings.exclude_outside else value

    taps, r = 2 * reach, reduce_axis(2 * reach, "r")
    raw = stage([new, taps], weight, "raw_weights")
    totals = stage([new], lambda i: reduce("sum", raw[i, r], r), "totals")
    # The taps come first, so that a row of pixels loads its weights as a row.
    weights = stage([taps, new], lambda t, i: (raw[i, t] / totals[i]).astype(x.dtype), "weights")

    def element(*at: Any) -> Expr:
        def term(tap: Any) -> Expr:
            source = clip(pixel(at[axis], tap), 0, old - 1)
            return weights[tap, at[axis]] * x[replaced(at, axis, source)]

        if reach != radius:
            return reduce("sum", term(r), r)
        # A few taps are written out, which leaves the vectors to the pixels.
        return fold(add, map(term, range(2 * radius)))

    return stage(replaced(x.extents, axis, new), element, "resized")


def _cropped(x: Tensor, axis: int, old: Index, line: _Line, outside: float) -> Tensor:
    def element(*at: Any) -> Expr:
        inside = (line.floor(at[axis]) >= 0) & (line.floor(at[axis], sign=-1) < old)
        return select(inside, x[at], literal(outside, x))

    return stage(x.extents, element, "cropped")


@operator
def resize(
    x: Tensor,
    *,
    sizes: Sequence[Size],
    mode: Mode = "nearest",
    coordinates: Coordinates = "half_pixel",
    scales: Sequence[float] | None = None,
    nearest: Rounding = "round_prefer_floor",
    cubic_a: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
    roi: Sequence[float] | None = None,
    outside: float = 0.0,
) -> Tensor:
    """Gives the last axes these extents, one axis at a time, as ONNX's Resize does.

    `scales` stand for new extent over old in the coordinates. `roi` holds the start on each of
    those axes and then the ends, from 0 to 1; only `tf_crop_and_resize` uses it.
    """
    count, crops = len(sizes), coordinates == "tf_crop_and_resize"
    with_rank(x if mode == "nearest" else floating(x), count)
    if scales is not None and (len(scales) != count or not all(0 < s < math.inf for s in scales)):
        raise ShapeError(f"scales needs a positive number for each of {count} axes")
    if roi is not None and (len(roi) != 2 * count or not all(map(math.isfinite, roi))):
        raise ShapeError(f"roi needs a start for each of {count} axes, and then an end for each")
    roi = roi if crops and roi is not None else [0] * count + [1] * count
    if 0 in sizes:
        return stage([*x.extents[: x.ndim - count], *sizes], lambda *_: literal(0, x))
    settings, masks = _Filter(mode, cubic_a, exclude_outside, antialias), []
    # The last axis needs gathers, so it goes first: an image that grows is still small then.
    for n in reversed(range(count)):
        axis, new = x.ndim - count + n, Index.of(sizes[n])
        old, part = x.extents[axis], (roi[n], roi[count + n])
        require(old - 1, "an empty axis has no pixels to resize")
        require(new, f"cannot resize to an extent of {new}")
        keeps_scale = new == old and part == (0, 1) and (scales is None or scales[n] == 1)
        if keeps_scale and coordinates != "tf_half_pixel_for_nn":
            continue
        scale = _real(new) / _real(old) if scales is None else fraction_of(scales[n])
        line = _line(coordinates, old, new, scale, part)
        if mode == "nearest":
            x = _nearest(x, axis, new, line, nearest)
        else:
            x = _filtered(x, axis, new, line, scale, settings)
        masks += [(axis, old, line)] * crops
    for mask in masks:
        x = _cropped(x, *mask, outside)
    return x


def _inside(pixel: Expr, extent: Index, padding: str, align_corners: bool) -> Expr:
    """The pixel that stands for one that may be outside the image, or -1 for a zero."""
    if padding == "zeros":
        return select((pixel >= 0) & (pixel < extent), pixel, -1)
    if padding == "border":
        return clip(pixel, 0, extent - 1)
    # The mirrors stand on the outermost pixels, or else half a pixel beyond them.
    period = 2 * (extent - 1) if align_corners else 2 * extent
    return apply("min", pixel % period, period - int(not align_corners) - pixel % period)


@operator
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Mode = "linear",
    padding: Literal["zeros", "border", "reflection"] = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Samples images `[N, C, ...]` at points `[N, ..., rank]`, from -1 to 1 and last axis first."""
    of_one_type(floating(x), grid)
    batch, channels, *image = with_rank(x, 3)
    grids, *points, rank = with_rank(grid, x.ndim, x.ndim)
    batch = same(batch, grids, "the numbers of images and of grids")
    same(rank, len(image), "the coordinates of a point and the axes of an image")
    radius = _RADII.get(mode, 0)

    def tables(axis: int, extent: Index) -> tuple[Tensor, Tensor]:
        """Each tap's pixel and weight, which all the channels share."""
        require(extent - 1, "an empty image has no pixels to sample")
        span, last = cast(extent - int(align_corners), x.dtype), cast(extent - 1, x.dtype)

        def place(at: Sequence[Any]) -> Expr:
            # Far outside the image, neighbouring pixels must not overflow.
            return clip((grid[*at, len(image) - 1 - axis] * span + last) * 0.5, -1e15, 1e15)

        def pixel(tap: Expr, *at: Any) -> Expr:
            first = apply("floor" if radius else "round", place(at)).astype(I64)
            return _inside(first + tap - max(radius - 1, 0), extent, padding, align_corners)

        def weight(tap: Expr, *at: Any) -> Expr:
            fraction = place(at) - apply("floor", place(at))
            return _weight(mode, fraction - cast(tap + 1 - radius, x.dtype), -0.75)

        shape: list[Size] = [2 * radius or 1, batch, *points]
        return stage(shape, pixel, "pixels"), stage(shape, weight, "weights")

    pixels, weights = zip(*(tables(axis, extent) for axis, extent in enumerate(image)))
    taps: list[Any] = [reduce_axis(2 * radius, "r") if radius else 0 for _ in image]

    def element(n: Any, c: Any, *at: Any) -> Expr:
        cells = [table[tap, n, *at] for table, tap in zip(pixels, taps)]
        value = x[n, c, *cells]
        if padding == "zeros":
            value = select(fold(lambda a, b: apply("min", a, b), cells) >= 0, value, 0)
        factors = (table[tap, n, *at] for table, tap in zip(weights, taps))
        return reduce("sum", value * fold(mul, factors), taps) if radius else value

    return stage([batch, channels, *points], element)
