"""Proves that a placed schedule keeps the answer, or refuses it with a witness.

Splitting, fusing and reordering the loops of a plain stage cannot change its elements, and
`compute_at` computes what is read by construction. What is left goes to isl, pair by pair:
recurrences, stages that share loops, and stages that share a buffer.
"""

from __future__ import annotations

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.accesses import (
    early_read,
    finishing_loops,
    last_primitive,
    reads_of,
    shared_loops,
    terms_of,
    write_of,
)
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.ordering import Ordering, Sharing
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.plan import Plan, stage_of
from cinn_dialects.passes.schedule.ranges import Range
from cinn_dialects.passes.schedule.recurrences import prove_recurrence
from cinn_dialects.poly import dependences
from cinn_dialects.poly.dependences import Access
from cinn_dialects.poly.sets import Undecided


def fills_its_tensor(placed: Placed) -> bool:
    """Whether a stage inside others' loops writes every element, and no two threads write one."""
    try:
        return _gap_or_race(placed) is None
    except Undecided:
        return False


def _gap_or_race(placed: Placed) -> str | None:
    write = write_of(placed)
    if gap := dependences.uncovered(write, placed.nest.stage.shape):
        return f"{gap.sizes}{gap.element} would never be computed."
    shared = shared_loops(placed.context, placed.context)
    threaded = not all(loop.ordered for loop in shared)
    if threaded and (race := dependences.conflict(write, write, dependences.concurrent(shared))):
        return f"{race.sizes}{race.element} would be written by two iterations at once."
    return None


class Prover:
    def __init__(self, plan: Plan, stages: dict[Nest, Placed], ordering: Ordering) -> None:
        self.plan = plan
        self.stages = stages
        self.ordering = ordering
        self.sharing = {nest for sharing in ordering.sharings for nest in sharing.writers}

    def prove(self) -> None:
        for placed in self.stages.values():
            try:
                self._prove_stage(placed)
            except Undecided:
                raise ScheduleError(
                    f"cannot prove that the schedule of {placed.name} keeps its result",
                    last_primitive(placed),
                    help="avoid fuse and split_outer on loops of symbolic extents here.",
                ) from None
        for sharing in self.ordering.sharings:
            self._prove_sharing(sharing)

    def _prove_stage(self, placed: Placed) -> None:
        nest = placed.nest
        self._prove_overlaps(placed)
        if nest.layout and nest.name in self.plan.outputs:
            raise ScheduleError(
                f"cannot change the layout of the output {nest.name}",
                last_primitive(placed, "transform_layout"),
                help="the caller sees its layout; write the transposed formula if that is wanted.",
            )
        follows = nest.site and nest.site.mode == "reverse_compute_at"
        if follows and (witness := _gap_or_race(placed)):
            raise _misplaced(placed, witness)
        if self.plan.is_recurrence(nest) and nest.history:
            prove_recurrence(placed)
        for consumer in filter(None, map(self.stages.get, self.plan.consumers(nest.name))):
            if consumer not in placed.readers and shared_loops(placed.path, consumer.path):
                self._prove_pair(placed, consumer)

    def _prove_overlaps(self, placed: Placed) -> None:
        nest = placed.nest
        extents = nest.extents(placed.extents)
        for step in (step for step in nest.steps if step.tail == "overlap"):
            loop, (outer, inner) = step.old[0], step.new
            if extents[outer] * extents[inner] == extents[loop]:
                continue
            positions = [nest.loops.index(each) for each in nest.descendants(loop)]
            threaded = any(placed.ranges[at].loop.kind == "parallel" for at in positions)
            updates = nest.reduction or nest in self.sharing or self.plan.is_recurrence(nest)
            if threaded or updates:
                twice = "written by two threads" if threaded else "updated twice"
                raise ScheduleError(
                    f"the tail of {loop.name} in {nest.name} cannot overlap",
                    location_of(step.op),
                    witness="The elements that the last block shares with the one before"
                    f" would be {twice}.",
                    help="use tail=guard, peel or pad.",
                )

    def _prove_pair(self, producer: Placed, consumer: Placed) -> None:
        finishing = finishing_loops(producer)
        for read, when in reads_of(consumer, producer):
            shared = shared_loops(finishing, when)
            unfinished = len(shared_loops(producer.path, when)) > len(finishing)
            write = write_of(producer)
            if found := dependences.unwritten_read(write, read, shared, tie=not unfinished):
                if unfinished:  # the clearest case is one in which terms are still to come
                    around = shared_loops(producer.path, when)
                    later = dependences.primed_before(around, tie=False, reverse=True)
                    found = dependences.conflict(read, terms_of(producer), later) or found
                moved = _moved(producer, consumer)
                raise _misplaced(moved, early_read(found), moved is producer)

    def _prove_sharing(self, sharing: Sharing) -> None:
        writers = [self.stages[nest] for nest in sharing.writers]
        for at, first in enumerate(writers):
            readers = {stage_of(read) for read in self.plan.reads_of(first.name)}
            uses = [(write_of(first), finishing_loops(first), first)] + [
                (read, when, reader)
                for reader in self.stages.values()
                if reader.nest.stage in readers
                for read, when in reads_of(reader, first)
            ]
            for second in writers[at + 1 :]:
                for use, when, user in uses:
                    self._prove_not_overwritten(sharing, use, when, user, second)

    def _prove_not_overwritten(
        self, sharing: Sharing, use: Access, when: list[Range], user: Placed, second: Placed
    ) -> None:
        shared = shared_loops(when, finishing_loops(second))
        if user is second and second.nest.reduction and len(when) <= len(finishing_loops(second)):
            spatial = [r for r in second.path if r.variable in use.variables]
            shared = shared_loops(spatial, spatial)
        if not shared and user is not second:
            return
        tie = user is second or len(shared_loops(user.path, second.path)) <= len(when)
        try:
            found = dependences.conflict(use, write_of(second), dependences.not_after(shared, tie))
        except Undecided:
            found = dependences.Witness("", "", "")
        if found:
            verb = (
                "writes" if use.stage == use.tensor and use.subscripts == use.instance else "reads"
            )
            raise ScheduleError(
                f"{use.tensor} and {second.name} cannot share a buffer",
                location_of(sharing.op),
                witness=found.first
                and f"{found.sizes}{found.second} would overwrite {found.element}"
                f" before {found.first} {verb} it.",
                help=f"share it only with a stage that runs after the last reader of {use.tensor}.",
            )


def _moved(producer: Placed, consumer: Placed) -> Placed:
    """The stage whose placement brought two together."""
    for placed in (producer, consumer):
        while placed.host is not None:
            if placed.nest.site and placed.nest.site.mode != "compute_at":
                return placed
            placed = placed.host
    return producer if producer.host else consumer


def _misplaced(placed: Placed, witness: str, is_producer: bool = False) -> ScheduleError:
    site = placed.nest.site
    assert site is not None and site.loop is not None
    name, host = placed.name, site.host.name
    loop = site.host.loops[site.host.position(site.loop)].name
    way_out = f"try a loop further out, or {host}.compute_at({name}, loop)."
    if is_producer and site.mode != "compute_at":
        instead = f"{name}.compute_at({host}, {loop})"
        way_out = f"{instead} computes the part of {name} that each iteration needs."
    message = f"cannot compute {name} at loop {loop} of {host}"
    return ScheduleError(message, location_of(site.op), witness=witness, help=way_out)
