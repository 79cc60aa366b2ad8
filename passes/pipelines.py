"""Every pipeline, from top to bottom. `cinn.build` and `cinn-opt` run exactly these passes.

A pipeline can go on from IR saved at any stage. A pass over formulas leaves loops alone, and once
there are loops the module records how far it has come, because loops are partitioned only once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal, NamedTuple, get_args

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.passes import ModulePass

from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.limits import within_resources
from cinn_dialects.passes.loops.estimates import guessing

# Each pass by name: its module under `passes` and its class. They are imported when first used.
_PASSES = {
    "cinn-lower": "pipelines:LowerPass",
    "cinn-set-target": "prepare:SetTargetPass",
    "cinn-drop-schedule": "prepare:DropSchedulePass",
    "cinn-infer-shapes": "graph.infer_shapes:InferShapesPass",
    "cinn-drop-dead": "graph.drop_dead:DropDeadPass",
    "cinn-fold-quantised": "graph.fold_quantised:FoldQuantisedPass",
    "cinn-fold-constants": "graph.fold_constants:FoldConstantsPass",
    "cinn-clean-up": "graph.clean_up:CleanUpPass",
    "cinn-merge-common": "graph.merge_common:MergeCommonPass",
    "cinn-recognise": "graph.recognise:RecognisePass",
    "cinn-fold-scales": "graph.fold_scales:FoldScalesPass",
    "cinn-graph-apply-tuning": "tuned.replay:ApplyGraphTuningPass",
    "cinn-pick-kernels": "graph.pick_kernels:PickKernelsPass",
    "cinn-infer-places": "graph.places:InferPlacesPass",
    "cinn-insert-casts": "graph.places:InsertCastsPass",
    "cinn-fuse": "graph.fuse:FusePass",
    "cinn-lower-graph": "graph.lower_graph:LowerGraphPass",
    "cinn-fft-apply-tuning": "tuned.replay:ApplyPlanTuningPass",
    "cinn-fft-decide": "fft.planning:DecideSchemesPass",
    "cinn-fft-fuse": "fft.planning:FusePass",
    "cinn-fft-assign-buffers": "fft.planning:AssignBuffersPass",
    "cinn-fft-lower": "fft.lower_plan:LowerPlanPass",
    "cinn-fft-write-routines": "fft.routines:WriteRoutinesPass",
    "cinn-check-bounds": "compute.check_bounds:CheckBoundsPass",
    "cinn-apply-tuning": "tuned.replay:ApplyTuningPass",
    "cinn-auto-schedule": "schedule.auto.auto_schedule:AutoSchedulePass",
    "cinn-array-schedule": "schedule.array_schedule:ArraySchedulePass",
    "cinn-apply-schedule": "schedule.apply:ApplySchedulePass",
    "cinn-simplify": "loops.simplify:SimplifyPass",
    "cinn-widen-sums": "loops.widen_sums:WidenSumsPass",
    "cinn-hoist": "loops.hoist:HoistPass",
    "cinn-strip-vectors": "loops.strip_vectors:StripVectorsPass",
    "cinn-partition-loops": "loops.partition:PartitionPass",
    "cinn-vectorize": "loops.vectorize:VectorizePass",
    "cinn-expand-updates": "loops.expand_updates:ExpandUpdatesPass",
    "cinn-expand-dots": "loops.expand_dots:ExpandDotsPass",
    "cinn-expand-maths": "loops.expand_maths:ExpandMathsPass",
    "cinn-prefetch-streams": "loops.prefetch_streams:PrefetchStreamsPass",
    "cinn-interleave": "loops.interleave:InterleavePass",
    "cinn-form-threads": "loops.form_threads:FormThreadsPass",
    "cinn-form-arrays": "loops.form_arrays:FormArraysPass",
    "cinn-plan-memory": "loops.plan_memory:PlanMemoryPass",
    "cinn-plan-arena": "loops.plan_arena:PlanArenaPass",
    "cinn-name-quotients": "loops.name_quotients:NameQuotientsPass",
    "cinn-export-mlir": "loops.export_mlir:ExportMlirPass",
}

# A graph goes through these first, and then its functions through a back end's pipeline.
GRAPH_PIPELINE = (
    "cinn-infer-shapes",
    "cinn-drop-dead",
    # Before constants are folded, which would turn 8-bit weights into floats.
    "cinn-fold-quantised",
    "cinn-fold-constants",
    "cinn-clean-up",
    # After the clean-up, so that a formula's `x` is one value wherever it stands.
    "cinn-merge-common",
    "cinn-recognise",
    # After recognising, which needs each formula's constants where they were written.
    "cinn-fold-scales",
    "cinn-graph-apply-tuning",
    "cinn-pick-kernels",
    "cinn-infer-places",
    "cinn-insert-casts",
    # After the casts, which can then join their neighbours.
    "cinn-fuse",
    "cinn-lower-graph",
)
# An FFT plan goes through these. Its routines are written on vectors, so few passes are left.
FFT_PIPELINE = (
    "cinn-fft-apply-tuning",
    "cinn-fft-decide",
    "cinn-fft-fuse",
    "cinn-fft-assign-buffers",
    "cinn-fft-lower",
    "cinn-fft-write-routines",
)
FFT_JOINS_AFTER = "cinn-form-threads"
# And this comes last, once each function knows its own workspace.
ARENA_PASS = "cinn-plan-arena"

PIPELINES = {
    "c": (
        "cinn-set-target",
        "cinn-check-bounds",
        "cinn-apply-tuning",
        "cinn-auto-schedule",
        "cinn-apply-schedule",
        "cinn-widen-sums",
        "cinn-hoist",
        # Long vector loops are cut first, so that partitioning sees their tails.
        "cinn-strip-vectors",
        "cinn-partition-loops",
        # Updates stay whole until here, because one across lanes is a horizontal reduction.
        "cinn-vectorize",
        "cinn-expand-updates",
        "cinn-expand-dots",
        "cinn-expand-maths",
        "cinn-prefetch-streams",
        "cinn-interleave",
        "cinn-form-threads",
        # After vectorising, which pads buffers and adds some.
        "cinn-plan-memory",
        # Last, because nothing is known of the range of a named index.
        "cinn-name-quotients",
    ),
    "numpy": (
        "cinn-set-target",
        "cinn-check-bounds",
        "cinn-array-schedule",
        "cinn-apply-schedule",
        "cinn-expand-dots",
        "cinn-form-arrays",
    ),
}

# Where a plugin's pass can join a build: just after this pass of each pipeline.
POINTS = {
    "before-graph": {"c": "cinn-infer-shapes", "numpy": "cinn-infer-shapes"},
    "after-places": {"c": "cinn-insert-casts", "numpy": "cinn-insert-casts"},
    "before-schedule": {"c": "cinn-set-target", "numpy": "cinn-set-target"},
    "after-schedule": {"c": "cinn-auto-schedule", "numpy": "cinn-array-schedule"},
    "after-loops": {"c": "cinn-apply-schedule", "numpy": "cinn-apply-schedule"},
    "after-vectorize": {"c": "cinn-vectorize", "numpy": "cinn-form-arrays"},
    "after-threads": {"c": "cinn-form-threads", "numpy": "cinn-form-arrays"},
}

# The module attribute that names the last pass over loops that has run in a pipeline's order.
LOWERED_TO = "loops.lowered_to"
# The same for the passes over a graph.
GRAPH_LOWERED_TO = "mir.lowered_to"
# The graph's attribute that holds the places, for a build that was given some.
VALID_PLACES = "valid_places"

Scheduling = Literal["auto", "none", "complete"]


def _loader(place: str) -> Callable[[], type[ModulePass]]:
    module, _, name = place.partition(":")
    return lambda: getattr(import_module(f"cinn_dialects.passes.{module}"), name)


ALL_PASSES = {name: _loader(place) for name, place in _PASSES.items()}


def make_pass(name: str, **options: Any) -> ModulePass:
    return ALL_PASSES[name]()(**options)


def check_choice(parameter: str, value: object, choices: Iterable[str]) -> None:
    if value not in (choices := tuple(choices)):
        way_out = suggest(str(value), choices, "choices")
        raise ArgumentError(f"unknown {parameter} {value!r}", help=way_out)


def position_after(place: str, backend: str) -> int:
    """How many passes have run after a pass, or at a point. A graph's count up to -1."""
    name = POINTS[place][backend] if place in POINTS else place
    if name in FFT_PIPELINE:
        # The last works on one function at a time, as a back end's passes do.
        return FFT_PIPELINE.index(name) + 1 - len(FFT_PIPELINE)
    if name in GRAPH_PIPELINE:
        return GRAPH_PIPELINE.index(name) - len(GRAPH_PIPELINE)
    return (*PIPELINES[backend], ARENA_PASS).index(name) + 1


