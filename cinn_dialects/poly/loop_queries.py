"""What a loop of the `loops` dialect touches, and whether it may move or run in parallel.

A "no" gives two iterations that show why, or else says that the question could not be decided.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

from xdsl.ir import Operation

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.conditions import (
    Condition,
    Variable,
    all_of,
    inequalities_in,
    is_about_indices,
    surroundings,
)
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.index import ZERO, Index, Spelling, const, var
from cinn_dialects.poly import dependences
from cinn_dialects.poly.dependences import SharedLoop
from cinn_dialects.poly.sets import Point, Undecided

_LANE = "\0lane"
_KNOWN_DIALECTS = ("loops", "compute", "arith", "math")


class Access(NamedTuple):
    """One op's touch of one buffer. An update is a step of a reduction: it reads and writes."""

    op: loops.AccessOp | loops.UpdateOp
    kind: Literal["read", "write", "update"]
    declaration: loops.BufferOp

    @property
    def buffer(self) -> str:
        return self.declaration.buffer.data

    @property
    def subscripts(self) -> tuple[Index, ...]:
        return self.op.subscripts.data

    def stride(self, loop: loops.ForOp) -> Index | None:
        """How many elements the access moves with each iteration, or None if that is not steady."""
        offset = self.declaration.offset(self.subscripts)
        if offset.vars & {op.variable.data for op in loop.walk() if isinstance(op, compute.LetOp)}:
            return None
        return offset.stride(loop.variable.data)

    def __str__(self) -> str:
        return f"{self.kind} {self.buffer}[{Spelling().indices(self.subscripts)}]"


class Witness(NamedTuple):
    """Two iterations that touch one element, as the values of the sizes and loop variables."""

    element: str
    first: Point
    second: Point


@dataclass(frozen=True)
class Verdict:
    """True if the change is proved to keep the result. Otherwise `reason` says why not."""

    reason: str = ""
    witness: Witness | None = None

    def __bool__(self) -> bool:
        return not self.reason

    def __str__(self) -> str:
        return f"no: {self.reason}" if self.reason else "yes"


def accesses(root: Operation) -> list[Access]:
    """The reads, writes and updates in an op, in the order of the text. A prefetch is none."""
    declared: dict[str, loops.BufferOp] = {}
    for outer in (root, *_ancestors(root)):
        earlier = outer.prev_op
        while earlier is not None and not isinstance(outer, loops.FuncOp):
            if isinstance(earlier, loops.BufferOp):
                declared[earlier.buffer.data] = earlier
            earlier = earlier.prev_op
    found = []
    for op in root.walk():
        if isinstance(op, loops.BufferOp):
            declared[op.buffer.data] = op
        elif isinstance(op, loops.UpdateOp):
            found += [Access(op, "update", declared[name]) for name in op.buffers.data]
        elif isinstance(op, loops.AccessOp) and not isinstance(op, loops.PrefetchOp):
            found.append(Access(op, "read" if op.results else "write", declared[op.buffer.data]))
    return found


def perfect_nest(loop: loops.ForOp) -> list[loops.ForOp]:
    """A loop, the loop that is all of its body, and so on inwards."""
    nest = [loop]
    while isinstance(inner := nest[-1].body.block.first_op, loops.ForOp) and not inner.next_op:
        nest.append(inner)
    return nest


def can_swap(outer: loops.ForOp, inner: loops.ForOp) -> Verdict:
    """Whether two loops of one perfect nest may change places, each keeping its kind.

    The terms of a reduction may come in another order.
    """
    if inner.is_ancestor(outer):
        outer, inner = inner, outer
    names = f"{outer.variable.data} and {inner.variable.data}"
    if inner not in (nest := perfect_nest(outer)):
        return Verdict(f"{names} are not in one perfect nest.")
    if inner is outer:
        return Verdict()
    before = nest[: nest.index(inner) + 1]
    after = [inner, *before[1:-1], outer]
    for at, loop in enumerate(after):
        inside = {each.variable.data for each in after[at + 1 :]}
        if used := inside & {name for bound in indices_in(loop) for name in bound.vars}:
            return Verdict(f"the bounds of {loop.variable.data} depend on {min(used)}.")
    was_later = dependences.primed_before(_order(before), tie=False, reverse=True)
    not_later = dependences.not_after(_order(after, "parallel", "vector", "array"), tie=True)
    at_once = dependences.concurrent(_order(after, "parallel"))

    def broken(a: Access, b: Access) -> tuple[Condition, str]:
        if _commute(a, b):
            return at_once, f"with {names} swapped, two threads could do so at once"
        return all_of(was_later, not_later), f"with {names} swapped, that order would be lost"

    return _decide(outer, broken)


def can_parallelize(loop: loops.ForOp) -> Verdict:
    """Whether a loop's iterations may run at once. Updates of one element may not: they race."""
    for buffer in loops.declarations(loop).values():
        if buffer.space.data == "shared" and buffer.placement is not None:
            return Verdict(f"{buffer.buffer.data} already has one place for all threads.")
    later = dependences.primed_before(_order([loop]), tie=False, reverse=True)
    harm = f"with {loop.variable.data} in parallel, they would race"
    return _decide(loop, lambda a, b: (later, harm))


