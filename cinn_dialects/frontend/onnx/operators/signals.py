"""Fourier transforms and mel filters. The windows are left to their function bodies."""

from __future__ import annotations

from typing import Any

import numpy as np

from cinn_dialects.errors import ShapeError
from cinn_dialects.frontend.onnx.table import Builder, converts
from cinn_dialects.frontend.onnx.tensors import dtype_of
from cinn_dialects.frontend.values import Known, Value
from cinn_dialects.ops.shapes import axis_in


def _is_real(g: Builder, x: Value) -> bool:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(
            f"{g.node.op_type} needs an axis of points, and a last one of 1 or 2 parts"
        )
    return x.shape[-1] == 1


def _transformed(g: Builder, x: Value, axis: int, n: Any, inverse: int, onesided: int) -> Value:
    is_real = _is_real(g, x)
    if is_real and onesided and not inverse:
        return g.rfft(g.squeeze(x, axes=[-1]), axis=axis, n=n)
    x = g.pad(x, pads=[[0, 0]] * (x.ndim - 1) + [[0, 1]]) if is_real else x
    if inverse and onesided:
        return g.expand_dims(g.irfft(x, axis=axis, n=n), axes=[-1])
    y = g.apply("ifft" if inverse else "fft", x, axis=axis, n=n)
    return g.slice(y, axes=[axis], starts=[0], ends=[y.shape[axis] // 2 + 1]) if onesided else y


@converts("DFT")
def dft(
    g: Builder,
    x: Value,
    length: Value | None = None,
    given: Value | None = None,
    *,
    axis: int | None = None,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """From opset 20 the axis is an input, and by default the last one of points."""
    default = 1 if g.node.opset < 20 else -2
    axis = axis_in(g.one(given, "axis") if given else default if axis is None else axis, x.ndim)
    n = g.ints(length, "length")[0] if length else None
    return _transformed(g, x, axis, n, inverse, onesided)


@converts("STFT")
def stft(
    g: Builder,
    signal: Value,
    step: Value,
    window: Value | None = None,
    length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    if signal.ndim != 3:
        raise ShapeError(f"STFT needs a signal of 3 axes, not {signal.ndim}")
    is_real, hop = _is_real(g, signal), g.one(step, "frame step")
    whole = window.shape[0] if window and window.ndim else signal.shape[1]
    size = g.ints(length, "frame length")[0] if length else whole
    if is_real and onesided:
        windows = [window] if window else []
        spectra = g.stft(g.squeeze(signal, axes=[-1]), *windows, size=size, hop=hop)
        return g.transpose(spectra, axes=[0, 2, 1, 3])
    frames = g.frame(signal, size=size, hop=hop, axis=1)
    frames = g.multiply(frames, g.expand_dims(window, axes=[-1])) if window else frames
    return _transformed(g, frames, 2, None, False, onesided)


@converts("MelWeightMatrix")
def mel_weights(
    g: Builder,
    bands: Value,
    length: Value,
    rate: Value,
    lowest: Value,
    highest: Value,
    *,
    output_datatype: int = 1,
) -> Value:
    """Triangles on HTK's scale. The standard rounds their corners down to whole frequencies."""
    count, n, hertz, *limits = (
        g.one(each, "parameters") for each in (bands, length, rate, lowest, highest)
    )
    if min(count, n, hertz) < 1 or not 0 <= limits[0] <= limits[1] < np.inf:
        raise ShapeError("MelWeightMatrix needs positive sizes, and edges that rise from 0 or more")
    low, high = 2595 * np.log10(1 + np.array(limits) / 700)
    mels = np.linspace(low, high, count + 2, endpoint=False)
    corners = (n + 1) * 700 * (10 ** (mels / 2595) - 1) // hertz
    k, left, peak, right = np.arange(n // 2 + 1)[:, None], corners[:-2], corners[1:-1], corners[2:]
    rising, falling = (
        (k - left) / np.maximum(peak - left, 1),
        (right - k) / np.maximum(right - peak, 1),
    )
    weights = np.where(k == peak, 1, np.where(k < peak, rising, falling).clip(0))
    return Known.of(weights, dtype_of(output_datatype))
