"""Every pipeline, from top to bottom. `cinn.build` and `cinn-opt` run exactly these passes.

A pass leaves alone what is not at its level, so a pipeline can go on from IR saved at any stage.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from importlib import import_module

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

# Each pass by name: its module under `passes` and its class. They are imported when first used.
_PASSES = {
    "cinn-check-bounds": "compute.check_bounds:CheckBoundsPass",
    "cinn-auto-schedule": "schedule.auto.auto_schedule:AutoSchedulePass",
    "cinn-array-schedule": "schedule.array_schedule:ArraySchedulePass",
    "cinn-apply-schedule": "schedule.apply:ApplySchedulePass",
    "cinn-simplify": "loops.simplify:SimplifyPass",
    "cinn-strip-vectors": "loops.strip_vectors:StripVectorsPass",
    "cinn-partition-loops": "loops.partition:PartitionPass",
    "cinn-vectorize": "loops.vectorize:VectorizePass",
    "cinn-expand-updates": "loops.expand_updates:ExpandUpdatesPass",
    "cinn-expand-maths": "loops.expand_maths:ExpandMathsPass",
    "cinn-form-threads": "loops.form_threads:FormThreadsPass",
    "cinn-form-arrays": "loops.form_arrays:FormArraysPass",
    "cinn-plan-memory": "loops.plan_memory:PlanMemoryPass",
    "cinn-export-mlir": "loops.export_mlir:ExportMlirPass",
}

PIPELINES = {
    "c": (
        "cinn-check-bounds",
        "cinn-auto-schedule",
        "cinn-apply-schedule",
        # Long vector loops are cut first, so that partitioning sees their tails.
        "cinn-strip-vectors",
        "cinn-partition-loops",
        # Updates stay whole until here, because one across lanes is a horizontal reduction.
        "cinn-vectorize",
        "cinn-expand-updates",
        "cinn-expand-maths",
        "cinn-form-threads",
        # Last, because vectorising pads buffers and adds some.
        "cinn-plan-memory",
    ),
    "numpy": (
        "cinn-check-bounds",
        "cinn-array-schedule",
        "cinn-apply-schedule",
        "cinn-form-arrays",
    ),
}


def _loader(place: str) -> Callable[[], type[ModulePass]]:
    module, _, name = place.partition(":")
    return lambda: getattr(import_module(f"cinn_dialects.passes.{module}"), name)


ALL_PASSES = {name: _loader(place) for name, place in _PASSES.items()}


def run_passes(module: ModuleOp, passes: Iterable[str | ModulePass]) -> None:
    from cinn_dialects.dialects.context import new_context

    context = new_context()
    for each in passes:
        (ALL_PASSES[each]()() if isinstance(each, str) else each).apply(context, module)
