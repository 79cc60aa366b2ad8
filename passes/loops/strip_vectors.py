"""Chooses each vector loop's lanes, and cuts a long one into a serial loop over whole vectors.

A short loop over a tile is left whole: partitioning is to see its full extent, and it is unrolled
afterwards so that the tile stays in registers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndexAttr, IndicesAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import ZERO, Index, minimum, solve, var
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.passes.loops.estimates import nominal_extent
from cinn_dialects.passes.loops.lanes import Varying, lane_count, set_lane_count
from cinn_dialects.passes.loops.simplify import simplify
from cinn_dialects.passes.rewriting import Pattern, PatternPass, copy_ops, erase, substitute

_MOST_UNROLLED_VECTORS = 8
_MOST_PARTS, _SHORTEST_PART = 16, 8


def strip(loop: loops.ForOp, kind: str, count: Index, namer: Namer) -> loops.ForOp:
    """Puts a loop of `count` vectors around a vector loop, which is left with the lanes of one."""
    lanes, name = lane_count(loop), loop.variable.data
    assert lanes is not None
    outer = loops.ForOp(kind, namer.fresh(f"{name}_vector"), ZERO, count)
    Builder(loop).insert(outer)
    first = var(outer.variable.data) * lanes
    substitute(loop.body.block, {name: loop.start.data + first + var(name)})
    limits = (
        loop.extent.atom.args
        if loop.extent.atom and loop.extent.atom.kind == "min"
        else [loop.extent]
    )
    loop.start, loop.stop = IndexAttr(ZERO), IndexAttr(minimum(lanes, *(e - first for e in limits)))
    loop.detach()
    outer.body.block.add_op(loop)
    return outer


def _vector_loops(func: loops.FuncOp) -> list[loops.ForOp]:
    """Those that have no lanes yet, the inner ones first."""
    found = (op for op in func.walk(region_first=True) if isinstance(op, loops.ForOp))
    return [op for op in found if op.kind.data == "vector" and not lane_count(op)]


def _crossed(loop: loops.ForOp) -> Iterator[str]:
    for op in (op for op in loop.walk() if isinstance(op, loops.AccessOp)):
        if sum(loop.variable.data in each.vars for each in op.subscripts.data) > 1:
            yield op.buffer.data


def _cut_at_tests(loop: loops.ForOp, buffers: dict[str, loops.BufferOp]) -> None:
    """Gives each part of a concatenation along the lanes a loop of its own."""
    name, start, stop = loop.variable.data, loop.start.data.value, loop.stop.data.value
    if start is None or stop is None or _tiles(loop, buffers):
        return
    tests = (op for op in loop.walk() if isinstance(op, compute.TestOp))
    limits = (
        solve(each, name) for op in tests for each in op.condition.data if each.vars == {name}
    )
    cuts = {limit.const for pair in limits for limit in pair if limit is not None}
    parts = list(pairwise([start, *sorted(cut for cut in cuts if start < cut < stop), stop]))
    if 1 < len(parts) <= _MOST_PARTS and min(b - a for a, b in parts) >= _SHORTEST_PART:
        for first, end in parts:
            part = Builder(loop).insert(loops.ForOp("vector", name, ZERO, Index.of(end - first)))
            copy_ops(loop.body.block, part.body.block)
            substitute(part.body.block, {name: var(name) + first})
            simplify(part)
        erase(loop)


class StripVectors(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        buffers, namer = loops.declarations(op), Namer(variables_in(op) | set(op.sizes.data))
        for loop in _vector_loops(op):
            _cut_at_tests(loop, buffers)
        # Rows that some loop's lanes run across are no tile, and must follow each other.
        crossed = {name for loop in _vector_loops(op) for name in _crossed(loop)}
        buffers = {name: each for name, each in buffers.items() if name not in crossed}
        lanes: dict[loops.ForOp, int] = {}
        for loop in _vector_loops(op):
            if (varying := Varying(loop)).obstacle:
                loop.kind = NameAttr("serial")
            else:
                lanes[loop] = _lanes_for(varying, buffers)
        # A tile stays in registers only if all that write it see it as vectors of one length.
        tiles = {loop: _tiles(loop, buffers) for loop in lanes}
        tile_lanes: dict[str, int] = {}
        for loop, count in lanes.items():
            written = {
                n for each in loop.walk() if not each.results for n in loops.buffers_of(each)
            }
            tile_lanes |= {n: min(count, tile_lanes.get(n, count)) for n in tiles[loop] & written}
        for buffer in op.walk():
            if isinstance(buffer, loops.BufferOp) and (step := tile_lanes.get(buffer.buffer.data)):
                padded = buffer.shape[-1].ceildiv(step) * step
                buffer.extents = IndicesAttr((*buffer.shape[:-1], padded))
        for loop, most in lanes.items():
            count = min([most, *(tile_lanes.get(name, most) for name in tiles[loop])])
            set_lane_count(loop, count)
            short = count * (_MOST_UNROLLED_VECTORS if tiles[loop] else 1)
            if (nominal_extent(loop) or short + 1) > short:
                simplify(strip(loop, "serial", loop.extent.ceildiv(count), namer))


def _lanes_for(varying: Varying, buffers: dict[str, loops.BufferOp]) -> int:
    """As many as fit a register, or fewer for a short loop or the short rows of its tiles."""
    loop = varying.loop
    facts = (
        surroundings(loop).facts().declaring(loop.variable.data, loop.start.data, loop.stop.data)
    )
    lanes = loops.target_of(loop).vector_bytes // varying.widest(facts)
    rows = [buffers[name].shape[-1].const for name in _tiles(loop, buffers)]
    reach = max(rows, default=nominal_extent(loop) or lanes)
    return min(lanes, max(2, 1 << (reach - 1).bit_length()))


def _tiles(loop: loops.ForOp, buffers: dict[str, loops.BufferOp]) -> set[str]:
    """The register buffers along whose last axis the lanes run."""
    name = loop.variable.data
    return {
        buffer
        for op in loop.walk()
        if isinstance(op, loops.AccessOp | loops.UpdateOp) and op.subscripts.data
        for buffer in loops.buffers_of(op)
        if buffer in buffers and buffers[buffer].space.data == "register"
        if op.subscripts.data[-1].stride(name) == 1
    }


@dataclass(frozen=True)
class StripVectorsPass(PatternPass):
    """Chooses the lanes of each vector loop, and cuts long ones into whole vectors."""

    name = "cinn-strip-vectors"

    def patterns(self) -> list[RewritePattern]:
        return [StripVectors()]
