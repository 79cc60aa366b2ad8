"""Prints functions, schedules and graphs as `.cinn` text that parses to the same IR."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects import compute, mir
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.schedule import SequenceOp
from cinn_dialects.errors import ArgumentError
from cinn_dialects.parser.formula_printer import FormulaPrinter
from cinn_dialects.parser.graph_printer import graph_header, graph_statements
from cinn_dialects.parser.names import SHAPES, quoted
from cinn_dialects.parser.schedules import print_primitive


def print_cinn(module: ModuleOp) -> str:
    """The text of a module. The checks that passes derive from the formulas are left out."""
    blocks = []
    for op in module.ops:
        if isinstance(op, compute.FuncOp):
            blocks.append(_block(_header(op), _statements(op)))
        elif isinstance(op, mir.GraphOp):
            blocks.append(_block(graph_header(op), graph_statements(op)))
        elif isinstance(op, SequenceOp):
            if op.primitives:
                header = f"schedule {quoted(op.function.data)}"
                blocks.append(_block(header, map(print_primitive, op.primitives)))
        elif isinstance(op, compute.FunctionOp):
            raise ArgumentError(
                f"{op.sym_name.data} is already lowered to loops, and .cinn text has only formulas",
                location_of(op),
                help="print it before cinn-apply-schedule, or as loops or MLIR.",
            )
        else:
            message = f"the .cinn language has no way to write {op.name}"
            raise ArgumentError(message, location_of(op), help="print it as MLIR.")
    return "\n".join(blocks)


def _block(header: str, statements: Iterator[str]) -> str:
    return "".join([f"{header} {{\n", *(f"  {statement}\n" for statement in statements), "}\n"])


def _header(func: compute.FuncOp) -> str:
    parameters = []
    given: set[str] = set()
    for op in func.inputs:
        scalar = not op.shape and op.tensor.data not in func.sizes.data
        shape = "" if scalar else f"[{SHAPES.indices(op.shape)}]"
        parameters.append(f"{quoted(op.tensor.data)}: {op.dtype}{shape}")
        given.update(name for extent in op.shape for name in extent.vars)
    parameters += [f"{quoted(name)}: size" for name in func.sizes.data if name not in given]
    outputs = ", ".join(map(quoted, func.outputs.data))
    outputs = outputs if len(func.outputs.data) == 1 else f"({outputs})"
    return f"func {quoted(func.sym_name.data)}({', '.join(parameters)}) -> {outputs}"


def _statements(func: compute.FuncOp) -> Iterator[str]:
    buffers = {stage.buffer.data: stage.dtype for stage in func.stages if stage.buffer is not None}
    for name, dtype in buffers.items():
        yield f"buffer {quoted(name)}: {dtype}"
    for stage in func.stages:
        yield FormulaPrinter(stage, func.sizes.data).statement()
        if stage.buffer is not None:
            yield f"{quoted(stage.tensor.data)}.bind({quoted(stage.buffer.data)})"
