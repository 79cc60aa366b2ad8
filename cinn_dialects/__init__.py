"""A tensor compiler on xDSL: write a formula, get a fast kernel.

Names are imported when first used, because every run of `xdsl-opt` loads this package.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cinn_dialects.errors import (
    ArgumentError,
    BoundsError,
    CinnError,
    LimitError,
    NamingError,
    OutOfMemoryError,
    ParseError,
    ScheduleError,
    ShapeError,
    ToolchainError,
    TypingError,
)
from cinn_dialects.target import Target

if TYPE_CHECKING:
    from cinn_dialects.dialects.places import Place
    from cinn_dialects.driver import build, export
    from cinn_dialects.frontend.net_builder import NetBuilder, Variable
    from cinn_dialects.frontend.program_builders import (
        OpBuilder,
        PaddleModelBuilder,
        ProgramBuilder,
        VariableInfo,
    )
    from cinn_dialects.lang.expr import Expr, cast, select
    from cinn_dialects.lang.stages import Stages, create_stages
    from cinn_dialects.lang.tensor import (
        Buffer,
        Tensor,
        compute,
        placeholder,
        recurrence,
        reduce_axis,
        size,
    )
    from cinn_dialects.loading import load
    from cinn_dialects.ops.registry import operator
    from cinn_dialects.passes.schedule.handles import Stage
    from cinn_dialects.program import Program, lower, parse
    from cinn_dialects.runtime.kernel import Kernel
    from cinn_dialects.runtime.model import Model
    from cinn_dialects.tuning.driver import tune

__version__ = "0.1.0.dev0"

__all__ = [
    "ArgumentError",
    "BoundsError",
    "Buffer",
    "CinnError",
    "Expr",
    "Kernel",
    "LimitError",
    "Model",
    "NamingError",
    "NetBuilder",
    "OpBuilder",
    "OutOfMemoryError",
    "PaddleModelBuilder",
    "ParseError",
    "Place",
    "Program",
    "ProgramBuilder",
    "ScheduleError",
    "ShapeError",
    "Stage",
    "Stages",
    "Target",
    "Tensor",
    "ToolchainError",
    "TypingError",
    "Variable",
    "VariableInfo",
    "build",
    "cast",
    "compute",
    "create_stages",
    "export",
    "load",
    "lower",
    "operator",
    "parse",
    "placeholder",
    "recurrence",
    "reduce_axis",
    "select",
    "size",
    "tune",
]

_HOMES = {
    "dialects.places": "Place",
    "driver": "build export",
    "frontend.net_builder": "NetBuilder Variable",
    "frontend.program_builders": "OpBuilder PaddleModelBuilder ProgramBuilder VariableInfo",
    "loading": "load",
    "ops.registry": "operator",
    "runtime.model": "Model",
    "lang.expr": "Expr cast select",
    "lang.stages": "Stages create_stages",
    "lang.tensor": "Buffer Tensor compute placeholder recurrence reduce_axis size",
    "passes.schedule.handles": "Stage",
    "program": "Program lower parse",
    "runtime.kernel": "Kernel",
    "tuning.driver": "tune",
}


def _functions() -> dict[str, Any]:
    functions = import_module("cinn_dialects.lang.functions")
    return {**functions.ELEMENTWISE, **functions.REDUCTIONS}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{home}"), name))
    if not name.startswith("_") and name in _functions():
        return _functions()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*__all__, *_functions()])
