"""Each reduction as an initial state, a step that combines two states, and a finish."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.compute import FunctionOp, ReduceOp, yielded
from cinn_dialects.dialects.dtypes import I32, I64, DType, Number, dtype_of, lanes_of
from cinn_dialects.dialects.index import ZERO, Index, product, var

STEPS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "all": "and", "any": "or"}


def state_types(reduce: ReduceOp) -> list[DType]:
    term = dtype_of(yielded(reduce.body))
    if reduce.kind.data in STEPS:
        return [term]
    # A narrow position keeps twice the lanes in a vector.
    count = product(reduce.axes.indices()).value
    return [term, I32 if count is not None and count < I32.limits[1] else I64]


def identity(kind: str, types: Sequence[DType]) -> list[Number]:
    """The state before any term. No real term has the position that stands for "none"."""
    low, high = types[0].limits
    first = {"sum": 0, "prod": 1, "max": low, "min": high, "all": True, "any": False}
    return [first[kind.removeprefix("arg")], *(dtype.limits[1] for dtype in types[1:])]


def position(reduce: ReduceOp) -> Index:
    """A term's place in row-major order."""
    flat = ZERO
    for name, extent in reduce.axes.data:
        flat = flat * extent + var(name)
    return flat


def always_has_terms(reduce: ReduceOp) -> bool:
    """Whether an `argmax` or its kin is never empty: sizes that would make it so are refused."""
    func = reduce.parent_op()
    while func is not None and not isinstance(func, FunctionOp):
        func = func.parent_op()
    sizes = set(func.sizes.data) if func else set()
    return not reduce.filter.blocks and all(each.vars <= sizes for each in reduce.axes.indices())


def combine(
    build: Builder,
    kind: str,
    state: Sequence[SSAValue],
    term: Sequence[SSAValue],
    in_order: bool = False,
) -> list[SSAValue]:
    """The state after a term or another state: in any order, unless `in_order` promises one."""
    if kind in STEPS:
        return [build.apply(STEPS[kind], state[0], term[0])]
    (best, best_at), (value, at) = state, term
    # As in NumPy, the first NaN wins, so it is as good as any other.
    is_number = build.apply("eq", best, best)
    wins = build.apply("not", build.apply("le" if kind == "argmax" else "ge", value, best))
    wins = build.apply("and", wins, is_number) if dtype_of(value).is_float else wins
    if not in_order:
        ties = build.apply("and", _is_as_good(build, value, best), build.apply("lt", at, best_at))
        wins = build.apply("or", wins, ties)
    # The value does not wait for the tests, which keeps a chain of steps short.
    return [build.apply(STEPS[kind[3:]], best, value), build.apply("select", wins, at, best_at)]


def _is_as_good(build: Builder, value: SSAValue, best: SSAValue) -> SSAValue:
    equal = build.apply("eq", value, best)
    if not dtype_of(value).is_float:
        return equal
    return build.apply("or", equal, build.apply("ne", value, value))


def across_lanes(build: Builder, kind: str, state: Sequence[SSAValue]) -> list[SSAValue]:
    """Vectors whose every lane is the combination of all the lanes of a state."""

    def spread(step: str, vector: SSAValue) -> SSAValue:
        lanes = lanes_of(vector)
        for bit in reversed(range(lanes.bit_length() - 1)):
            swapped = build.shuffle(vector, vector, [lane ^ 1 << bit for lane in range(lanes)])
            vector = build.apply(step, vector, swapped)
        return vector

    best = spread(STEPS[kind.removeprefix("arg")], state[0])
    if kind in STEPS:
        return [best]
    none = build.like(dtype_of(state[1]).limits[1], state[1])
    places = build.apply("select", _is_as_good(build, state[0], best), state[1], none)
    return [best, spread("min", places)]


def finish(build: Builder, reduce: ReduceOp, state: Sequence[SSAValue]) -> SSAValue:
    """The reduction's value, from its last state."""
    if len(state) == 1:
        return state[0]
    at = state[1]
    none = build.apply("eq", at, build.like(dtype_of(at).limits[1], at))
    # Terms that are taken in order never beat the identity if all equal it; then the first is best.
    otherwise = build.like(0 if always_has_terms(reduce) else -1, at)
    return build.cast(build.apply("select", none, otherwise, at), I64)
