"""Asks ahead for the large inputs that a loop streams through once.

The hardware's own prefetcher stops at each page, and falls behind while a core is busy computing.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.builder import Builder, access
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.index import Index, product
from cinn_dialects.passes.loops.estimates import enclosing_loops, middle_of_nest, typical
from cinn_dialects.passes.rewriting import Pattern, PatternPass

BYTES_AHEAD = 2048
_LINE = 64


def _is_streamed(load: loops.LoadOp, buffer: loops.BufferOp, offset: Index) -> bool:
    """Whether the innermost real loop walks along memory, and no loop comes back to it."""
    around = enclosing_loops(load)
    running = [loop for loop in around if loop.kind.data != "unroll"]
    if not running or load.mask or not all(loop.variable.data in offset.vars for loop in around):
        return False
    stride = offset.stride(running[-1].variable.data)
    step = (stride.value or 0) if stride else 0
    # After a short part of a row come elements that this loop may never read.
    most_of_a_row = 3 * step * typical(running[-1].extent, middle_of_nest(load)) >= typical(
        buffer.shape[-1]
    )
    return most_of_a_row and 0 < step * buffer.dtype.bytes <= 8 * _LINE


class PrefetchStreams(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        target = loops.target_of(op)
        large = {
            each.buffer.data: each
            for each in op.buffers("input")
            if typical(product(each.shape)) * each.dtype.bytes > target.l2 * target.threads
        }
        # Of the loads in one block that differ by a constant, only the leading one meets new lines.
        leaders: dict[object, tuple[int, loops.LoadOp]] = {}
        for load in op.walk():
            if isinstance(load, loops.LoadOp) and (buffer := large.get(load.buffer.data)):
                offset = buffer.offset(load.subscripts.data)
                whole = lanes_of(load.result) * buffer.dtype.bytes >= _LINE // 2
                key = load.parent, load.buffer, offset.terms
                leads = key not in leaders or offset.const > leaders[key][0]
                if whole and leads and _is_streamed(load, buffer, offset):
                    leaders[key] = offset.const, load
        for _, load in leaders.values():
            *rows, last = load.subscripts.data
            ahead = [*rows, last + BYTES_AHEAD // large[load.buffer.data].dtype.bytes]
            Builder(load).create(loops.PrefetchOp, (), None, **access(load.buffer.data, ahead))


@dataclass(frozen=True)
class PrefetchStreamsPass(PatternPass):
    """Prefetches the large inputs that vector loops stream through."""

    name = "cinn-prefetch-streams"

    def patterns(self) -> list[RewritePattern]:
        return [PrefetchStreams()]
