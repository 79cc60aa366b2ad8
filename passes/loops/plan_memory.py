"""Places each temporary in the caller's workspace. Those that are never live together share."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import IndicesAttr, NameAttr
from cinn_dialects.dialects.index import ZERO, Facts, Index, maximum, product
from cinn_dialects.passes.loops.estimates import enclosing_loops
from cinn_dialects.passes.rewriting import Pattern, PatternPass

ALIGNMENT = 64
# Locals beyond this go to the workspace, so that a thread with a small stack is safe.
STACK_BYTES = 64 << 10
# A core prefetches many strides past the end of its own part, and would take its neighbour's lines.
THREAD_GAP = 64 << 10


def bytes_of(buffer: loops.BufferOp) -> Index:
    return (product(buffer.shape) * buffer.dtype.bytes).ceildiv(ALIGNMENT) * ALIGNMENT


@dataclass
class _Slot:
    free_from: int = 0
    buffers: list[loops.BufferOp] = field(default_factory=list)


def lifetimes_in(func: loops.FuncOp) -> dict[loops.BufferOp, tuple[int, int]]:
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


def place_in_slots(
    lifetimes: Iterable[tuple[loops.BufferOp, tuple[int, int]]], centred: bool = False
) -> Index:
    """Sizes that are symbolic cannot be compared, so buffers take turns in whole slots."""
    slots: list[_Slot] = []
    for buffer, (start, end) in sorted(lifetimes, key=lambda item: (item[1], item[0].buffer.data)):
        free = [slot for slot in slots if slot.free_from <= start]
        slot = max(free, key=lambda s: bytes_of(s.buffers[-1]) == bytes_of(buffer), default=None)
        if slot is None:
            slots.append(slot := _Slot())
        slot.free_from = end + 1
        slot.buffers.append(buffer)
    total = ZERO
    for slot in slots:
        size = Facts().simplify(maximum(0, *map(bytes_of, slot.buffers)))
        for buffer in slot.buffers:
            margin = (size - bytes_of(buffer)) // (2 * ALIGNMENT) * ALIGNMENT if centred else 0
            buffer.placement = IndicesAttr((total + margin,))
        total += size
    return total


class PlanMemory(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if op.calls:
            return
        lifetimes, stack = lifetimes_in(op), 0
        for buffer in [each for each in op.walk() if isinstance(each, loops.BufferOp)]:
            if buffer.space.data in ("input", "output"):
                continue
            if buffer not in lifetimes:
                rewriter.erase(buffer)
                continue
            if (
                buffer.space.data == "register"
                and (stack := stack + bytes_of(buffer).const) <= STACK_BYTES
            ):
                continue
            threaded = any(loop.kind.data == "parallel" for loop in enclosing_loops(buffer))
            buffer.space, buffer.zeroed = NameAttr("thread" if threaded else "shared"), None
        shared, own = (
            place_in_slots(item for item in lifetimes.items() if item[0].space.data == space)
            for space in ("shared", "thread")
        )
        op.attributes["workspace"] = IndicesAttr((shared, own if own == 0 else own + THREAD_GAP))


@dataclass(frozen=True)
class PlanMemoryPass(PatternPass):
    """Gives each temporary its place in the workspace, and the function the workspace's size."""

    name = "cinn-plan-memory"

    def patterns(self) -> list[RewritePattern]:
        return [PlanMemory()]
