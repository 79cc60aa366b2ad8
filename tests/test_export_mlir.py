"""Exported programs keep our numeric meaning when MLIR's own tools run them."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import cinn_dialects as cinn
from cinn_dialects.testing import mlir_tools

ROOT = Path(__file__).parent.parent
MLIR = runpy.run_path(str(ROOT / "tests/filecheck/passes/loops/export-mlir/Inputs/with_mlir.py"))
STAGES = MLIR["STAGES"]

needs_mlir = pytest.mark.skipif(not mlir_tools(), reason="needs mlir-opt and mlir-runner")
each_stage = pytest.mark.parametrize("stage", STAGES)

FLOATS = [0.0, -0.0, 0.1, 1.0, -1.0, 2.5, -7.5, 255.5, -129.0, 3e9, -1e19, np.inf, -np.inf, np.nan]


def pairs(values, dtype):
    return [each.ravel() for each in np.meshgrid(*[np.array(values, dtype)] * 2)]


def elementwise(stage, type, formulas, a, b):
    """The results of some formulas of `a[i]` and `b[i]`, in scalars or in masked vectors."""
    names = [f"Y{n}" for n in range(len(formulas))]
    stages = "; ".join(f"{name}[i: N] = {formula}" for name, formula in zip(names, formulas))
    vectors = "; ".join(f"{name}.vectorize(i)" for name in names)
    program = cinn.parse(
        f"func f(a: {type}[N], b: {type}[N]) -> ({', '.join(names)}) {{ {stages} }}\n"
        f"schedule f {{ {vectors} }}"
    )
    failure, results = MLIR["run"](program, STAGES[stage], [a, b], N=len(a))
    assert failure is None
    return results


def assert_same(results, expected):
    for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        np.testing.assert_array_equal(result, wanted, f"result {number}", strict=True)


def saturated(x, dtype):
    limits = np.iinfo(dtype)
    clipped = (min(max(value, limits.min), limits.max) for value in x.tolist())
    return np.array([0 if value != value else int(value) for value in clipped], dtype)


@needs_mlir
@each_stage
@pytest.mark.parametrize("type, dtype", [("i8", np.int8), ("u8", np.uint8), ("i64", np.int64)])
def test_integers(stage, type, dtype):
    limits = np.iinfo(dtype)
    small = [n for n in (-7, -2, -1, 0, 1, 2, 7) if n >= limits.min]
    a, b = pairs([limits.min, *small, limits.max - 1, limits.max], dtype)
    formulas = ["a[i] // b[i]", "a[i] % b[i]", "a[i] * b[i] + 100", "max(a[i], b[i])"]
    formulas += ["a[i] < b[i]", "f32(a[i])", "i16(a[i])", "i32(bool(a[i]))"]
    with np.errstate(all="ignore"):
        expected = [a // b, a % b, a * b + 100, np.maximum(a, b), a < b]
    expected += [a.astype(np.float32), a.astype(np.int16), (a != 0).astype(np.int32)]
    assert_same(elementwise(stage, type, formulas, a, b), expected)


@needs_mlir
@each_stage
@pytest.mark.parametrize("type, dtype", [("f32", np.float32), ("f64", np.float64)])
def test_floats(stage, type, dtype):
    a, b = pairs(FLOATS, dtype)
    formulas = ["a[i] // b[i]", "a[i] % b[i]", "max(a[i], b[i])", "min(a[i], 1.0)"]
    formulas += ["a[i] != b[i]", "bool(a[i])", "i8(a[i])", "u8(a[i])", "i32(a[i])", "i64(a[i])"]
    with np.errstate(all="ignore"):
        expected = [a // b, a % b, np.maximum(a, b), np.minimum(a, 1), a != b, a != 0]
    expected += [saturated(a, each) for each in (np.int8, np.uint8, np.int32, np.int64)]
    results = elementwise(stage, type, formulas, a, b)
    assert_same(results, expected)
    for result, wanted in zip(results[:2], expected):
        assert_same([np.signbit(result[wanted == 0])], [np.signbit(wanted[wanted == 0])])


@needs_mlir
@each_stage
def test_booleans(stage):
    a, b = pairs([False, True, True], np.bool_)
    formulas = ["a[i] and not b[i]", "a[i] ^ b[i]", "f32(a[i])", "u8(b[i])"]
    expected = [a & ~b, a ^ b, a.astype(np.float32), b.astype(np.uint8)]
    assert_same(elementwise(stage, "bool", formulas, a, b), expected)


@needs_mlir
@each_stage
def test_maths(stage):
    x = np.array([*FLOATS, -100.0, 88.0, 1e-40], np.float32)
    names = ["exp", "log", "tanh", "atan", "sin"]
    results = elementwise(stage, "f32", [f"{name}(a[i])" for name in names], x, x)
    with np.errstate(all="ignore"):
        for result, function in zip(results, (getattr(np, name) for name in names)):
            np.testing.assert_allclose(result, function(x), rtol=1e-6, atol=3e-45)


@needs_mlir
@each_stage
def test_strided_accesses_and_reductions(stage):
    program = cinn.parse("""
        func f(X: f32[M, N]) -> (T, padded, wrapped, best) {
          T[j: N, i: M] = X[i, j]
          padded[i: M, j: N + 2] = X[i, j - 1] if 1 <= j <= N else 0.0
          wrapped[i: M, j: N] = X[i, (j - 5) % N]
          best[i: M] = argmax(X[i, k] for k: N)
        }
        schedule f {
          T.reorder(i, j); T.vectorize(j); T.prefetch(X, i)
          padded.vectorize(j); padded.parallel(i); wrapped.vectorize(j); best.vectorize(k)
        }""")
    x = np.random.default_rng(0).random((5, 19), np.float32)
    failure, results = MLIR["run"](program, STAGES[stage], [x], M=5, N=19)
    assert failure is None
    assert_same(results, [x.T, np.pad(x, [(0, 0), (1, 1)]), np.roll(x, 5, 1), x.argmax(1)])


@needs_mlir
@pytest.mark.parametrize(
    "passes", [STAGES["lowered"], MLIR["PIPELINES"]["numpy"]], ids=["c", "numpy"]
)
def test_an_automatically_scheduled_product(passes):
    program = cinn.parse("""
        func f(A: f32[M, K], B: f32[K, N]) -> C {
          C[i: M, j: N] = sum(A[i, k] * B[k, j] for k: K)
        }""")
    a, b = (np.random.default_rng(0).random(shape, np.float32) for shape in ((37, 53), (53, 41)))
    _, [c] = MLIR["run"](program, passes, [a, b], M=37, K=53, N=41)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)


@needs_mlir
@each_stage
def test_checks_give_a_status(stage):
    program = cinn.parse("""
        func f(X: f32[N], rows: i32[M]) -> Y { Y[m: M] = X[rows[m]] + X[2] }
        schedule f { mo, mi = Y.split(m, 8); Y.parallel(mo); Y.vectorize(mi) }""")

    def call(size, rows):
        inputs = [np.arange(size, dtype=np.float32), np.array(rows, np.int32)]
        return MLIR["run"](program, STAGES[stage], inputs, N=size, M=len(rows))

    failure, [y] = call(4, [3, 0, 1])
    assert (failure, y.tolist()) == (None, [5, 2, 3])
    assert "lies outside axis 0" in call(4, [3, -1, 1])[0]
    failure, [y] = call(2, [1, 1])
    assert "X[2] can leave axis 0" in failure and not y.any()


@each_stage
@pytest.mark.parametrize("name", ["blur", "softmax"])
def test_only_upstream_ops_remain_and_temporaries_are_freed(stage, name):
    module, _ = MLIR["export"](cinn.load(ROOT / f"examples/{name}.cinn"), STAGES[stage])
    text = str(module)
    assert "loops." not in text and "compute." not in text
    for op in module.walk():
        if op.name == "memref.alloc":
            [free] = (use for use in op.memref.uses if use.operation.name == "memref.dealloc")
            assert free.operation.parent is op.parent
