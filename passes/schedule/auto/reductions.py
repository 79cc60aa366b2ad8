"""Builds the loops around a reduction's register tile: cache blocks, packing and threads."""

from __future__ import annotations

from itertools import groupby
from math import ceil

from cinn_dialects.passes.choices import choose, how_many, whether
from cinn_dialects.passes.schedule.auto.nests import LONGEST_RUN, Draft, Loop, is_even, iterations
from cinn_dialects.passes.schedule.auto.packing import (
    Copy,
    can_pack,
    one_for_each_tensor,
    pack,
    pack_share,
)
from cinn_dialects.passes.schedule.auto.tiles import Tile, best_tile
from cinn_dialects.passes.schedule.auto.work import Read
from cinn_dialects.passes.schedule.regions import CACHE_LINE

# Terms in a block of a contraction, and rows that are streamed side by side if little is reused.
_DEEPEST_BLOCK = 1024
_STREAMS = 16
# The bytes of each row that a stream covers at once.
_LONGEST_STREAM = 32 << 10
_SMALL_RESULT = 16 << 10
_LARGEST_WINDOW = 25
_LARGEST_WINDOW_COST = 110
_CHEAP_TERM = 4
# A copy pays once this many tiles read it.
_TILES_TO_PACK = 6
_ROW_TILES_IN_A_COPY = 16
_SYMBOLIC_PANELS = 4
# Fetching an element from another core takes as long as this many multiply-adds.
_CROSSING = 19
# Fused columns cannot be packed, so they must fill the lanes better by this factor.
_FULLER = 1.1


def schedule_reduction(draft: Draft) -> list[Copy]:
    """Gives the copies that it made, which still need loops, and in a group a place."""
    fuse_steady_axes(draft)
    tile = best_tile(draft)
    return (_AlongSpace if tile.axis in draft.work.spatial else _AlongTerms)(draft, tile).build()


def fuse_steady_axes(draft: Draft) -> None:
    """The terms, and a contraction's rows: with more in one loop, fewer tiles are short."""
    work = draft.work
    draft.fuse_contiguous(work.reducing)
    if work.spatial and not any(map(work.shared_operands, work.spatial)):
        # Short rows that follow each other fill whole vectors together.
        last = work.spatial[-1]
        moving = [read for read in work.term_reads if read.axes.intersection(work.spatial)]
        plain = all(read.stride(last) == 1 for read in moving)
        if plain and work.extents[last] % work.lanes and work.symbolic.isdisjoint(work.spatial):
            return draft.fuse_contiguous([axis for axis in work.spatial if axis in draft.loops])
    _fuse_columns(draft)
    rows = [a for a in work.spatial[:-1] if a in draft.loops and work.shared_operands(a)]
    for axis in work.spatial[:-1]:
        if axis in work.symbolic or any(read.stride(axis) == 1 for read in work.reads):
            return
    for _, run in groupby(work.spatial, rows.__contains__):
        if (axes := list(run))[0] in rows:
            draft.fuse_contiguous(axes)


def _fuse_columns(draft: Draft) -> None:
    """The last axes of a contraction, if together they leave fewer lanes empty."""
    work = draft.work
    run = [axis for axis in work.spatial[-1:] if axis in draft.loops]
    for axis in reversed(work.spatial[:-1]):
        if not run or axis not in draft.loops or not work.is_contiguous(axis, run[0]):
            break
        run.insert(0, axis)
    if len(run) < 2 or work.symbolic.intersection(run) or work.count(run[:-1]) == 1:
        return
    apart, together = (ceil(n / work.lanes) / n for n in (work.extents[run[-1]], work.count(run)))
    steady = all(read.stride(run[-1]) in (0, 1) for read in work.reads)
    if whether(work.name, "columns", apart > _FULLER * together, steady):
        draft.fuse_contiguous(run)
        work.fused_lanes.add(run[-1])


