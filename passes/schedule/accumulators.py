"""Where a stage's reduction keeps its state, from `cache_write`, `rfactor` and loop kinds."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.schedule.nest import Loop, Nest


@dataclass
class Level:
    """A local tile of state, made just outside the loop at `position`.

    It has an element for each iteration of the spatial loops inside and of the `partial` loops. A
    `fresh` tile starts from the identity and is merged into the state around it; any other goes on
    from that state, so that the order of the terms stays the same.
    """

    position: int
    fresh: bool
    partial: set[Loop] = field(default_factory=set)


def first_reduction(nest: Nest) -> int:
    return next((at for at, loop in enumerate(nest.loops) if loop.reduces), len(nest.loops))


def levels_of(nest: Nest, in_place: bool) -> list[Level]:
    """The tiles, outermost first. With `in_place`, the stage's own storage can hold the state."""
    first = first_reduction(nest)
    levels: dict[int, Level] = {}
    unplaced = [loop for loop in nest.loops if loop.reduces and loop.kind in ("vector", "parallel")]
    for at, partial, op in nest.accumulators:
        if at is None and partial is not None:
            unplaced += nest.descendants(partial)
            continue
        if at is None and not nest.reduction:
            raise ScheduleError(
                f"cache_write needs a loop, because {nest.name} has no reduction",
                location_of(op),
                help=f"{nest.name}.cache_write(loop) keeps what one iteration computes in a tile.",
            )
        position = first if at is None else nest.position(at) + 1
        level = levels.setdefault(position, Level(position, False))
        if partial is not None:
            level.fresh = True
            level.partial.update(
                p for p in nest.descendants(partial) if nest.loops.index(p) >= position
            )
    for loop in unplaced:
        around = [position for position in levels if position <= nest.loops.index(loop)]
        level = levels.setdefault(position := max([*around, first]), Level(position, True))
        level.fresh = True
        level.partial.add(loop)
    ordered = [levels[position] for position in sorted(levels)]
    for outer, inner in pairwise(ordered):
        inner.partial |= {p for p in outer.partial if nest.loops.index(p) >= inner.position}
    return _with_merging_levels(ordered, first, in_place or not nest.reduction)


def _with_merging_levels(levels: list[Level], first: int, in_place: bool) -> list[Level]:
    complete: list[Level] = []
    for level in levels:
        lanes = {loop for loop in level.partial if loop.kind == "vector"}
        kept = complete[-1].partial if complete else set()
        if not complete and level.partial:
            complete.append(Level(level.position, True))
        if lanes and level.partial - lanes - kept and not lanes <= kept:
            # Adding the vectors to each other first leaves only one to reduce across its lanes.
            complete.append(Level(level.position, True, lanes | (kept & level.partial)))
        complete.append(level)
    if not in_place and not (complete and complete[0].position <= first):
        complete.insert(0, Level(first, True))
    return complete
