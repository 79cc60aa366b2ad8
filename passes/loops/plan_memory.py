"""Places each temporary in the caller's workspace. Those that are never live together share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import IndicesAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import U8
from cinn_dialects.dialects.index import ZERO, Facts, Index, const, maximum, product
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.loops.estimates import enclosing_loops
from cinn_dialects.passes.rewriting import Pattern, PatternPass

ALIGNMENT = 64
# Locals beyond this go to the workspace, so that a thread with a small stack is safe.
STACK_BYTES = 64 << 10
# A core prefetches many strides past the end of its own part, and would take its neighbour's lines.
THREAD_GAP = 64 << 10
# An arena may be this much larger than what is alive, or this small, to keep the threads apart.
_LOOSEST_ARENA, _SMALL_ARENA = 1.2, 2 << 20


def _bytes(buffer: loops.BufferOp) -> Index:
    return (product(buffer.shape) * buffer.dtype.bytes).ceildiv(ALIGNMENT) * ALIGNMENT


@dataclass
class _Slot:
    free_from: int = 0
    buffers: list[loops.BufferOp] = field(default_factory=list)


def _lifetimes(func: loops.FuncOp) -> dict[loops.BufferOp, tuple[int, int]]:
    """From the first op of its own block that uses a buffer to the end of the last one."""
    lifetimes: dict[loops.BufferOp, tuple[int, int]] = {}
    clock = 0

    def visit(parent: Operation) -> set[str]:
        nonlocal clock
        outside = set(loops.buffers_of(parent))
        for region in parent.regions:
            declared: dict[str, loops.BufferOp] = {}
            for op in region.ops:
                start = clock = clock + 1
                if isinstance(op, loops.BufferOp):
                    declared[op.buffer.data] = op
                for name in visit(op):
                    if buffer := declared.get(name):
                        lifetimes[buffer] = (lifetimes.get(buffer, (start,))[0], clock)
                    else:
                        outside.add(name)
        return outside

    visit(func)
    return lifetimes


def _place(
    lifetimes: Iterable[tuple[loops.BufferOp, tuple[int, int]]], centred: bool = False
) -> Index:
    """Sizes that are symbolic cannot be compared, so buffers take turns in whole slots."""
    slots: list[_Slot] = []
    for buffer, (start, end) in sorted(lifetimes, key=lambda item: (item[1], item[0].buffer.data)):
        free = [slot for slot in slots if slot.free_from <= start]
        slot = max(free, key=lambda s: _bytes(s.buffers[-1]) == _bytes(buffer), default=None)
        if slot is None:
            slots.append(slot := _Slot())
        slot.free_from = end + 1
        slot.buffers.append(buffer)
    total = ZERO
    for slot in slots:
        size = Facts().simplify(maximum(0, *map(_bytes, slot.buffers)))
        for buffer in slot.buffers:
            margin = (size - _bytes(buffer)) // (2 * ALIGNMENT) * ALIGNMENT if centred else 0
            buffer.placement = IndicesAttr((total + margin,))
        total += size
    return total


def _pack(lifetimes: dict[loops.BufferOp, tuple[int, int]]) -> tuple[int, int]:
    """The largest buffer first, each in the lowest gap. Gives the size, and the most ever alive."""
    sizes = {buffer: _bytes(buffer).const for buffer in lifetimes}
    taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for buffer in sorted(sizes, key=lambda buffer: (-sizes[buffer], lifetimes[buffer])):
        times, start = range(lifetimes[buffer][0], lifetimes[buffer][1] + 1), 0
        for low, high in sorted({span for time in times for span in taken[time]}):
            if low - start >= sizes[buffer]:
                break
            start = max(start, high)
        buffer.placement = IndicesAttr((const(start),))
        for time in times:
            taken[time].append((start, start + sizes[buffer]))
    end = max((high for spans in taken.values() for _, high in spans), default=0)
    return end, max((sum(high - low for low, high in spans) for spans in taken.values()), default=0)


def _centre(lifetimes: dict[loops.BufferOp, tuple[int, int]]) -> dict[loops.BufferOp, int]:
    """Buffers take turns in slots, each in the middle of its slot.

    Threads share a tensor out in order, so each then meets the same memory in every tensor. Writing
    a line that another core has touched costs as much as reading it from there.
    """
    halves = {each: -(-_bytes(each).const // (2 * ALIGNMENT)) * ALIGNMENT for each in lifetimes}
    slots: list[dict[int, int]] = []
    members: list[list[loops.BufferOp]] = []
    for buffer in sorted(lifetimes, key=lambda each: (-halves[each], lifetimes[each])):
        times = range(lifetimes[buffer][0], lifetimes[buffer][1] + 1)
        at = next((n for n, slot in enumerate(slots) if slot.keys().isdisjoint(times)), len(slots))
        if at == len(slots):
            slots.append({})
            members.append([])
        slots[at] |= dict.fromkeys(times, halves[buffer])
        members[at].append(buffer)
    # Slots overlap as far as their largest buffers are never alive together.
    offsets, middles = dict[loops.BufferOp, int](), list[int]()
    for slot, buffers in zip(slots, members):
        gaps = (
            middle + half + earlier[time]
            for middle, earlier in zip(middles, slots)
            for time, half in slot.items()
            if time in earlier
        )
        middles.append(max([*slot.values(), *gaps]))
        offsets |= {buffer: middles[-1] - halves[buffer] for buffer in buffers}
    return offsets


def plan_arena(func: loops.FuncOp) -> None:
    """Places a model's tensors, and the workspace of each call, which lives only during it."""
    callees, namer = func.callees(), Namer(loops.declarations(func))
    for call in (call for call in func.calls if not call.scratch):
        workspace = callees[call.callee.data].attributes.get("workspace")
        shared, own = workspace.data if isinstance(workspace, IndicesAttr) else (ZERO, ZERO)
        if (size := shared + own * loops.target_of(func).threads) != 0:
            call.scratch = NameAttr(namer.fresh("scratch"))
            Builder(call).insert(loops.BufferOp("shared", call.scratch.data, [size], U8))
    lifetimes = {op: span for op, span in _lifetimes(func).items() if op.space.data == "shared"}
    if any(extent.terms for buffer in lifetimes for extent in buffer.shape):
        size = peak = _place(lifetimes.items(), centred=True)
    else:
        size, peak = map(const, _pack(lifetimes))
        centred = _centre(lifetimes) if loops.target_of(func).threads > 1 else {}
        end = max((at + _bytes(buffer).const for buffer, at in centred.items()), default=0)
        if 0 < end <= max(_LOOSEST_ARENA * peak.const, _SMALL_ARENA):
            size = const(end)
            for buffer, at in centred.items():
                buffer.placement = IndicesAttr((const(at),))
    func.attributes["workspace"] = IndicesAttr((size, ZERO))
    func.attributes["peak"] = IndicesAttr((peak,))


