"""FFTs against the measured plans of FFTW, MKL, ducc0 and SciPy; then, unless cases are named, the
waits for new and cached lengths. With --spectrogram, a log-mel spectrogram against PyTorch.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
from functools import partial
from importlib import import_module
from typing import Any

import harness
import numpy as np
from engines import Array, Call, Case, formula_file
from platformdirs import user_cache_path
from report import duration

_PLANNING_SECONDS = 3.0
_WISDOM = user_cache_path("cinn-dialects-bench") / "fftw.wisdom"


def _threads() -> int:
    return int(os.environ.get("OMP_NUM_THREADS", 1))


def _cinn(name: str, axes: tuple[int, ...], case: Case, variant: str) -> Call:
    """A variant is an instruction set, which only a plan can be given."""
    from cinn_dialects import fft

    if variant in ("", "symbolic"):
        return _numpy_like(fft, name, axes)
    [x] = case.arrays(0)
    real_side = np.fft.irfft(x) if name == "irfft" else x
    kind: Any = {"rfft": "r2c", "irfft": "c2r"}.get(name, "c2c")
    lengths = [real_side.shape[axis] for axis in axes]
    return fft.Plan(lengths, case.dtype, kind=kind, axes=axes, target=variant)


def _numpy_like(module: Any, name: str, axes: tuple[int, ...], **options: Any) -> Call:
    if len(axes) == 1:
        return partial(getattr(module, name), axis=axes[0], **options)
    return partial(getattr(module, f"{name}n"), axes=axes, **options)


def _fftw(name: str, axes: tuple[int, ...], case: Case, variant: str) -> Call:
    """The variant is a thread count. The plan takes its input as aligned as NumPy leaves it."""
    pyfftw, [x] = import_module("pyfftw"), case.arrays(16)
    if _WISDOM.exists():
        pyfftw.import_wisdom(_WISDOM.read_bytes().split(b"\0"))
    y = _numpy_like(np.fft, name, axes)(x)
    allocate = partial(pyfftw.empty_aligned, y.shape, y.dtype)
    plan = pyfftw.FFTW(
        x,
        allocate(),
        axes,
        "FFTW_BACKWARD" if name == "irfft" else "FFTW_FORWARD",
        ["FFTW_MEASURE"],
        min(int(variant), _threads()),
        _PLANNING_SECONDS,
    )
    _WISDOM.parent.mkdir(parents=True, exist_ok=True)
    _WISDOM.write_bytes(b"\0".join(pyfftw.export_wisdom()))
    return lambda x: plan(x, allocate())


def _ducc(name: str, axes: tuple[int, ...], case: Case, variant: str) -> Call:
    ducc, options = import_module("ducc0").fft, {"axes": axes, "nthreads": _threads()}
    if name == "irfft":
        points = 2 * case.inputs[0][-1] - 2  # type: ignore[operator]
        return partial(ducc.c2r, lastsize=points, forward=False, inorm=2, **options)
    return partial(ducc.r2c if name == "rfft" else ducc.c2c, **options)


_ENGINES: dict[str, Call] = {
    "cinn": _cinn,
    "fftw": _fftw,
    "ducc": _ducc,
    "mkl": lambda name, axes, *_: _numpy_like(import_module("mkl_fft"), name, axes),
    "scipy": lambda name, axes, *_: _numpy_like(
        import_module("scipy.fft"), name, axes, workers=_threads()
    ),
}


def transform(
    name: str, batch: int, lengths: tuple[int, ...], bits: int = 32, columns: int = 0
) -> Case:
    axes = (-2,) if columns else tuple(range(-len(lengths), 0))
    shape = [*[batch][: batch > 1], *lengths, *[columns][: bool(columns)]]
    shape[-1] = shape[-1] // 2 + 1 if name == "irfft" else shape[-1]

    def prepare(engine: str, case: Case) -> Call:
        library, _, variant = engine.partition(".")
        return _ENGINES[library](name, axes, case, variant)

    many = f"_columns{columns}" if columns else f"_batch{batch}" * (batch > 1)
    return Case(
        f"{name}_{'x'.join(map(str, lengths))}{many}_f{bits}",
        "",
        {},
        [tuple(shape)],
        lambda xp, x: _numpy_like(xp.fft, name, axes)(x),
        dtype=f"float{bits}" if name == "rfft" else f"complex{2 * bits}",
        prepare=prepare,
    )


CASES = [
    transform("fft", 4096, (64,)),
    transform("fft", 1024, (256,)),
    transform("fft", 512, (1024,)),
    transform("fft", 256, (1024,), 64),
    transform("fft", 2048, (60,), 64),
    transform("fft", 256, (1000,)),
    transform("fft", 64, (4096,)),
    transform("fft", 512, (127,)),
    transform("fft", 64, (1009,), 64),
    transform("fft", 1, (1 << 16,)),
    transform("fft", 1, (1 << 20,)),
    transform("fft", 1, (1 << 18,), 64),
    transform("fft", 1, (100_000,), 64),
    transform("fft", 1, (100_003,)),
    transform("fft", 1, (512,), columns=512),
    transform("rfft", 3000, (400,)),
    transform("rfft", 256, (2048,), 64),
    transform("rfft", 1, (1 << 20,)),
    transform("irfft", 512, (1024,)),
    transform("fft", 256, (32, 32)),
    transform("fft", 1, (512, 512), 64),
    transform("rfft", 1, (1080, 1920)),
    transform("fft", 1, (64, 64, 64)),
    transform("rfft", 1, (96, 96, 96), 64),
]
ENGINES = ["cinn", "fftw.1", "fftw.2", "mkl", "ducc", "scipy"]


def _mel_filters() -> np.ndarray:
    mels = np.linspace(0, 15 + 27 * np.log(8) / np.log(6.4), 82)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * 6.4 ** ((mels - 15) / 27))
    corners = np.lib.stride_tricks.sliding_window_view(edges, 3)
    hertz = 40 * np.arange(201)
    return np.array([np.interp(hertz, each, [0, 2 / np.ptp(each), 0]) for each in corners])


def _log_mel(xp: Any, audio: Array) -> Array:
    frames = xp.lib.stride_tricks.sliding_window_view(xp.pad(audio, 200, "reflect"), 400)[::160]
    power = abs(xp.fft.rfft(frames * xp.hanning(401)[:-1])) ** 2
    return xp.log10(xp.maximum(_mel_filters() @ power.T, 1e-10))


def _spectrogram(engine: str, case: Case) -> Call:
    if engine.startswith("cinn"):
        import cinn_dialects as cinn

        isa = engine.partition(".")[2].removeprefix("symbolic")
        return cinn.build(cinn.parse(case.text), target=isa or None)
    torch = import_module("torch")
    window, filters = torch.hann_window(400), torch.from_numpy(_mel_filters()).float()

    def call(audio: np.ndarray) -> Array:
        spectrum = torch.stft(torch.from_numpy(audio), 400, 160, window=window, return_complex=True)
        return (filters @ spectrum.abs() ** 2).clamp(min=1e-10).log10()

    return call


LOG_MEL = Case(
    "log_mel", formula_file("log_mel", "examples"), {}, [(480_000,)], _log_mel, prepare=_spectrogram
)

# Scripts for new processes, each of which prints some seconds.
_IMPORTS = """
import time
import numpy as np
from cinn_dialects import fft
def timed(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    print(time.perf_counter() - start)
"""
_NEW_LENGTHS = """
for n in (1024, 1000, 360, 97, 4096, 1009, 44100, 1 << 16, 12345, 100_003, 1 << 20):
    timed(fft.fft, np.ones(n, np.complex64))
"""
_CACHED_LENGTH = "timed(fft.fft, np.ones(1000, np.complex64))"
_CLIPS = """
import scipy.fft, scipy.signal
lengths = np.random.default_rng(0).choice(np.arange(16_000, 160_000), 100, replace=False)
with scipy.fft.set_backend(fft, only=True):
    for _ in range(2):
        timed(lambda: [scipy.signal.fftconvolve(np.ones(n), np.ones(255)) for n in lengths])
"""


def _seconds(script: str, variables: dict[str, str]) -> list[float]:
    command = [sys.executable, "-c", _IMPORTS + script]
    printed = subprocess.check_output(command, env=variables)
    return list(map(float, printed.split()))


def waits(options: argparse.Namespace) -> None:
    with harness.environment(options.threads) as variables:
        new = _seconds(_NEW_LENGTHS, variables)
        cached = [_seconds(_CACHED_LENGTH, variables)[0] for _ in range(5)]
    median, worst = duration(statistics.median(new)), duration(max(new))
    print(f"first result of a new length, from an empty cache: median {median}, worst {worst}")
    print(f"a cached length in a new process, after import: {duration(statistics.median(cached))}")
    with harness.environment(options.threads) as variables:
        first, again = _seconds(_CLIPS, variables)
    print(
        f"fftconvolve on 100 clips: {duration(first - again)} compiling, {duration(again)} running"
    )


if __name__ == "__main__":
    parser = harness.parser_for(__doc__)
    parser.add_argument("--waits", action="store_true", help="leave out all else")
    parser.add_argument("--spectrogram", action="store_true", help="in place of the transforms")
    options = parser.parse_args()
    suite = ([LOG_MEL], ["cinn", "torch"]) if options.spectrogram else (CASES, ENGINES)
    timed = options.waits or harness.run(options, *suite)
    if timed and not (options.cases or options.spectrogram):
        waits(options)
