"""Index expressions, their ranges and the prover, against plain integers."""

import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from cinn_dialects.dialects.attributes import MLIR, parse_index
from cinn_dialects.dialects.index import Facts, Span, bound, const, maximum, minimum, solve, var

seeded = settings(derandomize=True, max_examples=300, deadline=None)

ON_INDICES = {"min": minimum, "max": maximum}
ON_NUMBERS = {
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
}
NAMES = ["add", "add", "sub", "mul", "floordiv", "mod", "min", "max"]
trees = st.recursive(
    st.sampled_from(["i", "j", "N"]) | st.integers(-9, 17),
    lambda inner: st.tuples(st.sampled_from(NAMES), inner, inner),
    max_leaves=8,
)

# i: N, and j from -2 to min(4, N - i).
FACTS = Facts().declaring("i", const(0), var("N"))
FACTS = FACTS.declaring("j", const(-2), minimum(4, var("N") - var("i")))
POINTS = [
    {"N": n, "i": i, "j": j} for n in range(8) for i in range(n) for j in range(-2, min(4, n - i))
]


def fold(tree, leaf, table):
    if not isinstance(tree, tuple):
        return leaf(tree)
    function = table.get(tree[0]) or getattr(operator, tree[0])
    return function(*(fold(side, leaf, table) for side in tree[1:]))


def index_of(tree):
    return fold(tree, lambda leaf: var(leaf) if isinstance(leaf, str) else const(leaf), ON_INDICES)


def value_of(tree, point):
    return fold(tree, lambda leaf: point.get(leaf, leaf), ON_NUMBERS)


@seeded
@given(trees)
def test_building_and_simplifying_keep_the_value(tree):
    index = index_of(tree)
    simple = FACTS.simplify(index)
    for point in POINTS:
        assert index.evaluate(point) == simple.evaluate(point) == value_of(tree, point)


@seeded
@given(trees, st.integers(-4, 12))
def test_what_is_proved_is_true(tree, offset):
    index, values = index_of(tree), [value_of(tree, point) for point in POINTS]
    low, high = FACTS.interval(index)
    largest = FACTS.largest(index)
    assert low <= min(values) and max(values) <= (high if largest is None else min(high, largest))
    assert not FACTS.proves(index + offset) or min(values) + offset >= 0
    assert not FACTS.refutes(index - offset) or max(values) - offset < 0


@seeded
@given(trees)
def test_a_bound_holds_over_its_span(tree):
    spans = {"i": Span(const(0), var("N") - 1), "j": Span(const(-2), const(3))}
    for upper in (False, True):
        limit = bound(index_of(tree), spans, upper, Facts())
        for point in POINTS if limit is not None else ():
            assert (limit.evaluate(point) - value_of(tree, point)) * (1 if upper else -1) >= 0


@seeded
@given(trees)
def test_both_spellings_read_back(tree):
    index = index_of(tree)
    assert parse_index(Parser(Context(), MLIR.index(index))) == index
    if "//" not in repr(index) and "%" not in repr(index):
        assert eval(repr(index), dict(POINTS[-1])) == index.evaluate(POINTS[-1])


def test_solving_gives_the_exact_limits():
    for stride, rest in itertools.product((-3, -1, 1, 4), range(-7, 8)):
        start, stop = solve(var("i") * stride + rest, "i")
        for i in range(-10, 10):
            assert (i >= start.const if start else i < stop.const) == (stride * i + rest >= 0)


def test_ranges_undo_a_split():
    facts = Facts().declaring("o", const(0), var("N").ceildiv(4)).declaring("i", const(0), const(4))
    whole = var("o") * 4 + var("i")
    assert (facts.simplify(whole // 4), facts.simplify(whole % 4)) == (var("o"), var("i"))
    assert facts.proves(var("N") - var("o") * 4 - 1) and not facts.proves(var("N") - whole - 1)


def test_a_limit_that_is_a_quotient_proves_a_full_tile():
    width = var("N").ceildiv(16)
    facts = Facts().declaring("t", const(0)).assuming([width - 11 * var("t") - 11])
    assert facts.proves(width - 11 * var("t") - 11) and not facts.proves(width - 11 * var("t") - 12)
