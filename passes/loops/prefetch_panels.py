"""Asks for the next block of a packed operand while the tiles of rows use the present one.

A model's weights come from memory. Without this, the first tile to meet a block waits for all of
it, and the others for nothing.
"""

from __future__ import annotations

from xdsl.dialects.builtin import UnitAttr
from xdsl.pattern_rewriter import PatternRewriter

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.builder import Builder, access
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.index import ZERO, Index, product, var
from cinn_dialects.passes.loops.estimates import enclosing_loops, middle_of_nest, typical
from cinn_dialects.passes.rewriting import Pattern

_LINE, _MOST_LINES = 64, 8


def _next_places(
    op: loops.LoadOp, buffer: loops.BufferOp
) -> tuple[loops.ForOp, list[Index]] | None:
    """The loop over terms that walks along a panel, and what each of its steps should ask for."""
    around, offset = enclosing_loops(op), buffer.offset(op.subscripts.data)
    unrolled = [loop for loop in around if loop.kind.data == "unroll"]
    running = [loop for loop in around if loop not in unrolled]
    moving = [loop.variable.data in offset.vars for loop in running]
    is_tile = any(loop.variable.data not in offset.vars for loop in unrolled)
    if not is_tile or all(moving) or not moving[-1]:
        return None
    step, line = offset.stride(running[-1].variable.data), _LINE // buffer.dtype.bytes
    if not step or not 0 < (step.value or 0) <= _MOST_LINES * line:
        return None
    # The loops that come back to a block, and those inside them that walk through it.
    first = last = max(at for at, moves in enumerate(moving) if not moves)
    while first and not moving[first - 1] and running[first - 1].kind.data == "serial":
        first -= 1
    inside = (op for op in running[first].walk() if isinstance(op, compute.LetOp))
    if any(op.variable.data in offset.vars for op in inside):
        return None
    outer = [loop.variable.data for loop in running[:first] if loop.variable.data in offset.vars]
    for loop in reversed([*running[first:], *unrolled]):
        offset = offset.substitute({loop.variable.data: loop.start.data})
    # What follows a model's weight is the next one.
    later = offset.substitute({name: var(name) + 1 for name in outer[-1:]})
    later += 0 if outer else product(buffer.shape)
    # The block is asked for in order, at an even pace.
    turn, turns, sizes = ZERO, [1], middle_of_nest(running[-1])
    for loop in reversed(running[first:]):
        turn += (var(loop.variable.data) - loop.start.data) * turns[-1]
        turns.append(turns[-1] * max(typical(loop.stop.data, sizes), 1))
    pace = -(-step.const * turns[len(running) - 1 - last] // turns[-1])
    return running[-1], [later + turn * pace + at for at in range(0, pace, line)]


class PrefetchPanels(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        l1, done = loops.target_of(op).l1, set()
        large = {
            each.buffer.data: each
            for each in op.buffers("input")
            if len(each.shape) > 2 and typical(product(each.shape)) * each.dtype.bytes > 2 * l1
        }
        for load in [each for each in op.walk() if isinstance(each, loops.LoadOp)]:
            buffer = large.get(load.buffer.data) if lanes_of(load.result) else None
            if buffer and (found := _next_places(load, buffer)) and found[0] not in done:
                done.add(found[0])
                build = Builder(next(iter(found[0].body.ops)))
                for offset in found[1]:
                    place = access(load.buffer.data, [*[ZERO] * (len(buffer.shape) - 1), offset])
                    ask = build.create(loops.PrefetchOp, (), None, **place)
                    ask.attributes["second_cache"] = UnitAttr()
