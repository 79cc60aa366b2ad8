"""The calling convention that every back end follows.

A kernel takes its inputs, its outputs and its sizes, in that order; a C kernel then takes a
workspace and a thread count. It returns 0, or n if the n-th of its `failures` happened, or
`MISALIGNED` if an input's address is not a multiple of its element's size.

A model's entry point first takes its weights, as one block, and a function or none, which it calls
before its first kernel and after each.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from xdsl.context import Context
from xdsl.parser import Parser

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import MLIR, IndicesAttr, location_of
from cinn_dialects.dialects.dtypes import DTYPES, DType
from cinn_dialects.dialects.index import ZERO, Index, Spelling, product
from cinn_dialects.errors import ScheduleError

MISALIGNED = -1
_WEIGHT_ALIGNMENT = 64


class Parameter(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[Index, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{Spelling().indices(self.shape)}]"


@dataclass(frozen=True)
class Signature:
    name: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    # For each result, which of the outputs it is. Results that share a buffer repeat one.
    results: tuple[int, ...]
    sizes: tuple[str, ...]
    # The bytes of workspace that the threads share, and that each needs for itself.
    workspace: tuple[Index, ...]
    failures: tuple[str, ...]
    # Whether a call can fail after it has begun to write its outputs.
    fails_late: bool
    is_model: bool = False

    @staticmethod
    def of(func: loops.FuncOp) -> Signature:
        if "unproved" in func.attributes:
            raise ScheduleError(
                f"the schedule of {func.sym_name.data} was not proved, so it can only be read",
                location_of(func),
                help="lower it with verification to run it.",
            )
        inputs, outputs = (
            tuple(Parameter(op.buffer.data, op.dtype, op.shape) for op in func.buffers(space))
            for space in ("input", "output")
        )
        names = [output.name for output in outputs]
        workspace = func.attributes.get("workspace")
        checks = [op for op in func.walk() if isinstance(op, compute.RefuseOp | compute.CheckedOp)]
        failures = list(dict.fromkeys(op.message.data for op in checks))
        for name, callee in callees_of(func).items():
            failures += (f"{name}: {message}" for message in callee.failures)
        return Signature(
            func.sym_name.data,
            inputs,
            outputs,
            tuple(names.index(name) for name in func.outputs.data),
            func.sizes.data,
            workspace.data if isinstance(workspace, IndicesAttr) else (ZERO, ZERO),
            tuple(failures),
            any(isinstance(op, compute.CheckedOp) for op in checks)
            or bool(func.calls and failures),
            bool(func.calls),
        )

    def status_of(self, check: compute.RefuseOp | compute.CheckedOp) -> int:
        return self.failures.index(check.message.data) + 1

    def statuses_before(self, callee: Signature) -> int:
        """What a model adds to the status of a kernel that failed."""
        return self.failures.index(f"{callee.name}: {callee.failures[0]}") if callee.failures else 0

    def to_json(self) -> dict[str, Any]:
        def parameters(group: tuple[Parameter, ...]) -> list[Any]:
            return [[each.name, each.dtype.name, f"[{MLIR.indices(each.shape)}]"] for each in group]

        return vars(self) | {
            "inputs": parameters(self.inputs),
            "outputs": parameters(self.outputs),
            "workspace": f"[{MLIR.indices(self.workspace)}]",
        }

    @staticmethod
    def from_json(record: dict[str, Any]) -> Signature:
        def indices(text: str) -> tuple[Index, ...]:
            return IndicesAttr.parse_parameter(Parser(Context(), text))

        fields = {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}
        for key in ("inputs", "outputs"):
            fields[key] = tuple(
                Parameter(n, DTYPES[t], indices(shape)) for n, t, shape in record[key]
            )
        return Signature(**fields | {"workspace": indices(record["workspace"])})  # type: ignore[arg-type]


def callees_of(func: loops.FuncOp) -> dict[str, Signature]:
    lowered = ((name, op) for name, op in func.callees().items() if isinstance(op, loops.FuncOp))
    return {name: Signature.of(op) for name, op in lowered}


def weight_offsets(func: loops.FuncOp) -> tuple[dict[loops.BufferOp, int], int]:
    """Where each weight lies in a model's block of them, and that block's size, in bytes."""
    offsets, total = {}, 0
    for op in func.buffers("constant"):
        offsets[op] = total
        total += (product(op.shape) * op.dtype.bytes).ceildiv(
            _WEIGHT_ALIGNMENT
        ).const * _WEIGHT_ALIGNMENT
    return offsets, total