class _Builder:
    def __init__(self, draft: Draft, tile: Tile) -> None:
        self.draft, self.tile, self.work, self.stage = draft, tile, draft.work, draft.stage
        tiled = {tile.axis, *dict(tile.unrolled)}
        self.batch, self.terms = (
            [draft.loops[axis] for axis in axes if axis in draft.loops and axis not in tiled]
            for axes in (self.work.spatial, self.work.reducing)
        )
        self.batch = draft.ordered(self.batch, "batches")
        self.sliding = self.work.sliding_axes(tile.axis, dict(tile.unrolled))
        # The first of equal terms wins an arg-max, so only their own order will do.
        if self.work.nest.reduction and not self.work.nest.reduction.kind.data.startswith("arg"):
            self.terms.sort(key=lambda loop: loop.axis in self.sliding)
            self.terms = draft.ordered(self.terms, "order")

    def unroll_step(self, terms: list[Loop]) -> list[Loop]:
        """Takes several terms in each iteration of the innermost loop, where that saves work."""
        if not terms or terms[-1].symbolic or self.work.nest.find(terms[-1].name).kind != "serial":
            return terms
        factors = [n for n in (2, 4) if 2 * n <= terms[-1].extent]
        # Beside one cheap vector of results, counting the terms is much of the work.
        is_lone = self.tile.vectors == 1 and not self.tile.unrolled
        is_lone &= self.tile.axis in self.work.spatial and self.work.term_cost <= _CHEAP_TERM
        usual = factors[0] if factors and (is_lone or terms[-1].axis in self.sliding) else 1
        if (factor := choose(self.work.name, "steps", usual, lambda: (1, *factors))) == 1:
            return terms
        outer, inner = self.draft.split(terms[-1], factor, "steps step")
        self.stage.unroll(inner.name)
        return [*terms[:-1], *outer, inner]

    def unroll(self, loop: Loop, factor: int) -> tuple[list[Loop], Loop]:
        outer, inner = self.draft.split(loop, factor, "tile row")
        self.stage.unroll(inner.name)
        return outer, inner

    def share_terms(self, loops: list[Loop], tasks: int) -> list[Loop]:
        """Splits the outermost of these loops among the threads, if the results are too few."""
        threads = self.draft.threads
        deep = loops and loops[0].extent >= 4 * threads
        few = not is_even(tasks, threads) and tasks <= 4 * threads
        if not whether(self.work.name, "share_terms", few, threads > 1 and bool(deep)):
            return []
        shares, loops[0] = self.draft.split_outer(loops[0], threads)
        self.stage.parallel(shares[0].name)
        self.draft.threads = 1
        return shares


class _AlongTerms(_Builder):
    """The lanes run along a reduction axis, and are combined with each other at the end."""

    def build(self) -> list[Copy]:
        draft, work, tile = self.draft, self.work, self.tile
        steps, lanes = draft.split(draft.loops[tile.axis], work.lanes, "vector lane")
        chains: list[Loop] = []
        if tile.vectors > 1 and steps:
            steps, chain = draft.split(steps[0], tile.vectors, "step chain")
            chains = [chain]
        # The longer axis goes outside, so that the larger operand is read only once.
        unrolled = sorted(tile.unrolled, key=lambda each: -work.extents[each[0]])
        parts = [self.unroll(draft.loops[axis], factor) for axis, factor in unrolled]
        outer = self.batch + [loop for tiles, _ in parts for loop in tiles]
        terms = self.terms + steps
        shares = self.share_terms(terms, iterations(outer))
        terms = self.unroll_step(draft.keep_accurate(terms))
        draft.reorder([*outer, *shares, *terms, *(row for _, row in parts), *chains, lanes])
        for loop in shares:
            self.stage.rfactor(loop.name, at=loop.name)
        for loop in chains:
            self.stage.unroll(loop.name)
            self.stage.rfactor(loop.name)
        self.stage.vectorize(lanes.name)
        draft.parallelize(outer)
        return [pack(draft, read, tile.axis) for read in one_for_each_tensor(tile.packed)]


