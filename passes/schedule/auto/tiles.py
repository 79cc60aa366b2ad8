"""Chooses a reduction's register tile by an analytic model of loads, arithmetic and latency.

Any reduction is treated alike. Its lanes run along a spatial axis, as in a matrix product, or
along a reduction axis, as in a dot product; up to two spatial axes are unrolled beside them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from math import ceil, log2, prod

from cinn_dialects.dialects import reductions
from cinn_dialects.passes.schedule.auto.nests import Draft
from cinn_dialects.passes.schedule.auto.packing import can_pack, load_cost, pack_share, reuse
from cinn_dialects.passes.schedule.auto.work import Read, Work

_LATENCY = 4
# Cycles to pack one vector that is contiguous, and one that must be transposed.
_COPY, _TRANSPOSE = 2.5, 7
_LARGEST_UNROLLED_COST = 200
# Each row of a tile takes an address register and a way of the first cache.
_MOST_ROWS = (12, 8)


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along `axis`, for `factor` values of each of the unrolled axes."""

    axis: str
    vectors: int
    unrolled: tuple[tuple[str, int], ...]
    # The reads that are copied first, so that they are contiguous along `axis`.
    packed: tuple[Read, ...]
    cycles: float


class _Model:
    def __init__(self, work: Work, axis: str, extents: dict[str, int]) -> None:
        self.work = work
        self.axis = axis
        self.extents = extents
        self.lanes = work.lanes
        self.packed: list[Read] = []
        self.packing = 0.0
        self.loads: list[tuple[Read, float]] = []
        for read in work.term_reads:
            cost = load_cost(read.stride(axis), self.lanes)
            if cost > 1 and reuse(work, read) >= 2 and can_pack(work, read, axis):
                square = any(
                    read.stride(each) == 1 and work.extents[each] >= self.lanes
                    for each in read.axes
                )
                vectors = work.count(read.axes) * read.repeats / self.lanes
                self.packing += (
                    vectors * (_TRANSPOSE if square else cost / 2) * pack_share(work, read)
                )
                self.packed.append(read)
                cost = 1
            self.loads.append((read, cost * read.repeats))
        spatial = axis in work.spatial
        strided_store = spatial and any(
            work.extents[a] > 1 for a in work.spatial[work.spatial.index(axis) + 1 :]
        )
        self.finishing = 1.5 + work.result_cost / 2 + strided_store * self.lanes
        if spatial:
            self.finishing += (
                sum(load_cost(r.stride(axis), self.lanes) for r in work.result_reads) / 2
            )
        self.across = 0 if spatial else log2(self.lanes) * min(work.term_cost, 4) + 1

    def tiles(self) -> Iterator[Tile]:
        work = self.work
        assert work.nest.reduction is not None
        parts = len(reductions.state_types(work.nest.reduction))
        # Unrolling an axis pays if some read does not move with it, and so is loaded once.
        reusing = [
            axis
            for axis in work.spatial
            if axis != self.axis
            and self.extents.get(axis, 1) > 1
            and any(
                axis not in r.axes and r.axes.intersection(work.reducing) for r in work.term_reads
            )
        ]
        choices = [(), *((a,) for a in reusing)]
        if self.axis in work.reducing:
            choices += [
                (a, b)
                for a in reusing
                for b in reusing
                if work.spatial.index(a) < work.spatial.index(b)
            ]
        most = min(
            ceil(self.extents[self.axis] / self.lanes), 4 if self.axis in work.reducing else 8
        )
        for axes, vectors in product(choices, range(1, most + 1)):
            for factors in product(
                *(
                    range(2, min(self.extents[a], 6 if axes[1:] else _MOST_ROWS[vectors > 1]) + 1)
                    for a in axes
                )
            ):
                held = vectors * prod(factors)
                spare = (
                    min(vectors, *factors, 99) + 1 + (work.term_cost > 1.1) * 3 if factors else 4
                )
                if held * parts + spare <= work.target.registers and (
                    held == 1 or held * work.term_cost <= _LARGEST_UNROLLED_COST
                ):
                    unrolled = tuple(zip(axes, factors))
                    cycles = self._cycles({self.axis: vectors, **dict(unrolled)}) + self.packing
                    yield Tile(self.axis, vectors, unrolled, tuple(self.packed), cycles)

    def _cycles(self, factors: dict[str, int]) -> float:
        work, counts = self.work, dict(self.extents)
        counts[self.axis] = ceil(counts[self.axis] / self.lanes)
        others = {axis: count for axis, count in counts.items() if axis not in factors}
        steps = prod(count for axis, count in others.items() if axis in work.reducing)
        tiles = prod(count for axis, count in others.items() if axis in work.spatial)
        # Along each axis there are whole tiles, and perhaps a smaller one.
        cuts = [
            [(factor, counts[axis] // factor), (counts[axis] % factor, 1)]
            for axis, factor in factors.items()
        ]
        total = 0.0
        for cut in product(*cuts):
            sizes = {axis: size for axis, (size, _) in zip(factors, cut)}
            if held := prod(sizes.values()):
                total += prod(times for _, times in cut) * steps * self._step(sizes, held)
        outputs = prod(counts[axis] for axis in factors if axis in work.spatial)
        merging = self.across + (factors[self.axis] - 1) * (self.axis in work.reducing)
        ragged = sum(counts[a] % f != 0 or a in work.symbolic for a, f in factors.items())
        return tiles * (total + outputs * (self.finishing + merging)) * (1 + 0.004 * ragged)

    def _step(self, sizes: dict[str, int], held: int) -> float:
        loads = streamed = 0.0
        for read, cost in self.loads:
            count = prod(size for axis, size in sizes.items() if axis in read.axes)
            loads += count * cost
            streamed += count * (self.axis in read.axes)
        arithmetic = held * self.work.term_cost / 2
        # Vectors come from the second-level cache at about half a line in a cycle.
        return (
            max(arithmetic, loads / 2, streamed * 1.5, _LATENCY)
            + 0.06 * loads
            + 0.05 * streamed
            + 0.2
        )


def best_tile(draft: Draft) -> Tile:
    work, extents = draft.work, {axis: loop.extent for axis, loop in draft.loops.items()}
    contiguous = [a for a in extents if any(read.stride(a) == 1 for read in work.term_reads)]
    last = [
        [a for a in extents if a in group and extents[a] > 1][-1:]
        for group in (work.spatial, work.reducing)
    ]
    axes = list(dict.fromkeys([*last[0], *last[1], *contiguous]))
    if not axes or all(extents[axis] < work.lanes for axis in axes):
        axes = list(extents)
    tiles = (tile for axis in axes for tile in _Model(work, axis, extents).tiles())
    return min(tiles, key=lambda tile: tile.cycles)
