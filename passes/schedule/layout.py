"""Where a tensor's elements are stored: the part that is kept, a rolling window, and a layout."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ScheduleError


def check_layout(layout: Sequence[Any], tensor: str, rank: int) -> None:
    done: list[int] = []
    for item in layout:
        axis, factor = item if isinstance(item, tuple) else (item, 1)
        if axis in done or axis not in range(rank) or not 0 < factor < 1 << 31:
            break
        done += [] if isinstance(item, tuple) else [axis]
    else:
        if len(done) == rank:
            return
    raise ScheduleError(
        f"this is not a layout of {tensor}, whose rank is {rank}",
        help="list each axis once by its number; [axis, n] before it stores it in blocks of n,"
        " as in [[1, 64], 0, 1].",
    )


@dataclass
class Storage:
    """The buffer that holds the box of a tensor that starts at `origin` and has these extents."""

    buffer: str
    origin: Sequence[Index]
    extents: Sequence[Index]
    layout: Sequence[Any] = ()
    # The axes along which only the latest few elements are kept, and how many.
    windows: dict[int, int] = field(default_factory=dict)

    def subscripts(self, element: Sequence[Index]) -> list[Index]:
        local = [
            index % self.windows[axis] if axis in self.windows else index - first
            for axis, (index, first) in enumerate(zip(element, self.origin))
        ]
        subscripts = []
        for item in self.layout or range(len(local)):
            if isinstance(item, tuple):
                subscripts.append(local[item[0]] // item[1])
                local[item[0]] %= item[1]
            else:
                subscripts.append(local[item])
        return subscripts

    @property
    def shape(self) -> list[Index]:
        extents = [Index.of(self.windows.get(axis, e)) for axis, e in enumerate(self.extents)]
        shape = []
        for item in self.layout or range(len(extents)):
            if isinstance(item, tuple):
                shape.append(extents[item[0]].ceildiv(item[1]))
                extents[item[0]] = Index.of(item[1])
            else:
                shape.append(extents[item])
        return shape
