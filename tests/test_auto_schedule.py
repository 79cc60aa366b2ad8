"""Automatic schedules at sizes that bring out blocks, packing and threads."""

import numpy as np
import pytest
from conftest import assert_close, check, randn
from graph_reference import conv2d

import cinn_dialects as cinn
from cinn_dialects.lowering import Lowering
from cinn_dialects.passes.choices import choosing

# With small caches, modest sizes get every level of blocking.
SMALL_CACHES = cinn.Target(cinn.Target.host().isa, l1=4096, l2=32768, threads=2)

ATTENTION = """
func f(Q: f32[N, 64], K: f32[N, 64], V: f32[N, 64]) -> O {
  S[i: N, j: N] = sum(Q[i, d] * K[j, d] for d: 64) * 0.125
  top[i: N] = max(S[i, j] for j: KEYS)
  E[i: N, j: N] = exp(S[i, j] - top[i])
  total[i: N] = sum(E[i, j] for j: KEYS)
  P[i: N, j: N] = E[i, j] / total[i]
  O[i: N, d: 64] = sum(P[i, j] * V[j, d] for j: KEYS)
}
"""


def attention(q, k, v, causal=False):
    scores = q @ k.T / 8 + np.triu(np.full((len(q),) * 2, -np.inf if causal else 0), 1)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True) @ v


def box(x):
    return sum(np.roll(x, (-a, -b), (0, 1)) for a in range(3) for b in range(3))[:-2, :-2]


PROGRAMS = {
    "attention": (ATTENTION.replace("KEYS", "N"), attention, [(203, 64)] * 3),
    "causal attention": (
        ATTENTION.replace("KEYS", "i + 1"),
        lambda *qkv: attention(*qkv, causal=True),
        [(203, 64)] * 3,
    ),
    "transposed product with an epilogue": (
        """func f(A: f32[300, N], B: f32[131, 300], b: f32[131]) -> Y {
          C[i: N, j: 131] = sum(A[k, i] * B[j, k] for k: 300)
          Y[i: N, j: 131] = relu(C[i, j] + b[j])
        }""",
        lambda a, b, bias: np.maximum(a.T @ b.T + bias, 0),
        [(300, 259), (131, 300), (131,)],
    ),
    "deep product": (
        "func f(A: f32[N, 37]) -> G { G[i: 37, j: 37] = sum(A[k, i] * A[k, j] for k: N) }",
        lambda a: a.T @ a,
        [(3001, 37)],
    ),
    "few rows": (
        "func f(A: f32[3, N], B: f32[N, 517]) -> C {"
        " C[i: 3, j: 517] = sum(A[i, k] * B[k, j] for k: N) }",
        np.matmul,
        [(3, 211), (211, 517)],
    ),
    "nearest point": (
        """func f(A: f32[N, 5], B: f32[333, 5]) -> at {
          at[i: N] = argmin(sum(abs(A[i, d] - B[j, d]) for d: 5) for j: 333)
        }""",
        lambda a, b: np.abs(a[:, None] - b).sum(2).argmin(1),
        [(157, 5), (333, 5)],
    ),
    "stencil chain": (
        """func f(X: f32[N, 150]) -> Y {
          P[y: N + 4, x: 154] = X[min(max(y - 2, 0), N - 1), min(max(x - 2, 0), 149)]
          B[y: N + 2, x: 152] = sum(P[y + a, x + b] for a: 3, b: 3)
          Y[y: N, x: 150] = sum(B[y + a, x + b] for a: 3, b: 3)
        }""",
        lambda x: box(box(np.pad(x, 2, "edge"))),
        [(301, 150)],
    ),
    "two results of one chain": (
        """func f(X: f32[N, 131]) -> (S, Y) {
          S[i: N, j: 131] = 2.0 * X[i, j]
          Y[i: N, j: 131] = S[i, j] * rsqrt(sum(S[i, k] ** 2 for k: 131))
        }""",
        lambda x: (2 * x, x / np.linalg.norm(x, axis=1, keepdims=True)),
        [(401, 131)],
    ),
    "transposition": (
        "func f(X: f32[N, 77]) -> Y { Y[j: 77, i: N] = X[i, j] }",
        np.transpose,
        [(512, 77)],
    ),
    "resampling": (
        "func f(X: f32[N, 201]) -> Y { Y[i: N, j: 100] = X[i, 2 * j + 1] - X[i, j // 2] }",
        lambda x: x[:, 1::2] - np.repeat(x, 2, 1)[:, :100],
        [(99, 201)],
    ),
}


