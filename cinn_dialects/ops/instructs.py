"""From an operator and the types of its operands to its function, and to an instruct.

The Python builder, the parser, the importers and the passes all add instructs through `Editor`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import compute, mir
from cinn_dialects.dialects.attributes import (
    ConditionAttr,
    NameAttr,
    NamesAttr,
    indices_in,
    location_attr,
    map_indices,
)
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.mir_attributes import SettingsAttr, Type, Value
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.errors import ArgumentError, CinnError, NamingError, ShapeError, TypingError
from cinn_dialects.lang.emit import emit_function, reachable
from cinn_dialects.lang.expr import as_dtype, counted
from cinn_dialects.lang.tensor import MAX_RANK, Tensor, checked_name
from cinn_dialects.locations import here
from cinn_dialects.ops import registry
from cinn_dialects.ops.shapes import assumptions, require, same, stage

if TYPE_CHECKING:
    import numpy as np

MAX_ELEMENTS = 1 << 40


class Trace(NamedTuple):
    inputs: list[Tensor]
    outputs: list[Tensor]
    requirements: list[tuple[Index, str]]


@contextmanager
def _blaming(op_type: str, types: Sequence[Type]) -> Iterator[None]:
    use = f"{op_type}({', '.join(map(str, types))})"
    try:
        yield
    except CinnError as error:
        error.message = f"{use}: {error.message}"
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ArgumentError(f"{use} cannot take these operands and attributes: {error}") from error


@lru_cache(maxsize=4096)
def _trace(
    formula: registry.Formula, name: str, types: tuple[Type, ...], settings: SettingsAttr, text: str
) -> Trace:
    """`text` tells apart the attributes that `==` would not."""
    inputs = [Tensor(f"x{n}", type.shape, type.dtype) for n, type in enumerate(types)]
    with _blaming(name, types), assumptions() as requirements:
        made = formula(*inputs, **dict(settings.data))
        outputs: list[Tensor] = []
        for each in made if isinstance(made, tuple | list) else [made]:
            if not isinstance(each, Tensor):
                raise TypingError(f"an operator gives tensors, not {type(each).__name__}")
            is_new = each.formula is not None and all(each is not other for other in outputs)
            outputs.append(each if is_new else stage(each.extents, lambda *at, x=each: x[at]))
    return Trace(inputs, outputs, requirements)


def trace(
    op_type: str, types: Sequence[Type], settings: SettingsAttr, kernel: str = registry.DIRECT
) -> Trace:
    logical = tuple(type._replace(place=None) for type in types)
    formula = registry.find(op_type).formulas[kernel]
    return _trace(formula, op_type, logical, settings, settings.text)


def callee_of(op_type: str, graph: Operation | None) -> compute.FuncOp | None:
    """The function that stands for an operator in the module around a graph, if one does."""
    siblings = graph.parent.ops if graph is not None and graph.parent else ()
    found = (
        op for op in siblings if isinstance(op, compute.FuncOp) and op.sym_name.data == op_type
    )
    return next(found, None)


def _specialised(
    func: compute.FuncOp, types: Sequence[Type], attrs: Mapping[str, Value]
) -> compute.FuncOp:
    """A copy of a function with the sizes that its operands, or else its attributes, give."""
    with _blaming(func.sym_name.data, types), assumptions() as requirements:
        if len(types) != len(func.inputs):
            raise ArgumentError(f"it takes {counted(len(func.inputs), 'tensor')}")
        for name, value in attrs.items():
            if name not in func.sizes.data or type(value) not in (int, Index):
                raise ArgumentError(f"{name} is not one of its sizes, or is no whole number")
        sizes = {name: Index.of(value) for name, value in attrs.items()}  # type: ignore[arg-type]
        pairs: list[tuple[Index, Index]] = []
        for parameter, given in zip(func.inputs, types):
            if parameter.dtype is not given.dtype or len(parameter.shape) != len(given.shape):
                wanted = Type(parameter.dtype, parameter.shape)
                raise TypingError(f"{parameter.tensor.data} must be {wanted}, not {given}")
            pairs += zip(parameter.shape, given.shape)
        for extent, actual in sorted(pairs, key=lambda pair: len(pair[0].key)) * len(
            func.sizes.data
        ):
            unknown = sorted(extent.vars - set(sizes))
            if len(unknown) == 1 and (step := extent.stride(unknown[0])) and step.value:
                rest = (extent - var(unknown[0]) * step).substitute(sizes)
                sizes[unknown[0]] = (actual - rest) // step
        for name in (name for name in func.sizes.data if name not in sizes):
            raise ShapeError(f"its operands do not give the size {name}", help=f"add {name}=.")
        for extent, actual in pairs:
            same(extent.substitute(sizes), actual, "the declared and the given extent")
        for name, size in sizes.items():
            require(size, f"the size {name} would be {size}")
        used = {name for size in sizes.values() for name in size.vars}
        for name in sorted(used & variables_in(func) - set(func.sizes.data)):
            raise NamingError(f"its loop {name} has the name of a size", help="rename one of them.")
    for op in (copy := func.clone()).walk():
        map_indices(op, lambda index: index.substitute(sizes))
    return _requiring(copy, requirements)


def _requiring(func: compute.FuncOp, requirements: Sequence[tuple[Index, str]]) -> compute.FuncOp:
    for inequality, message in dict(requirements).items():
        failing = ConditionAttr((-inequality - 1,))
        Builder(func.stages[0]).create(
            compute.RefuseOp, condition=failing, message=NameAttr(message)
        )
    sizes = {n for op in func.body.ops for index in indices_in(op) for n in index.vars}
    declared = {
        n
        for op in func.walk()
        if isinstance(op, compute.Scoped)
        for n in (*op.inner_variables(), *op.later_variables())
    }
    func.sizes = NamesAttr(tuple(sorted(sizes | variables_in(func) - declared)))
    return func


def function_of(
    op: mir.InstructOp, types: Sequence[Type] | None = None, kernel: str = registry.DIRECT
) -> compute.FuncOp:
    """A new function that computes an instruct on plain tensors, of these types or its own."""
    types = [mir.type_of(each) for each in op.operands] if types is None else types
    if callee := callee_of(op.op_type, op.parent_op()):
        return _specialised(callee, types, op.attrs)
    inputs, outputs, requirements = trace(op.op_type, types, op.settings, kernel)
    stages = [tensor for tensor in reachable(outputs) if tensor.formula is not None]
    sizes = {name for inequality, _ in requirements for name in inequality.vars}
    return _requiring(
        emit_function(op.op_type, inputs + stages, outputs, None, sizes), requirements
    )


def requirements_of(op: mir.InstructOp) -> list[Index]:
    """What must be at least 0, of the symbolic sizes, for an instruct to have its types."""
    types = [mir.type_of(each) for each in op.operands]
    if not callee_of(op.op_type, op.parent_op()):
        return [inequality for inequality, _ in trace(op.op_type, types, op.settings).requirements]
    refusals = (each for each in function_of(op).body.ops if isinstance(each, compute.RefuseOp))
    return [-each.condition.data[0] - 1 for each in refusals]


def infer(
    graph: Operation | None, op_type: str, types: Sequence[Type], attrs: Mapping[str, Any]
) -> tuple[str, dict[str, Value], list[Type]]:
    """An operator's own name, its checked attributes, and the types of its results."""
    if callee := callee_of(op_type, graph):
        values = {name: mir.as_value(value) for name, value in attrs.items()}
        func = _specialised(callee, types, values)
        if any(each.buffer for each in func.stages if each.tensor.data in func.outputs.data):
            raise ArgumentError(f"{op_type} binds an output to a buffer, so a graph cannot call it")
        stages = [func.tensors[name] for name in func.outputs.data]
        return op_type, values, [checked_type(Type(each.dtype, each.shape)) for each in stages]
    found = registry.find(op_type)
    values = found.checked(len(types), attrs)
    outputs = trace(found.name, types, SettingsAttr.of(values)).outputs
    return found.name, values, [checked_type(Type(as_dtype(y.dtype), y.extents)) for y in outputs]


