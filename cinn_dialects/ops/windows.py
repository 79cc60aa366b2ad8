"""The geometry that convolutions and pooling share: windows that slide over padded images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from cinn_dialects.dialects.index import Index, maximum
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import as_expr, select
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops.shapes import Ints, Size, for_each_axis, literal, require, stage

# One number, one for each axis, or a `[before, after]` for each. `same` gives ceil(in / stride)
# windows, with the odd cell at the end; `same_lower` has it at the start.
Padding = Ints | Sequence[Sequence[Size]] | Literal["same", "same_lower"]


class Window(NamedTuple):
    """Along one axis of an image."""

    extent: Index
    size: Index
    stride: int
    dilation: int
    before: Index
    after: Index

    @property
    def reach(self) -> Index:
        return (self.size - 1) * self.dilation + 1

    @property
    def room(self) -> Index:
        """How far the window can slide."""
        return self.before + self.extent + self.after - self.reach

    @property
    def positions(self) -> Index:
        return self.room // self.stride + 1

    def cell(self, position: Any, offset: Any) -> Any:
        """In the padded image."""
        return position * self.stride + offset * self.dilation


def paddings(padding: Padding, rank: int) -> list[tuple[Index, Index]]:
    given: Any = [padding] * rank if isinstance(padding, int) else padding
    pairs = [tuple(map(Index.of, (p, p) if isinstance(p, int) else p)) for p in given]
    if len(pairs) != rank or any(len(p) != 2 or min(e.value or 0 for e in p) < 0 for p in pairs):
        raise ShapeError(
            f"padding needs a number or a pair, none negative, for each of {rank} axes"
        )
    return [(before, after) for before, after in pairs]


def windows(
    extents: Sequence[Index], sizes: Sequence[Size], stride: Ints, dilation: Ints, padding: Padding
) -> list[Window]:
    rank = len(extents)
    steps = for_each_axis(stride, rank, "stride", 1), for_each_axis(dilation, rank, "dilation", 1)
    pads = paddings(0 if isinstance(padding, str) else padding, rank)
    found = []
    for extent, size, step, gap, pad in zip(extents, sizes, *steps, pads, strict=True):
        require(size - 1, "a window cannot be empty")
        window = Window(extent, Index.of(size), step, gap, *pad)
        if isinstance(padding, str):
            last = extent - 1 - (extent - 1) % step
            total = maximum(last + window.reach - extent, 0)
            before = total // 2 if padding == "same" else total - total // 2
            window = window._replace(before=before, after=total - before)
        found.append(window)
    return found


def counts(axes: Sequence[Window]) -> list[Index]:
    for each in axes:
        require(each.room, f"a window of {each.reach} does not fit in an extent of {each.extent}")
    return [each.positions for each in axes]


def padded(x: Tensor, pads: Sequence[tuple[Size, Size]], value: Any = 0) -> Tensor:
    """A border around the last axes of a tensor."""
    if all(before == after == 0 for before, after in pads):
        return x
    pads = [(0, 0)] * (x.ndim - len(pads)) + list(pads)

    def element(*at: Any) -> Any:
        inside = as_expr(True)
        for index, extent, (before, after) in zip(at, x.extents, pads):
            for needed, test in ((before, index >= before), (after, index < extent + before)):
                inside = (
                    inside if needed == 0 else test if inside.kind == "literal" else inside & test
                )
        return select(inside, x[tuple(i - p[0] for i, p in zip(at, pads))], literal(value, x))

    return stage([extent + b + a for extent, (b, a) in zip(x.extents, pads)], element, "padded")
