"""Recurrences in which data decides whether an earlier element is read, or which."""

import numpy as np
import pytest

import cinn_dialects as cinn

DEPTHS = "func f(p: i32[N]) -> D { D[i: N] = D[p[i]] + 1 if p[i] >= 0 else 0 }"
KNAPSACK = """
func f(w: i64[N], v: f32[N]) -> Y {
  D[i: N + 1, c: 50] = 0.0 if i == 0 else (
    max(D[i - 1, c], D[i - 1, c - w[i - 1]] + v[i - 1]) if w[i - 1] <= c else D[i - 1, c])
  Y[c: 50] = D[N, c]
}
"""


@pytest.fixture(params=["c", "numpy"])
def run(request):
    return lambda text, *inputs: cinn.build(cinn.parse(text), request.param)(*inputs)


@pytest.mark.parametrize("first", ["", "X[i] if i == 0 else "])
def test_a_segmented_scan(run, first):
    formula = f"S[i: N] = {first}(X[i] + S[i - 1] if m[i] else X[i])"
    x, goes_on = np.arange(1, 7, dtype=np.float32), np.array([0, 1, 1, 0, 0, 1], bool)
    result = run(f"func f(X: f32[N], m: bool[N]) -> S {{ {formula} }}", x, goes_on)
    assert result.tolist() == [1, 3, 6, 4, 5, 11]


def test_depths_from_parent_pointers(run):
    assert run(DEPTHS, np.array([-1, 0, 0, 2, -1, 3], np.int32)).tolist() == [0, 1, 1, 2, 0, 3]


@pytest.mark.parametrize("parents", [[0], [-1, 1], [-1, 2, 0]])
def test_a_parent_that_is_not_earlier_is_refused(run, parents):
    with pytest.raises(
        cinn.BoundsError, match="an element of itself that is not earlier on axis 0"
    ):
        run(DEPTHS, np.array(parents, np.int32))


def test_coin_change(run):
    fewest = "0 if c == 0 else 1 + min(D[c - w[k]] for k: K if w[k] <= c)"
    result = run(f"func f(w: i64[K]) -> D {{ D[c: 12] = {fewest} }}", np.array([1, 5, 7]))
    assert result.tolist() == [0, 1, 2, 3, 4, 1, 2, 1, 2, 3, 2, 3]


def test_a_knapsack(run):
    rng = np.random.default_rng(0)
    weights, values, best = rng.integers(1, 9, 12), rng.random(12, np.float32), np.zeros(50)
    for weight, value in zip(weights, values):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    np.testing.assert_allclose(run(KNAPSACK, weights, values), best, rtol=1e-6)
