"""Chooses a reduction's register tile by an analytic model of loads, arithmetic and latency.

Any reduction is treated alike. Its lanes run along a spatial axis, as in a matrix product, or
along a reduction axis, as in a dot product; up to two spatial axes are unrolled beside them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import ceil, inf, log2, prod

from cinn_dialects.dialects import reductions
from cinn_dialects.passes.choices import choose
from cinn_dialects.passes.schedule.auto.nests import Draft
from cinn_dialects.passes.schedule.auto.packing import can_pack, load_cost, pack_share, reuse
from cinn_dialects.passes.schedule.auto.work import Read, Work

# In cycles: one step of an accumulator, and transposing one vector into a copy.
_LATENCY, _TRANSPOSE = 4, 7
_LARGEST_UNROLLED_COST, _LARGEST_UNROLLED_SIZE = 200, 400
# Each row of a tile takes an address register and a way of the first cache.
_MOST_ROWS_OF_ONE_VECTOR, _MOST_ROWS, _MOST_ROWS_BY_ROWS = 12, 8, 6
_MOST_VECTORS, _MOST_CHAINS = 8, 4
_TILES_TO_TRY = 24
# A cheap reduction waits for memory, which serves one long row better than several.
_SEVERAL_STREAMS = 1.25
# The vectors along a tile's lanes, and then its rows along each unrolled axis.
_Sizes = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along `axis`, for `factor` values of each of the unrolled axes."""

    axis: str
    vectors: int
    unrolled: tuple[tuple[str, int], ...]
    # The reads that are copied first, so that they are contiguous along `axis`.
    packed: tuple[Read, ...]
    cycles: float

    def __str__(self) -> str:
        return " x ".join(
            f"{size} {axis}" for axis, size in (*self.unrolled, (self.axis, self.vectors))
        )


def _copies(axes: frozenset[str], sizes: Mapping[str, int]) -> int:
    """How many different values of something that depends on these axes a tile needs."""
    return prod(map(sizes.__getitem__, axes.intersection(sizes)))


def _cuts(axis: str, count: int, size: int) -> list[tuple[tuple[str, int], int]]:
    """Along an axis there are whole tiles, and perhaps a smaller one: each size, and how often."""
    whole, rest = divmod(count, size)
    return [((axis, size), whole), *[((axis, rest), 1)] * bool(rest)]


