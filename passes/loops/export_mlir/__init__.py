"""The way out to MLIR: `loops` as upstream `func`, `scf`, `memref`, `arith`, `math` and `vector`.

A function takes a memref for each input and output and an `index` for each size, and returns an
`i32`: 0, or n if the n-th message in its `cinn.failures` attribute applies. It allocates and frees
its own temporaries. Buffers of `u8` and of `bool` hold `i8`.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.errors import ScheduleError
from cinn_dialects.passes.loops.expand_dots import ExpandBf16, ExpandDot
from cinn_dialects.passes.loops.expand_updates import ExpandUpdate
from cinn_dialects.passes.loops.export_mlir.function import FunctionExporter
from cinn_dialects.passes.rewriting import Pattern, PatternPass
from cinn_dialects.passes.schedule.apply import UNPROVED


class ExportFunction(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        if UNPROVED in op.attributes:
            raise ScheduleError(
                f"the schedule of {op.sym_name.data} was not proved, so it cannot be exported",
                help="lower it with verification.",
            )
        rewriter.replace(op, FunctionExporter(op).export())


@dataclass(frozen=True)
class ExportMlirPass(PatternPass):
    """Turns `loops`, at any stage, into upstream func, scf, memref, arith, math and vector."""

    name = "cinn-export-mlir"

    def patterns(self) -> list[RewritePattern]:
        return [ExpandUpdate(), ExpandDot(portable=True), ExpandBf16(), ExportFunction()]

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        super().apply(ctx, op)
        if not any(isinstance(each, compute.FunctionOp) for each in op.ops):
            for key in [key for key in op.attributes if key.startswith("loops.")]:
                del op.attributes[key]
