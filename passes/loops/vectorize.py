"""Turns vector loops into vector values, and gives unrolled loops constant extents."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import (
    IndexAttr,
    IndicesAttr,
    NameAttr,
    NamesAttr,
    indices_in,
    map_indices,
)
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.index import ZERO, Index, const, var
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.passes.loops.estimates import code_size, nominal_extent
from cinn_dialects.passes.loops.hoist import skip_if_empty
from cinn_dialects.passes.loops.lanes import lane_count
from cinn_dialects.passes.loops.shuffles import transpose_loads
from cinn_dialects.passes.loops.simplify import simplify
from cinn_dialects.passes.loops.strip_vectors import StripVectors, strip
from cinn_dialects.passes.loops.vector_body import VectorBody
from cinn_dialects.passes.rewriting import Pattern, PatternPass, erase, move_ops, substitute

MOST_UNROLLED = 64
_LARGEST_UNROLLED_CODE = 8000


def _loops_of_kind(func: loops.FuncOp, *kinds: str) -> list[loops.ForOp]:
    found = func.walk(region_first=True)
    return [op for op in found if isinstance(op, loops.ForOp) and op.kind.data in kinds]


class Vectorize(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if not all(map(lane_count, _loops_of_kind(op, "vector"))):
            StripVectors().rewrite(op, rewriter)
        buffers = loops.declarations(op)
        names, variables = Namer(buffers), Namer(variables_in(op) | set(op.sizes.data))
        for rows in _loops_of_kind(op, "serial", "unroll"):
            transpose_loads(rows, buffers, names)
        for loop in _loops_of_kind(op, "vector"):
            _cut_into_vectors(loop, variables)
        overread: set[str] = set()
        for loop in _loops_of_kind(op, "vector"):
            lanes = lane_count(loop)
            assert lanes is not None
            _rename_definitions(loop, variables, names)
            own = _widen_inner_buffers(loop, lanes)
            body = VectorBody(loop, lanes, buffers | own)
            body.build(Builder(loop), surroundings(loop).facts())
            overread |= body.overread
            erase(loop)
        # In C, one undefined lane of a local makes the whole vector undefined.
        for buffer in (each for each in op.walk() if isinstance(each, loops.BufferOp)):
            if (
                buffer.buffer.data in overread
                and buffer.space.data == "register"
                and not buffer.padded
            ):
                buffer.zeroed = UnitAttr()
        simplify(op)
        for loop in _loops_of_kind(op, "unroll"):
            _fix_extent(loop)


def _cut_into_vectors(loop: loops.ForOp, variables: Namer) -> None:
    """Leaves only vector loops of at most one vector, inside a test that the whole has work."""
    lanes, extent, facts = lane_count(loop), loop.extent, surroundings(loop).facts()
    assert lanes is not None
    skip_if_empty(loop)
    if facts.proves(lanes - extent):
        return
    if extent.value and extent.const % lanes:
        whole = Builder(loop).insert(loop.clone())
        loop.start = whole.stop = IndexAttr(loop.stop.data - extent.const % lanes)
        loop = whole
    most = nominal_extent(loop)
    count = loop.extent.ceildiv(lanes) if most is None else const(-(-most // lanes))
    indices = [index for op in loop.body.walk() for index in indices_in(op)]
    steady = all(index.stride(loop.variable.data) is not None for index in indices)
    outer = strip(loop, "serial" if most is None else "unroll", count, variables)
    if not steady:  # X[i // 16] is a scalar load, and moves on even in a vector that is empty
        skip_if_empty(loop)
    simplify(outer)


def _rename_definitions(loop: loops.ForOp, variables: Namer, buffers: Namer) -> None:
    """The body and its masked branches become part of the block around the loop."""
    for op in list(loop.walk()):
        if isinstance(op, compute.LetOp):
            old, op.variable = op.variable.data, NameAttr(variables.fresh(op.variable.data))
            for later in _later_ops(op):
                map_indices(later, partial(Index.substitute, values={old: var(op.variable.data)}))
        elif isinstance(op, loops.BufferOp):
            old, op.buffer = op.buffer.data, NameAttr(buffers.fresh(op.buffer.data))
            for later in _later_ops(op):
                if isinstance(later, loops.UpdateOp):
                    names = (op.buffer.data if n == old else n for n in later.buffers.data)
                    later.buffers = NamesAttr(tuple(names))
                elif isinstance(later, loops.AccessOp) and later.buffer.data == old:
                    later.buffer = op.buffer


def _later_ops(op: Operation) -> Iterator[Operation]:
    later = op.next_op
    while later is not None:
        yield from later.walk()
        later = later.next_op


def _widen_inner_buffers(loop: loops.ForOp, lanes: int) -> dict[str, loops.BufferOp]:
    """Gives each lane its own elements of the buffers that are declared in the loop."""
    inner, lane = loops.declarations(loop), var(loop.variable.data) - loop.start.data
    for op in loop.walk():
        if isinstance(op, loops.BufferOp):
            op.extents = IndicesAttr((*op.shape, const(lanes)))
        elif isinstance(op, loops.AccessOp | loops.UpdateOp) and loops.buffers_of(op)[0] in inner:
            op.subscripts = IndicesAttr((*op.subscripts.data, lane))
    return inner


def _fix_extent(loop: loops.ForOp) -> None:
    """A tile stays in registers only if its subscripts are constants, so tails become tests."""
    most, name = nominal_extent(loop), loop.variable.data
    if (
        most is None
        or min(most, MOST_UNROLLED) * code_size(loop.body.block) > _LARGEST_UNROLLED_CODE
    ):
        loop.kind = NameAttr("serial")
        return
    if not loop.extent.terms or most > MOST_UNROLLED:
        return
    start, stop = loop.start.data, loop.stop.data
    body, facts = Block(), surroundings(loop).facts()
    first = ZERO if facts.proves(start) and facts.proves(most - stop) else start
    move_ops(loop.body.block, body)
    substitute(body, {name: first + var(name)})
    build = Builder(loop.body.block, loop.location)
    inside: list[Index] = [first + var(name) - start, stop - first - var(name) - 1]
    move_ops(body, build.when(build.test(inside)).at)
    loop.start, loop.stop = IndexAttr(ZERO), IndexAttr(const(most))
    simplify(loop)


@dataclass(frozen=True)
class VectorizePass(PatternPass):
    """Turns vector loops into vector values: masks, shuffles, gathers and horizontal reductions."""

    name = "cinn-vectorize"

    def patterns(self) -> list[RewritePattern]:
        return [Vectorize()]