class _Model:
    """The tiles whose lanes run along one axis, perhaps with all tensors arranged to suit it."""

    def __init__(self, work: Work, axis: str, extents: dict[str, int], is_arranged: bool) -> None:
        self.work, self.axis, self.extents, self.is_arranged = work, axis, extents, is_arranged
        self.along_terms = axis in work.reducing
        self.packed: list[Read] = []
        self.packing = 0.0
        self.loads = [(read, self._load_cost(read) * read.repeats) for read in work.term_reads]
        self.counts = extents | {axis: ceil(extents[axis] / work.lanes)}
        self._steps: dict[_Sizes, float] = {}

    def _load_cost(self, read: Read) -> float:
        work = self.work
        cost = 1 if self.is_arranged else load_cost(read.stride(self.axis), work.lanes)
        if cost == 1 or reuse(work, read) < 2 or not can_pack(work, read, self.axis):
            return cost
        square = any(read.stride(a) == 1 and work.extents[a] >= work.lanes for a in read.axes)
        vectors = work.count(read.axes) * read.repeats / work.lanes
        self.packing += vectors * (_TRANSPOSE if square else cost / 2) * pack_share(work, read)
        self.packed.append(read)
        return 1

    def _shapes(self) -> Iterator[tuple[int, tuple[tuple[str, int], ...]]]:
        work, extents = self.work, self.extents
        # Unrolling an axis pays if some read does not move with it, and so is loaded once.
        reusing = [
            axis
            for axis in reversed(work.spatial)
            if axis != self.axis and extents.get(axis, 1) > 1
            if any(
                axis not in r.axes and r.axes.intersection(work.reducing) for r in work.term_reads
            )
        ]
        choices = [
            axes[::-1]
            for count in range(2 + self.along_terms)
            for axes in combinations(reusing, count)
        ]
        # Rows that share nothing still hide each other's long way across the lanes.
        if self.along_terms and not reusing:
            last = [axis for axis in work.spatial if extents.get(axis, 1) > 1][-1:]
            yield from ((1, ((axis, n),)) for axis in last for n in (2, 4) if n <= extents[axis])
        most = min(
            ceil(extents[self.axis] / work.lanes),
            _MOST_CHAINS if self.along_terms else _MOST_VECTORS,
        )
        # An unknown extent is often a round number, and may be small.
        widths = (
            [n for n in (1, 2, 4) if n <= most]
            if self.axis in work.unbounded
            else range(1, most + 1)
        )
        for axes, vectors in product(choices, widths):
            if vectors > _MOST_CHAINS and not axes:
                continue
            rows = _MOST_ROWS if vectors > 1 else _MOST_ROWS_OF_ONE_VECTOR
            rows = _MOST_ROWS_BY_ROWS if len(axes) > 1 else rows
            for factors in product(*(range(2, min(extents[axis], rows) + 1) for axis in axes)):
                yield vectors, tuple(zip(axes, factors))

    def _fitting(self) -> Iterator[_Sizes]:
        work = self.work
        assert work.nest.reduction is not None
        parts = len(reductions.state_types(work.nest.reduction))
        slides = {axis for axis in work.spatial if work.sliding_axes(self.axis, [axis])}
        spare = 1 + min(ceil(work.term_cost - 1.1) * 3, 10)
        for vectors, unrolled in self._shapes():
            sizes = {self.axis: vectors, **(rows := dict(unrolled))}
            if (held := prod(sizes.values())) > work.target.registers:
                continue
            operands = min(sizes.values()) + spare
            # What a window loads for one row is kept for the next.
            operands += held * (not slides.isdisjoint(rows))
            fits = held * parts + max(operands, 0 if unrolled else 4) <= work.target.registers
            fits &= held * work.term_size <= _LARGEST_UNROLLED_SIZE
            if held == 1 or (fits and self._arithmetic(sizes) <= _LARGEST_UNROLLED_COST):
                yield (self.axis, vectors), *unrolled

    def _tile(self, sizes: _Sizes) -> Tile:
        cycles = self._cycles(dict(sizes)) + self.packing
        return Tile(self.axis, sizes[0][1], sizes[1:], tuple(self.packed), cycles)

    def tiles(self) -> Iterator[Tile]:
        return map(self._tile, self._fitting())

    def best(self) -> Tile:
        """The first of the quickest. Most are ruled out by what they would take with no edges."""
        work, least, tiles = self.work, inf, {}
        outputs = prod(count for axis, count in self.counts.items() if axis in work.spatial)
        terms = prod(count for axis, count in self.counts.items() if axis in work.reducing)
        shapes = list(self._fitting())
        rates = [self._step(sizes) / prod(size for _, size in sizes) for sizes in shapes]
        for n in sorted(range(len(shapes)), key=rates.__getitem__):
            if outputs * (terms * rates[n] + self._finishing) + self.packing > least * 1.001:
                break
            tiles[n] = self._tile(shapes[n])
            least = min(least, tiles[n].cycles)
        return next(tile for _, tile in sorted(tiles.items()) if tile.cycles == least)

    @cached_property
    def _finishing(self) -> float:
        """The cycles from one accumulator to the result."""
        work, cycles = self.work, 1.5 + self.work.result_cost / 2
        if self.along_terms:
            return cycles + log2(work.lanes) * min(work.step_cost, 4) + 1
        if self.is_arranged:
            return cycles + len(work.result_reads) / 2
        later = work.spatial[work.spatial.index(self.axis) + 1 :]
        cycles += work.lanes if work.count(later) > 1 else 0
        return (
            cycles + sum(load_cost(r.stride(self.axis), work.lanes) for r in work.result_reads) / 2
        )

    def _cycles(self, factors: dict[str, int]) -> float:
        work, counts = self.work, self.counts
        others = {axis: count for axis, count in counts.items() if axis not in factors}
        steps = prod(count for axis, count in others.items() if axis in work.reducing)
        tiles = prod(count for axis, count in others.items() if axis in work.spatial)
        cuts = [_cuts(axis, counts[axis], size) for axis, size in factors.items()]
        total = 0.0
        for cut in product(*cuts):
            sizes, times = zip(*cut)
            total += prod(times) * steps * self._step(sizes)
        outputs = prod(counts[axis] for axis in factors if axis in work.spatial)
        merging = (factors[self.axis] - 1) * work.step_cost * self.along_terms
        ragged = sum(counts[a] % size != 0 or a in work.symbolic for a, size in factors.items())
        if self.along_terms and not work.is_contraction:
            waits = prod(ceil(counts[a] / size) for a, size in factors.items() if a != self.axis)
            total += waits * log2(work.lanes) * work.step_cost * _LATENCY
            total *= _SEVERAL_STREAMS if len(factors) > 1 and work.step_cost < 4 else 1
        return tiles * (total + outputs * (self._finishing + merging)) * (1 + 0.002 * ragged)

    def _arithmetic(self, sizes: dict[str, int]) -> float:
        shared = sum(cost * _copies(axes, sizes) for axes, cost in self.work.term_costs.items())
        return shared + self.work.step_cost * prod(sizes.values())

    def _step(self, shape: _Sizes) -> float:
        if known := self._steps.get(shape):
            return known
        sizes, loads, vectors = dict(shape), 0.0, 0
        for read, cost in self.loads:
            loads += (copies := _copies(read.axes, sizes)) * cost
            vectors += copies * (self.axis in read.axes)
        # Vectors come from the second cache at about two thirds of a line in a cycle.
        bottleneck = max(self._arithmetic(sizes) / 2, loads / 2, vectors * 1.5, _LATENCY)
        self._steps[shape] = bottleneck + 0.1 * loads + 0.03 * vectors + 0.2
        return self._steps[shape]


