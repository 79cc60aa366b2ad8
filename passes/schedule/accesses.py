"""The reads and the write of a placed stage as sets of iterations, for `poly` to compare."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.conditions import (
    Condition,
    all_of,
    mapped,
    surroundings,
)
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.schedule import PrimitiveOp
from cinn_dialects.errors import Location
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.ranges import Range
from cinn_dialects.poly import dependences
from cinn_dialects.poly.dependences import Access, SharedLoop


def _iterations(placed: Placed, reducing: bool) -> tuple[tuple[str, ...], Condition]:
    """The loops around a stage's write, or its reduction's term, and which iterations run."""
    conditions: list[Condition] = []
    for each in placed.context:
        conditions += [var(each.variable) - each.start, each.stop - var(each.variable) - 1]
    inner, host = placed, placed.host
    while host is not None and placed.context:
        own = host.ranges[len(host.merged) :]
        assert inner.parent is not None
        conditions += host.entry + [c for r in own[: own.index(inner.parent)] for c in r.conditions]
        inner, host = host, host.host
    ranges = [
        r for r, loop in zip(placed.ranges, placed.nest.loops) if reducing or not loop.reduces
    ]
    for each in ranges:
        conditions += [var(each.variable), each.extent - var(each.variable) - 1]
    conditions += [guard.inequality for guard in placed.guards if reducing or not guard.reduces]
    return tuple(each.variable for each in placed.context + ranges), all_of(*conditions)


def write_of(placed: Placed) -> Access:
    variables, domain = _iterations(placed, reducing=False)
    return Access(variables, domain, placed.name, placed.element, placed.name, placed.element)


def terms_of(placed: Placed) -> Access:
    """Each step of a reduction, as a write of the element that it adds to."""
    variables, domain = _iterations(placed, reducing=True)
    return replace(write_of(placed), variables=variables, domain=domain)


def reads_of(placed: Placed, tensor: Placed) -> Iterator[tuple[Access, list[Range]]]:
    """Each read of a tensor, with the loops that say when it happens."""
    formula = placed.formula
    for reducing, reads in ((True, formula.term_reads), (False, formula.result_reads)):
        variables, domain = _iterations(placed, reducing)
        # A tile's elements are computed in one nest and stored in another.
        apart = not reducing and (placed.levels or placed.nest.reduction)
        when = placed.path[: placed.depth + placed.opens] if apart else placed.path
        for read in (read for read in reads if read.tensor.data == tensor.name):
            yield _read(placed, read, variables, domain, tensor.nest.stage.shape), when


def _read(
    placed: Placed,
    read: compute.ReadOp,
    variables: tuple[str, ...],
    domain: Condition,
    shape: Sequence[Index],
) -> Access:
    place = surroundings(read)
    own = placed.nest.reduction is not None and placed.nest.reduction.is_ancestor(read)
    values = {n: v for n, v in placed.values.items() if own or n in placed.region}
    inner = [each for each in place.variables if each.name not in values]
    values |= {each.name: var(f"{each.name}\0inner") for each in inner}
    conditions = mapped(
        all_of(place.condition, *(each.range for each in inner)), lambda e: e.substitute(values)
    )
    subscripts, inside = [], []
    variables += tuple(f"{each.name}\0inner" for each in inner)
    for axis, (subscript, extent) in enumerate(zip(read.subscripts.data, shape)):
        if not subscript.is_affine:
            variables += (f"{axis}{dependences.ANYWHERE}",)
        subscripts.append(
            subscript.substitute(values) if subscript.is_affine else var(variables[-1])
        )
        inside += [subscripts[-1], extent - subscripts[-1] - 1]
    domain = all_of(domain, conditions, *inside)
    return Access(
        variables, domain, read.tensor.data, tuple(subscripts), placed.name, placed.element
    )


def shared_loops(a: Sequence[Range], b: Sequence[Range]) -> list[SharedLoop]:
    shared = []
    for first, second in zip(a, b):
        if first is not second:
            break
        shared.append(SharedLoop(first.variable, first.ordered))
    return shared


def finishing_loops(placed: Placed) -> list[Range]:
    """The loops in each iteration of which a stage finishes some elements."""
    return placed.path[: placed.depth + placed.opens]


def last_primitive(placed: Placed, primitive: str | None = None) -> Location | None:
    ops: list[PrimitiveOp] = [
        op for op in placed.nest.history if primitive in (None, op.primitive())
    ]
    return location_of(ops[-1] if ops else placed.nest.stage)


def early_read(found: dependences.Witness) -> str:
    return f"{found.sizes}{found.first} would read {found.element} before it is written."
