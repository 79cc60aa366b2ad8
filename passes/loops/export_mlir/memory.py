"""Index expressions as `index` values, and buffers as memrefs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from xdsl.dialects import memref
from xdsl.dialects.builtin import DYNAMIC_INDEX, BoolAttr, IntegerAttr, MemRefType, i32
from xdsl.ir import SSAValue

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.dtypes import BOOL, I8, I64, DType, dtype_of, lanes_of, type_of
from cinn_dialects.dialects.index import Atom, Index, maximum, product
from cinn_dialects.dialects.index.spelling import sides
from cinn_dialects.passes.loops.export_mlir import numerics
from cinn_dialects.passes.loops.export_mlir.upstream import INDEX, Upstream, signless

_FOLDS = {"mul": "arith.muli", "min": "arith.minsi", "max": "arith.maxsi"}


def _stored(dtype: DType) -> DType:
    """A boolean takes a byte, as in NumPy. MLIR would pack a vector of them into bits."""
    return I8 if dtype is BOOL else dtype


def memref_type(shape: Sequence[Index], dtype: DType) -> MemRefType:
    extents = [DYNAMIC_INDEX if extent.terms else max(extent.const, 0) for extent in shape]
    return MemRefType(signless(_stored(dtype)), extents)


class Memory:
    """What each name in scope stands for. No name hides another, so one table serves."""

    def __init__(self, func: loops.FuncOp) -> None:
        self.variables: dict[str, SSAValue] = {}
        self._buffers: dict[str, tuple[loops.BufferOp, SSAValue]] = {}
        self._flat: dict[str, SSAValue] = {}
        self._with_vectors = {
            op.buffer.data
            for op in func.walk()
            if isinstance(op, loops.AccessOp) and any(map(lanes_of, (*op.operands, *op.results)))
        }

    def index(self, out: Upstream, index: Index) -> SSAValue:
        terms = [] if index.terms and not index.const else [out.constant(index.const, INDEX)]
        for atom, coefficient in index.terms:
            term = self._atom(out, atom)
            if coefficient != 1:
                term = out.value("arith.muli", term, out.constant(coefficient, INDEX))
            terms.append(term)
        return reduce(lambda a, b: out.value("arith.addi", b, a), terms)

    def _atom(self, out: Upstream, atom: Atom) -> SSAValue:
        if atom.kind == "var":
            return self.variables[atom.name]
        args = [self.index(out, arg) for arg in atom.args]
        if atom.kind in _FOLDS:
            return reduce(lambda a, b: out.value(_FOLDS[atom.kind], a, b), args)
        if atom.args[1].terms:
            return numerics.divide(out, I64, args[0], args[1], atom.kind == "mod")
        return numerics.divide_safely(out, args[0], args[1], atom.kind == "mod")

    def test(self, out: Upstream, inequalities: Sequence[Index]) -> SSAValue:
        tests = [
            out.compare("lt" if sign == "<" else "ge", I64, self.index(out, a), self.index(out, b))
            for a, sign, b in map(sides, inequalities)
        ] or [out.constant(True, BOOL.type)]
        return reduce(lambda a, b: out.value("arith.andi", a, b), tests)

    def allocate(self, out: Upstream, op: loops.BufferOp, on_stack: bool) -> SSAValue:
        # A temporary may be declared where its loops are empty and its extents negative.
        facts = surroundings(op).facts()
        open_extents = (facts.simplify(maximum(each, 0)) for each in op.shape if each.terms)
        sizes = [self.index(out, extent) for extent in open_extents]
        allocation = memref.AllocaOp if on_stack else memref.AllocOp
        new = allocation.build(
            operands=[sizes, []],
            result_types=[memref_type(op.shape, op.dtype)],
            properties={"alignment": IntegerAttr(64, 64)},
        )
        return out.build.insert(new).results[0]

    def declare(self, out: Upstream, op: loops.BufferOp, storage: SSAValue) -> None:
        """A vector may run on into the next row, so vectors use a flat view of the buffer."""
        name, count = op.buffer.data, product(op.shape)
        storage.name_hint = name if storage.is_valid_name(name) else None
        self._buffers[name], self._flat[name] = (op, storage), storage
        if name in self._with_vectors and len(op.shape) != 1:
            size = self.index(out, count) if count.terms else max(count.const, 0)
            flat = memref_type([count], op.dtype)
            view = memref.ReinterpretCastOp.from_dynamic(storage, [0], [size], [1], flat)
            self._flat[name] = out.build.insert(view).result

    def _place(self, out: Upstream, op: loops.AccessOp, lanes: int) -> list[SSAValue]:
        """The memref and the indices of an access."""
        declared, storage = self._buffers[op.buffer.data]
        if lanes:
            return [
                self._flat[op.buffer.data],
                self.index(out, declared.offset(op.subscripts.data)),
            ]
        return [storage, *(self.index(out, each) for each in op.subscripts.data)]

    def _selection(
        self, out: Upstream, op: loops.AccessOp, given: list[SSAValue], lanes: int
    ) -> list[SSAValue]:
        """An access's offsets and mask. Upstream's gather and scatter always take a mask."""
        unmasked = isinstance(op, loops.GatherOp | loops.ScatterOp) and op.mask is None
        return [*given, out.constant(True, type_of(BOOL, lanes))] if unmasked else given

    def load(
        self, out: Upstream, op: loops.LoadOp | loops.GatherOp, operands: list[SSAValue]
    ) -> SSAValue:
        dtype, lanes = dtype_of(op.result), lanes_of(op.result)
        type = signless(_stored(dtype), lanes)
        name = "vector.load" if lanes else "memref.load"
        if operands:
            name = "vector.gather" if isinstance(op, loops.GatherOp) else "vector.maskedload"
            operands = [*self._selection(out, op, operands, lanes), out.constant(0, type)]
        loaded = out.effect(name, *self._place(out, op, lanes), *operands, types=[type])
        return numerics.cast(out, loaded.results[0], _stored(dtype), dtype)

    def store(
        self, out: Upstream, op: loops.StoreOp | loops.ScatterOp, operands: list[SSAValue]
    ) -> None:
        dtype, lanes = dtype_of(op.value), lanes_of(op.value)
        value = numerics.cast(out, operands[0], dtype, _stored(dtype))
        place, selection = (
            self._place(out, op, lanes),
            self._selection(out, op, operands[1:], lanes),
        )
        if selection:
            name = "vector.scatter" if isinstance(op, loops.ScatterOp) else "vector.maskedstore"
            out.effect(name, *place, *selection, value)
        else:
            out.effect("vector.store" if lanes else "memref.store", value, *place)

    def prefetch(self, out: Upstream, op: loops.PrefetchOp) -> None:
        out.effect(
            "memref.prefetch",
            *self._place(out, op, 0),
            isWrite=BoolAttr.from_bool(False),
            localityHint=IntegerAttr(3, i32),
            isDataCache=BoolAttr.from_bool(True),
        )
