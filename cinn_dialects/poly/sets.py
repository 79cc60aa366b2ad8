"""Sets of integer points given by conditions, in isl. Sizes are the leading coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from cinn_dialects.dialects.conditions import TRUE, Condition, inequalities_in, mapped
from cinn_dialects.dialects.index import Atom, Index, Spelling, const, var

if TYPE_CHECKING:
    import islpy

_P = ParamSpec("_P")
_T = TypeVar("_T")
Point = dict[str, int]

# isl's own count of its steps. Real questions take a few thousand; this is about two seconds.
_MOST_OPERATIONS = 3_000_000


class Undecided(Exception):
    """The question is not affine, or it is too hard."""


class _IslSpelling(Spelling):
    def __init__(self, names: Sequence[str]) -> None:
        self.numbers = {name: number for number, name in enumerate(names)}

    def name(self, name: str) -> str:
        return f"v{self.numbers[name]}"

    def divide(self, atom: Atom) -> str:
        x, d = self.index(atom.args[0]), atom.args[1].const
        return f"floor(({x})/{d})" if atom.kind == "div" else f"(({x}) - {d}*floor(({x})/{d}))"

    def condition(self, condition: Condition) -> str:
        if isinstance(condition, Index):
            if not condition.is_affine:
                raise Undecided
            return f"0 <= {self.index(condition)}"
        if not condition.parts:
            return "0 = 0" if condition.every else "0 = 1"
        joint = " and " if condition.every else " or "
        return f"({joint.join(map(self.condition, condition.parts))})"


def widened(condition: Condition) -> Condition:
    """A condition that isl can say and that holds at least as often."""
    return mapped(condition, lambda inequality: inequality if inequality.is_affine else TRUE)


def _bounded(work: Callable[_P, _T]) -> Callable[_P, _T]:
    @wraps(work)
    def limited(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        import islpy  # it takes 50 ms, and most programs are proved without it

        try:
            return work(*args, **kwargs)
        except islpy.Error as error:
            raise Undecided from error

    return limited


class Space:
    """Named coordinates: the sizes that some conditions use, and then the given variables."""

    def __init__(
        self, variables: Sequence[str], *conditions: Condition, hidden: Iterable[str] = ()
    ):
        import islpy

        used = {name for c in conditions for each in inequalities_in(c) for name in each.vars}
        self.sizes = sorted(used.difference(variables, hidden))
        self.names = [*self.sizes, *variables]
        # A context of its own lets threads compile at once, and gives each question a budget.
        self.context = islpy.Context()
        self.context.set_max_operations(_MOST_OPERATIONS)

    @_bounded
    def where(self, condition: Condition, exists: Sequence[str] = ()) -> islpy.Set:
        """The points that meet a condition for some values of the `exists` variables."""
        import islpy

        spelling = _IslSpelling([*self.names, *exists])
        coordinates = ", ".join(map(spelling.name, [*self.names, *exists]))
        sizes = "".join(f"{spelling.name(size)} >= 0 and " for size in self.sizes)
        text = f"{{ [{coordinates}] : {sizes}{spelling.condition(condition)} }}"
        points = islpy.Set.read_from_str(self.context, text)
        return points.project_out(islpy.dim_type.set, len(self.names), len(exists))

    @_bounded
    def first(self, points: islpy.Set, without: islpy.Set | None = None) -> Point | None:
        """The lexicographically first point: it has the smallest sizes and is easy to read."""
        import islpy

        if without is not None:
            points = points.subtract(without)
        if points.is_empty():
            return None
        try:
            point = points.lexmin().sample_point()
        except islpy.Error:  # data with no known range has no first value
            point = points.sample_point()
        values = (point.get_coordinate_val(islpy.dim_type.set, n) for n in range(len(self.names)))
        return {name: value.to_python() for name, value in zip(self.names, values)}

    @_bounded
    def sizes_of(self, points: islpy.Set) -> islpy.Set:
        """The sizes for which there are points."""
        import islpy

        count = len(self.names) - len(self.sizes)
        return points.project_out(islpy.dim_type.set, len(self.sizes), count).coalesce()

    @_bounded
    def cases(self, sizes: islpy.Set) -> list[list[Index]]:
        """A set of sizes as alternatives, each a list of inequalities that all hold."""
        import islpy

        def linear(aff: islpy.Aff, quotients: list[Index]) -> Index:
            aff = aff.scale_val(aff.get_denominator_val())
            total = const(aff.get_constant_val().to_python())
            for kind, terms in (
                (islpy.dim_type.in_, [var(size) for size in self.sizes]),
                (islpy.dim_type.div, quotients),
            ):
                for number, term in enumerate(terms):
                    total += term * aff.get_coefficient_val(kind, number).to_python()
            return total

        cases = []
        for basic in sizes.compute_divs().get_basic_sets():
            quotients: list[Index] = []
            for number in range(basic.dim(islpy.dim_type.div)):
                quotient = basic.get_div(number)
                divisor = quotient.get_denominator_val().to_python()
                quotients.append(linear(quotient, quotients) // divisor)
            case = []
            for constraint in basic.get_constraints():
                side = linear(constraint.get_aff(), quotients)
                case += [side, -side] if constraint.is_equality() else [side]
            cases.append(case)
        return cases

    def describe_sizes(self, point: Point) -> str:
        """The start of a witness: "With N = 2, ", or nothing."""
        values = ", ".join(f"{size} = {point[size]}" for size in self.sizes)
        return f"With {values}, " if values else ""


def element(tensor: str, subscripts: Iterable[Index | None], point: Point) -> str:
    """`X[0, 1]` at a point; a subscript that the point does not decide shows as `?`."""
    known = (
        s.evaluate(point) if s is not None and s.vars <= set(point) else "?" for s in subscripts
    )
    return f"{tensor}[{', '.join(map(str, known))}]"
