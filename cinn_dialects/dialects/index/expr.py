"""Index expressions in a canonical form: a constant plus integer multiples of atoms.

Arithmetic is exact. `//` and `%` round toward minus infinity and give 0 for a zero divisor, as in
NumPy. The rules here hold for all values; those that need ranges are in `facts.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from math import gcd, prod
from typing import Literal, TypeAlias

AtomKind: TypeAlias = Literal["var", "div", "mod", "min", "max", "mul"]


class Atom:
    """A variable, or a non-linear function of index expressions."""

    __slots__ = ("args", "key", "kind", "name", "vars")

    def __init__(self, kind: AtomKind, args: tuple[Index, ...] = (), name: str = "") -> None:
        self.kind = kind
        self.args = args
        self.name = name
        self.key: str = f"{kind}({','.join(a.key for a in args)})" if args else repr(name)
        self.vars: frozenset[str] = (
            frozenset().union(*(a.vars for a in args)) if args else frozenset((name,))
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    @property
    def index(self) -> Index:
        return Index(((self, 1),))

    def rebuilt(self, args: Iterable[Index]) -> Index:
        """The same function of other arguments."""
        return _BUILDERS[self.kind](*args)


class Index:
    """`const + sum(coefficient * atom)`. Immutable; expressions of one form are equal."""

    __slots__ = ("const", "key", "terms", "vars")

    def __init__(self, terms: tuple[tuple[Atom, int], ...] = (), const: int = 0) -> None:
        self.terms = terms
        self.const = const
        self.key: str = "".join([f"{c}{atom.key}+" for atom, c in terms]) + str(const)
        self.vars: frozenset[str] = (
            terms[0][0].vars if len(terms) == 1 else frozenset().union(*[a.vars for a, _ in terms])
        )

    @staticmethod
    def of(value: IndexLike) -> Index:
        return value if isinstance(value, Index) else const(value)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.key == other.key
        return not self.terms and self.const == other

    def __hash__(self) -> int:
        return hash(self.key) if self.terms else hash(self.const)

    def __repr__(self) -> str:
        from cinn_dialects.dialects.index.spelling import Spelling

        return Spelling().index(self)

    @property
    def value(self) -> int | None:
        """The number that this is, if it has no variables."""
        return None if self.terms else self.const

    @property
    def atom(self) -> Atom | None:
        """The atom that this is, if it is nothing more."""
        if len(self.terms) == 1 and self.const == 0 and self.terms[0][1] == 1:
            return self.terms[0][0]
        return None

    @property
    def is_linear(self) -> bool:
        """Whether it is only a sum of variables times numbers."""
        return all(atom.kind == "var" for atom, _ in self.terms)

    @property
    def is_affine(self) -> bool:
        """Whether isl can say this: no products of variables, and constant divisors."""
        return all(
            atom.kind != "mul"
            and all(arg.is_affine for arg in atom.args)
            and (atom.kind not in ("div", "mod") or not atom.args[1].terms)
            for atom, _ in self.terms
        )

    def __add__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            return Index(self.terms, self.const + other) if other else self
        if not isinstance(other, Index):
            return NotImplemented
        if not other.terms:
            return self + other.const
        return _collect((*self.terms, *other.terms), self.const + other.const)

    __radd__ = __add__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: IndexLike) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __mul__(self, other: IndexLike) -> Index:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else ZERO
            return Index(tuple([(a, c * other) for a, c in self.terms]), self.const * other)
        if not isinstance(other, Index):
            return NotImplemented
        if not other.terms:
            return self * other.const
        crossed = [(_times(a, b), c * d) for a, c in self.terms for b, d in other.terms]
        return _collect(crossed, 0) + self * other.const + Index(other.terms) * self.const

    __rmul__ = __mul__

    def __floordiv__(self, other: IndexLike) -> Index:
        divisor = Index.of(other)
        if divisor.terms:
            return Atom("div", (self, divisor)).index if self != 0 else ZERO
        d = divisor.const
        if d <= 0:
            return -self // -d if d else ZERO
        whole, rest = self.divided(d)
        if not rest.terms:
            return whole
        common = gcd(d, *(c for _, c in rest.terms))
        rest, d = rest.divided(common)[0], d // common
        if (inner := Index(rest.terms).atom) and inner.kind == "div" and inner.args[1].value:
            # (x // a + c) // d = (x + a * c) // (a * d)
            x, a = inner.args
            return whole + (x + a * rest.const) // (a * d)
        return whole + Atom("div", (rest, const(d))).index

    def __rfloordiv__(self, other: int) -> Index:
        return const(other) // self

    def __rmod__(self, other: int) -> Index:
        return const(other) % self

    def __mod__(self, other: IndexLike) -> Index:
        divisor = Index.of(other)
        if divisor.terms:
            return Atom("mod", (self, divisor)).index if self != 0 else ZERO
        d = divisor.const
        if d <= 0:
            return -(-self % -d) if d else ZERO
        rest = self.divided(d)[1]
        return Atom("mod", (rest, divisor)).index if rest.terms else rest

    def ceildiv(self, divisor: IndexLike) -> Index:
        return (self + divisor - 1) // divisor

    def divided(self, d: int) -> tuple[Index, Index]:
        """(whole, rest) with self = d * whole + rest; `whole` takes the terms that d divides."""
        whole = tuple([(a, c // d) for a, c in self.terms if c % d == 0])
        rest = tuple([(a, c) for a, c in self.terms if c % d])
        return Index(whole, self.const // d), Index(rest, self.const % d)

    def without(self, atom: Atom) -> Index:
        return Index(tuple([term for term in self.terms if term[0] != atom]), self.const)

    def stride(self, name: str) -> Index | None:
        """How much this grows with each step of a variable, or None if that is not steady."""
        total = ZERO
        for atom, coefficient in self.terms:
            if name not in atom.vars:
                continue
            if atom.kind == "var":
                total += coefficient
                continue
            others = [factor for factor in atom.args if name not in factor.vars]
            if (
                atom.kind != "mul"
                or len(others) != len(atom.args) - 1
                or var(name) not in atom.args
            ):
                return None
            total += product(others) * coefficient
        return total

    def map_atoms(self, replace: Callable[[Atom], Index | None]) -> Index:
        """Replaces the top-level atoms for which `replace` gives an expression."""
        terms: list[tuple[Atom, int]] = []
        constant, changed = self.const, False
        for atom, coefficient in self.terms:
            new = replace(atom)
            if new is None:
                terms.append((atom, coefficient))
            else:
                changed = True
                terms += [(a, c * coefficient) for a, c in new.terms]
                constant += new.const * coefficient
        return _collect(terms, constant) if changed else self

    def substitute(self, values: Mapping[str, Index]) -> Index:
        """Replaces variables, all at once."""

        def replace(atom: Atom) -> Index | None:
            if atom.kind == "var":
                return values.get(atom.name)
            if any(name in values for name in atom.vars):
                return atom.rebuilt(arg.substitute(values) for arg in atom.args)
            return None

        return self.map_atoms(replace)

    def evaluate(self, values: Mapping[str, int]) -> int:
        return self.substitute({name: const(values[name]) for name in self.vars}).const


IndexLike: TypeAlias = Index | int


def _collect(terms: Iterable[tuple[Atom, int]], constant: int) -> Index:
    sums: dict[str, tuple[Atom, int]] = {}
    for atom, coefficient in terms:
        earlier = sums.get(atom.key)
        sums[atom.key] = (atom, coefficient + earlier[1] if earlier else coefficient)
    return Index(tuple([sums[key] for key in sorted(sums) if sums[key][1]]), constant)


def _times(a: Atom, b: Atom) -> Atom:
    factors = [f for atom in (a, b) for f in (atom.args if atom.kind == "mul" else [atom.index])]
    return Atom("mul", tuple(sorted(factors, key=lambda factor: factor.key)))


@lru_cache(maxsize=4096)
def const(value: int) -> Index:
    return Index((), value)


@lru_cache(maxsize=4096)
def var(name: str) -> Index:
    return Atom("var", name=name).index


def product(factors: Iterable[IndexLike]) -> Index:
    return Index.of(prod(factors, start=ONE))


def minimum(*args: IndexLike) -> Index:
    return _extreme("min", args)


def maximum(*args: IndexLike) -> Index:
    return _extreme("max", args)


def _extreme(kind: Literal["min", "max"], args: Iterable[IndexLike]) -> Index:
    pick = min if kind == "min" else max
    best: dict[tuple[tuple[Atom, int], ...], int] = {}
    for arg in map(Index.of, args):
        # min(min(a, b) + c, d) = min(a + c, b + c, d)
        inner = Index(arg.terms).atom
        for part in [a + arg.const for a in inner.args] if inner and inner.kind == kind else [arg]:
            best[part.terms] = pick(part.const, best.get(part.terms, part.const))
    kept = sorted((Index(*item) for item in best.items()), key=lambda e: (bool(e.terms), e.key))
    return kept[0] if len(kept) == 1 else Atom(kind, tuple(kept)).index


ZERO = const(0)
ONE = const(1)

_BUILDERS: dict[str, Callable[..., Index]] = {
    "div": Index.__floordiv__,
    "mod": Index.__mod__,
    "min": minimum,
    "max": maximum,
    "mul": lambda *factors: product(factors),
}
