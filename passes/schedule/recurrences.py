"""Proves that a schedule keeps a recurrence in order, and stores only its live steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from cinn_dialects.dialects.conditions import (
    TRUE,
    all_of,
    inequalities_in,
    mapped,
)
from cinn_dialects.dialects.index import Facts, var
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.accesses import (
    early_read,
    finishing_loops,
    last_primitive,
    reads_of,
    shared_loops,
    write_of,
)
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.plan import Plan, stage_of
from cinn_dialects.passes.schedule.regions import carried_axes
from cinn_dialects.poly import dependences
from cinn_dialects.poly.dependences import Access, SharedLoop
from cinn_dialects.poly.sets import Undecided


def prove_recurrence(placed: Placed) -> None:
    write = write_of(placed)
    for read, _ in reads_of(placed, placed):
        shared = shared_loops(finishing_loops(placed), placed.path)
        if placed.nest.reduction and not _is_term(read, placed):
            # What follows a reduction runs in a nest of the spatial loops alone.
            spatial = [each for each in placed.path if each.variable in write.variables]
            shared = shared_loops(spatial, spatial)
        pair, local = _without_free_axes(placed, write, read, shared), placed.depth * placed.local
        if found := dependences.unwritten_read(*pair, tie=False, local=local):
            free = set(placed.region) - carried_axes(placed.nest.stage)
            loops = ", ".join(loop.name for loop in placed.nest.loops if loop.axes <= free)
            way_out = f" The loops that carry none are {loops}." if loops else ""
            raise ScheduleError(
                f"this schedule breaks the order of the recurrence {placed.name}",
                last_primitive(placed),
                witness=early_read(found),
                help="keep the loops that carry a dependence serial and in order,"
                f" or skew them first.{way_out}",
            )


def _is_term(read: Access, placed: Placed) -> bool:
    return any(r.variable in read.variables for r in placed.ranges if r.loop.reduces)


def _without_free_axes(
    placed: Placed, write: Access, read: Access, shared: list[SharedLoop]
) -> tuple[Access, Access, list[SharedLoop]]:
    """Leaves out the loops over axes that carry no dependence, if isl cannot follow them."""
    if all(e.is_affine for e in (*placed.element, *inequalities_in(write.domain))):
        return write, read, shared
    carried = carried_axes(placed.nest.stage)
    related = set(carried)
    for loop in placed.nest.loops * len(placed.region):
        related |= loop.axes if loop.axes & related else set()
    free = {
        r.variable
        for r, loop in zip(placed.ranges, placed.nest.loops)
        if not loop.reduces and not loop.axes & related
    }

    def reduced(access: Access) -> Access:
        return replace(
            access,
            domain=all_of(
                mapped(access.domain, lambda e: TRUE if e.vars & free else e),
                *(all_of(var(name), -var(name)) for name in free),
            ),
            subscripts=tuple(
                s if n in related else None for s, n in zip(access.subscripts, placed.region)
            ),
        )

    return reduced(write), reduced(read), [loop for loop in shared if loop.variable not in free]


def fold_steps(placed: Placed, plan: Plan, stages: Mapping[Nest, Placed]) -> None:
    """Keeps a window of a recurrence along an axis of which later stages read only the end."""
    for axis in range(len(placed.element)):
        window = _live_steps(placed, axis, plan, stages)
        if window and _can_fold(placed, axis, window):
            placed.storage.windows[axis] = window
            return


def _live_steps(placed: Placed, axis: int, plan: Plan, stages: Mapping[Nest, Placed]) -> int | None:
    name, extent = placed.nest.stage.axes.data[axis]
    window = 1
    for read in plan.reads_of(placed.name):
        reader = stages.get(plan.nests[stage_of(read).tensor.data])
        back = ((var(name) + 1 if reader is placed else extent) - read.subscripts.data[axis]).value
        if back is None or (
            reader and reader is not placed and shared_loops(reader.path, placed.path)
        ):
            return None
        window = max(window, back)
    return window if window > 1 and not Facts().proves(window - extent) else None


def _can_fold(placed: Placed, axis: int, window: int) -> bool:
    write = write_of(placed)

    def folded(access: Access) -> Access:
        subscripts = enumerate(access.subscripts)
        return replace(
            access, subscripts=tuple(s % window if s and at == axis else s for at, s in subscripts)
        )

    shared = shared_loops(finishing_loops(placed), placed.path)
    later = dependences.primed_index(placed.element[axis], write.variables)
    try:
        for use in (write, *(read for read, _ in reads_of(placed, placed))):
            step = use.subscripts[axis]
            assert step is not None
            tie = not placed.levels
            too_soon = all_of(later - step - 1, dependences.not_after(shared, tie))
            if dependences.conflict(folded(use), folded(write), too_soon):
                return False
    except Undecided:
        return False
    return True
