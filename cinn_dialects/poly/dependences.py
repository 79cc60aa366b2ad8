"""Whether two statements that touch one tensor run in the order that the program needs.

A statement is the set of iterations of the loops around it. Two statements are compared on the
loops that they share, and only a serial loop puts its iterations in order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cinn_dialects.dialects.conditions import Condition, all_of, any_of, equal, mapped
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.poly.sets import Point, Space, Undecided, element, widened

# Marks a variable that stands in for a subscript that is not affine. No witness shows its value.
ANYWHERE = "\0anywhere"


@dataclass(frozen=True)
class Access:
    """A statement's touch of one tensor. A subscript of None may be anywhere on its axis."""

    variables: tuple[str, ...]
    domain: Condition
    tensor: str
    subscripts: tuple[Index | None, ...]
    # The statement in the user's words: the element of the stage that it computes.
    stage: str
    instance: tuple[Index, ...]

    def primed(self) -> Access:
        """The same access with other variables, so that it can be compared with itself."""
        names = {name: var(_prime(name)) for name in self.variables}
        return replace(
            self,
            variables=tuple(map(_prime, self.variables)),
            domain=mapped(self.domain, lambda each: each.substitute(names)),
            subscripts=tuple(s and s.substitute(names) for s in self.subscripts),
            instance=tuple(each.substitute(names) for each in self.instance),
        )

    def statement_at(self, point: Point) -> str:
        return element(self.stage, self.instance, point)

    def element_at(self, point: Point) -> str:
        known = {name: value for name, value in point.items() if ANYWHERE not in name}
        return element(self.tensor, self.subscripts, known)


class SharedLoop(NamedTuple):
    """A loop around both statements."""

    variable: str
    ordered: bool


class Witness(NamedTuple):
    """A case that breaks the order: the sizes, and each statement with the element it touches."""

    sizes: str
    first: str
    element: str
    second: str = ""
    point: Point | None = None


def _prime(name: str) -> str:
    return f"{name}\0"


def primed_before(shared: Sequence[SharedLoop], tie: bool, reverse: bool = False) -> Condition:
    """The primed statement certainly runs first, or with `reverse` last.

    `tie` is whether it does so within one iteration of all the shared loops.
    """
    cases: list[Condition] = []
    same: list[Condition] = []
    for name, ordered in shared:
        gap = var(name) - var(_prime(name))
        if ordered:
            cases.append(all_of(*same, (-gap if reverse else gap) - 1))
        same.append(all_of(gap, -gap))
    return any_of(*cases, *([all_of(*same)] if tie else []))


def _same_element(a: Access, b: Access) -> Condition:
    pairs = zip(a.subscripts, b.subscripts)
    return all_of(*(equal(x, y) for x, y in pairs if x is not None and y is not None))


def unwritten_read(
    write: Access, read: Access, shared: Sequence[SharedLoop], tie: bool, local: int = 0
) -> Witness | None:
    """A read that no write of its element comes before.

    The storage lives for one iteration of the first `local` shared loops.
    """
    write = write.primed()
    same_storage = [equal(var(name), var(_prime(name))) for name, _ in shared[:local]]
    reads = widened(read.domain)
    served = all_of(
        write.domain, _same_element(write, read), *same_storage, primed_before(shared, tie)
    )
    space = Space(read.variables, reads, served, hidden=write.variables)
    point = space.first(space.where(reads), without=space.where(served, exists=write.variables))
    if point is None:
        return None
    return Witness(space.describe_sizes(point), read.statement_at(point), read.element_at(point))


def conflict(first: Access, second: Access, condition: Condition) -> Witness | None:
    """Iterations of two statements that touch one element and meet a condition.

    The condition names the variables of `second` primed.
    """
    second = second.primed()
    clash = all_of(
        widened(all_of(first.domain, second.domain, _same_element(first, second))), condition
    )
    space = Space([*first.variables, *second.variables], clash)
    if (point := space.first(space.where(clash))) is None:
        return None
    statements = first.statement_at(point), second.statement_at(point)
    sizes = space.describe_sizes(point)
    return Witness(sizes, statements[0], first.element_at(point), statements[1], point)


def not_after(shared: Sequence[SharedLoop], tie: bool) -> Condition:
    """The primed statement may run before the other or with it. `tie` says that it runs after."""
    cases: list[Condition] = []
    same: list[Condition] = []
    for name, ordered in shared:
        gap = var(name) - var(_prime(name))
        cases.append(all_of(*same, gap - 1 if ordered else any_of(gap - 1, -gap - 1)))
        same.append(all_of(gap, -gap))
    return any_of(*cases, *([] if tie else [all_of(*same)]))


def concurrent(shared: Sequence[SharedLoop]) -> Condition:
    """The two statements are in different iterations of a loop that does not order them."""
    cases: list[Condition] = []
    same: list[Condition] = []
    for name, ordered in shared:
        gap = var(name) - var(_prime(name))
        if not ordered:
            cases.append(all_of(*same, gap - 1))
        same.append(all_of(gap, -gap))
    return any_of(*cases)


def primed_index(index: Index, variables: Sequence[str]) -> Index:
    return index.substitute({name: var(_prime(name)) for name in variables})


def uncovered(write: Access, shape: Sequence[Index]) -> Witness | None:
    """An element of the tensor that no iteration writes."""
    names = tuple(f"\0{axis}" for axis in range(len(shape)))
    inside = all_of(*(all_of(var(n), extent - var(n) - 1) for n, extent in zip(names, shape)))
    if not all(extent.is_affine for extent in shape):
        raise Undecided
    subscripts = tuple(map(var, names))
    every = Access(names, inside, write.tensor, subscripts, write.tensor, subscripts)
    return unwritten_read(write, every, [], tie=True)
