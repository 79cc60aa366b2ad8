"""Fourier transforms, frames and spectrograms. A complex tensor has a last axis of 2."""

from __future__ import annotations

from typing import Any, Literal

from cinn_dialects.dialects.dtypes import F64, DType
from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import apply, cast, select
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops.dft import Batch, dft
from cinn_dialects.ops.library.arranging import pad
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    Size,
    axis_in,
    floating,
    literal,
    of_one_type,
    replaced,
    require,
    same,
    shown,
    stage,
    with_rank,
)

Norm = Literal["backward", "ortho", "forward"]


def _complex_extents(x: Tensor) -> list[Index]:
    *extents, parts = with_rank(floating(x), 1)
    if parts != 2:
        raise ShapeError(f"a complex tensor has a last axis of 2, and this is {shown(x.extents)}")
    return extents


def _element(x: Tensor) -> DType:
    assert x.element is not None
    return x.element


def _points(n: Size) -> Index:
    require(n - 1, f"invalid number of data points ({n}) specified")
    return Index.of(n)


def transform(x: Tensor, kind: str, axis: int, n: Size, inverse: bool, power: float) -> Tensor:
    """`kind` is c2c, r2c or c2r, and `n` the length of the real side. `x` is cut or padded.

    The result is divided by `n ** power`.
    """
    extents = list(floating(x).extents) if kind == "r2c" else _complex_extents(x)
    half, zero = n // 2 + 1, literal(0, x)
    wanted, extent = half if kind == "c2r" else n, extents[axis]

    def source(at: Any, part: Any, j: Any) -> Any:
        place = (*at[:axis], j, *at[axis:])
        value = x[place] if kind == "r2c" else x[*place, part]
        if kind == "c2r":
            # A frequency stands for its mirror image too. One that is its own is real.
            is_own = (j == 0) | (2 * j == n)
            value = select(
                j < half, select(is_own, select(part == 0, value, zero), value * 2), zero
            )
        return value if extent == wanted else select(j < extent, value, zero)

    batch = Batch(replaced(extents, axis), _element(x))
    signal = batch.entered([1 if kind == "r2c" else 2, n], source, "points")
    spectrum = dft(batch, signal, n, inverse, real_input=kind == "r2c", real_output=kind == "c2r")

    points = Index.of(n).value
    scale = points**-power if points else cast(apply("pow", cast(n, F64), -power), batch.element)

    def element(*at: Any) -> Any:
        *place, part = (*at, 0) if kind == "c2r" else at
        value = spectrum(batch.slot(replaced(place, axis)), part, place[axis])
        return value * scale if power else value

    shape = replaced(extents, axis, half if kind == "r2c" else n)
    return stage(shape if kind == "c2r" else [*shape, 2], element)


def _along(x: Tensor, kind: str, inverse: bool, axis: int, n: Size | None, norm: Norm) -> Tensor:
    extents = x.extents if kind == "r2c" else _complex_extents(x)
    extent = extents[axis := axis_in(axis, len(extents))]
    points = _points(n if n is not None else 2 * extent - 2 if kind == "c2r" else extent)
    power = 0.5 if norm == "ortho" else float((norm == "forward") != inverse)
    return transform(x, kind, axis, points, inverse, power)


@operator
def fft(x: Tensor, *, axis: int = -1, n: Size | None = None, norm: Norm = "backward") -> Tensor:
    """NumPy's transform of a complex tensor. `axis` does not count the last axis of 2."""
    return _along(x, "c2c", False, axis, n, norm)


@operator
def ifft(x: Tensor, *, axis: int = -1, n: Size | None = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _along(x, "c2c", True, axis, n, norm)


@operator
def rfft(x: Tensor, *, axis: int = -1, n: Size | None = None, norm: Norm = "backward") -> Tensor:
    """The first `n // 2 + 1` frequencies of a real tensor, as a complex one."""
    return _along(x, "r2c", False, axis, n, norm)


@operator
def irfft(x: Tensor, *, axis: int = -1, n: Size | None = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfft`, whose result has `n` points: by default an even number."""
    return _along(x, "c2r", True, axis, n, norm)


@operator
def magnitude(x: Tensor, *, squared: bool = False) -> Tensor:
    """The root of the sum of the squares of a complex tensor's parts, or that sum."""

    def element(*at: Any) -> Any:
        power = x[*at, 0] * x[*at, 0] + x[*at, 1] * x[*at, 1]
        return power if squared else apply("sqrt", power)

    return stage(_complex_extents(x), element)


def _frame_count(samples: Index, size: Size, hop: int) -> Index:
    if hop < 1:
        raise ShapeError(f"the hop must be at least 1, not {hop}")
    require(Index.of(size) - 1, f"a frame needs at least 1 sample, not {size}")
    require(samples - size, f"a frame of {size} is longer than the signal of {samples}")
    return (samples - size) // hop + 1


@operator
def frame(x: Tensor, *, size: Size, hop: int, axis: int = -1) -> Tensor:
    """Makes two axes of one: the frames that start every `hop` samples, and their samples."""
    count = _frame_count(x.extents[axis := axis_in(axis, x.ndim)], size, hop)
    return stage(
        replaced(x.extents, axis, count, size),
        lambda *at: x[*at[:axis], at[axis] * hop + at[axis + 1], *at[axis + 2 :]],
    )


@operator
def stft(
    x: Tensor, window: Tensor | None = None, *, size: Size, hop: int, center: bool = False
) -> Tensor:
    """The `rfft` of each windowed frame of real signals, as `[..., frequencies, frames, 2]`.

    `center` first reflects half a frame at each end, as PyTorch and librosa do.
    """
    n = _points(size)
    if center:
        margins = [[0, 0]] * (len(with_rank(x, 1)) - 1) + [[n // 2, n // 2]]
        x = pad(x, pads=margins, mode="reflect")
    *outer, samples = with_rank(floating(x), 1)
    if window is not None:
        of_one_type(x, window)
        same(with_rank(window, 1, 1)[0], n, "the window and the frame")
    batch = Batch([*outer, count := _frame_count(samples, n, hop)], _element(x))

    def source(at: Any, _: Any, j: Any) -> Any:
        sample = x[*at[:-1], at[-1] * hop + j]
        return sample if window is None else sample * window[j]

    frames = batch.entered([1, n], source, "frames")
    spectrum = dft(batch, frames, n, real_input=True)
    return stage(
        [*outer, n // 2 + 1, count, 2],
        lambda *at: spectrum(batch.slot((*at[:-3], at[-2])), at[-1], at[-3]),
    )
