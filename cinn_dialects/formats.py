"""`.cinn` input and our kinds of output, as xDSL's front ends and targets."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import IO

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.frontend import Frontend
from xdsl.utils.target import Target

from cinn_dialects.dialects import loops
from cinn_dialects.errors import ArgumentError
from cinn_dialects.passes.pipelines import (
    GRAPH_PIPELINE,
    LowerPass,
    apply_pass,
    check_choice,
    has_graph,
    reading_passes,
)
from cinn_dialects.reading import decode
from cinn_dialects.weight_files import attach_beside


@dataclass(frozen=True)
class CinnFrontend(Frontend):
    name = "cinn"

    def parse(self, ctx: Context, input: IO[bytes], input_name: str) -> ModuleOp:
        from cinn_dialects.parser.cinn import parse_cinn

        attach_beside(
            module := parse_cinn(decode(input.read(), input_name), input_name), input_name
        )
        return module


@dataclass(frozen=True)
class LoweringTarget(Target):
    """A target that runs the passes that it still needs. `cinn-opt` runs them itself."""

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return []

    @abstractmethod
    def text(self, module: ModuleOp) -> str: ...

    def emit(self, ctx: Context, module: ModuleOp, output: IO[str]) -> None:
        for each in self.passes(module):
            apply_pass(each, ctx, module)
        output.write(self.text(module))


def _functions(module: ModuleOp) -> list[loops.FuncOp]:
    functions = [op for op in module.ops if isinstance(op, loops.FuncOp)]
    if module.ops and not functions:
        message = "this module has no compute.func or loops.func"
        raise ArgumentError(message, help="other dialects can only be printed as MLIR.")
    return functions


@dataclass(frozen=True)
class TextTarget(LoweringTarget):
    """Formulas, schedules and graphs in the `.cinn` language."""

    name = "cinn-text"

    def text(self, module: ModuleOp) -> str:
        from cinn_dialects.parser.printer import print_cinn

        return print_cinn(module)


@dataclass(frozen=True)
class LoopsTarget(LoweringTarget):
    """The nests as `Program.body` gives them. Of several functions, each has a heading."""

    name = "cinn-loops"
    verify: bool = True

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return reading_passes(module, self.verify)

    def text(self, module: ModuleOp) -> str:
        from cinn_dialects.backends.listing import print_body, print_function

        if len(functions := _functions(module)) == 1:
            return print_body(functions[0]) + "\n"
        return "\n".join(map(print_function, functions))


@dataclass(frozen=True)
class DotTarget(LoweringTarget):
    """Each graph for Graphviz, after the graph passes up to `stop-after`, which may be "none"."""

    name = "cinn-dot"
    stop_after: str = "cinn-fuse"

    def __post_init__(self) -> None:
        check_choice("graph pass", self.stop_after, ["none", *GRAPH_PIPELINE[:-1]])

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        is_wanted = has_graph(module) and self.stop_after != "none"
        return [LowerPass(stop_after=self.stop_after)] if is_wanted else []

    def text(self, module: ModuleOp) -> str:
        from cinn_dialects.backends.dot import print_dot

        return print_dot(module)


@dataclass(frozen=True)
class CTarget(LoweringTarget):
    """One C file."""

    name = "cinn-c"

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return [LowerPass("c")]

    def text(self, module: ModuleOp) -> str:
        from cinn_dialects.backends.c.printer import joined, print_c

        return joined(map(print_c, _functions(module)))


@dataclass(frozen=True)
class NumpyTarget(LoweringTarget):
    """A Python module of NumPy calls."""

    name = "cinn-numpy"

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        return [LowerPass("numpy")]

    def text(self, module: ModuleOp) -> str:
        from cinn_dialects.backends.numpy.printer import print_numpy

        called = {name for func in _functions(module) for name in func.callees()}
        return "\n\n".join(
            print_numpy(f) for f in _functions(module) if f.sym_name.data not in called
        )
