"""The interface of `numpy.fft` and `scipy.fft`: arguments, results, refusals and caching."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from fft_sweep import BOUNDS, gaussian, relative_error, widened

import cinn_dialects as cinn
from cinn_dialects import fft
from cinn_dialects.fft import engines
from cinn_dialects.runtime.toolchain import Compiler

REAL, COMPLEX = gaussian((3, 4, 6), "f4"), gaussian((3, 4, 6), "c8")


def agrees(actual, expected):
    return relative_error(actual, expected) <= BOUNDS[actual.dtype.char in "dD"]


def input_of(name):
    return REAL if name.startswith(("rfft", "ihfft")) else COMPLEX


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_one_axis_is_cut_or_padded_as_in_numpy(name, norm):
    x = input_of(name)
    for given in ({}, {"n": 4}, {"n": np.int64(6), "axis": 0}, {"n": np.array(6), "axis": -2}):
        expected = getattr(np.fft, name)(widened(x), norm=norm, **given)
        result = getattr(fft, name)(x, norm=norm, **given)
        assert agrees(result, expected) and result.dtype.char == expected.dtype.char.replace(
            "D", "F"
        ).replace("d", "f")


@pytest.mark.parametrize("family", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    ("suffix", "given"),
    [
        ("2", {}),
        ("n", {}),
        ("n", {"s": [-1, 4], "axes": [2, 0], "norm": "ortho"}),
        ("n", {"s": (4, 6, 6), "axes": (2, 0, 2)}),
        ("2", {"axes": (-1, -1)}),
    ],
)
def test_several_axes_as_in_numpy(family, suffix, given):
    x, name = input_of(family), family + suffix
    assert agrees(getattr(fft, name)(x, **given), getattr(np.fft, name)(widened(x), **given))


def test_the_hermitian_forms_on_several_axes():
    real, complex_ = widened(REAL), widened(COMPLEX)
    assert agrees(fft.ihfftn(REAL), np.fft.ifftn(real)[..., :4])
    assert agrees(fft.ihfft2(REAL), np.fft.ifft2(real)[..., :4])
    assert agrees(fft.hfft2(COMPLEX), np.fft.hfft(np.fft.fft(complex_, axis=1)))
    assert agrees(fft.hfftn(COMPLEX), np.fft.hfft(np.fft.fft2(complex_, axes=(0, 1))))


@pytest.mark.parametrize(
    ("given", "expected"),
    [("f2", "c8"), ("f4", "c8"), (">c8", "c8"), ("f8", "c16"), ("i1", "c16"), ("?", "c16")],
)
def test_the_precision_follows_the_input(given, expected):
    result = fft.fft(x := (REAL * 5).astype(given))
    assert result.dtype == expected and agrees(result, np.fft.fft(x.astype("c16")))


def test_any_layout_is_taken():
    unaligned = np.ndarray(6, "c8", bytearray(49), 1)
    unaligned[:] = COMPLEX[0, 0]
    read_only = np.broadcast_to(COMPLEX[0, 0], (2, 6))
    for x in (COMPLEX[::-1, ::2, ::-1], np.asfortranarray(COMPLEX), read_only, unaligned):
        assert agrees(fft.fft(x), np.fft.fft(widened(x)))
    assert agrees(fft.fft([1, 2, 3, 4, 5, 6]), np.fft.fft([1, 2, 3, 4, 5, 6]))


def test_empty_batches_and_axes():
    assert fft.rfft(REAL[:0]).shape == (0, 4, 4)
    assert fft.fft(COMPLEX[:, :, :0], axis=1).shape == (3, 4, 0)
    assert fft.fft(COMPLEX[0, 0, :0], n=4).tolist() == [0] * 4
    assert np.array_equal(fft.fftn(COMPLEX, axes=()), COMPLEX)


def test_out_may_be_strided_wider_or_the_input_itself():
    expected, shifted = np.fft.fft(widened(COMPLEX)), np.concatenate([COMPLEX, COMPLEX[:1]])
    for x, out in (
        (COMPLEX, np.empty_like(COMPLEX)),
        (COMPLEX, np.empty(COMPLEX.shape, "c16", "F")),
        (same := COMPLEX.copy(), same),
        (shifted[:3], shifted[1:]),
    ):
        assert fft.fft(x, out=out) is out and relative_error(out, expected) < 6e-7


def test_a_real_transform_leaves_its_input_unchanged():
    for function, x in ((fft.rfft, REAL), (fft.irfft, COMPLEX), (fft.irfftn, COMPLEX)):
        function(given := x.copy(), overwrite_x=True)
        assert np.array_equal(given, x)


@pytest.mark.parametrize("n", [65537, 100003])
def test_an_impulse_at_a_large_prime_length(n):
    plan, impulse = fft.Plan(n), np.eye(1, n, 1)[0]
    assert np.abs(plan(impulse) - np.exp(-2j * np.pi * np.arange(n) / n)).max() < 1e-14
    assert re.search("RADER|BLUESTEIN", plan.tree)


def test_a_shorter_n_cuts_the_input():
    assert fft.rfft(np.arange(8), n=4).tolist() == [6, -2 + 2j, -2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: fft.fft(REAL, 0), ValueError, r"invalid number of data points \(0\)"),
        (lambda: fft.fft([]), ValueError, r"invalid number of data points \(0\)"),
        (lambda: fft.irfft([1]), ValueError, r"invalid number of data points \(0\)"),
        (lambda: fft.fft(REAL, 4.0), TypeError, "n must be an integer, not 4.0"),
        (lambda: fft.fft(REAL, axis=3), np.exceptions.AxisError, "axis 3 is out of bounds"),
        (lambda: fft.fft(1.0), IndexError, "out of bounds for array of dimension 0"),
        (lambda: fft.fft(REAL, norm="orhto"), ValueError, "did you mean ortho"),
        (lambda: fft.fft([[1], [1, 2]]), ValueError, "the input is not an array"),
        (lambda: fft.fft(["a"]), TypeError, "needs numbers, not <U1"),
        (lambda: fft.fft(REAL.astype("g")), TypeError, "long double is not supported"),
        (lambda: fft.rfft(COMPLEX), TypeError, "must be a real sequence"),
        (lambda: fft.fftn(REAL, (4,), (0, 1)), ValueError, "have different lengths"),
        (lambda: fft.fftn(REAL, 4), TypeError, "s must be a sequence of integers"),
        (lambda: fft.rfftn(REAL, axes=()), IndexError, "at least 1 axis"),
        (lambda: fft.fft(REAL, out=COMPLEX[0]), ValueError, "wrong shape"),
        (lambda: fft.fft(REAL, out=REAL.copy()), TypeError, "from complex64 to float32"),
        (lambda: fft.fft(REAL, out=[]), TypeError, "out must be a NumPy array"),
        (lambda: fft.fft(REAL, out=np.broadcast_to(COMPLEX, (3, 4, 6))), ValueError, "read-only"),
        (lambda: fft.fft(REAL, workers=0), ValueError, "must not be zero"),
        (lambda: fft.fft(REAL, workers=-9999), ValueError, "out of range"),
        (lambda: fft.fft(REAL, 1 << 40), ValueError, r"under 2\*\*30 points"),
        (lambda: fft.next_fast_len(-1), ValueError, "cannot be negative"),
        (lambda: fft.Plan(6, kind="r2r"), ValueError, "unknown kind 'r2r'"),
        (lambda: fft.Plan(6, "f33"), TypeError, "not a NumPy type"),
        (lambda: fft.Plan(6, axes=0), ValueError, "count from the end"),
        (lambda: fft.Plan(6, scheme="BLUESTIEN"), ValueError, "did you mean BLUESTEIN"),
        (lambda: fft.Plan(6, scheme="RADER"), ValueError, "must be an odd prime"),
        (lambda: fft.Plan(6, scheme="RADER", backend="numpy"), ValueError, "has no schemes"),
        (lambda: fft.Plan(6, backend="numpy").tree, ValueError, "has no tree"),
        (lambda: fft.Plan(4, "c8")(COMPLEX), ValueError, r"takes \[4\] points .* not \[6\]"),
        (lambda: fft.Plan(6, "c8")(widened(COMPLEX)), TypeError, "would round its complex128"),
    ],
)
def test_mistakes_are_ours_and_numpys(call, error, message):
    with pytest.raises(error, match=message) as caught:
        call()
    assert isinstance(caught.value, cinn.CinnError)


def test_next_fast_len():
    assert [fft.next_fast_len(n) for n in (0, 1, 11, 1021, 1025)] == [0, 1, 12, 1024, 1029]
    assert [fft.next_fast_len(n, real=True) for n in (1, 3, 1025)] == [1, 4, 1050]


def test_a_new_batch_count_builds_nothing(monkeypatch, backend):
    plan = fft.Plan((4, 6), "c8", axes=(-3, -1), backend=backend)
    fft.fft(COMPLEX), fft.fft(COMPLEX, axis=1)
    monkeypatch.delattr(Compiler, "_run")
    for name in ("NativeEngine", "ArrayEngine"):
        monkeypatch.setattr(engines, name, None)
    for shape in ((4, 1, 6), (19, 4, 3, 6), (2, 2, 4, 20, 6)):
        x = gaussian(shape, "c8")
        assert agrees(plan(x), np.fft.fft2(widened(x), axes=(-3, -1)))
        assert agrees(fft.fft(x), np.fft.fft(widened(x)))


def test_the_store_is_bounded_and_a_plan_outlives_it(monkeypatch):
    fft.clear_cache()
    plan = fft.Plan(6, "c8")
    monkeypatch.setattr(engines, "MOST_ENGINES", 2)
    fft.fft(COMPLEX, 4), fft.rfft(REAL), fft.irfft(COMPLEX)
    assert len(engines.engines) == 2
    monkeypatch.setattr(engines, "MOST_TABLE_BYTES", 8)
    fft.rfft(REAL, 4)
    assert len(engines.engines) == 1
    assert agrees(plan(COMPLEX), np.fft.fft(widened(COMPLEX)))


def test_threads_share_transforms():
    fft.clear_cache()
    inputs = [gaussian((50 + seed % 3, 4, 6), "c8", seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fft.fft2, inputs))
    assert all(agrees(y, np.fft.fft2(widened(x))) for x, y in zip(inputs, results))
    assert len(engines.engines) == 1


def test_with_no_compiler_numpy_runs_the_plan(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    plan = fft.Plan(6, "f4", kind="r2c")
    assert "np." in plan.source and agrees(plan(REAL), np.fft.rfft(widened(REAL)))


def dispatched(name, *args, **named):
    return fft.__ua_function__(SimpleNamespace(__name__=name), args, named)


def test_the_backend_takes_scipys_arguments():
    assert fft.__ua_domain__ == "numpy.scipy.fft"
    expected = np.fft.fft(widened(COMPLEX), 4)
    assert agrees(dispatched("fft", COMPLEX, 4, -1, None, True, -1), expected)
    assert agrees(dispatched("fftn", x=COMPLEX, s=4, plan=None), expected)
    assert agrees(dispatched("fft2", COMPLEX), np.fft.fft2(widened(COMPLEX)))
    assert dispatched("dct", REAL) is NotImplemented
    assert dispatched("fft", REAL, plan=object()) is NotImplemented
    assert dispatched("fft", REAL.astype("g")) is NotImplemented


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"axes": (0, -3)}, "all axes must be unique"),
        ({"axes": 3}, "axes exceeds dimensionality"),
        ({"s": (1, 1, 1, 1)}, "more axes than are present"),
        ({"s": (1, 1), "axes": 0}, "of the same length"),
        ({"s": 1.5}, "shape must be a scalar or iterable of integers"),
    ],
)
def test_the_backend_refuses_as_scipy_does(given, message):
    with pytest.raises(ValueError, match=message):
        dispatched("fftn", REAL, **given)
