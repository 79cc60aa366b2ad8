"""The box of a tensor that one iteration of a loop needs, or allows, and the storage for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import (
    ZERO,
    Facts,
    Index,
    Span,
    bound,
    maximum,
    minimum,
    span_of,
    var,
)
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.layout import Storage
from cinn_dialects.passes.schedule.placed import Placed
from cinn_dialects.passes.schedule.ranges import Range, extreme, facts_of

CACHE_LINE = 64


def box(placed: Placed, depth: int) -> dict[str, Span]:
    """The values that each axis takes in one iteration of the first `depth` loops."""
    inner = placed.path[depth:]
    fixed = {
        axis for each in placed.ranges[: max(depth - placed.depth, 0)] for axis in each.loop.axes
    }
    for own in placed.nest.loops[: min(len(placed.merged), depth)]:
        fixed |= own.axes
    spans: dict[str, Span] = {}
    for name, extent in placed.nest.axis_extents.items():
        whole = bound(extent, spans, True, Facts())
        assert whole is not None, "placing the stage found this bound"
        spans[name] = Span(ZERO, whole - 1)
        if name in fixed or name in placed.region:
            first, last = [placed.values[name]] * 2 if name in fixed else placed.region[name]
            limits = extreme(first, inner, upper=False), extreme(last, inner, upper=True)
            if limits[0] is not None and limits[1] is not None:
                spans[name] = Span(limits[0], limits[1])
    return spans


def footprint(readers: Iterable[Placed], tensor: str, depth: int) -> list[Span | None]:
    """The box of a tensor that some stages read, with None for an axis that has no known limits."""
    reaches: list[list[Span | None]] = []
    for reader in readers:
        axes = box(reader, depth)
        for read in reader.nest.stage.reads:
            if read.tensor.data == tensor:
                reaches.append(_reach(read, axes, reader))
    union: list[Span | None] = []
    for spans in zip(*reaches):
        known = [span for span in spans if span is not None]
        firsts, lasts = zip(*known) if len(known) == len(spans) else ((), ())
        union.append(Span(minimum(*firsts), maximum(*lasts)) if firsts else None)
    return union


def _reach(read: compute.ReadOp, axes: dict[str, Span], reader: Placed) -> list[Span | None]:
    own = reader.nest.reduction is not None and reader.nest.reduction.is_ancestor(read)
    spans = {name: span for name, span in axes.items() if own or name in reader.region}
    unknown: set[str] = set()
    for name, _, stop, is_data in surroundings(read).variables:
        if name not in spans:
            limited = stop is not None and not is_data and not stop.vars & unknown
            largest = bound(stop, spans, True, Facts()) if stop is not None and limited else None
            if largest is None:
                unknown.add(name)
            else:
                spans[name] = Span(ZERO, largest - 1)
    return [None if s.vars & unknown else span_of(s, spans, Facts()) for s in read.subscripts.data]


def carried_axes(stage: compute.StageOp) -> set[str]:
    """The axes along which a recurrence reads other elements of itself."""
    return {
        name
        for read in stage.reads
        if read.tensor == stage.tensor
        for name, subscript in zip(stage.inner_variables(), read.subscripts.data)
        if subscript != var(name)
    }


def needed(placed: Placed, readers: Sequence[Placed]) -> dict[str, Span]:
    """The region that a stage must compute for the readers inside its loop."""
    region, facts = dict(placed.region), facts_of(placed.context)
    carried = carried_axes(placed.nest.stage)
    looping = {each.variable for each in placed.context}
    for (name, whole), span in zip(
        placed.region.items(), footprint(readers, placed.name, placed.depth)
    ):
        if span is None or name in carried:
            continue
        first, last = map(facts.simplify, span)
        if not first.vars & looping:
            first = facts.simplify(maximum(first, 0))
        if not (first.vars | last.vars) & looping:
            last = facts.simplify(minimum(last, whole.last))
        if not facts.proves(last - first - whole.last):
            region[name] = Span(first, last)
    return region


def allowed(placed: Placed, producer: Placed) -> dict[str, Span]:
    """The region of a consumer that reads what its producer has just computed."""
    computed = list(box(producer, placed.depth).values())
    reads = [read for read in placed.nest.stage.reads if read.tensor.data == producer.name]
    region, carried = dict(placed.region), carried_axes(placed.nest.stage)
    for axis, (span, extent) in enumerate(zip(computed, producer.nest.stage.shape)):
        for name in (name for name in placed.region if name not in carried):
            subscripts = [read.subscripts.data[axis] for read in reads]
            stride = subscripts[0].stride(name) if subscripts else None
            step = max((stride and stride.value) or 1, 1)
            offsets = [(subscript - var(name) * step).value for subscript in subscripts]
            known = [offset for offset in offsets if offset is not None]
            if len(known) == len(offsets) and span != (ZERO, extent - 1):
                first, last = span.first - max(known), span.last - max(known)
                region[name] = Span(first.ceildiv(step), last // step)
    return region


def capacity(extent: Index, context: Sequence[Range]) -> Index | None:
    """The most that an extent may be, in terms of sizes alone."""
    looping = {each.variable for each in context}
    if not extent.vars & looping:
        return extent
    largest = facts_of(context).largest(extent)
    return extreme(extent, context, upper=True) if largest is None else Index.of(max(largest, 0))


def storage_for(placed: Placed) -> Storage:
    origin, extents = [], []
    looping = {each.variable for each in placed.context}
    for (first, last), whole in zip(placed.region.values(), placed.nest.stage.shape):
        extent: Index | None = last - first + 1
        if extent is not None and extent.vars & looping:
            largest = facts_of(placed.context).largest(extent)
            extent = None if largest is None else Index.of(largest)
        smaller = extent is not None and not Facts().proves(extent - whole)
        origin.append(first if smaller else ZERO)
        extents.append(Facts().simplify(maximum(extent, 0)) if smaller and extent else whole)
    placed.storage_depth = placed.depth
    return Storage(placed.name, origin, extents, placed.nest.layout)


def slide(placed: Placed) -> dict[str, Index]:
    """Turns a stage's storage into a rolling window, and gives where its new elements start.

    The window rolls along the loop at which the stage is computed, and starts again with each run
    of that loop. A region that does not move steadily along one axis is computed anew each time.
    """
    site, loop = placed.nest.storage_site, placed.context[-1]
    assert site is not None
    owner = placed.host
    while owner is not None and owner.nest is not site.host:
        owner = owner.host
    depth = owner.depth + (site.host.position(site.loop) + 1 if site.loop else 0) if owner else None
    if depth is None or depth > placed.depth:
        around = ", ".join(each.loop.name for each in placed.context)
        raise ScheduleError(
            f"{placed.name} must be stored at or outside the loop at which it is computed",
            location_of(site.op),
            help=f"the loops around it are {around}.",
        )
    if depth == placed.depth:
        return {}
    if not loop.ordered:
        along = loop.loop.name
        raise ScheduleError(
            f"cannot roll a window of {placed.name} along the {loop.loop.kind} loop {along}",
            location_of(site.op),
            witness=f"Iteration 1 of {along} would use what iteration 0 has yet to compute.",
            help=f"split {along} into strips, and store {placed.name} at the loop over them.",
        )
    moving = [
        (axis, name, span)
        for axis, (name, span) in enumerate(placed.region.items())
        if loop.variable in span.first.vars | span.last.vars
    ]
    if len(moving) != 1:
        return {}
    axis, name, span = moving[0]
    step, window = span.first.stride(loop.variable), span.extent.value
    if step is None or window is None or not 0 < (step.value or 0) < window:
        return {}
    placed.storage.windows[axis] = window
    placed.storage_depth = placed.depth - 1
    *outer, last = placed.storage.extents
    if [at for at, extent in enumerate(outer) if extent != 1] == [axis]:
        # Each row of the window starts a cache line.
        line = CACHE_LINE // placed.nest.stage.dtype.bytes
        placed.storage.extents = [*outer, last.ceildiv(line) * line]
    # The first iteration computes the whole window, and each later one its last `step` elements.
    later = (var(loop.variable) - loop.start) * window
    return {name: span.first + minimum(window - step, later)}
