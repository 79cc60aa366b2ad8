"""What can be read off a function's loops: how much arithmetic, and which data are indices."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.ir import Block, Operation

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.dtypes import DType, dtype_of
from cinn_dialects.dialects.index import product
from cinn_dialects.dialects.operations import operation_of
from cinn_dialects.passes.loops.estimates import middle, typical

DEFAULT_SIZE = 256
# The default is halved until a call is within these.
_MOST_OPERATIONS, _MOST_BYTES = 1 << 31, 256 << 20
_FREE = (None, "cast", "bitcast", "select")


def float_operations(block: Block, values: dict[str, int]) -> int:
    """In plain nests. Each maths function counts as one, and of two branches the longer.

    A loop is taken at its middle iteration, which is right on average for a triangle.
    """
    total = 0
    for op in block.ops:
        if isinstance(op, loops.ForOp):
            if (trips := typical(op.extent, values)) > 0:
                total += trips * float_operations(op.body.block, middle(op, values))
        elif op.regions:
            total += max(float_operations(region.block, values) for region in op.regions)
        elif isinstance(op, loops.UpdateOp):
            total += dtype_of(op.term[0]).is_float
        elif (name := operation_of(op)) not in _FREE and dtype_of(op.results[0]).is_float:
            total += 2 if name == "fma" else 1
    return total


def bytes_of_buffers(func: loops.FuncOp, sizes: dict[str, int]) -> int:
    return sum(
        typical(product(buffer.shape), sizes) * buffer.dtype.bytes
        for buffer in loops.declarations(func).values()
    )


def default_sizes(
    func: loops.FuncOp, known: Mapping[str, int], counts_operations: bool = True
) -> dict[str, int]:
    default = DEFAULT_SIZE
    while True:
        sizes = {name: known.get(name, default) for name in func.sizes.data}
        operations = float_operations(func.body.block, sizes) if counts_operations else 0
        is_small = bytes_of_buffers(func, sizes) <= _MOST_BYTES and operations <= _MOST_OPERATIONS
        if default <= 8 or is_small:
            return sizes
        default //= 2


def types_in(func: loops.FuncOp) -> set[DType]:
    values = {dtype_of(result) for op in func.walk() for result in op.results}
    return values | {buffer.dtype for buffer in loops.declarations(func).values()}


def subscript_limits(func: loops.FuncOp, sizes: Mapping[str, int]) -> dict[str, int]:
    """For each buffer whose elements end up in a subscript, the least extent that they index."""
    writers: dict[str, list[Operation]] = {}
    for op in func.walk():
        if isinstance(op, compute.LetOp):
            writers.setdefault(op.variable.data, []).append(op)
        for name in () if op.results else loops.buffers_of(op):
            writers.setdefault(name, []).append(op)
    limits: dict[str, int] = {}
    for check in (op for op in func.walk() if isinstance(op, compute.CheckedOp)):
        extent = typical(check.extent.data, dict(sizes))
        waiting: list[Operation] = [check]
        seen: set[Operation] = {check}
        while waiting:
            op = waiting.pop()
            names = list(loops.buffers_of(op))
            limits.update({name: min(extent, limits.get(name, extent)) for name in names})
            if isinstance(op, compute.IndexOp):
                names += [name for index in indices_in(op) for name in index.vars]
            sources = [writer for name in names for writer in writers.get(name, ())]
            if isinstance(op, compute.IfOp):
                sources += [each for region in op.regions if (each := region.block.last_op)]
            else:
                sources += [each.owner for each in op.operands if isinstance(each.owner, Operation)]
            waiting += [each for each in sources if each not in seen]
            seen.update(sources)
    return limits
