"""Gives each stage its place: the loops around it, the region that it computes, and its storage.

A stage that is computed at another's loop computes the box that its consumers read there, cut to
its own shape. That is right by construction. The other placements are proved in `legality.py`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from cinn_dialects.dialects import reductions
from cinn_dialects.dialects.attributes import NameAttr, location_of
from cinn_dialects.dialects.index import ZERO, Facts, Index, Span, bound, maximum, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ScheduleError, located, suggest
from cinn_dialects.passes.schedule import regions
from cinn_dialects.passes.schedule.accumulators import first_reduction, levels_of
from cinn_dialects.passes.schedule.formula import Formula
from cinn_dialects.passes.schedule.layout import Storage
from cinn_dialects.passes.schedule.legality import fills_its_tensor
from cinn_dialects.passes.schedule.nest import Guard, Nest, Site
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.plan import Plan, stage_of
from cinn_dialects.passes.schedule.ranges import Range, facts_of, tighten
from cinn_dialects.target import Target


class Placer:
    def __init__(self, plan: Plan, target: Target, sharing: Iterable[Nest]) -> None:
        self.plan = plan
        self.target = target
        self.sharing = set(sharing)
        self.live = dict.fromkeys(plan.live_nests())
        self.placed: dict[Nest, Placed] = {}
        self._started: set[Nest] = set()
        self._guests: dict[Nest, list[Nest]] = {nest: [] for nest in self.live}

    def place_all(self) -> dict[Nest, Placed]:
        """Each stage that an output needs, producers first."""
        for nest in self.live:
            self._split_lanes(nest)
            if nest.site and nest.site.host not in self.live:
                raise ScheduleError(
                    f"cannot compute {nest.name} inside {nest.site.host.name},"
                    " which is not computed",
                    location_of(nest.site.op),
                    help="it was inlined, or no output needs it.",
                )
        for nest in self.live:
            if nest.site:
                self._guests[self._site(nest)[0]].append(nest)
        while waiting := [nest for nest in self.live if nest not in self.placed]:
            for nest in reversed(waiting):
                self._place(nest)
        in_order = (self.plan.nests[stage.tensor.data] for stage in self.plan.func.stages)
        return {nest: self.placed[nest] for nest in in_order if nest in self.placed}

    def _split_lanes(self, nest: Nest) -> None:
        """A vector reduction keeps a partial result for each lane, not for each iteration."""
        for loop in [loop for loop in nest.loops if loop.reduces and loop.kind == "vector"]:
            assert nest.reduction is not None
            lanes = self.target.vector_bytes // max(
                t.bytes for t in reductions.state_types(nest.reduction)
            )
            extent = nest.extents(nest.axis_extents)[loop].value
            if extent is None or extent > 4 * lanes:
                names = [nest.namer().fresh(f"{loop.name}_{part}") for part in ("outer", "inner")]
                nest.split(loop, lanes, "guard", names, None)

    def _site(self, nest: Nest) -> tuple[Nest, int]:
        """The stage that owns the loop at which this one is placed, and that loop's position."""
        assert nest.site and nest.site.loop
        host, position = nest.site.host, nest.site.host.position(nest.site.loop)
        while position < _merged_count(host) and host.site:
            host = host.site.host
        return host, position

    def _is_inside(self, nest: Nest, host: Nest, position: int) -> bool:
        at = position
        while nest is not host and nest.site:
            nest, at = self._site(nest)
        return nest is host and at >= position

    def _place(self, nest: Nest) -> Placed:
        if nest in self.placed:
            return self.placed[nest]
        with located(location_of(nest.site.op if nest.site else nest.stage)):
            if nest in self._started:
                raise ScheduleError(
                    f"cannot place {nest.name}: what it must compute depends on a stage inside it"
                )
            self._started.add(nest)
            placed = self._new(nest)
            if nest.site is None:
                self._expand(placed)
            else:
                getattr(self, f"_{nest.site.mode}")(placed, nest.site)
            if nest.storage_site and not placed.local:
                raise ScheduleError(
                    f"store_at needs {nest.name} to be a temporary that has a compute_at",
                    location_of(nest.storage_site.op),
                    help=f"add {nest.name}.compute_at(stage, loop), with all its readers inside.",
                )
        self.placed[nest] = placed
        return placed

    def _new(self, nest: Nest) -> Placed:
        shape = nest.stage.shape
        placed = Placed(
            nest,
            Formula(nest.stage, nest.reduction),
            {name: Span(ZERO, extent - 1) for name, extent in nest.stage.axes.data},
            Storage(nest.name, [ZERO] * len(shape), shape, nest.layout),
        )
        if nest.site:
            host, position = self._site(nest)
            placed.host = self._place(host)
            placed.context = placed.host.path[: placed.host.depth + position + 1]
        return placed

    def _compute_at(self, placed: Placed, site: Site) -> None:
        nest, (host, position) = placed.nest, self._site(placed.nest)
        consumers = [each for each in self.plan.consumers(nest.name) if each in self.live]
        inside = [self._place(each) for each in consumers if self._is_inside(each, host, position)]
        refusal = f"cannot compute {nest.name} at loop {host.loops[position].name} of {host.name}"
        if nest in self.sharing:
            raise ScheduleError(f"{refusal}: it shares its buffer", help="use compute_at_schedule.")
        if not inside:
            hosts = (each.name for each in consumers)
            way_out = suggest("", hosts, f"stages that read {nest.name}")
            raise ScheduleError(f"{refusal}: nothing in that loop reads it", help=way_out)
        for consumer in inside:
            reads = consumer.formula.result_reads if consumer.nest.reduction else ()
            late = any(read.tensor.data == nest.name for read in reads)
            if (
                late
                and consumer.depth + consumer.opens < len(placed.context)
                and (consumer.path[: len(placed.context)] == placed.context)
            ):
                legal = (each.name for each in consumer.nest.loops[: consumer.opens])
                raise ScheduleError(
                    f"{refusal}: {consumer.name} reads it after its reduction, outside that loop",
                    help=suggest("", legal, f"legal loops of {consumer.name}"),
                )
        placed.region = regions.needed(placed, inside)
        placed.readers = inside
        if len(inside) < len(consumers) or nest.name in self.plan.outputs:
            self._expand(placed)
            if not nest.storage_site and fills_its_tensor(placed):
                return
            self._keep_a_whole_copy(placed, inside)
        placed.local = True
        placed.storage = regions.storage_for(placed)
        self._expand(placed, regions.slide(placed) if nest.storage_site else {})

    def _keep_a_whole_copy(self, placed: Placed, inside: list[Placed]) -> None:
        """The stage at the loop becomes a temporary, and a plain nest computes all the elements."""
        plan, nest = self.plan, placed.nest
        name, whole = nest.name, nest.stage.clone()
        local = Namer(plan.tensors).fresh(f"{name}_local")
        stages = [nest.stage, *(each.nest.stage for each in inside)]
        plan.redirect([read for read in plan.reads_of(name) if stage_of(read) in stages], local)
        nest.stage.tensor = NameAttr(local)
        plan.nests[local], plan.tensors[local] = plan.nests.pop(name), plan.tensors.pop(name)
        copy = plan.add_stage(whole, nest.stage)
        self.live[copy], self._guests[copy] = None, []

    def _reverse_compute_at(self, placed: Placed, site: Site) -> None:
        producer = self._place(site.host)
        if producer.readers:
            raise ScheduleError(
                f"cannot compute {placed.name} inside {producer.name},"
                " which has a compute_at itself"
            )
        if placed.nest not in self.plan.consumers(producer.name):
            readers = (each.name for each in self.plan.consumers(producer.name))
            raise ScheduleError(
                f"{placed.name} does not read {producer.name}",
                help=suggest("", readers, f"stages that read {producer.name}"),
            )
        placed.region = regions.allowed(placed, producer)
        self._expand(placed)

    def _compute_at_schedule(self, placed: Placed, site: Site) -> None:
        other, count = self._place(site.host), _merged_count(placed.nest)
        refusal = f"cannot merge the outer loops of {placed.name} with those of {other.name}"
        way_out = f"{placed.name}.compute_at({other.name}, loop) needs no such match."
        if other.depth or len(placed.nest.loops) < count:
            reason = f"{other.name} is inside another loop" if other.depth else "it has too few"
            raise ScheduleError(f"{refusal}: {reason}", help=way_out)
        placed.context, placed.merged = [], other.ranges[:count]
        self._expand(placed)
        extents = placed.nest.extents(placed.extents)
        for own, shared in zip(placed.nest.loops, placed.merged):
            if extents[own] != shared.extent:
                mismatch = (
                    f"{own.name} runs {extents[own]} times, {shared.loop.name} {shared.extent}"
                )
                raise ScheduleError(f"{refusal}: {mismatch}", help=way_out)
        if placed.opens < count:
            raise ScheduleError(f"{refusal}: one of them is inside its reduction", help=way_out)

    def _expand(self, placed: Placed, starts: Mapping[str, Index] = {}) -> None:
        """Works out a stage's loops, the values of its axes and its guards, from its region.

        `starts` leaves out the first elements along some axes.
        """
        nest, spans = placed.nest, dict(placed.region)
        for name, extent in nest.reduction.axes.data if nest.reduction else ():
            largest = bound(extent, spans, True, Facts())
            if largest is None:
                raise ScheduleError(f"cannot find how large the extent {extent} of {name} may be")
            spans[name] = Span(ZERO, largest - 1)
        outer = facts_of(placed.context)
        # Extents are multiplied and divided, so an empty one must be 0 and not less.
        placed.extents = {name: outer.simplify(span.extent) for name, span in spans.items()}
        for name, extent in placed.extents.items():
            if extent != nest.axis_extents[name] or extent.vars - set(self.plan.func.sizes.data):
                placed.extents[name] = outer.simplify(maximum(extent, 0))
        namer = Namer(
            [*self.plan.func.sizes.data, *(r.variable for r in placed.context + placed.merged)]
        )
        names = {loop: shared.variable for loop, shared in zip(nest.loops, placed.merged)}
        names |= {loop: namer.fresh(loop.name) for loop in nest.loops[len(placed.merged) :]}
        extents, offsets, guards = nest.expand(placed.extents, names)
        own = [Range(loop, names[loop], extents[loop]) for loop in nest.loops[len(placed.merged) :]]
        placed.ranges = placed.merged + own
        placed.values = {name: spans[name].first + offsets[name] for name in spans}
        guards += self._place_accumulators(placed)
        guards += [Guard(placed.values[axis] - first) for axis, first in starts.items()]
        for loop in nest.roots:
            value, extent = placed.values[loop.name], nest.axis_extents[loop.name]
            if spans[loop.name] == (0, extent - 1) and not extent.vars & set(spans):
                continue
            guards += [
                Guard(value),
                Guard(extent.substitute(placed.values) - value - 1, loop.reduces),
            ]
        placed.guards = _needed(guards, placed, outer)
        merging = [g for g in self._guests[nest] if g.site and g.site.mode == "compute_at_schedule"]
        fixed = max([len(placed.merged), *map(_merged_count, merging)]) - len(placed.merged)
        reducing_from = placed.levels[0].position if placed.resumes else placed.opens
        placed.entry, placed.term_guards = tighten(
            own, placed.guards, fixed, reducing_from - len(placed.merged)
        )
        for step in (step for step in nest.steps if step.tail == "peel"):
            placed.ranges[nest.position(step.new[0])].peeled = True

    def _place_accumulators(self, placed: Placed) -> list[Guard]:
        nest, guards = placed.nest, []
        types = reductions.state_types(nest.reduction) if nest.reduction else []
        overwrites = nest in self.sharing or self.plan.is_recurrence(nest)
        placed.levels = levels_of(nest, types == [nest.stage.dtype] and not overwrites)
        first = first_reduction(nest)
        placed.opens = min([first, *(level.position for level in placed.levels)])
        plain_guests = all(g.site and g.site.mode == "compute_at" for g in self._guests[nest])
        placed.resumes = bool(placed.levels) and placed.levels[0].position > first and plain_guests
        for each in placed.ranges[first : placed.levels[0].position] if placed.resumes else ():
            # The first and the last visit must happen even if there are no terms.
            if each.loop.reduces:
                guards.append(Guard(each.extent - var(each.variable) - 1, reduces=True))
                each.extent = facts_of(placed.context).simplify(maximum(each.extent, 1))
        return guards


def _needed(guards: list[Guard], placed: Placed, outer: Facts) -> list[Guard]:
    """The guards that do not follow from the extents of the loops, or from an equal guard."""
    needed: dict[Index, Guard] = {}
    # An element is written even if its reduction's loops are empty.
    spatial = (r for r, loop in zip(placed.ranges, placed.nest.loops) if not loop.reduces)
    known = facts_of(spatial, outer), facts_of(placed.ranges, outer)
    for guard in guards:
        facts = known[guard.reduces]
        if not facts.proves(guard.inequality):
            inequality = facts.simplify(guard.inequality)
            needed.setdefault(inequality, guard._replace(inequality=inequality))
    return list(needed.values())


def _merged_count(nest: Nest) -> int:
    """How many of a stage's outer loops are another's."""
    site = nest.site
    merged = site is not None and site.mode == "compute_at_schedule"
    return site.host.position(site.loop) + 1 if site and site.loop and merged else 0
