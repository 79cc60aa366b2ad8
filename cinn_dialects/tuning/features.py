"""What the cost model sees of a candidate, as logarithms.

The first figure is a guess at its time. The others are strides, footprints and reuse.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from math import ceil, log2, prod
from typing import NamedTuple

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.fft import NodeOp, PlanOp, Scheme
from cinn_dialects.dialects.index import product
from cinn_dialects.passes.loops.estimates import code_size, typical, weighted
from cinn_dialects.passes.schedule.auto.packing import load_cost
from cinn_dialects.passes.schedule.auto.work import cost_of
from cinn_dialects.target import Target

_LINE_BYTES, _ALIASING_BYTES = 64, 1024
_HOTTEST_NESTS, _ACCESSES_IN_A_NEST = 12, 12
_OF_LOOPS = (
    *("operations", "instructions", "loop_starts", "serial_instructions", "code", "scratch"),
    *("prefetches", "unit_stride", "broadcast", "strided", "aliasing", "in_registers"),
    *("register_traffic", "l1_traffic", "l2_traffic"),
)
# What each of these takes the busiest thread, in cycles. Their sum is a first guess at the time.
_CYCLES = {"issuing": 1.0, "starting": 0.3, "l2_reads": 0.002, "l3_reads": 0.017, "waking": 3500.0}
_BEYOND = {"register": "l1_reads", "l1": "l2_reads", "l2": "l3_reads"}
_LATENCY, _TRANSPOSING = 4, 10
Nest = tuple[loops.ForOp, ...]


class _Access(NamedTuple):
    buffer: loops.BufferOp
    # In bytes, for each loop around it.
    strides: list[int]
    bytes: int
    is_update: bool

    def footprint(self, trips: list[int], depth: int) -> float:
        """The bytes of the cache lines that the loops from `depth` inward touch."""
        moving = [(s, t) for s, t in zip(self.strides[depth:], trips[depth:]) if s and t > 1]
        each = min([_LINE_BYTES, *(stride for stride, _ in moving)])
        span = self.buffer.dtype.bytes + sum(stride * (count - 1) for stride, count in moving)
        return min(each * prod(count for _, count in moving), span, self.bytes)


def _access(
    op: loops.AccessOp | loops.UpdateOp, buffer: loops.BufferOp, nest: Nest, values: dict[str, int]
) -> _Access:
    offset = buffer.offset(op.subscripts.data) * buffer.dtype.bytes
    here = typical(offset, values)
    strides = [
        abs(typical(offset, values | {name: values[name] + 1}) - here) if name in offset.vars else 0
        for name in (loop.variable.data for loop in nest)
    ]
    size = typical(product(buffer.shape), values) * buffer.dtype.bytes
    return _Access(buffer, strides, size, isinstance(op, loops.UpdateOp))


class _Body(NamedTuple):
    operations: int
    # In vector instructions.
    arithmetic: float
    accesses: list[_Access]


def of_loops(func: loops.FuncOp, sizes: dict[str, int], target: Target) -> list[float]:
    buffers, totals = loops.declarations(func), defaultdict[str, float](float)
    bodies: dict[Nest, list[loops.AccessOp | loops.UpdateOp]] = defaultdict(list)
    counts, middles = Counter[Nest](), dict[Nest, dict[str, int]]()
    arithmetic = defaultdict[Nest, float](float)
    for op, runs, nest, values in weighted(func.body.block, sizes):
        counts[nest] += 1
        middles[nest] = values
        arithmetic[nest] += 0 if op.regions else cost_of([op]) + isinstance(op, loops.UpdateOp)
        if isinstance(op, loops.PrefetchOp):
            totals["prefetches"] += runs
        elif isinstance(op, loops.AccessOp | loops.UpdateOp):
            bodies[nest].append(op)
        elif isinstance(op, loops.BufferOp) and op.space.data in ("shared", "thread"):
            totals["scratch"] += typical(product(op.shape), values) * op.dtype.bytes
    trips = {n: [max(typical(loop.extent, middles[n]), 1) for loop in n] for n in counts}
    hottest = sorted(counts, key=lambda n: -prod(trips[n]) * counts[n])[:_HOTTEST_NESTS]
    shapes = []
    for nest in hottest:
        accesses = [
            _access(op, buffers[loops.buffers_of(op)[0]], nest, middles[nest])
            for op in bodies[nest][:_ACCESSES_IN_A_NEST]
        ]
        body = _Body(counts[nest], arithmetic[nest], accesses)
        shapes.append(_add_nest(totals, nest, trips[nest], body, target))
    totals["code"] = code_size(func.body.block)
    totals["waking"] = sum(nest[-1].kind.data == "parallel" for nest in counts if nest)
    guess = sum(totals[name] * cycles for name, cycles in _CYCLES.items())
    figures = (guess, *(totals[name] for name in (*_CYCLES, *_OF_LOOPS)), *shapes[0])
    return [log2(1 + value) for value in figures]


def _add_nest(
    totals: dict[str, float], nest: Nest, trips: list[int], body: _Body, target: Target
) -> list[float]:
    """Adds a loop body's share to the totals, and gives the shape of the loops around it."""
    (operations, arithmetic, accesses), levels = body, defaultdict(list)
    for level, loop in enumerate(nest):
        levels[loop.kind.data].append(level)
    width, unrolled = (prod(trips[n] for n in levels[kind]) for kind in ("vector", "unroll"))
    shares = prod(trips[n] for n in levels["parallel"][:1])
    lanes = target.vector_bytes // max((each.buffer.dtype.bytes for each in accesses), default=4)
    vectors = ceil(width / lanes)
    steps = prod(trips) / width * vectors
    innermost = trips[levels["serial"][-1]] if levels["serial"] else 1
    totals["operations"] += prod(trips) * operations
    totals["serial_instructions"] += steps * operations
    totals["instructions"] += steps * operations * ceil(shares / target.threads) / shares
    totals["loop_starts"] += prod(trips) / width / unrolled / innermost
    busiest, moving, waiting = ceil(shares / target.threads) / shares, 0.0, 0.0
    for each in accesses:
        stride = each.strides[levels["vector"][-1]] if levels["vector"] else 0
        kind = {0: "broadcast", each.buffer.dtype.bytes: "unit_stride"}.get(stride, "strided")
        # Unrolled copies that read one place share a load.
        loads = steps / prod(trips[n] for n in levels["unroll"] if not each.strides[n])
        totals["in_registers" if each.buffer.space.data == "register" else kind] += loads
        serial = each.strides[levels["serial"][-1]] if levels["serial"] else 1
        if each.is_update and not serial:
            waiting = steps / vectors / unrolled * _LATENCY
        elif each.buffer.space.data != "register":
            moving += loads * min(load_cost(stride // each.buffer.dtype.bytes, lanes), _TRANSPOSING)
        if any(s and s % _ALIASING_BYTES == 0 for s in each.strides[-3:]):
            totals["aliasing"] += loads
    ports = sorted((steps * arithmetic / 2, moving / 2, waiting))
    totals["issuing"] += (ports[-1] + ports[-2] / 4) * busiest
    totals["starting"] += prod(trips) / width / unrolled / innermost * busiest
    distinct = {(each.buffer, *each.strides): each for each in accesses}.values()
    footprints = [sum(each.footprint(trips, d) for each in distinct) for d in range(len(nest) + 1)]
    rooms = {"register": target.registers * target.vector_bytes, "l1": target.l1, "l2": target.l2}
    kept = []
    for name, room in rooms.items():
        # What fits is reused, and all of it comes again in each iteration of the loops outside.
        depth = next((d for d, size in enumerate(footprints) if size <= room), len(nest))
        totals[f"{name}_traffic"] += footprints[depth] * prod(trips[:depth])
        totals[_BEYOND[name]] += footprints[depth] * prod(trips[:depth]) * busiest
        kept += [footprints[depth], prod(trips[depth:])]
    return [width, vectors, unrolled, vectors * unrolled, innermost, shares, len(nest), *kept]


def of_plan(plan: PlanOp) -> list[float]:
    nodes = [op for op in plan.walk() if isinstance(op, NodeOp)]
    schemes = Counter(node.scheme for node in nodes)
    radices = [radix for node in nodes for radix in node["radices"]] or [1]
    lengths = [node.lengths[-1] for node in nodes if node["radices"]] or [1]
    strides = [typical(node.floats("source")) for node in nodes if node.scheme.is_leaf] or [1]
    # Each pass reads and writes the data once, and so does each leaf, from further away.
    figures = [len(radices) + len(strides)]
    figures += [schemes[scheme] for scheme in Scheme] + [len(radices), sum(radices)]
    for each in (radices, lengths, strides):
        figures += [min(each), max(each), each[0], each[-1]]
    return [log2(1 + value) for value in figures]
