"""Gives a reduction the axes along which its lanes are fullest, with operands and result to match.

A tile's lanes follow one loop, through operands that are contiguous along it. If that leaves many
lanes empty, copies can put any axis last, or several as one: a convolution's windows are unfolded,
and a contraction of many axes becomes a matrix product.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import ceil, prod

from cinn_dialects.passes.choices import choose
from cinn_dialects.passes.loops.estimates import typical
from cinn_dialects.passes.schedule.auto.packing import reuse
from cinn_dialects.passes.schedule.auto.tiles import arranged_cycles, quickest_tile
from cinn_dialects.passes.schedule.auto.work import Read, Work
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.regions import CACHE_LINE
from cinn_dialects.passes.schedule.reindexing import Item, problem_of

# In cycles for a vector: copying it, and transposing it.
_COPY, _TRANSPOSE = 4, 8
# The estimates are rough, so a form must promise this share of the present time, or less.
_WORTH = 0.8
_WORTH_A_TRY = 2.5
# Lanes across several axes read their operand without panels.
_UNPACKED = 1.12
_VECTORS_TO_CUT, _REUSE_TO_COPY = 16, 200
# The copies may outgrow the operands by this factor, or else fill this many second caches.
_GROWTH, _CACHES = 2, 4


@dataclass(frozen=True)
class _Form:
    """The axes that the lanes follow, and the new axes of each operand that needs some."""

    lanes: tuple[str, ...] = ()
    copies: tuple[tuple[str, tuple[Item, ...]], ...] = ()
    cycles: float = 0

    def __str__(self) -> str:
        return " ".join(self.lanes) or "as written"


def _lane_axes(work: Work) -> Iterator[tuple[str, ...]]:
    """Each axis, alone and with those before it that move the same operands."""
    sides: dict[object, list[str]] = {}
    for axis in (axis for axis in work.spatial if work.extents[axis] > 1):
        side = sides.setdefault(tuple(axis in read.axes for read in work.term_reads), [])
        side.append(axis)
        yield from (tuple(side[first:]) for first in range(len(side)))


def _needs_a_copy(work: Work, read: Read, lanes: tuple[str, ...]) -> bool:
    if read.axes.intersection(lanes):
        strides = [work.count(lanes[at + 1 :]) for at in range(len(lanes))]
        return [read.stride(axis) for axis in lanes] != strides
    # An operand that is broadcast misses the first cache if each term takes a line of its own.
    steps = [read.stride(axis) or 0 for axis in work.reducing if axis in read.axes][-1:]
    is_far = any(step * read.bytes >= CACHE_LINE for step in steps)
    return is_far and work.footprint(read) > work.target.l1 and reuse(work, read) >= _REUSE_TO_COPY


def _items(work: Work, read: Read, lanes: tuple[str, ...]) -> tuple[Item, ...]:
    """In the order of the loops. The first lane axis may slide, and the others are unfolded."""
    moving = [at for at, each in enumerate(read.subscripts) if each.vars.intersection(lanes)]
    sliding = [
        at
        for at in moving
        if read.subscripts[at].stride(lanes[0]) == 1
        and read.subscripts[at].vars.isdisjoint(lanes[1:])
        and sum(lanes[0] in each.vars for each in read.subscripts) == 1
    ]
    used = {name for at in moving if at not in sliding for name in read.subscripts[at].vars}
    windows = [axis for axis in work.extents if axis in used and axis not in lanes]
    order = {axis: n for n, axis in enumerate(work.extents)}
    others = sorted(
        (at for at in range(len(read.subscripts)) if at not in moving),
        key=lambda at: min((order.get(name, -1) for name in read.subscripts[at].vars), default=-1),
    )
    return (*others, *windows, *(sliding or lanes[:1]), *lanes[1:]) if moving else tuple(others)


def _copying(work: Work, elements: int, last: int, is_straight: bool) -> float:
    fill = ceil(last / work.lanes) * work.lanes / last
    return elements / work.lanes * fill * (_COPY if is_straight else _TRANSPOSE)


def _form(work: Work, lanes: tuple[str, ...]) -> _Form | None:
    copies, cycles, held = dict[str, tuple[Item, ...]](), 0.0, 0
    for read in (read for read in work.reads if _needs_a_copy(work, read, lanes)):
        items = _items(work, read, lanes)
        refused = problem_of(work.nest, read.tensor, len(read.shape), items)
        if refused or read.through_data or copies.setdefault(read.tensor, items) != items:
            return None
        shape = [work.extents[i] if isinstance(i, str) else typical(read.shape[i]) for i in items]
        cycles += _copying(work, prod(shape), shape[-1], read.stride(lanes[-1]) == 1)
        held += prod(shape) * read.bytes
    if held > max(_GROWTH * sum(map(work.footprint, work.reads)), _CACHES * work.target.l2):
        return None
    last = [axis for axis in work.spatial if work.extents[axis] > 1][-len(lanes) :]
    if list(lanes) != last:
        is_straight = lanes[-1] == last[-1]
        cycles += _copying(work, work.count(work.spatial), work.extents[last[-1]], is_straight)
    elif not copies:
        return None
    extents = {a: n for a, n in work.extents.items() if a not in lanes[:-1]}
    extents[lanes[-1]] = work.count(lanes)
    cycles += arranged_cycles(work, lanes[-1], extents) * (_UNPACKED if lanes[1:] else 1)
    return _Form(lanes, tuple(copies.items()), cycles)


def _best_form(work: Work, present: float) -> _Form:
    def forms() -> list[_Form]:
        wide = (lanes for lanes in _lane_axes(work) if 2 * work.count(lanes) > work.lanes)
        found = filter(None, (_form(work, lanes) for lanes in wide))
        return sorted(found, key=lambda form: form.cycles)

    goal = _WORTH * present
    paying = [form for form in forms() if form.cycles < goal] if work.peak_cycles < goal else []

    def others() -> list[_Form]:
        return [_Form(), *(form for form in forms() if form.cycles < _WORTH_A_TRY * present)]

    return choose(work.name, "form", (*paying, _Form())[0], others)


def _present_cycles(work: Work) -> float:
    """Of its best tile as it is written, where axes that follow each other are one loop."""
    extents = dict(work.extents)
    for outer, inner in (*pairwise(work.reducing), *pairwise(work.spatial)):
        if work.is_contiguous(outer, inner):
            extents[inner] *= extents.pop(outer)
    return quickest_tile(work, extents).cycles


def change_form(schedule: Schedule, work: Work) -> dict[Nest, set[str]]:
    """Gives the stages that must now be stored, each with the axes that no block may cut."""
    plan, stage = schedule.plan, schedule[work.name]
    plain = not (work.symbolic or work.formula.filters or plan.is_recurrence(work.nest))
    if not (work.reducing and work.spatial and plain):
        return {}
    if not (form := _best_form(work, _present_cycles(work))).lanes:
        return {}
    made = {stage.reindex(tensor, items).name: set[str]() for tensor, items in form.copies}
    order = [*(axis for axis in work.spatial if axis not in form.lanes), *form.lanes]
    if [a for a in order if work.extents[a] > 1] != [
        a for a in work.spatial if work.extents[a] > 1
    ]:
        stage = stage.transpose(order)
    is_long = len(form.lanes) == 1 and work.count(form.lanes) >= _VECTORS_TO_CUT * work.lanes
    made[stage.name] = set() if is_long else set(form.lanes)
    return {plan.nests[name]: axes for name, axes in made.items()}
