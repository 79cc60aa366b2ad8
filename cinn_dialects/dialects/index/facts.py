"""What is known of the variables in scope, and the proofs and simplifications that follow.

The prover eliminates the innermost variable first, as Fourier and Motzkin do. It is sound, quick
and incomplete: "not proved" never means "false". A variable that was never declared is a size,
and so is not negative.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import gcd, inf

from cinn_dialects.dialects.index.expr import ZERO, Atom, Index, const, product, var

Interval = tuple[float, float]

_PROOF_STEPS = 60


class Facts:
    """An immutable set of inequalities `e >= 0` over nested variables."""

    __slots__ = ("_depths", "_intervals", "_known", "_proved", "_simplified", "_steps")

    def __init__(self, outer: Facts | None = None) -> None:
        self._depths: dict[str, int] = dict(outer._depths) if outer else {}
        self._intervals: dict[str, Interval] = dict(outer._intervals) if outer else {}
        self._known: dict[Atom, tuple[Index, ...]] = dict(outer._known) if outer else {}
        self._proved: dict[str, bool] = {}
        self._simplified: dict[str, Index] = {}
        self._steps = 0

    def declaring(self, name: str, start: Index | None = None, stop: Index | None = None) -> Facts:
        """These facts and a new innermost variable, with `start <= name < stop`."""
        inner = Facts(self)
        inner._depths[name] = len(self._depths) + 1
        inner._intervals[name] = (-inf, inf)
        if start is not None:
            inner._learn(var(name) - start)
        if stop is not None:
            inner._learn(stop - var(name) - 1)
        if start == 0 and stop is not None and stop.atom and stop.atom.kind in ("var", "mul"):
            # Inside a loop over sizes, none of them is 0.
            for size in stop.atom.args or (stop,):
                inner._learn(
                    size - 1 if self.interval(stop)[0] >= 0 <= self.interval(size)[0] else ZERO
                )
        return inner

    def assuming(self, inequalities: Iterable[Index]) -> Facts:
        inner = Facts(self)
        for inequality in inequalities:
            inner._learn(inequality)
        return inner

    def _learn(self, fact: Index) -> None:
        if not fact.terms:
            return
        fact = _reduced(fact)
        for atom, c in fact.terms:
            if _needs_every_argument(atom, c):
                for arg in atom.args:
                    self._learn(fact.without(atom) + arg * c)
                return
        for term in filter(_is_lone_quotient, fact.terms):
            return self._learn(_multiplied_out(fact, *term))
        pivot, c = self._pivot(fact)
        self._known[pivot] = (*self._known.get(pivot, ()), fact)
        if pivot.kind == "var":
            low, high = self._intervals.get(pivot.name, (0, inf))
            slack = self.interval(fact.without(pivot))[1]
            if slack < inf:
                limit = int(slack) // abs(c)
                narrowed = (max(low, -limit), high) if c > 0 else (low, min(high, limit))
                self._intervals[pivot.name] = narrowed

    def _pivot(self, index: Index) -> tuple[Atom, int]:
        """The term to eliminate first: of the innermost variable, and non-linear if it can be."""

        def rank(term: tuple[Atom, int]) -> tuple[int, bool, bool]:
            atom = term[0]
            depth = max([self._depths.get(name, 0) for name in atom.vars])
            return depth, atom.kind != "var", _needs_every_argument(*term)

        return max(index.terms, key=rank)

    def interval(self, index: Index) -> Interval:
        """Numeric limits, term by term."""
        low: float = index.const
        high: float = index.const
        for atom, c in index.terms:
            a, b = self._atom_interval(atom)
            low, high = (low + c * a, high + c * b) if c > 0 else (low + c * b, high + c * a)
        return low, high

    def _atom_interval(self, atom: Atom) -> Interval:
        if atom.kind == "var":
            return self._intervals.get(atom.name, (0, inf))
        lows, highs = zip(*map(self.interval, atom.args))
        if atom.kind in ("min", "max"):
            pick = min if atom.kind == "min" else max
            return pick(lows), pick(highs)
        if atom.kind == "mul":
            low, high = lows[0], highs[0]
            for factor in zip(lows[1:], highs[1:]):
                corners = [a * b if a and b else 0 for a in (low, high) for b in factor]
                low, high = min(corners), max(corners)
            return low, high
        if lows[1] < 0:
            return -inf, inf
        if atom.kind == "mod":
            return 0, max(highs[1] - 1, 0)
        if d := atom.args[1].value:
            return _floor(lows[0], d), _floor(highs[0], d)
        return min(lows[0], 0), max(highs[0], 0)

    def proves(self, inequality: Index) -> bool:
        """Whether `inequality >= 0` certainly holds."""
        proved = self._proved.get(inequality.key)
        if proved is None:
            self._steps = _PROOF_STEPS
            proved = self._proved[inequality.key] = self._prove(inequality)
        return proved

    def refutes(self, inequality: Index) -> bool:
        return self.proves(-inequality - 1)

    def _prove(self, goal: Index) -> bool:
        low, high = self.interval(goal)
        self._steps -= 1
        if low >= 0 or high < 0 or self._steps < 0:
            return low >= 0
        goal = _reduced(goal)
        atom, c = self._pivot(goal)
        if atom.kind == "var" and atom in self._known:
            # Facts are kept without such quotients, and only that form of the goal meets them.
            for term in filter(_is_lone_quotient, goal.terms):
                return self._prove(_multiplied_out(goal, *term))
        for fact in self._known.get(atom, ()):
            d = next(d for other, d in fact.terms if other == atom)
            if (d > 0) == (c > 0) and self._prove(goal * abs(d) - fact * abs(c)):
                return True
        rest = goal.without(atom)
        if atom.kind in ("min", "max"):
            quantifier = all if _needs_every_argument(atom, c) else any
            return quantifier(self._prove(rest + arg * c) for arg in atom.args)
        if atom.kind == "div" and (d := atom.args[1].const) and not atom.args[1].terms:
            # The goal is an integer, so d * goal > -d is enough.
            scaled = atom.args[0] - (d - 1 if c > 0 else 0)
            return self._prove(rest * d + scaled * c + (d - 1))
        if atom.kind == "div" and c == -1 and self._prove(atom.args[1] - 1):
            # x // d <= r when x < d * (r + 1)
            return self._prove(atom.args[1] * (rest + 1) - atom.args[0] - 1)
        return any(self._prove(rest + limit * c) for limit in self._limits(atom, upper=c < 0))

    def _limits(self, atom: Atom, upper: bool) -> Iterator[Index]:
        """Expressions that limit an atom from one side."""
        if atom.kind == "mod" and upper and self._prove(atom.args[1] - 1):
            yield atom.args[1] - 1
        if atom.kind == "div" and not upper and self._prove(atom.args[0]):
            yield from [ZERO] if self._prove(atom.args[1]) else ()
        if atom.kind == "mul":
            factor = self._pivot(sum(atom.args, ZERO))[0]
            others = list(atom.args)
            others.remove(factor.index)
            if self.interval(product(others))[0] >= 0:
                for fact in self._known.get(factor, ()):
                    if (factor, -1 if upper else 1) in fact.terms:
                        yield product(others) * fact.without(factor) * (1 if upper else -1)
                yield from (product(others) * limit for limit in self._limits(factor, upper))
        limit = self._atom_interval(atom)[upper]
        if abs(limit) < inf:
            yield const(int(limit))

    def largest(self, index: Index) -> int | None:
        """A constant upper limit, which sees through `min(i + 2, N) - min(i, N)`."""
        best = self.interval(index)[1]
        nonlinear = [term for term in index.terms if term[0].kind in ("min", "max", "div")]
        if nonlinear and len(index.key) < 400:
            atom, c = max(nonlinear, key=lambda term: _needs_every_argument(term[0], -term[1]))
            rest = index.without(atom)
            if atom.kind != "div":
                cases = [self.largest(rest + arg * c) for arg in atom.args]
                pick = max if _needs_every_argument(atom, -c) else min
                best = min(best, pick(inf if case is None else case for case in cases))
            elif d := atom.args[1].value:
                scaled = self.largest(rest * d + (atom.args[0] - (0 if c > 0 else d - 1)) * c)
                best = best if scaled is None else min(best, scaled // d)
        return None if best == inf else int(best)

    def simplify(self, index: Index) -> Index:
        """An equal expression, with what the ranges make needless taken out."""
        if not index.terms:
            return index
        simple = self._simplified.get(index.key)
        if simple is None:
            simple = recombined(index.map_atoms(self._simplify_atom), by_sizes=False)
            self._simplified[index.key] = simple
        return simple

    def recombined(self, offset: Index) -> Index:
        """Without divisions, if they cancel. Ranges may have given a quotient another form."""
        whole = offset
        for atom, c in offset.terms:
            if atom.kind == "mod" and atom.args[1].value:
                x, d = atom.args
                whole += (x - d * self.simplify(x // d) - atom.index) * c
        return offset if whole is offset or _quotients(whole := self.simplify(whole)) else whole

    def _simplify_atom(self, atom: Atom) -> Index | None:
        if atom.kind == "var":
            low, high = self._atom_interval(atom)
            return const(int(low)) if low == high else None
        args = [self.simplify(arg) for arg in atom.args]
        if atom.kind in ("min", "max"):
            sign, args = 1 if atom.kind == "min" else -1, list(dict.fromkeys(args))
            for arg in reversed(list(args)):
                if any(other is not arg and self.proves((arg - other) * sign) for other in args):
                    args.remove(arg)
        elif atom.kind != "mul" and (parts := self._divide(*args)):
            return parts[atom.kind == "mod"]
        return atom.rebuilt(args)

    def _divide(self, x: Index, divisor: Index) -> tuple[Index, Index] | None:
        """(x // divisor, x % divisor), where ranges give a simpler form."""
        if divisor.terms:
            # (q * n + r) // n = q when 0 <= r < n
            size = divisor.atom
            whole = (x.stride(size.name) if size and size.kind == "var" else None) or ZERO
            rest = x - whole * divisor
            return (whole, rest) if self.proves(rest) and self.proves(divisor - rest - 1) else None
        d = divisor.const
        if d <= 0:
            return None
        for factor in sorted({d, *(gcd(d, c) for _, c in x.terms)} - {1}, reverse=True):
            # (f * q + r) // (f * m) = q // m when 0 <= r < f
            whole, rest = x.divided(factor)
            low, high = self.interval(rest)
            if low > -inf and high < (carry := int(low) // factor) * factor + factor:
                whole, rest = whole + carry, rest - carry * factor
                quotient, remainder = whole // (d // factor), whole % (d // factor)
                return self.simplify(quotient), self.simplify(remainder) * factor + rest
        return None


def _floor(limit: float, divisor: int) -> float:
    return limit if abs(limit) == inf else limit // divisor


def _needs_every_argument(atom: Atom, coefficient: int) -> bool:
    """min(a, b) >= r holds only if a >= r and b >= r; so does -max(a, b) >= r."""
    return atom.kind == ("min" if coefficient > 0 else "max")


def _is_lone_quotient(term: tuple[Atom, int]) -> bool:
    atom, c = term
    return atom.kind == "div" and bool(atom.args[1].value) and abs(c) == 1


def _multiplied_out(inequality: Index, quotient: Atom, sign: int) -> Index:
    """r + x // d >= 0 is d * r + x >= 0, and r - x // d >= 0 is d * r - x + d - 1 >= 0."""
    x, d = quotient.args
    return inequality.without(quotient) * d + (x if sign > 0 else d - 1 - x)


def _reduced(inequality: Index) -> Index:
    return inequality.divided(gcd(*[c for _, c in inequality.terms]))[0]


def recombined(index: Index, by_sizes: bool) -> Index:
    """d * (x // d) + x % d = x, which makes the elements of a fused loop contiguous again.

    It fails for d = 0, so `by_sizes` is for offsets, where that leaves no element to reach.
    """
    for atom, c in index.terms:
        factors = list(atom.args) if atom.kind == "mul" else [atom.index]
        for position, factor in enumerate(factors):
            if (remainder := factor.atom) and remainder.kind == "mod" and len(index.terms) > 1:
                x, d = remainder.args
                if d.terms and not by_sizes:
                    continue
                scale = product(factors[:position] + factors[position + 1 :]) * c
                merged = index.without(atom) + (x - d * (x // d)) * scale
                if len(merged.key) < len(index.key) and _quotients(merged) < _quotients(index):
                    return recombined(merged, by_sizes)
    return index


def _quotients(index: Index) -> int:
    return index.key.count("div(")