def has_graph(module: ModuleOp) -> bool:
    return any(op.name == "mir.graph" for op in module.ops)


def _has_calls(module: ModuleOp) -> bool:
    return any(getattr(op, "calls", None) for op in module.ops)


def _fft_passes_left(module: ModuleOp) -> tuple[str, ...]:
    if any(op.name == "fft.plan" for op in module.ops):
        return FFT_PIPELINE
    return FFT_PIPELINE[-1:] if any("fft.routine" in op.attributes for op in module.ops) else ()


def _graph_passes_left(module: ModuleOp) -> tuple[str, ...]:
    last = module.attributes.get(GRAPH_LOWERED_TO)
    is_known = isinstance(last, StringAttr) and last.data in GRAPH_PIPELINE[:-1]
    done = GRAPH_PIPELINE.index(last.data) + 1 if is_known else 0  # type: ignore[union-attr]
    return GRAPH_PIPELINE[done:] if has_graph(module) else ()


def progress(module: ModuleOp, backend: str) -> int:
    """How many passes of a pipeline are behind a module: 0 while it has formulas."""
    if any(op.name in ("compute.func", "mir.graph") for op in module.ops):
        return 0
    if backend == "c" and _fft_passes_left(module):
        return position_after(FFT_JOINS_AFTER, backend)
    last = module.attributes.get(LOWERED_TO)
    if isinstance(last, StringAttr) and last.data in PIPELINES[backend]:
        return position_after(last.data, backend)
    return position_after("after-loops", backend)


