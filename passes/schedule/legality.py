"""Proves that a placed schedule keeps the answer, or refuses it with a witness.

Splitting, fusing and reordering the loops of a plain stage cannot change its elements, and
`compute_at` computes what is read by construction. What is left goes to isl, pair by pair:
recurrences, stages that share loops, and stages that share a buffer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.conditions import (
    TRUE,
    Condition,
    all_of,
    inequalities_in,
    mapped,
    surroundings,
)
from cinn_dialects.dialects.index import Facts, Index, var
from cinn_dialects.dialects.schedule import PrimitiveOp
from cinn_dialects.errors import Location, ScheduleError
from cinn_dialects.passes.schedule.nest import Nest
from cinn_dialects.passes.schedule.ordering import Ordering, Sharing
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.plan import Plan, stage_of
from cinn_dialects.passes.schedule.ranges import Range
from cinn_dialects.passes.schedule.regions import carried_axes
from cinn_dialects.poly import dependences
from cinn_dialects.poly.dependences import Access, SharedLoop
from cinn_dialects.poly.sets import Undecided


def _iterations(placed: Placed, reducing: bool) -> tuple[tuple[str, ...], Condition]:
    """The loops around a stage's write, or around its reduction's term, and which iterations run."""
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


def _write(placed: Placed) -> Access:
    variables, domain = _iterations(placed, reducing=False)
    return Access(variables, domain, placed.name, placed.element, placed.name, placed.element)


def _reads(placed: Placed, tensor: Placed) -> Iterator[tuple[Access, list[Range]]]:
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
            variables += (f"{axis}\0anywhere",)
        subscripts.append(
            subscript.substitute(values) if subscript.is_affine else var(variables[-1])
        )
        inside += [subscripts[-1], extent - subscripts[-1] - 1]
    domain = all_of(domain, conditions, *inside)
    return Access(
        variables, domain, read.tensor.data, tuple(subscripts), placed.name, placed.element
    )


def _shared(a: Sequence[Range], b: Sequence[Range]) -> list[SharedLoop]:
    shared = []
    for first, second in zip(a, b):
        if first is not second:
            break
        shared.append(SharedLoop(first.variable, first.ordered))
    return shared


def _finishing(placed: Placed) -> list[Range]:
    """The loops in each iteration of which a stage finishes some elements."""
    return placed.path[: placed.depth + placed.opens]


def fills_its_tensor(placed: Placed) -> bool:
    """Whether a stage inside others' loops writes every element, and no two threads write one."""
    try:
        return _gap_or_race(placed) is None
    except Undecided:
        return False


