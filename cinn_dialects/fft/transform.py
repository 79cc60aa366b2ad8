"""One transform of some neighbouring axes, compiled once for any number of items."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects.dtypes import F32, F64
from cinn_dialects.dialects.fft import COLUMNS, MAX_LENGTH, Kind, NodeOp, PlanOp, Scheme
from cinn_dialects.dialects.index import var
from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.lowering import Lowering
from cinn_dialects.model_driver import native_entry
from cinn_dialects.passes.pipelines import check_choice
from cinn_dialects.program import Program
from cinn_dialects.runtime.native import ffi, workspace
from cinn_dialects.target import Target

_pointer = ffi.from_buffer


def as_scheme(name: object) -> Scheme:
    text = str(name).upper().removeprefix("CS_")
    if text not in tuple(Scheme):
        raise ArgumentError(f"unknown scheme {name}", help=suggest(text, Scheme, "schemes"))
    return Scheme(text)


class Problem(NamedTuple):
    """All that decides a plan's code. With `columns`, the one axis has others after it."""

    lengths: tuple[int, ...]
    kind: Kind = "c2c"
    double: bool = False
    columns: bool = False
    scheme: Scheme = Scheme.CS_NONE
    target: Target | str | None = None
    threads: int | None = None

    def program(self) -> Program:
        check_choice("kind", self.kind, get_args(Kind))
        if (
            not 1 <= len(self.lengths) <= 3
            or min(self.lengths) < 1
            or math.prod(self.lengths) >= MAX_LENGTH // 4
        ):
            raise ArgumentError(
                f"a plan takes one to three lengths, with under 2**30 points, not {self.lengths}"
            )
        root = NodeOp(
            self.scheme, self.lengths, kind=self.kind, stride=var(COLUMNS) if self.columns else 1
        )
        return Program(ModuleOp([PlanOp("transform", F64 if self.double else F32, root)]))


class Factors:
    """What turns a forward transform into the one that is wanted."""

    def __init__(
        self, double: bool, conjugate_input: bool, conjugate_output: bool, scale: float
    ) -> None:
        entering, leaving = (
            [-1 if conjugate_input else 1],
            [scale, -scale if conjugate_output else scale],
        )
        # For a step that touches neither end of the caller's data, the input, the output, or both.
        sets = [[*a, *b] for b in ([1, 1], leaving) for a in ([1], entering)]
        self.array = np.array(sets, np.float64 if double else np.float32)
        self.pointer = _pointer(self.array)


class Transform:
    """A compiled `Problem`, called on contiguous, aligned arrays of the right type."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.lowering = Lowering(problem.program(), threads=problem.threads, target=problem.target)
        self.kernel = kernel = native_entry(self.lowering).kernel
        self._workspaces: dict[int, int] = {}
        self._entry, self._threads = kernel.entry, kernel.threads

    @cached_property
    def tree(self) -> str:
        return str(self.lowering.module_at("cinn-fft-assign-buffers").body.block.first_op)

    def run(
        self, x: np.ndarray, y: np.ndarray, factors: Factors, batch: int, columns: int = 1
    ) -> None:
        if (needed := self._workspaces.get(columns)) is None:
            needed = self.kernel.signature.workspace[0].evaluate({COLUMNS: columns})
            self._workspaces = {columns: needed}
        sizes = (batch, columns) if self.problem.columns else (batch,)
        scratch = workspace.at_least(needed)
        self._entry(_pointer(x), factors.pointer, _pointer(y), *sizes, scratch, self._threads)