class PlanArena(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if op.calls:
            plan_arena(op)


class PlanMemory(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if op.calls:
            return
        lifetimes, stack = _lifetimes(op), 0
        for buffer in [each for each in op.walk() if isinstance(each, loops.BufferOp)]:
            if buffer.space.data in ("input", "output"):
                continue
            if buffer not in lifetimes:
                rewriter.erase(buffer)
                continue
            if (
                buffer.space.data == "register"
                and (stack := stack + _bytes(buffer).const) <= STACK_BYTES
            ):
                continue
            threaded = any(loop.kind.data == "parallel" for loop in enclosing_loops(buffer))
            buffer.space, buffer.zeroed = NameAttr("thread" if threaded else "shared"), None
        shared, own = (
            _place(item for item in lifetimes.items() if item[0].space.data == space)
            for space in ("shared", "thread")
        )
        op.attributes["workspace"] = IndicesAttr((shared, own if own == 0 else own + THREAD_GAP))


@dataclass(frozen=True)
class PlanMemoryPass(PatternPass):
    """Gives each temporary its place in the workspace, and the function the workspace's size."""

    name = "cinn-plan-memory"

    def patterns(self) -> list[RewritePattern]:
        return [PlanMemory()]


@dataclass(frozen=True)
class PlanArenaPass(PatternPass):
    """Places a model's tensors and its kernels' workspaces in one arena, by size and lifetime."""

    name = "cinn-plan-arena"

    def patterns(self) -> list[RewritePattern]:
        return [PlanArena()]
