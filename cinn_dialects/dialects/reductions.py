"""Each reduction as an initial state, a step that combines two states, and a finish."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import SSAValue

from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.compute import ReduceOp, yielded
from cinn_dialects.dialects.dtypes import I32, I64, DType, Number, dtype_of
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


def combine(
    build: Builder, kind: str, state: Sequence[SSAValue], term: Sequence[SSAValue]
) -> list[SSAValue]:
    """The state after a term, or after another state. The order of terms does not matter."""
    if kind in STEPS:
        return [build.apply(STEPS[kind], state[0], term[0])]
    (best, best_at), (value, at) = state, term
    better = build.apply("gt" if kind == "argmax" else "lt", value, best)
    earlier = build.apply("lt", at, best_at)
    wins = build.apply("or", better, build.apply("and", build.apply("eq", value, best), earlier))
    if dtype_of(value).is_float:
        # As in NumPy, the first NaN wins.
        first_nan = build.apply("or", build.apply("eq", best, best), earlier)
        wins = build.apply(
            "or", wins, build.apply("and", build.apply("ne", value, value), first_nan)
        )
    return [build.apply("select", wins, new, old) for new, old in zip(term, state)]


def finish(build: Builder, state: Sequence[SSAValue]) -> SSAValue:
    """The reduction's value, from its last state."""
    if len(state) == 1:
        return state[0]
    at = state[1]
    none = build.apply("eq", at, build.like(dtype_of(at).limits[1], at))
    return build.cast(build.apply("select", none, build.like(-1, at), at), I64)
