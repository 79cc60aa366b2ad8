"""Finds a formula in a graph, whatever the order and the association of its arithmetic.

A pattern is written as the formula, as in `x * call("sigmoid", x)`. Both it and the instructs are
multiplied out into a sum of products, whose terms and factors are then paired in every order. Like
terms are never merged, since `y - y` is not 0 for an infinite `y`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from xdsl.ir import SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.ops.shapes import axes_in
from cinn_dialects.passes.graph.editing import attrs_of, compact, producer

# What each name of a pattern stands for.
Found = dict[str, Any]
_T = TypeVar("_T")
# Limits on what is multiplied out, which keep a search linear in the graph's size.
_DEEPEST, _MOST_TERMS = 6, 4
# A constant may be this many roundings from the pattern's, in the type of its tensor.
_ROUNDINGS = 4


class Term(NamedTuple):
    """A number times some powers of atoms: values in a graph, and matchers in a pattern."""

    coefficient: float
    factors: tuple[tuple[Any, float], ...] = ()

    def times(self, other: Term) -> Term:
        powers: dict[tuple[Any, bool], float] = {}
        for atom, power in (*self.factors, *other.factors):
            powers[atom, power > 0] = powers.get((atom, power > 0), 0) + power
        factors = tuple((atom, power) for (atom, _), power in powers.items())
        return Term(self.coefficient * other.coefficient, factors)


@dataclass(frozen=True)
class Sum:
    terms: tuple[Term, ...]

    @staticmethod
    def of(given: Sum | float) -> Sum:
        return given if isinstance(given, Sum) else Sum((Term(given),))

    @staticmethod
    def atom(atom: object, power: float = 1) -> Sum:
        return Sum((Term(1, ((atom, power),)),))

    def __add__(self, other: Sum | float) -> Sum:
        return Sum(self.terms + Sum.of(other).terms)

    def __mul__(self, other: Sum | float) -> Sum:
        return Sum(tuple(a.times(b) for a in self.terms for b in Sum.of(other).terms))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Sum | float) -> Sum:
        return self + other * -1

    def __pow__(self, power: float) -> Sum:
        """Of a single term."""
        ((coefficient, factors),) = self.terms
        return Sum((Term(coefficient**power, tuple((a, p * power) for a, p in factors)),))

    def __truediv__(self, other: Sum | float) -> Sum:
        return self * Sum.of(other) ** -1


@dataclass(frozen=True)
class _Tensor:
    name: str
    test: Callable[[SSAValue], bool] | None


@dataclass(frozen=True)
class _Number:
    name: str


@dataclass(frozen=True, eq=False)
class _Call:
    op_type: str
    operands: tuple[Sum, ...]
    attrs: Mapping[str, Any]
    name: str


def tensor(name: str, test: Callable[[SSAValue], bool] | None = None) -> Sum:
    """Any value that passes the test, and the same one wherever the name stands."""
    return Sum.atom(_Tensor(name, test))


def number(name: str) -> Sum:
    """Any coefficient of a term."""
    return Sum.atom(_Number(name))


def call(op_type: str, *operands: Sum | float, name: str = "", **attrs: Any) -> Sum:
    """An instruct with these attributes, which is found as `name`. Reductions share their axes."""
    return Sum.atom(_Call(op_type, tuple(map(Sum.of, operands)), attrs, name))


def whole(pattern: Sum) -> Sum:
    """A part that is not multiplied out: it has several uses, or it is a sum under a power."""
    return Sum.atom(pattern)


def _number_in(value: SSAValue) -> float | None:
    array = compact(value)
    return float(array.item()) if array is not None and array.size == 1 else None


_BINARY = {"add": Sum.__add__, "subtract": Sum.__sub__, "multiply": Sum.__mul__}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}
ARITHMETIC = (*_BINARY, *_POWERS, "divide", "pow", "negative", "scale")


def _expanded(value: SSAValue, is_linear: bool, depth: int = 0) -> Sum:
    """It stops at values with other uses and, if `is_linear`, where two tensors meet."""
    if (constant := _number_in(value)) is not None:
        return Sum.of(constant)
    op = producer(value, *ARITHMETIC)
    if not op or depth > _DEEPEST or (depth and not value.has_one_use()):
        return Sum.atom(value)
    tensors = [each for each in op.operands if _number_in(each) is None]
    if len(tensors) == 1:
        # A number that is broadcast makes the result larger.
        is_plain = mir.type_of(tensors[0]).shape == mir.type_of(value).shape
    else:
        is_plain = not is_linear and "axis" not in op.attrs
    found = (
        _arithmetic(op, lambda each: _expanded(each, is_linear, depth + 1)) if is_plain else None
    )
    return found if found and len(found.terms) <= _MOST_TERMS else Sum.atom(value)


def _arithmetic(op: mir.InstructOp, expand: Callable[[SSAValue], Sum]) -> Sum | None:
    first, last = op.operands[0], op.operands[-1]
    if op.op_type in _BINARY:
        return _BINARY[op.op_type](expand(first), expand(last))
    if op.op_type == "divide":
        divisor = expand(last)
        is_product = len(divisor.terms) == 1 and abs(divisor.terms[0].coefficient) > 1e-300
        return expand(first) / (divisor if is_product else Sum.atom(last))
    if op.op_type == "negative":
        return expand(first) * -1
    if op.op_type == "scale":
        attrs = attrs_of(op)
        scaled, bias = expand(first) * attrs["scale"], attrs["bias"]
        return (
            scaled + bias * (1 if attrs["bias_after_scale"] else attrs["scale"]) if bias else scaled
        )
    if op.op_type == "reciprocal" and (root := producer(first, "sqrt")):
        return Sum.atom(root.operands[0], -0.5)
    power = _POWERS.get(op.op_type) or _number_in(last)
    return Sum.atom(first, power) if power else None


def _pairings(
    patterns: Sequence[_T],
    subjects: Sequence[Any],
    pair: Callable[[_T, Any, Found], Iterator[Found]],
    found: Found,
    in_order: bool = False,
) -> Iterator[Found]:
    """Each way to give every pattern a subject of its own."""
    if len(patterns) != len(subjects):
        return
    if not patterns:
        yield found
    for at, subject in enumerate(subjects[:1] if in_order else subjects):
        rest = [*subjects[:at], *subjects[at + 1 :]]
        for more in pair(patterns[0], subject, found):
            yield from _pairings(patterns[1:], rest, pair, more, in_order)


def _bound(name: str, value: object, found: Found) -> Iterator[Found]:
    if found.get(name, value) == value:
        yield found | {name: value}


class Matcher:
    """Tries patterns on one float value. The graph must not change meanwhile."""

    def __init__(self, root: SSAValue) -> None:
        self.root = root
        self.tolerance = _ROUNDINGS * float(np.finfo(mir.type_of(root).dtype.numpy).eps)
        self._sums: dict[SSAValue, list[Sum]] = {}

    def matches(self, pattern: Sum) -> Iterator[Found]:
        return self._value(pattern, self.root, {})

    def is_close(self, wanted: object, given: object) -> bool:
        if isinstance(wanted, int | float) and isinstance(given, int | float):
            return math.isclose(wanted, given, rel_tol=self.tolerance)
        return wanted == given

    def _value(self, pattern: Sum, value: SSAValue, found: Found) -> Iterator[Found]:
        (coefficient, factors), *others = pattern.terms
        if not others and coefficient == 1 and [power for _, power in factors] == [1]:
            yield from self._atom(factors[0][0], value, found)
            return
        if value not in self._sums:
            self._sums[value] = [*dict.fromkeys(_expanded(value, each) for each in (False, True))]
        for subject in self._sums[value]:
            yield from _pairings(pattern.terms, subject.terms, self._term, found)

    def _term(self, pattern: Term, subject: Term, found: Found) -> Iterator[Found]:
        names = [atom.name for atom, _ in pattern.factors if isinstance(atom, _Number)]
        if names or self.is_close(pattern.coefficient, subject.coefficient):
            found = found | dict.fromkeys(names, subject.coefficient / (pattern.coefficient or 1))
            factors = [each for each in pattern.factors if not isinstance(each[0], _Number)]
            yield from _pairings(factors, subject.factors, self._factor, found)

    def _factor(self, pattern: tuple[Any, float], subject: Any, found: Found) -> Iterator[Found]:
        if pattern[1] == subject[1]:
            yield from self._atom(pattern[0], subject[0], found)

    def _atom(self, atom: Sum | _Tensor | _Call, value: SSAValue, found: Found) -> Iterator[Found]:
        if isinstance(atom, Sum):
            yield from self._value(atom, value, found)
        elif isinstance(atom, _Tensor):
            yield from _bound(atom.name, value, found) if not atom.test or atom.test(value) else ()
        elif op := producer(value, atom.op_type):
            yield from self._call(atom, op, found)

    def _call(self, pattern: _Call, op: mir.InstructOp, found: Found) -> Iterator[Found]:
        attrs = attrs_of(op)
        if not all(self.is_close(wanted, attrs[name]) for name, wanted in pattern.attrs.items()):
            return
        found = found | {pattern.name: op} if pattern.name else found
        ways: Iterator[Found] = iter([found])
        if "axes" in attrs:
            rank = len(mir.type_of(op.operands[0]).shape)
            ways = _bound("axes", sorted(axes_in(attrs["axes"], rank)), found)
        in_order = op.op_type not in ("max", "min")
        for each in ways:
            yield from _pairings(pattern.operands, op.operands, self._value, each, in_order)
