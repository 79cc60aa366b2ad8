"""The loops of a placed stage, and their bounds once its guards are folded into them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from cinn_dialects.dialects.index import ZERO, Facts, Index, Span, bound, maximum, minimum, solve
from cinn_dialects.passes.schedule.nest import Guard, Loop


@dataclass(eq=False)
class Range:
    """A loop with its variable. It runs over the part of `[0, extent)` from `start` to `stop`."""

    loop: Loop
    variable: str
    extent: Index
    start: Index = ZERO
    stop: Index = ZERO
    # What bounds cannot say. Stages that are placed at this loop run whether these hold or not.
    conditions: list[Index] = field(default_factory=list)
    peeled: bool = False

    @property
    def ordered(self) -> bool:
        return self.loop.kind in ("serial", "unroll")

    def whole(self) -> Range:
        return replace(self, start=ZERO, stop=self.extent, conditions=[])


def extreme(index: Index, ranges: Sequence[Range], upper: bool) -> Index | None:
    """A limit on an index while some nested loops run over their whole extents."""
    for each in reversed(ranges):
        if each.variable in index.vars:
            limit = bound(index, {each.variable: Span(ZERO, each.extent - 1)}, upper, Facts())
            if limit is None:
                return None
            index = limit
    return index


def facts_of(ranges: Iterable[Range], facts: Facts | None = None) -> Facts:
    facts = facts or Facts()
    for each in ranges:
        facts = facts.declaring(each.variable, ZERO, each.extent)
    return facts


def tighten(
    ranges: Sequence[Range], guards: Iterable[Guard], fixed: int = 0, reducing_from: int = 0
) -> tuple[list[Index], list[Index]]:
    """Sets the bounds and conditions of some nested loops so that the guards hold inside.

    The first `fixed` loops keep their whole extents, and so do those before `reducing_from` as far
    as the guards of a reduction go. Gives the conditions outside all of the loops, and inside all.
    """
    outside: list[Index] = []
    inside: list[Index] = []
    for each in ranges:
        each.start, each.stop, each.conditions = ZERO, each.extent, []
    for inequality, reduces, padded in guards:
        first = max(fixed, reducing_from if reduces else 0)
        using = [at for at, each in enumerate(ranges) if each.variable in inequality.vars]
        enforced = False
        for at in (at for at in using if at >= first and ranges[at].loop not in padded):
            each, at_best = ranges[at], extreme(inequality, ranges[at + 1 :], upper=True)
            start, stop = (None, None) if at_best is None else solve(at_best, each.variable)
            each.start = each.start if start is None else maximum(each.start, start)
            each.stop = each.stop if stop is None else minimum(each.stop, stop)
            enforced = at == using[-1] and (start, stop) != (None, None)
        if not enforced and not padded:
            # A reduction's guard skips terms, but never the start or the finish around them.
            at = max([*using, fixed - 1, *([reducing_from] if reduces else [])])
            place = outside if at < 0 else inside if at >= len(ranges) else ranges[at].conditions
            place.append(inequality)
    return outside, inside
