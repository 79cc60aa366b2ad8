"""The NumPy back end against float64 NumPy written by hand."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from xdsl.dialects.builtin import ModuleOp

import cinn_dialects as cinn
from cinn_dialects.backends.numpy import support
from cinn_dialects.backends.numpy.printer import print_numpy
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32
from cinn_dialects.dialects.index import ZERO, const
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.passes.pipelines import PIPELINES, run_passes

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """An element that a kernel forgets to write shows up in its result."""
    empty = np.empty

    def poisoned(*arguments, **options):
        array = empty(*arguments, **options)
        array.reshape(-1).view(np.uint8)[...] = 0x7F
        return array

    monkeypatch.setattr(np, "empty", poisoned)


def program(parameters, *lines, outputs="Y", schedule=None):
    text = "\n".join([f"func f({parameters}) -> {outputs} {{", *lines, "}"])
    if schedule is not None:
        text += "\n".join(["\nschedule f {", *schedule.split("; "), "}"])
    return cinn.parse(text + "\n")


def build(*arguments, sizes=None, **options):
    return cinn.build(program(*arguments, **options), backend="numpy", sizes=sizes)


def randn(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def wide(*arrays):
    return [a.astype(np.float64) if a.dtype.kind == "f" else a for a in arrays]


def close(actual, expected, tolerance=2e-5):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def python_loops(kernel):
    return [line.split()[1] for line in kernel.source.splitlines() if line.split()[:1] == ["for"]]


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def windows_of(x, fill=0.0, mode="constant"):
    options = {"constant_values": fill} if mode == "constant" else {}
    padded = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2, mode, **options)
    return sliding_window_view(padded, (3, 3), (-2, -1))


def convolution(x, w):
    return np.einsum("ncyxab,ocab->noyx", windows_of(x), w)


def stencil(x, k):
    return np.einsum("yxab,ab->yx", windows_of(x), k)


def heat(x, steps=5):
    for _ in range(steps - 1):
        x = np.concatenate([x[:1], (x[:-2] + x[2:]) / 2, x[-1:]])
    return x


def rnn(x, w):
    states = [np.zeros_like(x[:, 0])]
    for t in range(x.shape[1]):
        states.append(np.tanh(x[:, t] + states[-1] @ w))
    return np.stack(states[1:], 1)


SIZES = {"B": 2, "C": 3, "D": 5, "H": 9, "W": 11}
MATRIX, KERNEL = "X: f32[H, W]", "X: f32[H, W], K: f32[3, 3]"
IMAGES = "X: f32[B, C, H, W], K: f32[D, C, 3, 3]"
PRODUCT = "X: f32[H, D], K: f32[D, W]"
INSIDE = "y + a >= 1 and y + a <= H and x + b >= 1 and x + b <= W"
OUTSIDE = "y + a < 1 or y + a > H or x + b < 1 or x + b > W"
TAP, PIXEL = "X[n, c, y + a - 1, x + b - 1]", "X[y + a - 1, x + b - 1]"
CONV, TAPS = "Y[n: B, o: D, y: H, x: W] = sum({} for c: C, a: 3, b: 3{})", "K[o, c, a, b]"
SOFTMAX = [
    "top[i: H] = max(X[i, k] for k: W)",
    "E[i: H, j: W] = exp(X[i, j] - top[i])",
    "Y[i: H, j: W] = E[i, j] / sum(E[i, k] for k: W)",
]
LAYER_NORM = [
    "m[i: H] = sum(X[i, k] for k: W) / f32(W)",
    "v[i: H] = sum((X[i, k] - m[i]) * (X[i, k] - m[i]) for k: W) / f32(W)",
    "Y[i: H, j: W] = (X[i, j] - m[i]) * rsqrt(v[i] + 1e-5)",
]
MATMUL = "Y[i: H, j: W] = sum(X[i, k] * K[k, j] for k: D)"
HEAT = [
    "U[t: 5, y: H, x: W] = X[y, x] if t == 0 else ((U[t - 1, y - 1, x] + U[t - 1, y + 1, x]) / 2.0"
    " if y > 0 and y < H - 1 else U[t - 1, y, x])",
    "Y[y: H, x: W] = U[4, y, x]",
]
NEAREST = "Y[i: H] = min(sum(abs(X[i, d] - K[d, j]) for d: D) for j: W)"

# The parameters, the formulas, the reference, and the loops that are left to Python.
CASES = {
    "softmax": (MATRIX, SOFTMAX, softmax, ""),
    "layer norm": (MATRIX, LAYER_NORM, layer_norm, ""),
    "matmul": (PRODUCT, [MATMUL], np.matmul, ""),
    "padding as a stage": (
        IMAGES,
        [
            "P[n: B, c: C, y: H + 2, x: W + 2] = X[n, c, y - 1, x - 1]"
            " if y >= 1 and y <= H and x >= 1 and x <= W else 0.0",
            CONV.format(f"P[n, c, y + a, x + b] * {TAPS}", ""),
        ],
        convolution,
        "",
    ),
    "padding in a factor": (
        IMAGES,
        [CONV.format(f"({TAP} if {INSIDE} else 0.0) * {TAPS}", "")],
        convolution,
        "",
    ),
    "padding around the product": (
        IMAGES,
        [CONV.format(f"(0.0 if {OUTSIDE} else {TAPS} * {TAP})", "")],
        convolution,
        "",
    ),
    "padding as a filter": (
        IMAGES,
        [CONV.format(f"{TAP} * {TAPS}", f" if {INSIDE}")],
        convolution,
        "",
    ),
    "stencil": (
        KERNEL,
        [f"Y[y: H, x: W] = sum(({PIXEL} if {INSIDE} else 0.0) * K[a, b] for a: 3, b: 3)"],
        stencil,
        "ab",
    ),
    "clamped stencil": (
        MATRIX,
        [
            "Y[y: H, x: W] = sum(X[min(max(y + a - 1, 0), H - 1), min(max(x + b - 1, 0), W - 1)]"
            " for a: 3, b: 3)"
        ],
        lambda x: windows_of(x, mode="edge").sum((2, 3)),
        "ab",
    ),
    "max pool": (
        MATRIX,
        [f"Y[y: H, x: W] = max({PIXEL} for a: 3, b: 3 if {INSIDE})"],
        lambda x: windows_of(x, -np.inf).max((2, 3)),
        "ab",
    ),
    "flipped window": (
        "X: f32[H, W], K: f32[D]",
        ["Y[i: H, j: W - D + 1] = max(X[i, j + D - 1 - k] + K[k] for k: D)"],
        lambda x, k: (sliding_window_view(x, len(k), 1) + k[::-1]).max(2),
        None,
    ),
    "argmax of rows": (MATRIX, ["Y[i: H] = argmax(X[i, k] for k: W)"], lambda x: x.argmax(1), ""),
    "argmin of columns": (
        MATRIX,
        ["Y[j: W] = argmin(X[k, j] for k: H)"],
        lambda x: x.argmin(0),
        "",
    ),
    "argmax, transposed": (
        MATRIX,
        ["Y[] = argmax(abs(X[i, j]) for j: W, i: H)"],
        lambda x: abs(x.T).argmax(),
        "",
    ),
    "filtered argmax": (
        MATRIX,
        ["Y[i: H] = argmax(X[i, k] for k: W if X[i, k] < -1.2)"],
        lambda x: np.where((x < -1.2).any(1), np.where(x < -1.2, x, -9).argmax(1), -1),
        "",
    ),
    "transpose, step and flip": (
        MATRIX,
        ["Y[j: (W + 1) // 2, i: H] = X[H - 1 - i, 2 * j] + f32(i - j)"],
        lambda x: x[::-1, ::2].T + np.arange(9) - np.arange(6)[:, None],
        "",
    ),
    "diagonal": (MATRIX, ["Y[i: min(H, W)] = X[i, i]"], np.diag, ""),
    "flatten and back": (
        MATRIX,
        ["F[n: H * W] = X[n // W, n % W]", "Y[j: W, i: H] = F[j * H + i]"],
        lambda x: x.reshape(11, 9),
        "",
    ),
    "concatenate": (
        MATRIX,
        ["Y[i: 2 * H, j: W] = X[i, j] if i < H else -X[i - H, j]"],
        lambda x: np.concatenate([x, -x]),
        "",
    ),
    "shear": (
        MATRIX,
        ["Y[i: H, j: W] = X[i, j - i] + 1.0 if j >= i else 0.0"],
        lambda x: [[x[i, j - i] + 1 if j >= i else 0 for j in range(11)] for i in range(9)],
        "",
    ),
    "data picks a side": (
        MATRIX,
        ["Y[i: H, j: W] = (X[i, j - 1] if j > 0 else 7.0) if X[i, j] > 0.0 else log(-X[i, j])"],
        lambda x: np.where(x > 0, np.c_[np.full(9, 7), x[:, :-1]], np.log(abs(x))),
        "",
    ),
    "triangular sum": (
        MATRIX,
        ["Y[i: H, j: W] = sum(X[k, j] for k: i + 1)"],
        lambda x: x.cumsum(0),
        "i",
    ),
    "causal product": (
        PRODUCT,
        ["Y[i: H, j: W] = sum(X[i, k] * K[k, j] for k: D if j <= i)"],
        lambda x, k: np.tril(x @ k),
        "",
    ),
    "term that does not move": (
        MATRIX,
        ["Y[i: H, j: 2] = sum(X[i, 0] for k: W) + sum(X[i, k] * X[0, 0] for k: W)"],
        lambda x: np.tile(11 * x[:, :1] + x.sum(1, keepdims=True) * x[0, 0], 2),
        "",
    ),
    "whole sum and product": (
        MATRIX,
        ["Y[] = sum(X[i, j] for i: H, j: W) + prod(X[0, j] for j: W)"],
        lambda x: x.sum() + x[0].prod(),
        "",
    ),
    "all and any": (
        MATRIX,
        ["Y[i: H] = all(X[i, k] > -1.0 for k: W) or not any(X[i, k] > 1.0 for k: W)"],
        lambda x: (x > -1).all(1) | ~(x > 1).any(1),
        "",
    ),
    "nearest": (PRODUCT, [NEAREST], lambda x, k: abs(x[..., None] - k).sum(1).min(1), None),
    "running sum": (
        MATRIX,
        ["Y[i: H, j: W] = X[i, j] + (Y[i, j - 1] if j > 0 else 0.0)"],
        lambda x: x.cumsum(1),
        "j",
    ),
    "summed areas": (
        MATRIX,
        [
            "Y[i: H, j: W] = X[i, j] + (Y[i, j - 1] if j > 0 else 0.0) + (Y[i - 1, j] if i > 0 else"
            " 0.0) - (Y[i - 1, j - 1] if i > 0 and j > 0 else 0.0)"
        ],
        lambda x: x.cumsum(0).cumsum(1),
        "ij",
    ),
    "time steps": (MATRIX, HEAT, heat, "t"),
    "recurrent layer": (
        "X: f32[B, H, D], K: f32[D, D]",
        [
            "Y[n: B, t: H, j: D] = tanh(X[n, t, j]"
            " + sum(Y[n, t - 1, k] * K[k, j] for k: D if t > 0))"
        ],
        rnn,
        "t",
    ),
    "reduction under a condition": (
        MATRIX,
        ["Y[t: H, j: W] = X[t, j] + (max(Y[t - 1, k] for k: W) if t > 0 else 0.0)"],
        lambda x: x + np.r_[0, x.max(1).cumsum()[:-1]][:, None],
        "tj",
    ),
}


def arguments_for(kernel, sizes=SIZES):
    return [randn(*(n.evaluate(sizes) for n in each.shape)) for each in kernel.signature.inputs]


@pytest.mark.parametrize("mode", ["symbolic", "fixed", "unscheduled", "tiny blocks"])
@pytest.mark.parametrize("name", CASES)
def test_formula(name, mode, monkeypatch):
    parameters, lines, reference, expected_loops = CASES[name]
    if mode == "tiny blocks":
        monkeypatch.setattr(support.blocks, "BLOCK", 7)
        monkeypatch.setattr(support.blocks, "MATRIX_BLOCK", 7)
    sizes = {name: n for name, n in SIZES.items() if name in parameters and mode == "fixed"}
    schedule = "none" if mode == "unscheduled" else "auto"
    kernel = cinn.build(program(parameters, *lines), "numpy", sizes=sizes, schedule=schedule)
    arguments = arguments_for(kernel)
    for argument in arguments:
        argument.flags.writeable = False
    close(kernel(*arguments), reference(*wide(*arguments)))
    if expected_loops is not None and mode != "unscheduled":
        assert python_loops(kernel) == list(expected_loops)


@pytest.mark.parametrize("name", [name for name in CASES if "padding" in name or "stencil" in name])
def test_borders_that_meet(name):
    parameters, lines, reference, _ = CASES[name]
    kernel = build(parameters, *lines)
    arguments = arguments_for(kernel, SIZES | {"H": 1, "W": 2})
    close(kernel(*arguments), reference(*wide(*arguments)))


@pytest.mark.parametrize("name", CASES)
def test_printed_ir_is_the_real_path(name):
    parameters, lines, _, _ = CASES[name]
    source = program(parameters, *lines)
    module = source.module.clone()
    for each in PIPELINES["numpy"]:
        run_passes(module, [each])
        module.verify()
    module = parse_mlir(str(module), "<saved>")
    run_passes(module, PIPELINES["numpy"])
    assert print_numpy(module.body.block.first_op) == cinn.build(source, "numpy").source


def test_code_is_readable():
    source = build(MATRIX, *SOFTMAX, sizes={"H": 9, "W": 11}).source
    assert "np.exp(X - top[:, None], out=E)" in source


TILED = "io, jo, ii, ji = Y.tile(i, j, 4, 4, tail={}); ko, ki = Y.split(k, 2, tail={})"
SCHEDULES = [
    *(("matmul", TILED.format(tail, tail)) for tail in ("guard", "peel", "pad")),
    *(
        (
            "matmul",
            TILED.format(tail, "guard") + "; Y.reorder(jo, ko, io, ki, ii, ji); Y.cache_write(io)"
            "; Y.unroll(ii); Y.vectorize(ji); Y.parallel(jo); P = K.cache_read(Y)"
            "; P.compute_at(Y, ko); Y.prefetch(X, io)",
        )
        for tail in ("guard", "pad")
    ),
    ("matmul", "f = Y.fuse(i, j); a, b = Y.split(f, 7); Y.reorder(k, a, b)"),
    ("matmul", "ko, ki = Y.split(k, 2, tail=pad); Y.rfactor(ki)"),
    ("matmul", "s = Y.skew(i, j); Y.reorder(k, s, i)"),
    ("softmax", "jo, ji = Y.split(j, 4, tail=overlap); E.compute_inline(); top.parallel(i)"),
    ("softmax", "jo, ji = E.split(j, 4, tail=pad); E.reorder(ji, jo); E.transform_layout([1, 0])"),
    ("softmax", "E.transform_layout([[1, 4], 0, 1])"),
    ("layer norm", "v.compute_at(Y, i); m.compute_at(Y, i); v.vectorize(k)"),
    ("padding as a stage", "P.compute_at(Y, y); P.store_at(Y, o)"),
    ("padding as a stage", "P.compute_inline(); Y.reorder(c, a, b, n, o, y, x)"),
    ("argmax of rows", "ko, ki = Y.split(k, 4); Y.rfactor(ki)"),
    ("argmax of rows", "ko, ki = Y.split(k, 4, tail=pad); Y.reorder(ki, ko, i)"),
    ("time steps", "s = U.skew(t, y); so, si = U.split(s, 4); U.reorder(so, t, si)"),
    ("summed areas", "s = Y.skew(i, j); Y.reorder(s, i)"),
]


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(("name", "schedule"), SCHEDULES)
def test_hand_written_schedule(name, schedule, fixed):
    parameters, lines, reference, _ = CASES[name]
    sizes = {name: n for name, n in SIZES.items() if name in parameters and fixed}
    kernel = build(parameters, *lines, schedule=schedule, sizes=sizes)
    arguments = arguments_for(kernel)
    close(kernel(*arguments), reference(*wide(*arguments)))


def test_store_whose_guard_leaves_one_iteration():
    schedule = "o, n = Y.split(i, 4, tail=pad); Y.cache_write(o)"
    line = "Y[i: 3] = X[i // 2, 2 * i] if i // 2 < H and 2 * i < W else 0.0"
    x = randn(4, 4)
    for sizes in (None, {"H": 4, "W": 4}):
        close(build(MATRIX, line, schedule=schedule, sizes=sizes)(x), [x[0, 0], x[0, 2], 0])


def test_time_steps_keep_two_planes():
    assert "U = np.empty((2, H, W)" in build(MATRIX, *HEAT).source


def test_infinite_weight_outside_a_filter_does_not_count():
    parameters, lines, _, _ = CASES["padding as a filter"]
    x, w = abs(randn(1, 2, 4, 4)), randn(3, 2, 3, 3)
    w[:, :, 0, 0] = np.inf
    y = build(parameters, *lines)(x, w)
    assert np.isposinf(y[:, :, 1:, 1:]).all()
    w[:, :, 0, 0] = 0
    close(y[:, :, 0], convolution(*wide(x, w))[:, :, 0])


def test_gathers():
    x, at = randn(9, 11), np.array([3, 0, 8, 3], np.int32)
    parameters = f"{MATRIX}, at: i32[N]"
    rows = build(parameters, "Y[n: N, j: W] = X[at[n], j]")
    same(rows(x, at), x[at])
    same(build(parameters, "Y[i: H, n: N] = X[i, at[n]]")(x, at), x[:, at])
    close(build(parameters, "Y[j: W] = sum(X[at[n], j] for n: N)")(x, at), x[at].sum(0))
    for wrong in (-1, 9):
        with pytest.raises(cinn.CinnError, match="subscript of X"):
            rows(x, np.array([0, wrong], np.int32))


@pytest.mark.parametrize(
    "formula",
    [
        "Y[n: N, j: W] = X[at[n], j] if at[n] >= 0 else 0.0",
        "Y[n: N, j: W] = sum(X[at[k], j] for k: N if k == n and at[k] >= 0)",
    ],
)
def test_check_fails_only_where_its_conditions_hold(formula):
    kernel, x = build(f"{MATRIX}, at: i64[N]", formula), randn(9, 11)
    same(kernel(x, np.array([2, -(2**62), -1])), np.stack([x[2], 0 * x[0], 0 * x[0]]))
    with pytest.raises(cinn.CinnError, match="subscript of X"):
        kernel(x, np.array([2, -1, 9]))


def test_sizes_are_refused():
    with pytest.raises(cinn.CinnError, match="can leave axis 0 of X"):
        build("X: f32[N], Z: f32[M]", "Y[i: M] = X[i] + Z[i]")(randn(3), randn(4))


def test_extents_that_are_data():
    kernel = build(
        "X: f32[N], at: i64[M]", "Y[i: M - 1] = sum(X[at[i] + k] for k: at[i + 1] - at[i])"
    )
    x = randn(9)
    close(kernel(x, np.array([0, 4, 4, 9])), [x[:4].sum(), 0, x[4:].sum()])


def test_scatters():
    x, at = randn(500, 3), np.random.default_rng(0).integers(-2, 9, 500).astype(np.int32)
    kernel = build(
        "X: f32[N, W], at: i32[N]",
        "count[b: 8] = sum(1 for k: N if at[k] == i32(b))",
        "total[b: 8, j: W] = sum(X[k, j] for k: N if at[k] == i32(b))",
        "top[j: W, b: 8] = max(X[k, j] for k: N if at[k] == i32(b))",
        "best[b: 8] = argmax(X[k, 0] for k: N if at[k] == i32(b))",
        outputs="(count, total, top, best)",
    )
    count, total, top, best = kernel(x, at)
    close(count, [(at == b).sum() for b in range(8)])
    close(total, [x[at == b].sum(0, np.float64) for b in range(8)])
    same(top.T, np.stack([x[at == b].max(0) for b in range(8)]))
    close(best, [np.where(at == b, x[:, 0], -9).argmax() for b in range(8)])
    assert python_loops(kernel) == ["k"]


def peak_bytes(kernel, *arguments):
    tracemalloc.start()
    try:
        result = kernel(*arguments)
        return result, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("formula", "shape"),
    [
        ("Y[] = sum(X[i, j] for i: H, j: W)", (2**12, 2**13)),
        ("Y[i: H] = sum(X[i, k] for k: W)", (1, 2**25)),
        ("Y[j: W] = sum(X[k, j] for k: H)", (2**25, 2)),
        ("Y[j: W] = sum(abs(X[k, j]) for k: H)", (2**25, 2)),
        ("Y[i: H] = sum(X[i, 0] for k: 33554432)", (2, 1)),
        ("Y[j: W, n: 2] = sum(X[k, j] * f32(n >= 0) for k: H)", (2**25, 2)),
        ("Y[b: 1] = sum(X[k, 0] for k: H if i32(X[k, 0]) == i32(b))", (2**25, 1)),
    ],
)
def test_long_sums_are_accurate_and_small(formula, shape):
    result, peak = peak_bytes(build(MATRIX, formula), np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(result, 2**25 * float(np.float32(0.1)), rtol=1e-5)
    assert peak < 8 << 20


@pytest.mark.parametrize(
    ("parameters", "formula", "sizes"),
    [
        (PRODUCT, MATMUL, {"H": 300, "D": 300, "W": 300}),
        (
            PRODUCT,
            "Y[i: H, j: W] = max(X[i, k] + K[k, j] for k: D)",
            {"H": 300, "D": 300, "W": 300},
        ),
        (PRODUCT, NEAREST, {"H": 3000, "D": 3, "W": 3000}),
        (MATRIX, "Y[j: W] = argmax(X[k, j] for k: H)", {"H": 3000, "W": 3000}),
        (MATRIX, "Y[] = argmax(X[i, j] for i: H, j: W if i != j)", {"H": 3000, "W": 3000}),
        (IMAGES, CASES["padding in a factor"][1][0], {"B": 2, "C": 32, "D": 2, "H": 90, "W": 90}),
    ],
)
@pytest.mark.parametrize("fixed", [False, True])
def test_reductions_never_build_their_domain(parameters, formula, sizes, fixed):
    kernel = build(parameters, formula, sizes=sizes if fixed else None)
    assert peak_bytes(kernel, *arguments_for(kernel, sizes))[1] < 6 << 20


@pytest.mark.parametrize("kind", ["max", "min", "argmax", "argmin"])
@pytest.mark.parametrize("schedule", [None, "", "ko, ki = Y.split(k, 2); Y.rfactor(ki)"])
def test_nan_and_ties(kind, schedule):
    nan, inf = np.nan, np.inf
    x = np.array([[nan, 1, nan], [2, nan, nan], [1, 1, 0], [0, 1, 0], [inf] * 3, [-inf] * 3], "f")
    kernel = build(MATRIX, f"Y[i: H] = {kind}(X[i, k] for k: W)", schedule=schedule)
    same(kernel(x), getattr(x, kind)(1))


@pytest.mark.parametrize("schedule", [None, "f = Y.fuse(i, j)"], ids=["arrays", "scalars"])
class TestElements:
    @staticmethod
    def run(schedule, formula, *arrays):
        types = {"float32": "f32", "float64": "f64", "int32": "i32", "int8": "i8", "uint8": "u8"}
        parameters = ", ".join(f"{n}: {types[a.dtype.name]}[2, N]" for n, a in zip("AB", arrays))
        line = f"Y[i: 2, j: N] = {formula.format(a='A[i, j]', b='B[i, j]')}"
        return build(parameters, line, schedule=schedule)(*(np.stack([a, a]) for a in arrays))[1]

    def test_integers(self, schedule):
        a, b = np.array([[2**31 - 1, -7, 7, -(2**31), 5], [1000, 2, -2, -1, 0]], np.int32)
        expected = {
            "{a} + {b}": [-2147482649, -5, 5, 2**31 - 1, 5],
            "{a} // {b}": [2147483, -4, -4, -(2**31), 0],
            "{a} % {b}": [647, 1, -1, 0, 0],
            "i32(i8({a})) + i32(u8({b}))": [231, -5, 261, 255, 5],
            "i32((j - 3) % 4 + 10 * ((j - 3) // 4))": [-9, -8, -7, 0, 1],
            "i32(7 // j + 7 % j)": [0, 7, 4, 3, 4],
        }
        for formula, numbers in expected.items():
            same(self.run(schedule, formula, a, b), np.array(numbers, np.int32))
        same(self.run(schedule, "{a} * 3 + 200", np.array([100], "u1")), np.array([244], "u1"))

    @pytest.mark.parametrize("source", [np.float32, np.float64])
    @pytest.mark.parametrize("target", ["i8", "u8", "i32", "i64"])
    def test_casts_saturate(self, schedule, source, target):
        limits = np.iinfo(target.replace("i", "int").replace("u", "uint"))
        a = np.array([np.nan, np.inf, -np.inf, 2.0**63, -1e30, 2.9, -0.9], source)
        expected = [0, limits.max, limits.min, limits.max, limits.min, 2, 0]
        same(self.run(schedule, target + "({a})", a), np.array(expected, limits.dtype))

    def test_constants_keep_their_bits(self, schedule):
        one = np.ones(1, np.float32)
        for text in ("-0.155728638", "1e-20", "-0.0", "inf", "-inf", "1e-45"):
            for formula in (f"{{a}} * {text}", f"f32({text})"):
                assert self.run(schedule, formula, one).tobytes() == np.float32(text).tobytes()

    def test_maths(self, schedule):
        a = np.array([0.1, 0.5, 0.9, np.nan], np.float32)
        x = a.astype(np.float64)
        expected = {
            "rsqrt({a}) - (1.0 - {a}) - -{a}": x**-0.5 - 1 + 2 * x,
            "atan2({a}, 2.0) / (asin({a}) / 3.0)": np.arctan2(x, 2) / np.arcsin(x) * 3,
            "round({a} * 5.0) + pow(2.0, {a})": np.array([0, 2, 4, np.nan]) + 2**x,
            "max({a}, 0.3) + min(0.3, {a})": x + 0.3,
            "erf({a})": list(map(math.erf, x)),
            "f32(({a} < 0.6) == (not j > 0))": [1, 0, 1, 1],
        }
        for formula, numbers in expected.items():
            result = self.run(schedule, formula, a)
            assert result.dtype == np.float32
            close(result, numbers)


def test_integer_reductions_wrap():
    x = np.full((3, 200), 77, np.int8)
    lines = [
        "S[i: 3] = sum(X[i, k] for k: 200)",
        "P[i: 3, j: 3] = sum(X[i, k] * X[j, k] for k: 200)",
    ]
    s, p = build("X: i8[3, 200]", *lines, outputs="(S, P)")(x)
    same(s, np.full(3, 77 * 200).astype(np.int8))
    same(p, np.full((3, 3), 77 * 77 * 200).astype(np.int8))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_three_ulp(dtype):
    x = np.concatenate([np.linspace(-7, 7, 50_001), np.geomspace(1e-36, 1e30, 50_001)]).astype(
        dtype
    )
    exact = np.array([math.erf(each) for each in x])
    assert (abs(support.erf(x) - exact) <= 3 * np.spacing(abs(exact).astype(dtype))).all()
    edges = support.erf(np.array([np.inf, -np.inf, -0.0], dtype))
    assert edges.tobytes() == np.array([1, -1, -0.0], dtype).tobytes()


def test_empty_and_rank_zero():
    kernel = build(PRODUCT, MATMUL)
    same(kernel(randn(4, 0), randn(0, 4)), np.zeros((4, 4), np.float32))
    assert kernel(randn(0, 3), randn(3, 4)).shape == (0, 4)
    scalar = build("s: f32[], X: f32[N]", "Y[] = s[] * 2.0 + sum(X[k] * s[] for k: N)")
    close(scalar(np.array(3, np.float32), np.ones(4, np.float32)), 18)
    close(scalar(np.array(3, np.float32), randn(0)), 6)


def test_names_stay_text():
    names = [
        "np",
        "lambda",
        "a.b",
        "a_b",
        "t0",
        "s0",
        "term",
        "range",
        "support",
        "ENTRY",
        "__debug__",
    ]
    names += ["'\"); raise SystemExit #", "\ufb01", "fi", "\u00e9", "e\u0301", "1", "min", "N", "k"]
    tensors = [cinn.placeholder(name, ("N",)) for name in names]
    k = cinn.reduce_axis("N", "import")
    weighted = cinn.compute(("N",), lambda np: sum(t[np] * n for n, t in enumerate(tensors)), "int")
    y = cinn.compute(("N",), lambda t0: cinn.sum(abs(weighted[k] - weighted[t0]), axis=k), "max")
    kernel = cinn.build(cinn.lower("np", cinn.create_stages([y]), [*tensors, y]), "numpy")
    x = randn(len(names), 5)
    w = np.arange(len(names)) @ x.astype(np.float64)
    close(kernel(*x), abs(w - w[:, None]).sum(1))
    assert kernel.source.isascii() and "raise SystemExit" not in kernel.source


def test_ten_thousand_terms():
    a = cinn.placeholder("A", (11_000,), "float64")
    y = cinn.compute((1000,), lambda i: sum(a[i + n] for n in range(10_000)), "Y")
    kernel = cinn.build(cinn.lower("f", cinn.create_stages([y]), [a, y]), "numpy")
    [x] = wide(randn(11_000))
    result, peak = peak_bytes(kernel, x)
    close(result, sliding_window_view(x, 10_000)[:1000].sum(1))
    assert peak < 1 << 20


def test_long_chain_of_conditions_on_scalars():
    chain = " else ".join(f"{n}.0 if X[] < {n}.5" for n in range(99))
    close(build("X: f32[]", f"Y[] = {chain} else -1.0")(np.array(97, np.float32)), 97)


def test_too_many_python_loops_are_refused():
    splits = "; ".join(f"i{n + 1}, r{n} = Y.split(i{n}, 2)" for n in range(22))
    with pytest.raises(cinn.CinnError, match="cannot nest more than 20 loops"):
        build("X: f32[N]", "Y[i0: N] = X[i0]", schedule=splits)


def test_vector_values_are_refused():
    func = loops.FuncOp("f", [], ["Y"])
    ModuleOp([func])
    builder = Builder(func.body.block)
    builder.insert(loops.BufferOp("output", "Y", [const(4)], F32))
    builder.store(builder.constant(1.0, F32, lanes=4), "Y", [ZERO])
    with pytest.raises(cinn.CinnError, match="cannot print vector values"):
        print_numpy(func)