@pytest.mark.parametrize("fixed", [True, False], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_right(name, fixed):
    text, reference, shapes = PROGRAMS[name]
    program = cinn.parse(text)
    first = program.function.inputs[0].shape
    sizes = {"N": shapes[0][[bool(extent.terms) for extent in first].index(True)]}
    kernel = cinn.build(program, sizes=sizes if fixed else None, target=SMALL_CACHES)
    check(kernel, reference, *(randn(*shape) * (1 + n / 7) for n, shape in enumerate(shapes)))


def test_gathered_rows_are_prefetched_without_reading_past_the_subscripts():
    text = """func f(rows: i32[N, 7], T: f32[3000, 40]) -> Y {
      Y[i: N, d: 40] = sum(T[rows[i, k], d] for k: 7)
    }"""
    kernel = cinn.build(cinn.parse(text), target=SMALL_CACHES)
    assert "prefetch(T" in kernel.schedule
    rows = np.random.default_rng(0).integers(3000, size=(101, 7), dtype=np.int32)
    check(kernel, lambda rows, table: table[rows].sum(1), rows, randn(3000, 40))


@pytest.mark.parametrize("sizes", [{"N": 8192}, None], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("keys", ["N", "i + 1"])
def test_long_attention_never_stores_its_scores(keys, sizes):
    kernel = cinn.build(cinn.parse(ATTENTION.replace("KEYS", keys)), sizes=sizes, threads=2)
    shared, own = (each.evaluate({"N": 8192}) for each in kernel.signature.workspace)
    assert shared + 2 * own < 8192 * 8192 * 4 / 20


def test_the_printed_choice_is_a_schedule_that_runs():
    text, reference, shapes = PROGRAMS["attention"]
    automatic = cinn.build(cinn.parse(text))
    by_hand = cinn.build(cinn.parse(automatic.schedule))
    assert by_hand.source == automatic.source
    assert_close(by_hand(*[randn(*shapes[0])] * 3), reference(*[randn(*shapes[0], dtype="f4")] * 3))


def test_little_work_gets_no_threads():
    text = "func f(X: f32[N]) -> Y { Y[i: N] = X[i] + 1.0 }"
    sources = [
        cinn.build(cinn.parse(text), sizes={"N": n}, threads=4).source for n in (999, 1 << 20)
    ]
    assert ["omp parallel" in source for source in sources] == [False, True]


@pytest.mark.parametrize(
    "formula",
    [
        "Y[i: 2, j: 2] = sum(X[k, i] * X[k, j] for k: N) * 10.0",
        "Y[b: 2] = sum(X[k, 0] for k: N if i32(X[k, 1]) == i32(b))",
        "Y[b: N // 4096] = sum(X[k, 0] for k: N if i32(X[k, 1]) == i32(b))",
        "Y[] = sum(X[k, 0] for k: N - i64(X[0, 1]))",
        "Y[] = sum(X[l, k] for l: N, k: N // 33554432)",
    ],
    ids=["product", "scatter", "symbolic bins", "extent from data", "two symbolic axes"],
)
def test_long_sums_into_small_results_stay_accurate(formula):
    kernel = cinn.build(cinn.parse(f"func f(X: f32[N, 2]) -> Y {{ {formula} }}"))
    total = kernel(np.full((1 << 25, 2), 0.1, np.float32)).flat[0]
    assert total == pytest.approx(0.1 * (1 << 25), rel=1e-5)


FORMS = {
    "contraction": (
        """func f(A: f32[5, 7, 9, 3], B: f32[3, 11, 7, 6]) -> C {
          C[a: 5, b: 11, c: 9, d: 6] = relu(sum(A[a, e, c, g] * B[g, b, e, d] for e: 7, g: 3))
        }""",
        lambda a, b: np.maximum(np.einsum("aecg,gbed->abcd", a, b), 0),
        [(5, 7, 9, 3), (3, 11, 7, 6)],
    ),
    "strided convolution": (
        """func f(X: f32[5, 19, 21], W: f32[13, 5, 3, 3], b: f32[13]) -> Y {
          Y[o: 13, y: 9, x: 10] = b[o] + sum(
            X[c, 2 * y + r, 2 * x + s] * W[o, c, r, s] for c: 5, r: 3, s: 3)
        }""",
        lambda x, w, b: conv2d(x[None], w, 2)[0] + b[:, None, None],
        [(5, 19, 21), (13, 5, 3, 3), (13,)],
    ),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_reduction_is_right(name):
    text, reference, shapes = FORMS[name]
    with choosing({}) as trace:
        Lowering(cinn.parse(text)).explain("cinn")
    [(key, forms)] = [each for each in trace.decisions.items() if each[0].endswith(".form")]
    assert len(forms.options) > 1
    for form in forms.options:
        with choosing({key: form}):
            scheduled = Lowering(cinn.parse(text)).explain("cinn")
        assert ("reindex" in scheduled or "transpose" in scheduled) == (form != "as written")
        check(cinn.build(cinn.parse(scheduled)), reference, *(randn(*each) for each in shapes))


@pytest.mark.parametrize("dtype, name", [("f4", "f32"), ("f8", "f64"), ("i1", "i8")])
def test_rows_of_any_length_are_zipped(dtype, name):
    text = f"func f(X: {name}[2, H, W]) -> Y {{ Y[y: H, x: 2 * W] = X[x % 2, y, x // 2] }}"
    kernel = cinn.build(cinn.parse(text))
    for width in (1, 8, 37, 200):
        x = (randn(2, 3, width) * 20).astype(dtype)
        assert (kernel(x) == x.transpose(1, 2, 0).reshape(3, -1)).all()
