"""Formulas for the NumPy back end, each with float64 NumPy written by hand."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import cinn_dialects as cinn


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