def _gap_or_race(placed: Placed) -> str | None:
    write = _write(placed)
    if gap := dependences.uncovered(write, placed.nest.stage.shape):
        return f"{gap.sizes}{gap.element} would never be computed."
    shared = _shared(placed.context, placed.context)
    if not all(loop.ordered for loop in shared):
        if race := dependences.conflict(write, write, dependences.concurrent(shared)):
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
                    _last_primitive(placed),
                    help="proofs need constant factors: avoid fuse and split_outer on symbolic sizes.",
                ) from None
        for sharing in self.ordering.sharings:
            self._prove_sharing(sharing)

    def _prove_stage(self, placed: Placed) -> None:
        nest = placed.nest
        self._prove_overlaps(placed)
        if nest.layout and nest.name in self.plan.outputs:
            raise ScheduleError(
                f"cannot change the layout of the output {nest.name}",
                _last_primitive(placed, "transform_layout"),
                help="the caller sees its layout; write the transposed formula if that is wanted.",
            )
        if nest.site and nest.site.mode == "reverse_compute_at":
            if witness := _gap_or_race(placed):
                raise _misplaced(placed, witness)
        if self.plan.is_recurrence(nest) and nest.history:
            self._prove_recurrence(placed)
        for consumer in (
            self.stages[n] for n in self.plan.consumers(nest.name) if n in self.stages
        ):
            if consumer not in placed.readers and _shared(placed.path, consumer.path):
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
                    witness=f"The elements that the last block shares with the one before would be {twice}.",
                    help="use tail=guard, peel or pad.",
                )

    def _prove_recurrence(self, placed: Placed) -> None:
        write = _write(placed)
        for read, _ in _reads(placed, placed):
            shared = _shared(_finishing(placed), placed.path)
            if placed.nest.reduction and not _is_term(read, placed):
                # What follows a reduction runs in a nest of the spatial loops alone.
                spatial = [r for r in placed.path if r.variable in write.variables]
                shared = _shared(spatial, spatial)
            pair = _without_free_axes(placed, write, read, shared)
            if found := dependences.unwritten_read(
                *pair, tie=False, local=placed.depth * placed.local
            ):
                raise self._reordered(placed, found)

    def _reordered(self, placed: Placed, found: dependences.Witness) -> ScheduleError:
        free = set(placed.region) - carried_axes(placed.nest.stage)
        loops = [loop.name for loop in placed.nest.loops if loop.axes <= free]
        way_out = f"the loops that carry no dependence are {', '.join(loops)}; " if loops else ""
        return ScheduleError(
            f"this schedule breaks the order of the recurrence {placed.name}",
            _last_primitive(placed),
            witness=f"{found.sizes}{found.first} would read {found.element} before it is written.",
            help=f"{way_out}keep the others serial and in order, or skew them first.",
        )

    def _prove_pair(self, producer: Placed, consumer: Placed) -> None:
        finishing = _finishing(producer)
        for read, when in _reads(consumer, producer):
            shared = _shared(finishing, when)
            unfinished = len(_shared(producer.path, when)) > len(finishing)
            write = _write(producer)
            if found := dependences.unwritten_read(write, read, shared, tie=not unfinished):
                moved = _moved(producer, consumer)
                witness = (
                    f"{found.sizes}{found.first} would read {found.element} before it is written."
                )
                raise _misplaced(moved, witness, moved is producer)

    def _prove_sharing(self, sharing: Sharing) -> None:
        writers = [self.stages[nest] for nest in sharing.writers]
        for at, first in enumerate(writers):
            readers = {stage_of(read) for read in self.plan.reads_of(first.name)}
            uses = [(_write(first), _finishing(first), first)] + [
                (read, when, reader)
                for reader in self.stages.values()
                if reader.nest.stage in readers
                for read, when in _reads(reader, first)
            ]
            for second in writers[at + 1 :]:
                for use, when, user in uses:
                    self._prove_not_overwritten(sharing, use, when, user, second)

    def _prove_not_overwritten(
        self, sharing: Sharing, use: Access, when: list[Range], user: Placed, second: Placed
    ) -> None:
        shared = _shared(when, _finishing(second))
        if user is second and second.nest.reduction and len(when) <= len(_finishing(second)):
            spatial = [r for r in second.path if r.variable in use.variables]
            shared = _shared(spatial, spatial)
        if not shared and user is not second:
            return
        tie = user is second or len(_shared(user.path, second.path)) <= len(when)
        try:
            found = dependences.conflict(use, _write(second), dependences.not_after(shared, tie))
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
                and f"{found.sizes}{found.second} would overwrite {found.element} before {found.first} {verb} it.",
                help=f"share it only with a stage that runs after the last reader of {use.tensor}.",
            )

    def fold_recurrences(self) -> None:
        """Stores only the live steps of each recurrence whose later readers want the last ones."""
        for nest, placed in self.stages.items():
            private = nest.name not in self.plan.outputs and nest not in self.sharing
            if (
                private
                and not placed.context
                and not placed.merged
                and self.plan.is_recurrence(nest)
            ):
                for axis in range(len(placed.element)):
                    if (window := self._live_steps(placed, axis)) and _can_fold(
                        placed, axis, window
                    ):
                        placed.storage.windows[axis] = window
                        break

    def _live_steps(self, placed: Placed, axis: int) -> int | None:
        name, extent = placed.nest.stage.axes.data[axis]
        window = 1
        for read in self.plan.reads_of(placed.name):
            own = stage_of(read) is placed.nest.stage
            reader = self.stages.get(self.plan.nests[stage_of(read).tensor.data])
            back = ((var(name) + 1 if own else extent) - read.subscripts.data[axis]).value
            if back is None or (reader and not own and _shared(reader.path, placed.path)):
                return None
            window = max(window, back)
        return window if window > 1 and not Facts().proves(window - extent) else None


def _can_fold(placed: Placed, axis: int, window: int) -> bool:
    write = _write(placed)

    def folded(access: Access) -> Access:
        subscripts = enumerate(access.subscripts)
        return replace(
            access, subscripts=tuple(s % window if s and at == axis else s for at, s in subscripts)
        )

    shared = _shared(_finishing(placed), placed.path)
    later = dependences.primed_index(placed.element[axis], write.variables)
    try:
        for use in (write, *(read for read, _ in _reads(placed, placed))):
            step = use.subscripts[axis]
            assert step is not None
            tie = not placed.levels
            too_soon = all_of(later - step - 1, dependences.not_after(shared, tie))
            if dependences.conflict(folded(use), folded(write), too_soon):
                return False
    except Undecided:
        return False
    return True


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
    name, host, loop = (
        placed.name,
        site.host.name,
        site.host.loops[site.host.position(site.loop)].name,
    )
    way_out = f"try a loop further out, or {host}.compute_at({name}, loop)."
    if is_producer and site.mode != "compute_at":
        way_out = f"{name}.compute_at({host}, {loop}) computes the part of {name} that each iteration needs."
    message = f"cannot compute {name} at loop {loop} of {host}"
    return ScheduleError(message, location_of(site.op), witness=witness, help=way_out)


def _last_primitive(placed: Placed, primitive: str | None = None) -> Location | None:
    ops: list[PrimitiveOp] = [
        op for op in placed.nest.history if primitive in (None, op.primitive())
    ]
    return location_of(ops[-1] if ops else placed.nest.stage)