class _AlongSpace(_Builder):
    """The lanes run along a spatial axis, whose values are the tile's columns.

    From the outside in: batches, parts of the rows, blocks of columns, blocks of terms, row tiles,
    column tiles, terms. One block of the operand along the columns stays in the second cache.
    """

    def __init__(self, draft: Draft, tile: Tile) -> None:
        super().__init__(draft, tile)
        self.width = tile.vectors * self.work.lanes
        self.column_tiles, self.columns = draft.split(
            draft.loops[tile.axis], self.width, "tile lane"
        )
        self.row_tiles: list[Loop] = []
        self.rows: list[Loop] = []
        # These only stand for the loops that `_cut_rows` makes, once the threads' parts are known.
        for axis, factor in tile.unrolled:
            self.row_tiles, row = draft.pieces(draft.loops[axis], factor)
            self.rows = [row]
        along = [read for read in self.work.term_reads if tile.axis in read.axes]
        self.packed = one_for_each_tensor([*tile.packed, *filter(self._is_worth_packing, along)])
        self.streaming = not self.packed and any(map(self._is_streamed, along))
        self.streaming = whether(self.work.name, "stream", True, self.streaming)
        self.contraction = bool(self.rows or self.packed)
        if self.rows and not self.packed and not self.streaming:
            self._adopt_batches(along)

    def _adopt_batches(self, along: list[Read]) -> None:
        """An axis that only one side of a product moves with is more of its rows or its columns."""
        columns = [read for read in along if self.rows[0].axis not in read.axes]
        rows = [read for read in self.work.term_reads if read not in along]
        if not columns or not rows or len(columns) < len(along):
            return
        for loop in reversed(list(self.batch)):
            moves = [any(loop.axis in read.axes for read in side) for side in (rows, columns)]
            if moves[0] != moves[1] and loop.extent > 1:
                self.batch.remove(loop)
                (self.row_tiles if moves[0] else self.column_tiles).insert(0, loop)

    def build(self) -> list[Copy]:
        draft, work = self.draft, self.work
        windows = self._unroll_windows()
        row_bytes = draft.loops[self.tile.axis].extent * work.target.vector_bytes // work.lanes
        # A thread streams best from whole rows, if a result of its own is cheap to merge.
        cheap = row_bytes * iterations([*self.row_tiles, *self.rows]) <= _SMALL_RESULT
        wide = not self.streaming or not cheap
        tasks = iterations([*self.batch, *self.row_tiles, *(self.column_tiles if wide else ())])
        shares = self.share_terms(self.terms, 1 if self._is_deep() else tasks)
        blocks, terms = self._cut_terms(windows)
        blocked = self.contraction or self.streaming
        outer = self.batch + (self._cut_space(iterations(terms)) if blocked else [])
        transposed = one_for_each_tensor(filter(self._thrashes, work.term_reads))
        row_blocks: list[Loop] = []
        if transposed:
            row_blocks, panel = draft.split(self.row_tiles[-1], _ROW_TILES_IN_A_COPY, "block panel")
            row_blocks, self.row_tiles = [*self.row_tiles[:-1], *row_blocks], [panel]
        tiles, visits = [*row_blocks, *self.row_tiles, *self.column_tiles], shares + blocks
        both = bool(self.row_tiles and self.column_tiles)
        if whether(work.name, "columns_first", self.streaming or bool(self.sliding), both):
            tiles = [*row_blocks, *self.column_tiles, *self.row_tiles]
        around = outer + (visits + tiles if blocked else tiles + visits)
        draft.reorder([*around, *self.unroll_step(terms), *self.rows, self.columns])
        self.stage.vectorize(self.columns.name)
        for loop in shares:
            self.stage.rfactor(loop.name, at=loop.name)
        if visits and work.sums_floats:
            self.stage.rfactor(visits[-1].name, at=around[-1].name)
        else:
            self.stage.cache_write(around[-1].name if visits else None)

        extents = self._block_extents(terms)
        copies = [self._pack_columns(read, outer + visits, extents) for read in self.packed]
        for read in transposed:
            at = [None, *outer, *visits, *row_blocks][-1]
            copies.append(pack(draft, read, self.rows[0].axis, None, at, extents))
        draft.parallelize(outer if blocked and (copies or visits) else outer + tiles)
        return copies

    def _is_prefetched(self) -> bool:
        along = (read for read in self.work.term_reads if self.tile.axis in read.axes)
        return any(self.work.footprint(read) > self.work.target.l2 // 2 for read in along)

    def _has_small_result(self) -> bool:
        work = self.work
        size = work.count(work.spatial) * work.nest.stage.dtype.bytes
        return size <= work.target.l2 // 4 and not (work.unbounded - work.blocked) & set(
            work.spatial
        )

    def _is_deep(self) -> bool:
        """Whether the result is so small beside the operands that each thread keeps its own."""
        work, rows = self.work, iterations([*self.row_tiles, *self.rows])
        columns = iterations([*self.column_tiles, self.columns])
        # Small weights are better read by each thread than its rows by the others.
        in_panels = any(loop.axis != self.tile.axis for loop in self.column_tiles)
        if in_panels and 4 * columns * work.count(work.reducing) <= work.target.l2:
            return False
        longest = max(4 * max(work.extents[axis] for axis in work.spatial), 8 * rows, 6 * columns)
        return (
            self.contraction and self._has_small_result() and work.count(work.reducing) >= longest
        )

    def _block_extents(self, terms: list[Loop]) -> dict[str, int]:
        extents = dict.fromkeys(self.work.extents, 1)
        for loop in (*terms, *self.row_tiles, *self.rows, *self.column_tiles, self.columns):
            if loop.axis in extents:
                extents[loop.axis] *= loop.extent
        return extents

    def _pack_columns(self, read: Read, around: list[Loop], extents: dict[str, int]) -> Copy:
        """Each thread packs the block that it is about to use, unless many blocks share it."""
        batches = {loop.axis for loop in self.batch if loop.extent > 1}
        shared = batches - read.axes and iterations(self.row_tiles) < 4 * _TILES_TO_PACK
        whole = shared or not around or self.work.row_axis is not None
        at, covered = (None, None) if whole else (around[-1], extents)
        return pack(self.draft, read, self.tile.axis, self.width, at, covered)

    def _term_stride(self, read: Read) -> int:
        """How many bytes a read jumps from one term to the next."""
        strides = [read.stride(axis) for axis in self.work.reducing if axis in read.axes]
        return abs(strides[-1] or 0) * read.bytes if strides else 0

    def _matrix_bytes(self, read: Read) -> int:
        columns = self.draft.loops[self.tile.axis].extent if self.tile.axis in read.axes else 1
        return self.work.count(read.axes.intersection(self.work.reducing)) * columns * read.bytes

    def _is_worth_packing(self, read: Read) -> bool:
        shared = bool(self.rows) and self.rows[0].axis not in read.axes
        pays = (
            iterations(self.row_tiles) / pack_share(self.work, read) >= _TILES_TO_PACK
            and self._term_stride(read) > 2 * self.width * read.bytes
            and self._matrix_bytes(read) > self.work.target.l1
        )
        possible = shared and can_pack(self.work, read, self.tile.axis)
        return whether(self.work.name, f"pack_{read.tensor}", pays, possible)

    def _is_streamed(self, read: Read) -> bool:
        """Whether a tile would walk down the columns of a large operand that is read in place."""
        # One that stays in cache is as quick to walk, and many rows make up for fetching it.
        is_reused = iterations(self.row_tiles) >= _TILES_TO_PACK
        return (
            not (is_reused and self._matrix_bytes(read) <= self.work.target.l2 // 2)
            and self._term_stride(read) > self.width * read.bytes
            and self._matrix_bytes(read) > 2 * self.work.target.l1
            and self.work.count(self.work.reducing) > 2 * _STREAMS
            and all(read.dimension(axis) is not None for axis in read.axes)
        )

    def _thrashes(self, read: Read) -> bool:
        """Whether a broadcast operand's terms lie so far apart that they share a few cache sets."""
        tiled = (
            self.row_tiles
            and self.column_tiles
            and not self.streaming
            and self.work.row_axis is None
        )
        if not tiled or self.tile.axis in read.axes or read.stride(self.rows[0].axis) != 1:
            return False
        possible = can_pack(self.work, read, self.rows[0].axis)
        return whether(
            self.work.name, f"turn_{read.tensor}", self._term_stride(read) >= 1024, possible
        )

    def _unroll_windows(self) -> list[Loop]:
        """Takes the short innermost loops off the terms, such as those of a stencil."""
        cost = self.tile.vectors * iterations(self.rows) * self.work.term_cost
        windows: list[Loop] = []
        # Each tail of a symbolic tile is one more copy of the unrolled code.
        cost *= 4 if self.rows and self.work.unbounded & {self.tile.axis, self.rows[0].axis} else 1
        largest = _LARGEST_WINDOW_COST
        if self.terms and self.terms[-1].extent <= _LARGEST_WINDOW:
            largest = choose(self.work.name, "window", largest, lambda: (0, 4 * largest))
        while self.terms and not self.terms[-1].symbolic:
            count = iterations([self.terms[-1], *windows])
            if count > _LARGEST_WINDOW or count * cost > largest:
                break
            windows.insert(0, self.terms.pop())
            self.stage.unroll(windows[0].name)
        return windows

    def _cut_terms(self, inner: list[Loop]) -> tuple[list[Loop], list[Loop]]:
        """The loops over blocks of terms, and those inside a block."""
        draft, terms = self.draft, self.terms
        if not (self.streaming or self.contraction or self.work.sums_floats):
            return [], terms + inner
        limit = _DEEPEST_BLOCK if self.contraction else LONGEST_RUN
        broadcast = [read for read in self.work.term_reads if self.tile.axis not in read.axes]
        if any(self._term_stride(read) >= CACHE_LINE for read in broadcast):
            # Each term of such an operand takes a line of its own in the first cache.
            limit = min(limit, self.work.target.l1 // 3 // CACHE_LINE)
        if self.tile.vectors == 1 and not self.contraction:
            # One accumulator waits for each sum, but the core can overlap short blocks.
            limit = min(limit, _STREAMS)
        if self.streaming:
            limit = _STREAMS if self.rows else _STREAMS // 2
        # No longer than this, so that a sum stays as accurate.
        longest = min(
            _DEEPEST_BLOCK if self.contraction else LONGEST_RUN, iterations(terms + inner)
        )
        if not any(loop.symbolic for loop in terms):
            limit = how_many(self.work.name, "terms", min(limit, longest), longest)
        while terms and not terms[-1].unbounded and iterations([terms[-1], *inner]) <= limit:
            inner.insert(0, terms.pop())
        if terms and (room := limit // iterations(inner)) > 1:
            loop = terms.pop()
            even = room if loop.symbolic else ceil(loop.extent / ceil(loop.extent / room))
            blocks, part = draft.split(loop, even, "block term")
            terms, inner = terms + blocks, [part, *inner]
        # Longer runs would need a second copy of a large result, so, as in BLAS, it gets none.
        if (
            self.contraction
            and not self.streaming
            and not (self._has_small_result() and self.work.row_axis is None)
            and any(loop.unbounded for loop in terms)
        ):
            return terms, inner
        return draft.keep_accurate(terms), inner

    def _cut_rows(self, parts: int) -> list[Loop]:
        """Gives the loop over parts. They are equal if they can be, and else of whole tiles."""
        [(axis, factor)], cuts = self.tile.unrolled, list[Loop]()
        loop = self.draft.loops[axis]
        adopted = [each for each in self.row_tiles if each.axis != axis]
        if not adopted and not loop.symbolic and loop.extent % parts == 0:
            (cuts, loop), parts = self.draft.split_outer(loop, parts), 1
        tiles, row = self.unroll(loop, factor)
        self.row_tiles, self.rows = adopted + tiles, [row]
        if self.row_tiles and parts > 1:
            cuts, self.row_tiles[0] = self.draft.split_outer(self.row_tiles[0], parts)
        return cuts

    def _cut_space(self, depth: int) -> list[Loop]:
        """Parts of the rows and blocks of columns that fit the cache and share out evenly."""
        draft, threads, target = self.draft, self.draft.threads, self.work.target
        tile_bytes = self.tile.vectors * target.vector_bytes
        tile_bytes *= iterations(self.column_tiles[1:])
        most = max(
            (_LONGEST_STREAM if self.streaming else target.l2 // 2 // depth) // tile_bytes, 1
        )
        # Only the outermost loop of each side is cut.
        batches, rows, columns = map(
            iterations, (self.batch, self.row_tiles[:1], self.column_tiles[:1])
        )
        own_columns = all(loop.axis == self.tile.axis for loop in self.column_tiles)
        width = draft.loops[self.tile.axis].extent / self.width if own_columns else columns
        # Panels that were packed beforehand are a model's weights, which are asked for ahead.
        fetching = 1.5 if self.packed else 0.3 if own_columns else 0.6
        fetching /= iterations(self.row_tiles[1:])
        # Threads that share out the rows keep them from one stage to the next, and fetch no others.
        all_columns = iterations([*self.column_tiles, self.columns])
        crossing = _CROSSING * rows * (2 / all_columns + 1 / self.work.count(self.work.reducing))
        crossing *= not own_columns and batches == 1

        def time(choice: tuple[int, int]) -> float:
            parts, size = choice
            tasks = batches * parts * ceil(columns / size)
            busiest = min(ceil(tasks / threads) * min(size, width), batches * parts * width)
            # Each part of the rows fetches the block again, and each block reads the rows again.
            rows_time = ceil(rows / parts) + fetching + crossing * (parts < threads)
            return busiest * rows_time * (1 + 0.03 / size)

        counts = range(1, ceil(columns / most) + threads + 1)
        sizes = sorted({min(ceil(columns / count), most) for count in counts}, reverse=True)
        # The next panel of weights is asked for while one is in use, so both must stay in cache.
        if not own_columns and self._is_prefetched():
            sizes = [1]
        parts, size = min(
            ((p, s) for p in range(1, min(threads, rows) + 1) for s in sizes), key=time
        )
        if self.streaming and threads == 1:
            size = most
        elif any(loop.symbolic for loop in self.column_tiles):
            parts, size = (threads if rows >= 4 * threads else 1), min(most, _SYMBOLIC_PANELS)
        parts = choose(self.work.name, "parts", parts, lambda: range(1, min(2 * threads, rows) + 1))
        size = how_many(self.work.name, "panels", size, columns)
        cuts = self._cut_rows(parts) if self.rows else []
        if self.column_tiles and size == 1:
            cuts.append(self.column_tiles.pop(0))
        elif self.column_tiles:
            blocks, panel = draft.split(self.column_tiles[0], size, "block panel")
            cuts, self.column_tiles[0] = cuts + blocks, panel
        return cuts
