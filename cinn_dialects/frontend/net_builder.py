"""`NetBuilder`: a graph from Python, one operator at a time, with shapes inferred as it grows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, update_wrapper
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from cinn_dialects.dialects import compute, mir
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.mir_attributes import Type
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.errors import ArgumentError, NamingError, located
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.lang.tensor import checked_name, placeholder
from cinn_dialects.locations import here
from cinn_dialects.ops import calls, registry
from cinn_dialects.ops.instructs import Editor, callee_of
from cinn_dialects.program import Program


@dataclass(frozen=True)
class Variable:
    """An argument of the graph that is being built."""

    value: SSAValue

    @property
    def name(self) -> str:
        return mir.name_of(self.value)

    id = name

    @property
    def type(self) -> Type:
        return mir.type_of(self.value)

    @property
    def shape(self) -> tuple[int | Index, ...]:
        """Whole numbers, and expressions of the symbolic sizes, which take `+ - * //`."""
        return tuple(extent if extent.terms else extent.const for extent in self.type.shape)

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def dtype(self) -> str:
        """NumPy's name for the element type."""
        return self.type.dtype.numpy

    def __repr__(self) -> str:
        return f"<{self.name}: {self.type}>"


def _type(name: str, shape: Sequence[Any], dtype: object) -> Type:
    tensor = placeholder(name, shape, dtype)
    return Type(as_dtype(dtype), tensor.extents)


class NetBuilder:
    """Each operator is a method: `net.conv2d(x, w, padding=1)`. `name=` names its result.

    Attributes may also follow the tensors by position. A number or an array may stand for a tensor.
    """

    def __init__(self, name: str = "net") -> None:
        self._module = ModuleOp([graph := mir.GraphOp(checked_name(name, "graph"), (), ())])
        self.editor = Editor(graph)

    def create_input(self, dtype: object, shape: Sequence[Any], name: str = "input") -> Variable:
        """An extent is a number or the name of a size. -1 or None makes up a name."""
        if name in self.editor.namer.taken and name != "input":
            raise NamingError(f"{name} is defined twice", here(), help="give it another name.")
        if isinstance(shape, list | tuple):
            own = Namer(self.editor.namer.taken).fresh(name)
            is_open = [e is None or (isinstance(e, int) and e == -1) for e in shape]
            shape = [f"{own}_{axis}" if is_open[axis] else e for axis, e in enumerate(shape)]
        with located(here()):
            return Variable(self.editor.input(name, _type(name, shape, dtype)))

    def create_weight(self, dtype: object, shape: Sequence[int], name: str) -> Variable:
        """A weight whose elements come later, from the `weights=` of `cinn.build`."""
        with located(here()):
            return Variable(self.editor.weight(name, _type(name, shape, dtype)))

    def constant(self, value: Any, name: str = "constant", dtype: object = None) -> Variable:
        """A weight with these elements. Python's floats are `f32` unless `dtype` says otherwise."""
        return Variable(calls.constant(self.editor, value, name, dtype))

    def custom_instr(
        self,
        op_type: str,
        inputs: Sequence[Variable],
        attrs: Mapping[str, Any] | None = None,
        names: Sequence[str] = (),
    ) -> list[Variable]:
        """Any operator by name, or a function given to `add_function`."""
        with located(here()):
            values = [self._own(each) for each in inputs]
            return list(map(Variable, self.editor.instruct(op_type, values, attrs or {}, names)))

    def add_function(self, program: Program) -> None:
        """Makes a function, with its schedule if it has one, an operator of this graph."""
        if not isinstance(program, Program) or not isinstance(program.function, compute.FuncOp):
            raise ArgumentError("add_function takes a program of formulas", here())
        if program.name in Program(self._module).functions:
            raise NamingError(f"{program.name} is defined twice", here())
        for op in program[program.name].module.ops:
            self._module.body.block.insert_op_before(op.clone(), self.editor.graph)

    def _own(self, variable: object) -> SSAValue:
        if (
            not isinstance(variable, Variable)
            or variable.value.owner.parent_op() is not self.editor.graph
        ):
            raise ArgumentError(f"{variable!r} is not a variable of this builder", here())
        return variable.value

    def _unwrapped(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return list(map(self._unwrapped, given))
        return self._own(given) if isinstance(given, Variable) else given

    def _apply(self, op_type: str, /, *args: Any, name: str = "", **attrs: Any) -> Any:
        with located(here()):
            arguments, names = self._unwrapped(args), [name] * bool(name)
            results = list(map(Variable, calls.call(self.editor, op_type, arguments, attrs, names)))
        return results[0] if len(results) == 1 else tuple(results)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_") or op_type == "editor":
            raise AttributeError(op_type)
        method = partial(self._apply, op_type)
        if callee_of(op_type, self.editor.graph):
            return method
        try:
            return update_wrapper(method, registry.find(op_type).formulas[registry.DIRECT])
        except NamingError as error:
            raise _NoOperatorError(error.message, here(), help=error.help) from None

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *registry.operators()]

    def build(
        self, outputs: Variable | Sequence[Variable] | Mapping[str, Variable] = ()
    ) -> Program:
        """The program that gives these variables, or else all that no operator has used."""
        graph = self.editor.graph
        if not isinstance(outputs, Mapping):
            given: list[Any] = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
            given = given or [
                Variable(v) for op in graph.instructs for v in op.results if not v.uses
            ]
            namer = Namer()
            outputs = {namer.fresh(mir.name_of(self._own(each))): each for each in given}
        if not outputs:
            raise ArgumentError(
                f"{graph.sym_name.data} has no outputs", here(), help="add an operator."
            )
        copies: dict[SSAValue, SSAValue] = {}
        module = self._module.clone(copies)
        copy = module.body.block.last_op
        assert isinstance(copy, mir.GraphOp)
        Editor(copy).finish(
            {
                checked_name(name, "tensor"): copies[self._own(each)]
                for name, each in outputs.items()
            }
        )
        # Without the functions that were added and never called.
        program = Program(module)
        return program[copy.sym_name.data] if len(program.functions) > 1 else program


class _NoOperatorError(NamingError, AttributeError):
    """So that `hasattr` works on a builder."""
