"""Whole kernels against float64 NumPy, on both back ends, with fixed and with symbolic sizes."""

from pathlib import Path

import numpy as np
import pytest
from conftest import assert_close, check, randn
from numpy.lib.stride_tricks import sliding_window_view

import cinn_dialects as cinn

PROGRAMS = cinn.parse("""
func softmax(X: f32[N, D]) -> Y {
  top[i: N] = max(X[i, k] for k: D)
  E[i: N, j: D] = exp(X[i, j] - top[i])
  total[i: N] = sum(E[i, k] for k: D)
  Y[i: N, j: D] = E[i, j] / total[i]
}

func layer_norm(X: f32[N, D], gain: f32[D], bias: f32[D]) -> Y {
  mean[i: N] = sum(X[i, k] for k: D) / f32(D)
  variance[i: N] = sum((X[i, k] - mean[i]) ** 2 for k: D) / f32(D)
  Y[i: N, j: D] = (X[i, j] - mean[i]) * rsqrt(variance[i] + 1e-5) * gain[j] + bias[j]
}

func convolution(X: f32[C, H, W], K: f32[F, C, 3, 3]) -> Y {
  P[c: C, y: H + 2, x: W + 2] = X[c, y - 1, x - 1] if 1 <= y <= H and 1 <= x <= W else 0.0
  Y[f: F, y: H, x: W] = sum(P[c, y + a, x + b] * K[f, c, a, b] for c: C, a: 3, b: 3)
}

func stencil(X: f32[H + 2, W + 2]) -> Y {
  Y[y: H, x: W] = X[y, x + 1] + X[y + 2, x + 1] + X[y + 1, x] + X[y + 1, x + 2] - X[y + 1, x + 1]
}

func arg_max(X: f32[N, D]) -> (rows, columns, whole) {
  rows[i: N] = argmax(X[i, k] for k: D)
  columns[j: D] = argmax(X[k, j] for k: N)
  whole[] = argmax(X[i, k] for i: N, k: D)
}

func matmul(A: f32[M, K], B: f32[K, N]) -> C {
  C[i: M, j: N] = sum(A[i, k] * B[k, j] for k: K)
}
""")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


def convolution(x, k):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
    return np.einsum("cyxab,fcab->fyx", windows, k)


def stencil(x):
    return x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - x[1:-1, 1:-1]


def arg_max(x):
    return x.argmax(1), x.argmax(0), x.argmax()


# Each kernel's reference, the names of its sizes, and values for them. The first are also fixed.
ROWS = [(131, 1000), (1, 1), (3, 7), (64, 16), (2, 4099)]
CASES = {
    "softmax": (softmax, "ND", ROWS),
    "layer_norm": (layer_norm, "ND", ROWS),
    "arg_max": (arg_max, "ND", ROWS),
    "convolution": (convolution, "CHWF", [(5, 23, 37, 18), (1, 1, 1, 1), (16, 8, 16, 8)]),
    "stencil": (stencil, "HW", [(259, 301), (1, 1), (0, 5), (5, 16)]),
    "matmul": (np.matmul, "MKN", [(67, 301, 133), (1, 1, 1), (1, 70, 200), (200, 3, 5)]),
}


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", CASES)
def test_kernel(backend, name, fixed):
    reference, letters, values = CASES[name]
    choices = [dict(zip(letters, each)) for each in values[: 1 if fixed else None]]
    kernel = cinn.build(PROGRAMS[name], backend, sizes=choices[0] if fixed else None, threads=2)
    for sizes in choices:
        shapes = [[e.evaluate(sizes) for e in each.shape] for each in kernel.signature.inputs]
        check(kernel, reference, *(randn(*shape) for shape in shapes))


def test_layer_norm_far_from_zero(backend):
    x = np.float32([[40000, 40001, 40002, 40003]])
    y = cinn.build(PROGRAMS["layer_norm"], backend)(x, np.ones(4, "f4"), np.zeros(4, "f4"))
    assert_close(y, [[-1.341635, -0.447212, 0.447212, 1.341635]])


def test_softmax_of_minus_infinity(backend):
    y = cinn.build(PROGRAMS["softmax"], backend)(np.float32([[0, -np.inf, 0]]))
    assert y.tolist() == [[0.5, 0, 0.5]]


def test_arg_max_picks_the_first_of_equals(backend):
    check(cinn.build(PROGRAMS["arg_max"], backend), arg_max, np.round(randn(150, 700) / 3))


def attention(q, k, v):
    return softmax(q @ k.mT / 8 + np.triu(np.full((512, 512), -np.inf), 1)) @ v


def jacobi(x):
    for _ in range(50):
        x[1:-1, 1:-1] = (stencil(x) + x[1:-1, 1:-1]) / 4
    return x


EXAMPLES = {
    "attention": (attention, lambda: randn(3, 2, 512, 64)),
    "blur": (lambda x: sliding_window_view(x, (3, 3)).mean((2, 3)), lambda: randn(1, 150, 77)),
    "histogram": (
        np.bincount,
        lambda: [np.random.default_rng(0).integers(256, size=9999, dtype="u1")],
    ),
    "jacobi": (jacobi, lambda: randn(1, 512, 512)),
    "matmul": (np.matmul, lambda: randn(2, 1024, 1024)),
    "matmul_scheduled": (np.matmul, lambda: randn(2, 1024, 1024)),
    "softmax": (softmax, lambda: randn(1, 9, 1000)),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name):
    reference, inputs = EXAMPLES[name]
    program = cinn.load(Path(__file__).parent.parent / "examples" / f"{name}.cinn")
    check(cinn.build(program), reference, *inputs())
