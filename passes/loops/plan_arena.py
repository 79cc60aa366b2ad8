"""Places a model's tensors and its kernels' workspaces in one arena."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import IndicesAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import U8
from cinn_dialects.dialects.index import ZERO, const
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import LimitError
from cinn_dialects.passes.loops.plan_memory import ALIGNMENT, bytes_of, lifetimes_in, place_in_slots
from cinn_dialects.passes.rewriting import Pattern, PatternPass

# An arena may be this much larger than what is alive, or this small, to keep the threads apart.
_LOOSEST_ARENA, _SMALL_ARENA = 1.2, 2 << 20


class _Buffers:
    """Those of fixed sizes, the largest first. A placement is an array of their offsets."""

    def __init__(self, lifetimes: dict[loops.BufferOp, tuple[int, int]]) -> None:
        self.ops = sorted(lifetimes, key=lambda op: (-bytes_of(op).const, lifetimes[op]))
        sizes = [bytes_of(op).const for op in self.ops]
        if sum(sizes) >> 62:
            raise LimitError("the tensors of this model would need more than 64-bit offsets")
        self.sizes = np.array(sizes, np.int64)
        self.first, self.last = np.array([lifetimes[op] for op in self.ops]).reshape(-1, 2).T

    def meeting(self, n: int | np.integer) -> np.ndarray:
        """Which buffers are ever alive beside one."""
        return (self.first <= self.last[n]) & (self.last >= self.first[n])

    def most_alive(self) -> int:
        alive = (self.sizes[(self.first <= time) & (time <= self.last)] for time in self.first)
        return max((int(sizes.sum()) for sizes in alive), default=0)

    def end(self, offsets: np.ndarray) -> int:
        return int((offsets + self.sizes).max(initial=0))

    def packed(self, sizes: np.ndarray) -> np.ndarray:
        """Each in the lowest gap."""
        offsets = np.zeros_like(sizes)
        for n, size in enumerate(sizes):
            others = np.flatnonzero(self.meeting(n)[:n])
            others = others[offsets[others].argsort()]
            gaps = np.maximum.accumulate(np.append(0, offsets[others] + sizes[others]))
            offsets[n] = gaps[np.append(offsets[others] - gaps[:-1] >= size, True).argmax()]
        return offsets

    def centred(self) -> np.ndarray:
        """Buffers take turns in slots, each in the middle of its slot.

        Threads share a tensor out in order, so each then meets the same memory in every tensor.
        Writing a line that another core has touched costs as much as reading it from there.
        """
        halves = -(-self.sizes // (2 * ALIGNMENT)) * ALIGNMENT
        slots, middles = self.packed(np.ones_like(halves)), np.zeros_like(halves)
        for slot in np.unique(slots):
            # Slots overlap as far as their largest buffers are never alive together.
            members, tops = np.flatnonzero(slots == slot), (middles + halves) * (slots < slot)
            middles[members] = max(tops[self.meeting(n)].max() + halves[n] for n in members)
        return middles - halves


def _add_workspaces(func: loops.FuncOp) -> None:
    """That of a call lives only during it."""
    callees, namer = func.callees(), Namer(loops.declarations(func))
    for call in (call for call in func.calls if not call.scratch):
        workspace = callees[call.callee.data].attributes.get("workspace")
        shared, own = workspace.data if isinstance(workspace, IndicesAttr) else (ZERO, ZERO)
        if (size := shared + own * loops.target_of(func).threads) != 0:
            call.scratch = NameAttr(namer.fresh("scratch"))
            Builder(call).insert(loops.BufferOp("shared", call.scratch.data, [size], U8))


def plan_arena(func: loops.FuncOp) -> None:
    _add_workspaces(func)
    lifetimes = {op: span for op, span in lifetimes_in(func).items() if op.space.data == "shared"}
    if any(extent.terms for buffer in lifetimes for extent in buffer.shape):
        size = peak = place_in_slots(lifetimes.items(), centred=True)
    else:
        buffers = _Buffers(lifetimes)
        offsets, peak = buffers.centred(), const(buffers.most_alive())
        is_loose = buffers.end(offsets) > max(_LOOSEST_ARENA * peak.const, _SMALL_ARENA)
        if is_loose or loops.target_of(func).threads == 1:
            offsets = buffers.packed(buffers.sizes)
        size = const(buffers.end(offsets))
        for op, offset in zip(buffers.ops, offsets.tolist()):
            op.placement = IndicesAttr((const(offset),))
    func.attributes["workspace"] = IndicesAttr((size, ZERO))
    func.attributes["peak"] = IndicesAttr((peak,))


class PlanArena(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if op.calls:
            plan_arena(op)


@dataclass(frozen=True)
class PlanArenaPass(PatternPass):
    """Places a model's tensors and its kernels' workspaces in one arena, by size and lifetime."""

    name = "cinn-plan-arena"

    def patterns(self) -> list[RewritePattern]:
        return [PlanArena()]
