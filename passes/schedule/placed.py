"""A stage with its place in the finished loop tree."""

from __future__ import annotations

from dataclasses import dataclass, field

from cinn_dialects.dialects.index import Index, Span
from cinn_dialects.passes.schedule.accumulators import Level
from cinn_dialects.passes.schedule.formula import Formula
from cinn_dialects.passes.schedule.layout import Storage
from cinn_dialects.passes.schedule.nest import Guard, Nest
from cinn_dialects.passes.schedule.ranges import Range


@dataclass(eq=False)
class Placed:
    nest: Nest
    formula: Formula
    # The box that one run of its loops computes, before it is cut to the tensor's shape.
    region: dict[str, Span]
    storage: Storage

    # The stage that owns the loop that this one is in, and all the loops around it.
    host: Placed | None = None
    context: list[Range] = field(default_factory=list)
    # Its own loops, of which the first ones may be another stage's.
    ranges: list[Range] = field(default_factory=list)
    merged: list[Range] = field(default_factory=list)
    # What must hold for it to run at all, and what no loop of its reduction could test.
    entry: list[Index] = field(default_factory=list)
    term_guards: list[Index] = field(default_factory=list)

    # Each axis: how many values it takes here, and its value in terms of the loops.
    extents: dict[str, Index] = field(default_factory=dict)
    values: dict[str, Index] = field(default_factory=dict)
    guards: list[Guard] = field(default_factory=list)

    # The consumers that its region was inferred from.
    readers: list[Placed] = field(default_factory=list)
    # Whether its storage holds only the region, and how many loops are around that storage.
    local: bool = False
    storage_depth: int = 0

    levels: list[Level] = field(default_factory=list)
    # The position of the first loop inside which its elements are unfinished.
    opens: int = 0
    # Whether the first level also starts and finishes the reduction, on its first and last visit.
    resumes: bool = False

    @property
    def name(self) -> str:
        return self.nest.name

    @property
    def depth(self) -> int:
        return len(self.context)

    @property
    def path(self) -> list[Range]:
        return self.context + self.ranges

    @property
    def parent(self) -> Range | None:
        """The loop in whose body it stands."""
        around = self.context + self.merged
        return around[-1] if around else None

    @property
    def element(self) -> tuple[Index, ...]:
        return tuple(self.values[name] for name in self.nest.stage.inner_variables())
