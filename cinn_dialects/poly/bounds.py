"""Whether a formula can read outside a tensor, or ahead of itself, and for which sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cinn_dialects.dialects.conditions import Condition, Surroundings, all_of, any_of, equal
from cinn_dialects.dialects.index import Index
from cinn_dialects.poly.sets import Point, Space, widened


class Fault(NamedTuple):
    """A case in which something goes wrong, and the sizes that have such a case.

    `cases` is None when it goes wrong whenever the place is reached.
    """

    sizes: str
    point: Point
    cases: list[list[Index]] | None


def find_fault(place: Surroundings, fault: Condition) -> Fault | None:
    """Looks for an iteration at a place in a formula for which the condition holds."""
    runs = widened(all_of(*(variable.range for variable in place.variables), place.condition))
    space = Space([variable.name for variable in place.variables], runs, fault)
    faulty = space.where(all_of(runs, fault))
    if (point := space.first(faulty)) is None:
        return None
    bad_sizes = space.sizes_of(faulty)
    always = space.sizes_of(space.where(runs)).is_subset(bad_sizes)
    return Fault(space.describe_sizes(point), point, None if always else space.cases(bad_sizes))


def outside(subscript: Index, extent: Index) -> Condition:
    return any_of(-subscript - 1, subscript - extent)


def not_earlier(subscripts: Sequence[Index], axes: Sequence[Index]) -> Condition:
    """The element does not come before the one being defined, in row-major order."""
    cases: list[Condition] = []
    same: list[Condition] = []
    for subscript, axis in zip(subscripts, axes):
        cases.append(all_of(*same, subscript - axis - 1))
        same.append(equal(subscript, axis))
    return widened(any_of(*cases, all_of(*same)))
