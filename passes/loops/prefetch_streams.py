"""Asks ahead for the large inputs that a loop streams through once.

The hardware's own prefetcher stops at each page, and falls behind while a core is busy computing.
Where a row passes through several loops, the one that computes most asks for the streams of the
others, so that waiting for memory and computing overlap.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.builder import Builder, access
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.index import ZERO, Index, product, var
from cinn_dialects.passes.loops.estimates import (
    enclosing_loops,
    middle,
    middle_of_nest,
    typical,
    weighted,
)
from cinn_dialects.passes.loops.prefetch_panels import PrefetchPanels
from cinn_dialects.passes.rewriting import Pattern, PatternPass

BYTES_AHEAD = 2048
_LINE = 64
_MOST_LINES_AT_ONCE = 4
# A loop takes over another's stream if it has this many times as much to do.
_BUSIER = 2


class _Stream(NamedTuple):
    op: loops.LoadOp
    buffer: loops.BufferOp
    offset: Index
    # In elements, for each iteration of the innermost loop that is not unrolled.
    step: int

    def ask(self, before: Operation, values: dict[str, Index], further: Index | int) -> None:
        *rows, last = (each.substitute(values) for each in self.op.subscripts.data)
        place = access(self.op.buffer.data, [*rows, last + further])
        Builder(before).create(loops.PrefetchOp, (), None, **place)


def _running(around: Iterable[loops.ForOp]) -> list[loops.ForOp]:
    return [loop for loop in around if loop.kind.data != "unroll"]


def _as_stream(op: loops.LoadOp, buffer: loops.BufferOp) -> _Stream | None:
    """The innermost real loop must walk along memory, and no loop may come back to it."""
    around, offset = enclosing_loops(op), buffer.offset(op.subscripts.data)
    running, lanes = _running(around), lanes_of(op.result)
    if not running or op.mask or not all(loop.variable.data in offset.vars for loop in around):
        return None
    stride = offset.stride(running[-1].variable.data)
    step, size = (stride.value or 0) if stride else 0, buffer.dtype.bytes
    # After a short part of a row come elements that this loop may never touch.
    covered = step * typical(running[-1].extent, middle_of_nest(op))
    steady = lanes * size >= _LINE // 2 and 0 < step * size <= 8 * _LINE
    most_of_a_row = 3 * covered >= typical(buffer.shape[-1])
    return _Stream(op, buffer, offset, step) if steady and most_of_a_row else None


def _leading_streams(func: loops.FuncOp) -> Iterator[_Stream]:
    """Of the accesses in one block that lie close together, only the first meets new lines."""
    target = loops.target_of(func)
    large = {
        each.buffer.data: each
        for each in func.buffers("input")
        if typical(product(each.shape)) * each.dtype.bytes > target.l2 * target.threads
    }
    alike: dict[object, dict[int, _Stream]] = defaultdict(dict)
    for op in func.walk():
        if not isinstance(op, loops.LoadOp) or op.buffer.data not in large:
            continue
        if stream := _as_stream(op, large[op.buffer.data]):
            alike[op.parent, stream.buffer, stream.offset.terms][stream.offset.const] = stream
    for streams in alike.values():
        for at, stream in streams.items():
            reach = target.l2 // 4 // stream.buffer.dtype.bytes
            if not any(0 < other - at <= reach for other in streams):
                yield stream


def _busiest(row: loops.ForOp, own: loops.ForOp) -> loops.ForOp | None:
    """The innermost loop in which an iteration of `row` spends its time, if that is not `own`."""
    work: Counter[loops.ForOp] = Counter()
    for op, runs, around, _ in weighted(row.body.block, middle(row, middle_of_nest(row))):
        if (running := _running(around)) and op.operands and not op.regions:
            work[running[-1]] += int(runs)
    [(host, most)] = work.most_common(1) or [(own, 0)]
    return host if most > _BUSIER * work[own] else None


def _ask_from(host: loops.ForOp, row: loops.ForOp, stream: _Stream) -> bool:
    """Spreads what a stream covers in one iteration of `row` over the iterations of `host`."""
    around, sizes = enclosing_loops(stream.op), middle_of_nest(stream.op)
    own, order = _running(around)[-1], list(row.walk())
    values = {row.variable.data: var(row.variable.data) + (order.index(own) < order.index(host))}
    for loop in around[around.index(row) + 1 :]:
        # A rolling window computes one new row, its last.
        rolls = loop is not own and loop.kind.data != "unroll"
        if rolls and typical(loop.extent, sizes) > 1:
            return False
        first = loop.stop.data - 1 if rolls else loop.start.data
        values[loop.variable.data] = first.substitute(values)
    inner = [*enclosing_loops(host), host]
    turn, turns, host_sizes = ZERO, 1, middle_of_nest(host)
    for loop in reversed(inner[inner.index(row) + 1 :]):
        turn += (var(loop.variable.data) - loop.start.data) * turns
        turns *= max(typical(loop.extent, host_sizes), 1)
    covered, size = stream.step * typical(own.extent, sizes), stream.buffer.dtype.bytes
    stride = ceil(covered / turns)
    named = {op.variable.data for op in order if isinstance(op, compute.LetOp)}
    if not named.isdisjoint(stream.offset.vars.union(*(each.vars for each in values.values()))):
        return False
    if stride * size > _MOST_LINES_AT_ONCE * _LINE or covered * size > loops.target_of(row).l2 // 4:
        return False
    for line in range(0, stride, _LINE // size):
        stream.ask(next(iter(host.body.ops)), values, turn * stride + line)
    return True


class PrefetchStreams(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        for stream in list(_leading_streams(op)):
            *rows, own = _running(enclosing_loops(stream.op))
            hosts = ((host, row) for row in reversed(rows) if (host := _busiest(row, own)))
            if not (found := next(hosts, None)) or not _ask_from(*found, stream):
                stream.ask(stream.op, {}, BYTES_AHEAD // stream.buffer.dtype.bytes)


@dataclass(frozen=True)
class PrefetchStreamsPass(PatternPass):
    """Prefetches the large inputs that vector loops stream through, and packed panels."""

    name = "cinn-prefetch-streams"

    def patterns(self) -> list[RewritePattern]:
        return [PrefetchStreams(), PrefetchPanels()]
