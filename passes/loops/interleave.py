"""Interleaves the instructions of a few iterations of a loop whose body is one long chain.

A core looks only so far ahead for work. In `exp` or `tanh` each instruction waits for the one
before, so several vectors side by side run in little more than the time of one.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.ir import SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndexAttr, indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.index import ZERO, maximum, var
from cinn_dialects.dialects.operations import operation_of
from cinn_dialects.passes.loops.simplify import simplify
from cinn_dialects.passes.rewriting import Pattern, PatternPass, substitute

_LONG_CHAIN, _VERY_LONG_CHAIN = 16, 28
_LARGEST_BODY = 200
# A division takes as long as this many other steps.
_DIVISION = 4


def _longest_chain(loop: loops.ForOp) -> int:
    depths: dict[SSAValue, int] = defaultdict(int)
    for op in loop.body.ops:
        for result in (result for result in op.results if lanes_of(result)):
            steps = _DIVISION if operation_of(op) in ("div", "sqrt") else 1
            depths[result] = steps + max((depths[operand] for operand in op.operands), default=0)
    return max(depths.values(), default=0)


def _has_independent_iterations(loop: loops.ForOp) -> bool:
    """Whether each iteration touches only a vector of its own in the buffers that are written."""
    name, accesses = loop.variable.data, [op for op in loop.body.ops if loops.buffers_of(op)]
    for store in (op for op in accesses if not op.results and not isinstance(op, loops.PrefetchOp)):
        if not isinstance(store, loops.StoreOp) or not store.subscripts.data:
            return False
        step = loops.declaration_of(store).offset(store.subscripts.data).stride(name)
        *rows, last = (each.stride(name) for each in store.subscripts.data)
        apart = step is not None and (step.value or 0) >= max(lanes_of(store.value), 1)
        if not apart and not (last == 0 and 1 in rows):
            return False
        same = [op for op in accesses if store.buffer.data in loops.buffers_of(op)]
        plain = all(isinstance(op, loops.LoadOp | loops.StoreOp) for op in same)
        if not plain or any(op.properties["subscripts"] != store.subscripts for op in same):
            return False
    return True


class Interleave(Pattern[loops.ForOp]):
    matches = loops.ForOp

    def rewrite(self, op: loops.ForOp, rewriter: PatternRewriter) -> None:
        body, name = list(op.body.ops), op.variable.data
        chain = _longest_chain(op)
        count = 2 + loops.target_of(op).registers // 16
        count += count // 2 if chain >= _VERY_LONG_CHAIN else 0
        count = min(count, op.extent.value or count)
        straight = not any(
            each.regions or isinstance(each, compute.LetOp | loops.BufferOp) for each in body
        )
        if op.kind.data not in ("serial", "unroll") or count < 2 or not straight:
            return
        if len(body) > _LARGEST_BODY or chain < _LONG_CHAIN or not _has_independent_iterations(op):
            return
        start, rounds = op.start.data, maximum(op.extent, 0) // count
        together = Builder(op).insert(loops.ForOp(op.kind.data, name, ZERO, rounds))
        copies: list[dict[SSAValue, SSAValue]] = [{} for _ in range(count)]
        for each in body:
            moves = any(name in index.vars for index in indices_in(each)) or not each.results
            moves |= any(
                copies[0].get(value) is not copies[1].get(value) for value in each.operands
            )
            for number in range(count if moves else 1):
                together.body.block.add_op(copy := each.clone(copies[number]))
                substitute(copy, {name: start + var(name) * count + number})
            for other in copies[1:] if not moves else ():
                other.update((result, copies[0][result]) for result in each.results)
        op.start = IndexAttr(start + rounds * count)
        simplify(together)
        simplify(op)


@dataclass(frozen=True)
class InterleavePass(PatternPass):
    """Runs a few vectors side by side in loops whose bodies are long chains of instructions."""

    name = "cinn-interleave"

    def patterns(self) -> list[RewritePattern]:
        return [Interleave()]
