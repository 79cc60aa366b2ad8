"""The NumPy back end on data subscripts, special values, memory and very large programs."""

import math
import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy_programs import (
    CASES,
    IMAGES,
    MATMUL,
    MATRIX,
    NEAREST,
    PRODUCT,
    arguments_for,
    build,
    close,
    convolution,
    python_loops,
    randn,
    same,
    wide,
)
from xdsl.dialects.builtin import ModuleOp

import cinn_dialects as cinn
from cinn_dialects.backends.numpy import support
from cinn_dialects.backends.numpy.printer import print_numpy
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32
from cinn_dialects.dialects.index import ZERO, const

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.usefixtures("poisoned_memory"),
]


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
