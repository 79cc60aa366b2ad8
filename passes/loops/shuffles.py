"""Loads that are not contiguous, from whole vectors and shuffles: short strides, and squares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndicesAttr, NameAttr
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import dtype_of, type_of
from cinn_dialects.dialects.index import ZERO, const, var
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.loops.estimates import nominal_extent
from cinn_dialects.passes.loops.lanes import lane_count, set_lane_count

# Lanes that lie within this many vectors are not gathered one by one.
MOST_SHUFFLED_VECTORS = 8


def load_by_shuffles(
    build: Builder, wanted: Sequence[int], load: Callable[[int], SSAValue]
) -> SSAValue:
    """The elements at some distances from one place. `load` gives the vector at a distance.

    No vector reaches past the elements wanted, unless they all lie within less than one.
    """
    lanes, low, high = len(wanted), min(wanted), max(wanted)
    blocks = sorted({at - (at - low) % lanes for at in wanted})
    starts = [max(min(start, high + 1 - lanes), low) for start in blocks]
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
    inner = rows.body.block.first_op
    if not isinstance(inner, loops.ForOp) or inner.next_op or not (lanes := lane_count(inner)):
        return
    row, lane = rows.variable.data, inner.variable.data
    fits = all(e.start.data == 0 and 3 <= (nominal_extent(e) or 0) <= lanes for e in (rows, inner))
    if not fits or row in inner.extent.vars:
        return
    written = {name for op in inner.walk() if not op.results for name in loops.buffers_of(op)}
    local = {op.variable.data for op in inner.body.ops if isinstance(op, compute.LetOp)}
    for load in [op for op in inner.body.ops if isinstance(op, loops.LoadOp)]:
        source = buffers[load.buffer.data]
        offset = source.offset(load.subscripts.data)
        across = offset.stride(lane)
        far = across is not None and (across.terms or abs(across.const) > MOST_SHUFFLED_VECTORS)
        if (
            far
            and offset.stride(row) == 1
            and source.buffer.data not in written
            and not offset.vars & local
        ):
            square = _transposed(rows, inner, load, names, buffers)
            load.buffer, load.subscripts = square.buffer, IndicesAttr((var(row), var(lane)))
            rows.kind = NameAttr("unroll")


def _transposed(
    rows: loops.ForOp,
    inner: loops.ForOp,
    load: loops.LoadOp,
    names: Namer,
    buffers: dict[str, loops.BufferOp],
) -> loops.BufferOp:
    """Interleaving row r with row r + n / 2, log2(n) times over, transposes n rows."""
    build, lanes, dtype = Builder(rows), lane_count(inner) or 0, dtype_of(load.result)
    row, lane = rows.variable.data, inner.variable.data
    vector, half, shape = type_of(dtype, lanes), lanes // 2, [const(lanes)] * 2
    squares = [
        build.insert(loops.BufferOp("register", names.fresh("square"), shape, dtype))
        for _ in range(lanes.bit_length())
    ]
    buffers |= {square.buffer.data: square for square in squares}
    if not rows.extent == inner.extent == lanes:
        squares[0].zeroed = squares[0].padded = UnitAttr()
    # The same two loops, the other way round.
    along = loops.ForOp("vector", row, ZERO, rows.stop.data)
    set_lane_count(build.loop("unroll", lane, ZERO, inner.stop.data).insert(along), lanes)
    body = build.inside(along.body.block)
    element = body.load(load.buffer.data, load.subscripts.data, dtype.type)
    body.store(element, squares[0].buffer.data, [var(lane), var(row)])
    for before, after in pairwise(square.buffer.data for square in squares):
        body = build.loop("unroll", row, ZERO, const(half))
        low, high = (body.load(before, [var(row) + at, ZERO], vector) for at in (0, half))
        for side in (0, 1):
            picks = [side * half + n // 2 + n % 2 * lanes for n in range(lanes)]
            body.store(body.shuffle(low, high, picks), after, [var(row) * 2 + side, ZERO])
    return squares[-1]
