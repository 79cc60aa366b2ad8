"""Loads that are not contiguous, from whole vectors and shuffles: short strides, and squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndicesAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import type_of
from cinn_dialects.dialects.index import ZERO, Index, const, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.loops.estimates import lanes_in_square
from cinn_dialects.passes.loops.lanes import lane_count

# Lanes that lie within this many vectors are not gathered one by one.
MOST_SHUFFLED_VECTORS = 8


def load_by_shuffles(
    build: Builder, wanted: Sequence[int], load: Callable[[int], SSAValue]
) -> SSAValue:
    """The elements at some distances from one place. `load` gives the vector at a distance.

    No vector reaches past the elements wanted, unless they all lie within less than one.
    """
    lanes, low, high = len(wanted), min(wanted), max(wanted)
    starts = [max(min(start, high + 1 - lanes), low) for start in range(low, high + 1, lanes)]
    starts = [start for start in starts if any(0 <= at - start < lanes for at in wanted)]
    result = load(starts[0])
    # For each lane of the result so far, which of its lanes holds that element.
    held = [min(max(at - starts[0], 0), lanes - 1) for at in wanted]
    for start in starts[1:]:
        picks = [
            lanes + at - start if 0 <= at - start < lanes else n for at, n in zip(wanted, held)
        ]
        result, held = build.shuffle(result, load(start), picks), list(range(lanes))
    return result if starts[1:] else build.shuffle(result, result, held)


def transpose_loads(rows: loops.ForOp, buffers: dict[str, loops.BufferOp], names: Namer) -> None:
    """`rows` may be a loop around the lanes, with loads that are contiguous along it instead."""
    inner = lanes_in_square(rows)
    lanes = lane_count(inner) if inner else None
    if not inner or not lanes or rows.start.data != 0 or not rows.extent == inner.extent == lanes:
        return
    row, lane = rows.variable.data, inner.variable.data
    written = {name for op in inner.walk() if _writes(op) for name in loops.buffers_of(op)}
    local = {op.variable.data for op in inner.body.ops if isinstance(op, compute.LetOp)}
    for load in [op for op in inner.body.ops if isinstance(op, loops.LoadOp)]:
        source = buffers[load.buffer.data]
        offset = source.offset(load.subscripts.data)
        across = offset.stride(lane)
        if (
            offset.stride(row) != 1
            or across in (0, 1)
            or load.buffer.data in written
            or offset.vars & local
        ):
            continue
        start = [each.substitute({row: ZERO, lane: var(row)}) for each in load.subscripts.data]
        square = _transposed(Builder(rows), source, start, row, lanes, names)
        buffers[square.buffer.data] = square
        load.buffer, load.subscripts = square.buffer, IndicesAttr((var(row), var(lane)))
        rows.kind = NameAttr("unroll")


def _transposed(
    build: Builder, source: loops.BufferOp, start: list[Index], row: str, lanes: int, names: Namer
) -> loops.BufferOp:
    """Interleaving row r with row r + n / 2, log2(n) times over, transposes n rows."""
    vector, half, shape = type_of(source.dtype, lanes), lanes // 2, [const(lanes)] * 2
    squares = [
        build.insert(loops.BufferOp("register", names.fresh("square"), shape, source.dtype))
        for _ in range(lanes.bit_length())
    ]
    body = build.loop("unroll", row, ZERO, const(lanes))
    body.store(
        body.load(source.buffer.data, start, vector), squares[0].buffer.data, [var(row), ZERO]
    )
    for before, after in pairwise(square.buffer.data for square in squares):
        body = build.loop("unroll", row, ZERO, const(half))
        low, high = (body.load(before, [var(row) + at, ZERO], vector) for at in (0, half))
        for side in (0, 1):
            picks = [side * half + n // 2 + n % 2 * lanes for n in range(lanes)]
            body.store(body.shuffle(low, high, picks), after, [var(row) * 2 + side, ZERO])
    return squares[-1]


def _writes(op: Operation) -> bool:
    return isinstance(op, loops.StoreOp | loops.UpdateOp)