def _ancestors(op: Operation) -> Iterator[Operation]:
    while (parent := op.parent_op()) is not None and not isinstance(op, loops.FuncOp):
        yield (op := parent)


def _order(nest: Sequence[loops.ForOp], *unordered: str) -> list[SharedLoop]:
    return [SharedLoop(loop.variable.data, loop.kind.data not in unordered) for loop in nest]


def _commute(a: Access, b: Access) -> bool:
    """Whether both are steps of one reduction."""
    x, y = a.op, b.op
    updates = isinstance(x, loops.UpdateOp) and isinstance(y, loops.UpdateOp)
    return updates and all(x.properties[key] == y.properties[key] for key in ("kind", "buffers"))


class _Touch(NamedTuple):
    """An access as a set of iterations. Unless it is `exact`, the set may be too large."""

    points: dependences.Access
    exact: bool


def _touch(access: Access) -> _Touch:
    op, place = access.op, surroundings(access.op)
    variables = list(place.variables)
    subscripts: list[Index | None] = list(access.subscripts)
    exact = not any(variable.is_data for variable in variables) and all(
        is_about_indices(outer.condition)
        for outer in _ancestors(op)
        if isinstance(outer, compute.IfOp)
    )
    if lanes := lanes_of((*op.results, *op.operands)[0]):
        last, row = access.subscripts[-1:], access.declaration.shape[-1:]
        limits = [each for s, extent in zip(last, row) for each in (s, extent - s - lanes)]
        in_one_row = len(subscripts) == 1 or (limits and all(map(place.facts().proves, limits)))
        if in_one_row and isinstance(op, loops.LoadOp | loops.StoreOp):
            variables.append(Variable(_LANE, ZERO, const(lanes)))
            subscripts[-1], exact = last[0] + var(_LANE), exact and op.mask is None
        else:
            subscripts, exact = [None] * len(subscripts), False
    domain = all_of(place.condition, *(variable.range for variable in variables))
    exact = exact and all(e.is_affine for e in (*access.subscripts, *inequalities_in(domain)))
    names = tuple(variable.name for variable in variables)
    return _Touch(
        dependences.Access(names, domain, access.buffer, tuple(subscripts), "", ()), exact
    )


def _decide(
    loop: loops.ForOp, broken: Callable[[Access, Access], tuple[Condition, str]]
) -> Verdict:
    """Looks for two accesses of one element, in one run of a loop, whose order would be broken."""
    in_threads = any(isinstance(outer, loops.ThreadsOp) for outer in _ancestors(loop))
    for op in loop.walk():
        if op.dialect_name() not in _KNOWN_DIALECTS:
            return Verdict(f"cannot prove anything about {op.name}, whose effects are not known.")
        shared_out = isinstance(op, loops.ForOp) and op.kind.data == "parallel"
        if in_threads and (shared_out or isinstance(op, loops.BarrierOp)):
            return Verdict("cannot prove that the barriers would hold; ask before they are placed.")
    # Each iteration has its own copy of a buffer that is declared inside the loop.
    outside = [each for each in accesses(loop) if not loop.is_ancestor(each.declaration)]
    written = {each.buffer for each in outside if each.kind != "read"}
    touches = {each: _touch(each) for each in outside if each.buffer in written}
    own = {op.variable.data for op in loop.walk() if isinstance(op, loops.ForOp | compute.LetOp)}
    doubt, asked = Verdict(), set()
    for (a, first), (b, second) in product(touches.items(), repeat=2):
        if a.buffer != b.buffer or a.kind == b.kind == "read":
            continue
        condition, harm = broken(a, b)
        if (question := (first, second, condition)) in asked:
            continue
        asked.add(question)
        common = (set(first.points.variables) & set(second.points.variables)) - own - {_LANE}
        same_run = dependences.primed_before([SharedLoop(n, False) for n in sorted(common)], True)
        try:
            found = dependences.conflict(first.points, second.points, all_of(same_run, condition))
        except Undecided:
            doubt = _doubt(a, b, "the question is too hard")
            continue
        if found and first.exact and second.exact:
            return _refusal(a, b, first.points, second.points, found, harm)
        if found:
            doubt = _doubt(a, b, "where they touch depends on data, or is not affine")
    return doubt


def _doubt(a: Access, b: Access, cause: str) -> Verdict:
    return Verdict(f"cannot prove that `{a}` and `{b}` keep apart: {cause}.")


def _refusal(
    a: Access,
    b: Access,
    first: dependences.Access,
    second: dependences.Access,
    found: dependences.Witness,
    harm: str,
) -> Verdict:
    point = found.point
    assert point is not None
    early = {name: point[name] for name in first.variables if name != _LANE}
    late = {
        name: dependences.primed_index(var(name), [name]).evaluate(point)
        for name in second.variables
        if name != _LANE
    }
    taken = {*first.variables, *second.primed().variables}
    sizes = {name: value for name, value in point.items() if name not in taken}
    one, two = (", ".join(f"{n} = {value}" for n, value in at.items()) for at in (early, late))
    return Verdict(
        f"{found.sizes}({one}) {a.kind}s {found.element} and ({two}) {b.kind}s it; {harm}.",
        Witness(found.element, sizes | early, sizes | late),
    )
