"""The Fourier operators of graphs, ONNX's forms of them, and the log-mel example."""

from pathlib import Path

import numpy as np
import pytest
from fft_sweep import BOUNDS, gaussian, relative_error, widened
from numpy.lib.stride_tricks import sliding_window_view

import cinn_dialects as cinn

EXAMPLE = Path(__file__).parent.parent / "examples" / "log_mel.cinn"


def pairs(z):
    return np.stack([z.real, z.imag], -1) if z.dtype.kind == "c" else z


def graph_of(x, body):
    net = cinn.NetBuilder()
    return net.build(body(net, net.create_input(x.dtype, x.shape, "x")))


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "given"),
    [
        ("fft", (3, 12), "c8", {}),
        ("fft", (30, 17), "c8", {"axis": 0, "n": 48, "norm": "forward"}),
        ("fft", (1 << 14,), "c8", {}),
        ("ifft", (2, 100), "c16", {"n": 67, "norm": "ortho"}),
        ("rfft", (300, 96), "f4", {}),
        ("rfft", (1,), "f8", {}),
        ("irfft", (2, 25), "c16", {}),
        ("irfft", (9, 2), "c8", {"axis": 0, "n": 21}),
    ],
)
def test_a_transform_matches_numpy(name, shape, dtype, given, backend):
    z = gaussian(shape, dtype)
    model = cinn.build(graph_of(pairs(z), lambda net, x: getattr(net, name)(x, **given)), backend)
    expected = pairs(getattr(np.fft, name)(widened(z), **given))
    assert relative_error(model(pairs(z)), expected) <= BOUNDS[z.dtype.char in "dD"]


def test_a_window_and_a_magnitude_fuse_with_the_transform():
    def spectrogram(net, x):
        frames = net.multiply(net.frame(x, size=64, hop=16), np.hanning(64).astype("f4"))
        return net.magnitude(net.rfft(frames))

    x = gaussian((1000,), "f4")
    model = cinn.build(graph_of(x, spectrogram))
    frames = sliding_window_view(widened(x), 64)[::16] * np.hanning(64)
    assert relative_error(model(x), abs(np.fft.rfft(frames))) < 6e-7
    assert len(model.latest.calls) == 1 and "sin(" not in model.schedule


def test_the_log_mel_example(backend):
    audio = gaussian((480_000,), "f4")
    frames = sliding_window_view(np.pad(widened(audio), 200, "reflect"), 400)[::160]
    power = abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    corners, hertz = sliding_window_view(edges, 3), np.fft.rfftfreq(400, 1 / 16000)
    filters = np.array([np.interp(hertz, each, [0, 2 / np.ptp(each), 0]) for each in corners])
    bands = cinn.build(cinn.load(EXAMPLE), backend)(audio)
    assert relative_error(10 ** widened(bands), filters @ power.T) < 1e-6


@pytest.mark.parametrize(
    ("parameter", "call", "message"),
    [
        ("f32[8, 3]", "fft(x)", r"a last axis of 2, and this is \[8, 3\]"),
        ("i32[8]", "rfft(x)", "floats are needed"),
        ("f32[8, 2]", "fft(x, axis=1)", "there is no axis 1"),
        ("f32[1, 2]", "irfft(x)", r"invalid number of data points \(0\)"),
        ("f32[8]", "frame(x, size=4, hop=0)", "the hop must be at least 1"),
        ("f32[8]", "frame(x, size=0, hop=1)", "at least 1 sample"),
        ("f32[8]", "stft(x, size=9, hop=1)", "a frame of 9 is longer than the signal of 8"),
        ("f32[8]", "stft(x, x, size=4, hop=1)", "the window and the frame differ"),
    ],
)
def test_refusals(parameter, call, message):
    with pytest.raises(cinn.CinnError, match=message):
        cinn.build(cinn.parse(f"graph g(x: {parameter}) -> y {{ y = {call} }}"))


def test_open_dimensions():
    text = "graph g(x: f32[B, T]) -> (y, z) {\n y = stft(x, size=8, hop=3)\n z = rfft(x)\n}"
    model = cinn.build(cinn.parse(text), "numpy")
    for x in (gaussian((2, 20), "f4"), gaussian((1, 9), "f4")):
        spectra = np.fft.rfft(sliding_window_view(widened(x), 8, 1)[:, ::3]).swapaxes(1, 2)
        for result, expected in zip(model(x), (spectra, np.fft.rfft(widened(x)))):
            assert relative_error(result, pairs(expected)) < 6e-7


def run_onnx(op_type, x, *constants, **attributes):
    onnx = pytest.importorskip("onnx")
    from cinn_dialects import onnx_backend

    names = [f"c{n}" * (each is not None) for n, each in enumerate(constants)]
    weights = [onnx.numpy_helper.from_array(np.array(c), n) for n, c in zip(names, constants) if n]
    node = onnx.helper.make_node(op_type, ["x", *names], ["y"], **attributes)
    given = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, x.shape)
    result = onnx.helper.make_empty_tensor_value_info("y")
    graph = onnx.helper.make_graph([node], "g", [given], [result], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)])
    return onnx_backend.prepare(model).run([x])[0]


def test_onnx_dft_and_stft():
    z, window = gaussian((2, 20), "c8"), np.hanning(6).astype("f4")
    wide, real = widened(z), z.real[..., None]
    frames = sliding_window_view(wide, 6, 1)[:, ::4] * window
    for result, expected in (
        (run_onnx("DFT", real, onesided=1), np.fft.rfft(wide.real)),
        (run_onnx("DFT", real, 3, 0, inverse=1), np.fft.ifft(wide.real, 3, 0)),
        (run_onnx("DFT", pairs(z), inverse=1, onesided=1), np.fft.irfft(wide)[..., None]),
        (run_onnx("STFT", real, 4, window), np.fft.rfft(frames.real)),
        (run_onnx("STFT", pairs(z), 4, window, 6, onesided=0), np.fft.fft(frames)),
    ):
        assert relative_error(result, pairs(expected)) < 6e-7
    with pytest.raises(cinn.CinnError, match="a last one of 1 or 2 parts"):
        run_onnx("DFT", z.real)
    with pytest.raises(cinn.CinnError, match="a signal of 3 axes, not 2"):
        run_onnx("STFT", real[0], 4)
