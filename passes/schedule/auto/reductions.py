"""Builds the loops around a reduction's register tile: cache blocks, packing and threads."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, prod
from typing import NamedTuple

from cinn_dialects.passes.schedule.auto.nests import LONGEST_RUN, Draft, Loop, is_even
from cinn_dialects.passes.schedule.auto.tiles import Tile, best_tile, can_pack
from cinn_dialects.passes.schedule.auto.work import Read
from cinn_dialects.passes.schedule.handles import Stage

# Terms in a block of a contraction, and rows that are streamed side by side when nothing is reused.
_DEEPEST_BLOCK = 512
_STREAMS = 16
_LARGEST_WINDOW = 25


class Copy(NamedTuple):
    """A packed operand, the extent of each of its axes in one run, and whether it has a place."""

    stage: Stage
    read: Read
    extents: dict[int, int]
    placed: bool


def schedule_reduction(draft: Draft, pack_share: float | None = None) -> list[Copy]:
    """With a `pack_share`, the stage runs in blocks of rows, and the caller places the copies."""
    draft.fuse_contiguous(draft.work.reducing)
    tile = choose_tile(draft, pack_share or 1)
    builder = _AlongSpace if tile.axis in draft.work.spatial else _AlongTerms
    return builder(draft, tile, pack_share).build()


def choose_tile(draft: Draft, pack_share: float) -> Tile:
    return best_tile(draft.work, {axis: loop.extent for axis, loop in draft.loops.items()}, pack_share)


class _Builder:
    def __init__(self, draft: Draft, tile: Tile, pack_share: float | None) -> None:
        self.draft, self.tile, self.work, self.stage = draft, tile, draft.work, draft.stage
        self.pack_share = pack_share
        tiled = {tile.axis, *dict(tile.unrolled)}
        self.batch, self.terms = (
            [draft.loops[axis] for axis in axes if axis in draft.loops and axis not in tiled]
            for axes in (self.work.spatial, self.work.reducing)
        )

    def unroll(self, axis: str, factor: int) -> tuple[list[Loop], Loop]:
        outer, inner = self.draft.split(self.draft.loops[axis], factor, "tile row")
        self.stage.unroll(inner.name)
        return outer, inner

    def share_terms(self, loops: list[Loop], tasks: int) -> list[Loop]:
        """Splits the outermost of these loops among the threads, if the results are too few."""
        threads = self.draft.threads
        deep = loops and loops[0].extent >= 4 * threads
        if threads == 1 or not deep or is_even(tasks, threads) or tasks > 4 * threads:
            return []
        shares, loops[0] = self.draft.split_outer(loops[0], threads)
        self.stage.parallel(shares[0].name)
        self.stage.rfactor(shares[0].name, at=None)
        self.draft.threads = 1
        return shares

    def pack(self, read: Read, along: str, width: int | None, at: Loop | None, extents: dict[str, int]) -> Copy:
        """Copies an operand with `along` innermost, in panels of `width`."""
        last = read.dimension(along)
        assert last is not None
        others = [d for d in range(len(read.subscripts)) if d != last]
        deep = [d for d in others if read.subscripts[d].vars.intersection(self.work.reducing)]
        panels = [(last, width)] if width and width < extents[along] else []
        layout = [*(d for d in others if d not in deep), *panels, *deep, last]
        several = any(r.tensor == read.tensor and along not in r.axes for r in self.work.reads)
        plain = layout == list(range(len(layout)))
        copy = self.stage.schedule[read.tensor].cache_read(
            self.stage, () if plain else layout, along if several else None
        )
        if at is not None:
            copy.compute_at(self.stage, at.name)
        sizes = {d: extents[a] for a in read.axes if (d := read.dimension(a)) is not None}
        return Copy(copy, read, sizes if at else {}, at is not None)


class _AlongTerms(_Builder):
    """The lanes run along a reduction axis, and are added to each other at the end."""

    def build(self) -> list[Copy]:
        draft, work, tile = self.draft, self.work, self.tile
        steps, lanes = draft.split(draft.loops[tile.axis], work.lanes, "vector lane")
        vectors: list[Loop] = []
        if tile.vectors > 1 and steps:
            steps, inner = draft.split(steps[0], tile.vectors, "step chain")
            vectors = [inner]
        # The axis with more data behind it goes outside, so that its data is read only once.
        unrolled = sorted(tile.unrolled, key=lambda each: -work.extents[each[0]])
        parts = [self.unroll(axis, factor) for axis, factor in unrolled]
        outer = self.batch + [loop for blocks, _ in parts for loop in blocks]
        terms = self.terms + steps
        shares = self.share_terms(terms, prod(loop.extent for loop in outer))
        terms = draft.keep_accurate(terms)
        draft.reorder([*outer, *shares, *terms, *(inner for _, inner in parts), *vectors, lanes])
        if shares:
            self.stage.rfactor(shares[0].name, at=shares[0].name)
        for loop in vectors:
            self.stage.unroll(loop.name)
            self.stage.rfactor(loop.name)
        self.stage.vectorize(lanes.name)
        draft.parallelize(outer)
        return [self.pack(read, tile.axis, None, None, work.extents) for read in _one_each(tile.packed)]


class _AlongSpace(_Builder):
    """The lanes run along a spatial axis. Blocks of one operand stay in the second-level cache."""

    def build(self) -> list[Copy]:
        draft, work, tile = self.draft, self.work, self.tile
        width = tile.vectors * work.lanes
        column_tiles, columns = draft.split(draft.loops[tile.axis], width, "tile lane")
        row_tiles, rows = [], []
        for axis, factor in tile.unrolled:
            row_tiles, row = self.unroll(axis, factor)
            rows = [row]
        packed = self._worth_packing(width, row_tiles[0].extent if row_tiles else 1)
        streaming = not packed and self._is_streaming(width)

        windows = self._windows()
        terms = self.terms[: len(self.terms) - len(windows)]
        tasks = prod(loop.extent for loop in (*self.batch, *row_tiles))
        row_bytes = draft.loops[tile.axis].extent * work.target.vector_bytes // work.lanes
        wide = not streaming or row_bytes >= 2048 * draft.threads
        shares = self.share_terms(terms, tasks * (column_tiles[0].extent if column_tiles and wide else 1))
        blocks, terms = self._cut_terms(terms, windows, streaming, bool(packed))
        depth = prod(loop.extent for loop in terms)

        row_parts, column_blocks = [], []
        if row_tiles and column_tiles or packed or streaming:
            most = max(work.target.l2 // 2 // (depth * tile.vectors * work.target.vector_bytes), 1)
            row_parts, row_tiles, column_blocks, column_tiles = self._cut_space(
                row_tiles, column_tiles, most if not streaming else max(8192 // width, 1), packed
            )
        outer = [*self.batch, *row_parts, *column_blocks]
        transposed = self._transposed_rows(column_tiles) if row_tiles and self.pack_share is None else []
        row_blocks: list[Loop] = []
        if transposed:
            row_blocks, row_tile = draft.split(row_tiles[0], 16, "block panel")
            row_tiles = [row_tile]
        around = [*outer, *shares, *blocks, *row_blocks, *row_tiles, *column_tiles]
        if self._nests_terms(blocks, streaming):
            around = [*outer, *row_blocks, *row_tiles, *column_tiles, *shares, *blocks]
        draft.reorder([*around, *terms, *rows, columns])
        self.stage.vectorize(columns.name)
        if shares:
            self.stage.rfactor(shares[0].name, at=shares[0].name)
        last_block = [*shares, *blocks][-1:]
        if last_block and work.sums_floats:
            self.stage.rfactor(last_block[0].name, at=around[-1].name)
        else:
            self.stage.cache_write(around[-1].name if last_block else None)

        local = {axis: 1 for axis in work.extents} | {a: work.extents[a] for a in work.reducing}
        if work.reducing and blocks:
            local[work.reducing[0]] = min(depth, local[work.reducing[0]])
        local[tile.axis] = columns.extent * prod(loop.extent for loop in column_tiles)
        for (axis, factor), tiles in zip(tile.unrolled, row_tiles):
            local[axis] = factor * tiles.extent
        at = [*outer, *shares, *blocks][-1:] if self.pack_share is None else []
        reused = any(tile.axis not in r.axes or not r.axes >= self._batch_axes() for r in packed)
        copies = [
            self.pack(read, tile.axis, width, at[0] if at and not reused else None, local if at and not reused else work.extents)
            for read in packed
        ]
        row_at = [*outer, *shares, *blocks, *row_blocks][-1:]
        copies += [self.pack(read, tile.unrolled[0][0], None, row_at[0], local) for read in transposed if row_at]
        if copies or blocks:
            self._parallelize_whole(outer)
        else:
            draft.parallelize(outer if row_parts or column_blocks else around)
        return copies

    def _batch_axes(self) -> set[str]:
        tiled = {self.tile.axis, *dict(self.tile.unrolled)}
        rows = self.work.extents[self.tile.unrolled[0][0]] if self.tile.unrolled else 1
        return set() if rows >= 96 else {a for a in self.work.spatial if a not in tiled and self.work.extents[a] > 1}

    def _parallelize_whole(self, outer: list[Loop]) -> None:
        self.draft.parallelize(outer)

    def _nests_terms(self, blocks: Sequence[Loop], streaming: bool) -> bool:
        """Whether blocks of terms are only there for accuracy, and so belong inside a tile."""
        return not streaming and not self.tile.unrolled and not self.tile.packed

    def _vector_reads(self) -> list[Read]:
        return [read for read in self.work.term_reads if self.tile.axis in read.axes]

    def _row_bytes(self, read: Read) -> int:
        """How far a read jumps from one term to the next."""
        strides = [read.stride(axis) for axis in self.work.reducing if axis in read.axes]
        return abs(strides[-1] or 0) * read.bytes if strides else 0

    def _worth_packing(self, width: int, row_tiles: int) -> list[Read]:
        work, packed = self.work, list(self.tile.packed)
        for read in self._vector_reads():
            shared = all(axis not in read.axes for axis, _ in self.tile.unrolled)
            reuse = row_tiles / (self.pack_share or 1) if self.tile.unrolled else 1
            spread = self._row_bytes(read) > 2 * width * read.bytes
            large = work.count(read.axes.intersection([self.tile.axis, *work.reducing])) * read.bytes > work.target.l1
            if shared and reuse >= 6 and spread and large and can_pack(work, read, self.tile.axis):
                packed.append(read)
        return _one_each(packed)

    def _is_streaming(self, width: int) -> bool:
        """Whether a tile would walk down the columns of a large operand that is read in place."""
        work = self.work
        return any(
            self._row_bytes(read) > width * read.bytes
            and work.count(read.axes.intersection([self.tile.axis, *work.reducing])) * read.bytes > 2 * work.target.l1
            and work.count(work.reducing) > 2 * _STREAMS
            and all(read.dimension(axis) is not None for axis in read.axes)
            for read in self._vector_reads()
        )

    def _windows(self) -> list[Loop]:
        """The short innermost reduction loops, which are unrolled."""
        held = self.tile.vectors * prod(factor for _, factor in self.tile.unrolled)
        windows: list[Loop] = []
        for loop in reversed(self.terms):
            count = loop.extent * prod(each.extent for each in windows)
            if loop.symbolic or count > _LARGEST_WINDOW or count * held * self.work.term_cost > 110:
                break
            self.stage.unroll(loop.name)
            windows.insert(0, loop)
        return windows

    def _cut_terms(
        self, terms: list[Loop], windows: list[Loop], streaming: bool, packs: bool
    ) -> tuple[list[Loop], list[Loop]]:
        """The loops over blocks of terms, and those inside a block."""
        draft, inner = self.draft, list(windows)
        contraction = bool(self.tile.unrolled) or packs
        limit = _STREAMS if streaming else _DEEPEST_BLOCK if contraction else LONGEST_RUN
        if not (streaming or contraction or self.work.sums_floats):
            return [], terms + windows
        while terms:
            room, loop = max(limit // prod(each.extent for each in inner), 1), terms.pop()
            if loop.symbolic or loop.extent > room:
                even = room if loop.symbolic or streaming else ceil(loop.extent / ceil(loop.extent / room))
                blocks, part = draft.split(loop, even, "block term") if room > 1 else ([loop], None)
                inner[:0] = [part] if part else []
                terms += blocks
                break
            inner.insert(0, loop)
        # Like BLAS, a product of unknown depth adds its blocks in one run.
        unknown = contraction and not streaming and any(loop.unbounded for loop in terms)
        return terms if unknown else draft.keep_accurate(terms), inner

    def _cut_space(
        self, row_tiles: list[Loop], column_tiles: list[Loop], most: int, packed: list[Read]
    ) -> tuple[list[Loop], list[Loop], list[Loop], list[Loop]]:
        """Blocks of at most `most` column tiles, and parts of the rows, that threads share evenly."""
        draft, threads = self.draft, self.draft.threads
        batches = prod(loop.extent for loop in self.batch)
        rows, columns = (tiles[0].extent if tiles else 1 for tiles in (row_tiles, column_tiles))
        symbolic = any(loop.symbolic for loop in (*self.batch, *column_tiles))
        width = draft.loops[self.tile.axis].extent / (self.tile.vectors * self.work.lanes)

        def time(choice: tuple[int, int]) -> float:
            parts, size = choice
            tasks = batches * parts * ceil(columns / size)
            busiest = min(ceil(tasks / threads) * min(size, width), batches * parts * width)
            # Each part of the rows packs or streams the block again, and each block reads the rows.
            return busiest * (ceil(rows / parts) + (1.5 if packed else 0.3)) * (1 + 0.03 / size)

        sizes = {min(ceil(columns / count), most) for count in range(1, ceil(columns / most) + threads + 1)}
        choices = [(p, s) for p in range(1, min(threads, rows) + 1) for s in sorted(sizes, reverse=True)]
        parts, size = min(choices, key=time)
        if symbolic:
            parts, size = (threads if rows >= 4 * threads else 1), min(most, max(columns // threads, 1))
        row_parts, column_blocks = [], []
        if row_tiles:
            row_parts, row_tile = draft.split_outer(row_tiles[0], parts)
            row_tiles = [row_tile]
        if column_tiles and size == 1:
            column_blocks, column_tiles = column_tiles, []
        elif column_tiles:
            column_blocks, column_tile = draft.split(column_tiles[0], size, "block panel")
            column_tiles = [column_tile]
        return row_parts, row_tiles, column_blocks, column_tiles

    def _transposed_rows(self, column_tiles: list[Loop]) -> list[Read]:
        """The broadcast operands whose terms lie so far apart that they would thrash the cache."""
        axis = self.tile.unrolled[0][0]
        return _one_each(
            read
            for read in self.work.term_reads
            if self.tile.axis not in read.axes and read.stride(axis) == 1 and self._row_bytes(read) >= 1024
            and column_tiles and can_pack(self.work, read, axis)
        )


def _one_each(reads) -> list[Read]:
    return list({read.tensor: read for read in reads}.values())
