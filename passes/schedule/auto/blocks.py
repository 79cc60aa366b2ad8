"""Schedules a group: cuts its root into blocks of rows or strips, and places the members there."""

from __future__ import annotations

from dataclasses import replace
from math import ceil, lcm

from cinn_dialects.passes.choices import how_many, whether
from cinn_dialects.passes.schedule.auto.groups import (
    ENOUGH_REUSE,
    FEWEST_ROWS_NEAR,
    Group,
    Member,
    follow,
)
from cinn_dialects.passes.schedule.auto.nests import WORTH_THREADS, Draft, Loop, is_even, iterations
from cinn_dialects.passes.schedule.auto.packing import Copy
from cinn_dialects.passes.schedule.auto.stages import shape, shape_copy, work_of
from cinn_dialects.passes.schedule.auto.tiles import best_tile
from cinn_dialects.passes.schedule.handles import Schedule

# A strip of a stencil chain recomputes its first rows, so a lone one of unknown height is long.
_STRIP = 64
# With this many blocks for each thread, one more or less does not matter.
_MANY_BLOCKS = 16
# Each block reads a contraction's other operand again, from the second cache or from further away.
_FEWEST_ROWS_FAR, _MOST_ROWS = 24, 96


def _evened(rows: int, multiple: int, extent: int, threads: int) -> int:
    """About as many rows, in blocks that leave the busiest thread least to do."""
    share = ceil(extent / threads)

    def time(size: int) -> float:
        blocks = ceil(ceil(extent / size) / threads)
        # A short tile takes part of the time of the rows that it lacks.
        return min(blocks * size, extent) + blocks * (-size % multiple / 4 + 0.1)

    sizes = range(ceil(rows / 2 / multiple) * multiple, rows * 3 // 2 + 1, multiple)
    return min([rows, ceil(share / ceil(share / rows)), *sizes], key=time)


class GroupScheduler:
    def __init__(self, schedule: Schedule, group: Group) -> None:
        self.schedule = schedule
        self.root, self.members = group.root, group.members
        self.everyone = [group.root, *group.members]
        self.target = group.root.work.target
        self.draft = self._draft(self.root)
        worth = sum(each.work.cycles for each in self.everyone) >= WORTH_THREADS
        worth = whether(
            self.root.work.name, "group_threads", worth or bool(self.root.work.unbounded)
        )
        self.threads = self.target.threads if worth else 1
        self.depth = min([group.depth, *(at + 1 for member in self.members for at in member.halos)])
        # With a stencil in it, a group of rows runs one row at a time through rolling windows.
        self.rolling = any(m.halos for m in self.members) and len(self.root.axes) > self.depth
        for member in self.everyone:
            del member.axes[self.depth :]

    def _draft(self, member: Member) -> Draft:
        return Draft.of(self.schedule[member.work.name], member.work, threaded=False)

    def run(self) -> None:
        outer, rows = self._cut_root()
        copies = []
        for member in self.everyone:
            for depth, axis in enumerate(member.axes, 1):
                member.work.block(axis, rows if depth == self.depth else 1, is_row=True)
            draft = self.draft if member is self.root else self._draft(member)
            copies += [(follow(member, [c.read], work_of(c, self.target)), c) for c in shape(draft)]
        shared, names = self._parallelize(outer, [len(follower.axes) for follower, _ in copies])

        for member in self.members:
            stage, depth = self.schedule[member.work.name], len(member.axes)
            rolls = self.rolling and depth == self.depth
            stage.compute_at(self.draft.stage, names[depth - 1 + rolls])
            if rolls and member.halos:
                stage.store_at(self.draft.stage, names[depth - 1])
        for follower, copy in copies:
            shape_copy(self._place_copy(follower, copy, shared, names, rows), self.target)

    def _cut_root(self) -> tuple[list[Loop], int]:
        """The group's loops, taken out of the root's own, and the rows in each iteration."""
        draft = self.draft
        outer = [draft.loops.pop(axis) for axis in self.root.axes[:-1]]
        row = draft.loops.pop(self.root.axes[-1])
        share = ceil(row.extent / (1 if is_even(iterations(outer), self.threads) else self.threads))
        if self.rolling and row.symbolic and self.threads > 1:
            [blocks], inner = draft.split_outer(row, self.threads)
        else:
            if self.rolling:
                rows = how_many(
                    self.root.work.name, "strip", _STRIP if row.symbolic else share, share
                )
            else:
                rows = self._block_rows(row, share)
            # The members need a loop to stand in, even if it runs once.
            [blocks], inner = draft.split(replace(row, symbolic=True), rows, "block row")
            blocks = replace(blocks, symbolic=row.symbolic)
        outer.append(blocks)
        draft.reorder([*outer, inner, *draft.loops.values()])
        if self.rolling:
            return [*outer, inner], 1
        draft.loops[row.axis] = inner
        return outer, rows

    def _block_rows(self, row: Loop, share: int) -> int:
        """Few rows, so that they stay in cache, but whole register tiles of them."""
        deepest = [each for each in self.everyone if len(each.axes) == self.depth]
        written = read = operands = 0
        multiple = 1
        for each in deepest:
            work, axis = each.work, each.axes[-1]
            written += each.row_bytes
            read = max([read, *(each.bytes_of(r) for r in work.reads if axis in r.axes)])
            inside = set(work.spatial) - set(each.axes)
            shared = (
                r for r in work.shared_operands(axis) if work.count(inside - r.axes) < ENOUGH_REUSE
            )
            operands += sum(map(each.bytes_of, shared))
            if work.reducing:
                tile = best_tile(self._draft(each))
                factor = (
                    tile.vectors * work.lanes
                    if tile.axis == axis
                    else dict(tile.unrolled).get(axis, 1)
                )
                multiple = (
                    lcm(multiple, factor) if lcm(multiple, factor) <= 48 else max(multiple, factor)
                )
        rows = self.target.l1 // 4 // max(written + read, 1)
        if operands:
            fewest = _FEWEST_ROWS_FAR if operands > self.target.l2 // 2 else FEWEST_ROWS_NEAR
            rows = max(rows, fewest, min(self.target.l2 // 8 // max(written, 1), _MOST_ROWS))
        most = _MOST_ROWS << 20 if row.symbolic else share
        rows = min(max(ceil(rows / multiple), 1) * multiple, most)
        if share < row.extent and share < _MANY_BLOCKS * rows:
            rows = _evened(rows, multiple, row.extent, self.threads)
        return how_many(self.root.work.name, "rows", rows, most, multiple)

    def _parallelize(self, outer: list[Loop], copy_depths: list[int]) -> tuple[int, list[str]]:
        """How many loops may be fused into the parallel one, and the name at each depth after."""
        shared = min(len(member.axes) for member in self.members)
        # A thread that packs its own copy finds it in its cache, if the work still shares out.
        for depth in sorted(set(copy_depths), reverse=True):
            if 0 < depth < shared and is_even(iterations(outer[:depth]), self.threads):
                # A symbolic loop may be short, and then needs whatever the others can add.
                may_be_short = any(loop.symbolic for loop in outer[:depth])
                adds = any(loop.symbolic or loop.extent > 1 for loop in outer[depth:shared])
                shared = shared if may_be_short and adds else depth
        self.draft.threads = self.threads
        fused = self.draft.parallelize(outer[:shared])
        present = {loop.name for loop in self.draft.stage.loops}
        names = [loop.name if loop.name in present or not fused else fused.name for loop in outer]
        return max(names.count(names[0]), 1), names

    def _place_copy(
        self, follower: Member, copy: Copy, shared: int, names: list[str], rows: int
    ) -> Copy:
        """A copy is made at the deepest loop that it follows, unless that has been fused away."""
        depth = len(follower.axes)
        if depth < shared:
            return copy
        copy.stage.compute_at(
            self.draft.stage, names[depth - 1 + (self.rolling and depth == self.depth)]
        )
        extents = {follower.work.spatial.index(axis): 1 for axis in follower.axes}
        if depth == self.depth:
            extents[follower.work.spatial.index(follower.axes[-1])] = rows
        return copy._replace(extents=extents)
