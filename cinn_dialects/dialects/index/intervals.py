"""Symbolic interval arithmetic: the values that an index takes while some variables run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from cinn_dialects.dialects.index.expr import ZERO, Atom, Index, product, var
from cinn_dialects.dialects.index.facts import Facts


class Span(NamedTuple):
    """The integers from `first` to `last`, both included."""

    first: Index
    last: Index

    @property
    def extent(self) -> Index:
        return self.last - self.first + 1


def bound(index: Index, spans: Mapping[str, Span], upper: bool, facts: Facts) -> Index | None:
    """A limit on `index` while each variable of `spans` runs over its span, if one is known."""
    total = Index((), index.const)
    for atom, coefficient in index.terms:
        limit = _bound_atom(atom, spans, upper == (coefficient > 0), facts)
        if limit is None:
            return None
        total += limit * coefficient
    return total


def span_of(index: Index, spans: Mapping[str, Span], facts: Facts) -> Span | None:
    first, last = (bound(index, spans, upper, facts) for upper in (False, True))
    return None if first is None or last is None else Span(first, last)


def _bound_atom(atom: Atom, spans: Mapping[str, Span], upper: bool, facts: Facts) -> Index | None:
    def runs(index: Index | Atom) -> bool:
        return any(name in spans for name in index.vars)

    if not runs(atom):
        return atom.index
    if atom.kind == "var":
        return spans[atom.name][upper]
    if atom.kind == "mul":
        fixed = product(factor for factor in atom.args if not runs(factor))
        moving = [factor for factor in atom.args if runs(factor)]
        limit = bound(moving[0], spans, upper, facts)
        steady = len(moving) == 1 and limit is not None and facts.proves(fixed)
        return fixed * limit if steady and limit is not None else None
    if atom.kind in ("div", "mod"):
        divisor = atom.args[1]
        if runs(divisor) or not facts.proves(divisor):
            return None
        if atom.kind == "mod":
            return divisor - 1 if upper else ZERO
    limits = [bound(arg, spans, upper, facts) for arg in atom.args]
    known = [limit for limit in limits if limit is not None]
    # Any one argument limits a min from above, and a max from below.
    if len(known) == len(limits) or (known and atom.kind == ("min" if upper else "max")):
        return atom.rebuilt(known)
    return None


def solve(inequality: Index, name: str) -> tuple[Index | None, Index | None]:
    """Reads `inequality >= 0` as `name >= start` or `name < stop`; gives (start, stop)."""
    stride = inequality.stride(name)
    if stride is None or not stride.value:
        return None, None
    rest = inequality - var(name) * stride
    if stride.const > 0:
        return (-rest).ceildiv(stride.const), None
    return None, rest // -stride.const + 1