def arranged_cycles(work: Work, axis: str, extents: dict[str, int]) -> float:
    return _Model(work, axis, extents, is_arranged=True).best().cycles


def _models(work: Work, extents: dict[str, int]) -> list[_Model]:
    groups = work.spatial, work.reducing
    axes = [a for group in groups for a in [a for a in group if extents.get(a, 1) > 1][-1:]]
    axes += [a for a in extents if any(read.stride(a) == 1 for read in work.term_reads)]
    if all(extents[axis] < work.lanes for axis in axes):
        axes = list(extents)
    return [_Model(work, axis, extents, is_arranged=False) for axis in dict.fromkeys(axes)]


def quickest_tile(work: Work, extents: dict[str, int]) -> Tile:
    """For loops of these extents."""
    return min((model.best() for model in _models(work, extents)), key=lambda tile: tile.cycles)


def best_tile(draft: Draft) -> Tile:
    work, extents = draft.work, {axis: loop.extent for axis, loop in draft.loops.items()}

    def others() -> Iterator[Tile]:
        """The best few of each form, since the model knows least about how forms compare."""
        tiles = (tile for model in _models(work, extents) for tile in model.tiles())
        ranked = sorted(tiles, key=lambda tile: tile.cycles)
        seen: Counter[object] = Counter()
        for rank, tile in enumerate(ranked):
            seen[form := (tile.axis, *dict(tile.unrolled))] += 1
            if tile.cycles < 4 * ranked[0].cycles and (rank < _TILES_TO_TRY or seen[form] <= 4):
                yield tile

    return choose(work.name, "tile", quickest_tile(work, extents), others)