def apply_pass(each: ModulePass, context: Context, module: ModuleOp) -> None:
    """Runs a pass, and records it if it was the next of a pipeline."""
    name = getattr(each, "name", None)
    is_next = any(
        (done := progress(module, backend)) and name in names[done : done + 1]
        for backend, names in PIPELINES.items()
    )
    if name == "cinn-apply-schedule" and not progress(module, "c"):
        module.attributes.pop(LOWERED_TO, None)
    is_next_on_graph = name in _graph_passes_left(module)[:1]
    with guessing(module), within_resources():
        each.apply(context, module)
    if is_next_on_graph:
        module.attributes[GRAPH_LOWERED_TO] = StringAttr(each.name)
    if name == GRAPH_PIPELINE[-1]:
        module.attributes.pop(GRAPH_LOWERED_TO, None)
    if name == FFT_PIPELINE[-1] and progress(module, "c"):
        module.attributes[LOWERED_TO] = StringAttr(FFT_JOINS_AFTER)
    if is_next:
        module.attributes[LOWERED_TO] = StringAttr(each.name)


def run_passes(module: ModuleOp, passes: Iterable[str | ModulePass]) -> None:
    from cinn_dialects.dialects.context import new_context

    context = new_context()
    for each in passes:
        apply_pass(make_pass(each) if isinstance(each, str) else each, context, module)


class Planned(NamedTuple):
    """A pass that is not imported yet, which a build that is in the cache never needs."""

    name: str
    options: Mapping[str, Any] = {}

    def made(self) -> ModulePass:
        return make_pass(self.name, **self.options)


@dataclass(frozen=True)
class LowerPass(ModulePass):
    """All that `cinn.build` runs, or all up to a pass or a point, that the module still needs."""

    name = "cinn-lower"
    backend: Literal["c", "numpy"] = "c"
    schedule: Scheduling = "auto"
    isa: str | None = None
    threads: int | None = None
    stop_after: str | None = None

    def __post_init__(self) -> None:
        check_choice("backend", self.backend, PIPELINES)
        check_choice("schedule", self.schedule, get_args(Scheduling))
        if self.stop_after is not None:
            check_choice(
                "place to stop",
                self.stop_after,
                [*GRAPH_PIPELINE, *FFT_PIPELINE, *PIPELINES[self.backend], ARENA_PASS, *POINTS],
            )

    def steps(self, module: ModuleOp) -> dict[int, Planned]:
        """The passes that are still to run, by `position_after`. The target can always be set."""
        names, done = PIPELINES[self.backend], progress(module, self.backend)
        stop = position_after(self.stop_after or ARENA_PASS, self.backend)
        front = _graph_passes_left(module) or _fft_passes_left(module)
        if _fft_passes_left(module) and (has_graph(module) or self.backend != "c"):
            way_out = "for NumPy, and in a graph, use the operator fft."
            raise ArgumentError(
                "an fft.plan is lowered only to C, and apart from graphs", help=way_out
            )
        left = [*front, *names[max(done, 1) :]]
        left += [ARENA_PASS] if front or _has_calls(module) else []
        positions = {position_after(name, self.backend): name for name in left}
        first = {-len(GRAPH_PIPELINE) - 1 if front else 1: self._configured(names[0])}
        return first | {at: self._configured(name) for at, name in positions.items() if at <= stop}

    def _configured(self, name: str) -> Planned:
        if name == "cinn-set-target":
            dots = () if self.backend == "numpy" else None
            return Planned(name, {"isa": self.isa, "threads": self.threads, "dots": dots})
        if name == POINTS["after-schedule"][self.backend] and self.schedule == "none":
            return Planned("cinn-drop-schedule")
        if name == "cinn-auto-schedule":
            return Planned(name, {"complete": self.schedule == "complete"})
        return Planned(name)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for each in self.steps(op).values():
            apply_pass(each.made(), ctx, op)


def reading_passes(module: ModuleOp, verify: bool = True) -> list[ModulePass]:
    """What gives the loops of each function under its own schedule, for people to read."""
    first: list[ModulePass] = [LowerPass(stop_after=GRAPH_PIPELINE[-1])] * has_graph(module)
    return [*first, make_pass("cinn-check-bounds"), make_pass("cinn-apply-schedule", verify=verify)]
