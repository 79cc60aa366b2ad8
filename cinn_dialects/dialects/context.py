"""An xDSL context that knows our dialects."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects import arith, builtin, math

from cinn_dialects.dialects.compute import Compute
from cinn_dialects.dialects.fft import Fft
from cinn_dialects.dialects.loops import Loops
from cinn_dialects.dialects.mir import Mir
from cinn_dialects.dialects.schedule import Schedule


def new_context() -> Context:
    context = Context()
    for dialect in (builtin.Builtin, arith.Arith, math.Math, Mir, Fft, Compute, Schedule, Loops):
        context.load_dialect(dialect)
    return context