def checked_type(type: Type) -> Type:
    extents = [extent.const for extent in type.shape if not extent.terms]
    if len(type.shape) > MAX_RANK or min(extents, default=0) < 0:
        raise ShapeError(f"no tensor can have the type {type}")
    if Type(type.dtype, tuple(Index.of(max(e, 1)) for e in extents)).elements.const >= MAX_ELEMENTS:
        raise ShapeError(f"a tensor of type {type} is too large: the limit is 2**40 elements")
    return type


class Editor:
    """Adds to a graph, before an op or else at its end. A name that is taken gets a suffix."""

    def __init__(self, graph: mir.GraphOp) -> None:
        self.graph = graph
        self.before: Operation | None = None
        self.namer = Namer([*map(mir.name_of, graph.values), *graph.outputs.data])

    def at(self, op: Operation | None) -> Editor:
        self.before = op
        return self

    def _add(self, op: Operation) -> Sequence[SSAValue]:
        indices = [*indices_in(op), *(e for each in op.results for e in mir.type_of(each).shape)]
        if not (sizes := {name for index in indices for name in index.vars}) <= {
            *self.graph.sizes.data
        }:
            self.graph.sizes = NamesAttr(tuple(sorted(sizes.union(self.graph.sizes.data))))
        if self.before is None:
            Builder(self.graph.body.block, location_attr(here())).insert(op)
        else:
            Builder(self.before).insert(op)
        return op.results

    def _fresh(self, name: str) -> str:
        return self.namer.fresh(checked_name(name, "tensor"))

    def input(self, name: str, type: Type) -> SSAValue:
        return self._add(mir.InputOp(self._fresh(name), checked_type(type)))[0]

    def weight(self, name: str, type: Type, array: np.ndarray | None = None) -> SSAValue:
        if any(extent.terms for extent in type.shape):
            raise ShapeError(f"the weight {name} needs a constant shape, not {type}")
        op = mir.WeightOp(self._fresh(name), checked_type(type))
        return self._add(op if array is None else op.hold(array))[0]

    def constant(self, name: str, array: np.ndarray) -> SSAValue:
        """A weight, or a `full` for a single element, which a kernel then has as a literal."""
        dtype = as_dtype(array.dtype.name)
        if array.size == 1:
            return self.one("full", [], name, shape=array.shape, value=array.item(), dtype=dtype)
        return self.weight(name, Type(dtype, tuple(map(Index.of, array.shape))), array)

    def instruct(
        self,
        op_type: str,
        operands: Sequence[SSAValue],
        attrs: Mapping[str, Any],
        names: Sequence[str] = (),
    ) -> Sequence[SSAValue]:
        """Its results, which are named after the operator where `names` runs out."""
        op_type, values, types = infer(self.graph, op_type, [*map(mir.type_of, operands)], attrs)
        wanted = [*names, *[op_type] * len(types)][: len(types)]
        return self._add(
            mir.InstructOp(op_type, operands, values, [*map(self._fresh, wanted)], types)
        )

    def one(
        self, op_type: str, operands: Sequence[SSAValue], name: str = "", /, **attrs: Any
    ) -> SSAValue:
        return self.instruct(op_type, operands, attrs, [name] if name else [])[0]

    def finish(self, outputs: Mapping[str, SSAValue]) -> None:
        self.graph.outputs = NamesAttr(tuple(outputs))
        self.at(None)._add(mir.ReturnOp(list(outputs.values())))
