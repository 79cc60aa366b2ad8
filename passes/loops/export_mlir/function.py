"""Builds the `func.func` for one `loops.func`: its loops, branches, temporaries and status."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from xdsl.dialects import func, memref, scf
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    MemRefType,
    StringAttr,
    i32,
    i64,
)
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute, Block, Operation, SSAValue

from cinn_dialects.dialects import compute, loops, vectors
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import BOOL, I32, I64, U8, dtype_of, lanes_of, type_of
from cinn_dialects.dialects.index import product
from cinn_dialects.errors import CinnError
from cinn_dialects.passes.loops.estimates import enclosing_loops
from cinn_dialects.passes.loops.export_mlir import numerics
from cinn_dialects.passes.loops.export_mlir.memory import Memory, memref_type
from cinn_dialects.passes.loops.export_mlir.upstream import INDEX, Upstream, signless
from cinn_dialects.passes.loops.plan_memory import STACK_BYTES


@dataclass(frozen=True)
class _Place:
    out: Upstream
    # The temporaries to free at the end of this block.
    owned: list[SSAValue] = field(default_factory=list)
    # Whether a parallel loop may be exported as one here.
    may_fork: bool = True


def _type_of(value: SSAValue) -> Attribute:
    return signless(dtype_of(value), lanes_of(value))


def _is_threaded(op: Operation) -> bool:
    return any(loop.kind.data == "parallel" for loop in enclosing_loops(op))


class FunctionExporter:
    def __init__(self, source: loops.FuncOp) -> None:
        self.source = source
        self.memory = Memory(source)
        self.values: dict[SSAValue, SSAValue] = {}
        self.checks = [
            op for op in source.walk() if isinstance(op, compute.RefuseOp | compute.CheckedOp)
        ]
        self.failures = list(dict.fromkeys(op.message.data for op in self.checks))
        self.storage: dict[loops.BufferOp, SSAValue] = {}
        self.status: SSAValue

    def export(self) -> func.FuncOp:
        source, sizes = self.source, self.source.sizes.data
        buffers = [*source.buffers("input"), *source.buffers("output")]
        types = [*(memref_type(op.shape, op.dtype) for op in buffers), *(INDEX for _ in sizes)]
        exported = func.FuncOp(source.sym_name.data, (types, [i32]))
        if self.failures:
            exported.attributes["cinn.failures"] = ArrayAttr(map(StringAttr, self.failures))
        entry = exported.body.block
        self.storage.update(zip(buffers, entry.args))
        for name, argument in zip(sizes, entry.args[len(buffers) :]):
            self._bind(name, argument)
        out = Upstream(Builder(entry, source.location))
        self._allocate_registers(out)
        out.build.insert(func.ReturnOp(self._checked_body(out)))
        return exported

    def _bind(self, name: str, value: SSAValue) -> None:
        value.name_hint = name if value.is_valid_name(name) else None
        self.memory.variables[name] = value

    def _allocate_registers(self, out: Upstream) -> None:
        """Once, at the entry: MLIR's lowering of an alloca in a loop grows the stack each time."""
        used = 0
        for op in self.source.walk():
            if isinstance(op, loops.BufferOp) and op.space.data == "register":
                size = product(op.shape).const * op.dtype.bytes
                if not _is_threaded(op) and used + size <= STACK_BYTES:
                    used += size
                    self.storage[op] = self.memory.allocate(out, op, on_stack=True)

    def _checked_body(self, out: Upstream) -> SSAValue:
        """Runs the body unless the sizes are refused, and gives the status."""
        status = success = out.constant(0, i32)
        for op in reversed(self.checks):
            if isinstance(op, compute.RefuseOp):
                refused = self.memory.test(out, op.condition.data)
                status = out.select(refused, self._status_of(op), status)
        fails_late = any(isinstance(op, compute.CheckedOp) for op in self.checks)
        if fails_late:
            cell = memref.AllocaOp.build(operands=[[], []], result_types=[MemRefType(i32, [])])
            self.status = out.build.insert(cell).memref
            out.effect("memref.store", status, self.status)
        body = out if status is success else _when(out, out.compare("eq", I32, status, success))
        self._block(self.source.body.block, _Place(body))
        if body is not out:
            body.effect("scf.yield")
        if fails_late:
            return out.effect("memref.load", self.status, types=[i32]).results[0]
        return status

    def _status_of(self, check: compute.RefuseOp | compute.CheckedOp) -> int:
        return self.failures.index(check.message.data) + 1

    def _block(self, block: Block, place: _Place) -> list[SSAValue]:
        """Exports a block's ops, and gives what it yields."""
        place, results = replace(place, owned=[]), []
        for op in block.ops:
            place.out.build.location = op.location
            operands = [self.values[operand] for operand in op.operands]
            if isinstance(op, compute.YieldOp):
                results = operands
            elif op.results and not op.regions:
                self.values[op.results[0]] = self._value(op, operands, place.out)
            else:
                self._statement(op, operands, place)
        for storage in reversed(place.owned):
            place.out.effect("memref.dealloc", storage)
        return results

    def _statement(self, op: Operation, operands: list[SSAValue], place: _Place) -> None:
        out = place.out
        if isinstance(op, loops.ForOp):
            self._loop(op, place)
        elif isinstance(op, compute.IfOp):
            self._branch(op, operands[0], place)
        elif isinstance(op, loops.StoreOp | loops.ScatterOp):
            self.memory.store(out, op, operands)
        elif isinstance(op, loops.BufferOp):
            if op not in self.storage:
                self.storage[op] = self.memory.allocate(out, op, on_stack=False)
                place.owned.append(self.storage[op])
            self.memory.declare(out, op, self.storage[op])
        elif isinstance(op, compute.LetOp):
            self._bind(op.variable.data, out.value("arith.index_cast", operands[0], type=INDEX))
        elif isinstance(op, loops.PrefetchOp):
            self.memory.prefetch(out, op)
        elif isinstance(op, loops.ThreadsOp):
            # Each scf.parallel ends with a barrier, but has nowhere to keep a thread's own buffer.
            own = any(not _is_threaded(each) for each in loops.declarations(op).values())
            self._block(op.body.block, replace(place, may_fork=not own))
        elif not isinstance(op, loops.BarrierOp | compute.RefuseOp):
            raise _unknown(op)

    def _loop(self, op: loops.ForOp, place: _Place) -> None:
        out, body = place.out, Block(arg_types=[INDEX])
        start, stop = (self.memory.index(out, each.data) for each in (op.start, op.stop))
        step, inner = out.constant(1, INDEX), out.inside(body)
        self._bind(op.variable.data, body.args[0])
        self._block(op.body.block, replace(place, out=inner))
        if op.kind.data == "parallel" and place.may_fork:
            inner.effect("scf.reduce")
            segments = DenseArrayBase.from_list(i32, [1, 1, 1, 0])
            out.effect(
                "scf.parallel", start, stop, step, blocks=[body], operandSegmentSizes=segments
            )
        else:
            inner.effect("scf.yield")
            out.build.insert(scf.ForOp(start, stop, step, [], body))

    def _branch(self, op: compute.IfOp, condition: SSAValue, place: _Place) -> None:
        blocks = [Block(), Block() if op.otherwise.block.ops else None]
        for region, block in zip(op.regions, blocks):
            if block is not None:
                inner = place.out.inside(block)
                inner.effect("scf.yield", *self._block(region.block, replace(place, out=inner)))
        types = [_type_of(result) for result in op.results]
        branch = place.out.effect("scf.if", condition, types=types, blocks=blocks)
        self.values.update(zip(op.results, branch.results))

    def _value(self, op: Operation, operands: list[SSAValue], out: Upstream) -> SSAValue:
        result = op.results[0]
        dtype, type = dtype_of(result), _type_of(result)
        if op.dialect_name() in ("arith", "math"):
            return out.value(op.name, *operands, type=type, **op.properties)
        match op:
            case loops.LoadOp() | loops.GatherOp():
                return self.memory.load(out, op, operands)
            case compute.IndexOp():
                return out.value("arith.index_cast", self.memory.index(out, op.expr.data), type=i64)
            case compute.TestOp():
                return self.memory.test(out, op.condition.data)
            case compute.CheckedOp():
                return self._checked(op, operands[0], out)
            case compute.CastOp():
                return numerics.cast(out, operands[0], dtype_of(op.value), dtype)
            case compute.FloorDivOp() | compute.ModOp():
                a, b = operands
                return numerics.divide(out, dtype, a, b, remainder=isinstance(op, compute.ModOp))
            case vectors.IntrinsicOp():
                return numerics.intrinsic(out, op.intrinsic.data, dtype, *operands)
            case vectors.CompareOp():
                return out.compare(op.predicate.data, dtype_of(op.lhs), *operands)
            case vectors.SelectOp():
                return out.select(*operands)
            case vectors.BroadcastOp():
                return out.value("vector.broadcast", *operands, type=type)
            case vectors.LanesOp():
                return out.lanes(dtype, lanes_of(result))
            case vectors.ShuffleOp():
                picks = DenseArrayBase.from_list(i64, op.picks.get_values())
                return out.value("vector.shuffle", *operands, type=type, mask=picks)
            case vectors.LookupOp():
                return numerics.lookup(out, op.table.get_values(), operands[0], type)
            case vectors.ExtractOp():
                first = DenseArrayBase.from_list(i64, [0])
                return out.value("vector.extract", *operands, type=type, static_position=first)
        raise _unknown(op)

    def _checked(self, op: compute.CheckedOp, value: SSAValue, out: Upstream) -> SSAValue:
        extent = out.value("arith.index_cast", self.memory.index(out, op.extent.data), type=i64)
        if lanes := lanes_of(value):
            extent = out.value("vector.broadcast", extent, type=type_of(I64, lanes))
        # Without a sign, a negative subscript is a huge one.
        failed = outside = out.compare("ge", U8, value, extent)
        if lanes:
            failed = _any_lane(out, outside)
        failing, update = _when(out, failed), Block(arg_types=[i32])
        number = failing.constant(self._status_of(op), i32)
        # Threads may fail at once. MLIR lowers the update only if it computes what it yields.
        atomic = failing.inside(update)
        atomic.effect("memref.atomic_yield", atomic.value("arith.maxsi", update.args[0], number))
        failing.effect("memref.generic_atomic_rmw", self.status, types=[i32], blocks=[update])
        failing.effect("scf.yield")
        return out.select(outside, 0, value)


def _when(out: Upstream, condition: SSAValue) -> Upstream:
    """A builder for the body of a new `scf.if`, which the caller ends."""
    body = Block()
    out.effect("scf.if", condition, blocks=[body, None])
    return out.inside(body)


def _any_lane(out: Upstream, mask: SSAValue) -> SSAValue:
    kind = CombiningKindAttr(CombiningKindFlag.OR)
    return out.value("vector.reduction", mask, type=BOOL.type, kind=kind)


def _unknown(op: Operation) -> CinnError:
    return CinnError(
        f"{op.name} has no upstream form", location_of(op), help="lower it to `loops` first."
    )
