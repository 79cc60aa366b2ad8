"""What a worker process does: it derives candidates, compiles them, checks them and times them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import lru_cache, partial
from statistics import median
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from cinn_dialects import survey
from cinn_dialects.dialects import compute
from cinn_dialects.dialects.dtypes import F64
from cinn_dialects.dialects.fft import PlanOp
from cinn_dialects.dialects.mir import GraphOp
from cinn_dialects.dialects.mir_attributes import Kernel as Pick
from cinn_dialects.dialects.mir_attributes import KernelsAttr
from cinn_dialects.dialects.places import Place
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.errors import BoundsError, CinnError
from cinn_dialects.fft.transform import Factors
from cinn_dialects.lowering import Lowering, fix_sizes
from cinn_dialects.model_driver import native_entry
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.passes.choices import Decision, choosing
from cinn_dialects.passes.pipelines import run_passes
from cinn_dialects.passes.schedule.apply import LoopTree
from cinn_dialects.passes.schedule.auto.work import Work
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.tuned.transplant import decided
from cinn_dialects.program import Program
from cinn_dialects.random_inputs import SHRINKS, random_input
from cinn_dialects.runtime import native
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.tuning import features, timing
from cinn_dialects.tuning.tasks import Neighbour, Task

# Relative to an element and the mean element, which leaves room for reordered sums.
_TOLERANCES = {"f32": 1e-3, "f64": 1e-9}
# The integers that a whole model is given stay below this, since they may index anything.
_FEW_INDICES = 2
# The share of a sample that may be put down to the kernels around a candidate.
_MOST_FOR_NEIGHBOURS = 0.95


class Sketch(NamedTuple):
    """A candidate before it is compiled."""

    wishes: dict[str, str]
    text: str
    decisions: dict[str, Decision]
    features: list[float]
    # What its reductions take at the peak rate, under any schedule.
    cycles: float = 0


@lru_cache(maxsize=64)
def _unscheduled(task: Task) -> ModuleOp:
    lowering = Lowering(task.program(), target=task.machine.target)
    return (
        lowering.program.module
        if task.is_plan or task.graph
        else lowering.module_at("cinn-check-bounds")
    )


def sketch(task: Task, wishes: Mapping[str, str]) -> Sketch:
    func = (module := _unscheduled(task).clone()).body.block.last_op
    if task.graph:
        [func] = (op for op in module.ops if isinstance(op, GraphOp))
    with choosing(wishes) as trace:
        if isinstance(func, PlanOp | GraphOp):
            twin, text = decided(func)
            figures = features.of_plan(twin) if task.is_plan else []
        else:
            assert isinstance(func, compute.FuncOp)
            run_passes(module, ["cinn-auto-schedule"])
            text = print_cinn(ModuleOp([op.clone() for op in [sequence_of(func)] if op]))
            figures = _features(task, text, func)
    used = {key: wish for key, wish in wishes.items() if key in trace.decisions}
    return Sketch(used, text, trace.decisions, figures, 0 if wishes else _least_cycles(task))


def _least_cycles(task: Task) -> float:
    func, target = _unscheduled(task).body.block.last_op, task.machine.target
    if task.graph or not isinstance(func, compute.FuncOp):
        return 0
    fix_sizes(func := func.clone(), dict(task.sizes))
    plan = Plan(func)
    return sum(Work(plan, nest, target).peak_cycles for nest in plan.live_nests()) / target.threads


_known_features: dict[tuple[Task, str], list[float]] = {}


def _features(task: Task, text: str, func: compute.FuncOp) -> list[float]:
    """Many wishes lead to one schedule, and its loops cost more to build than the schedule."""
    if (task, text) not in _known_features:
        nests = LoopTree(func, verify=False).build()
        _known_features[task, text] = features.of_loops(
            nests, dict(task.sizes), task.machine.target
        )
    return _known_features[task, text]


@lru_cache(maxsize=64)
def _kernel(task: Task, text: str) -> Kernel:
    if task.graph:
        return _model(task, text)
    schedule = "auto" if text else "none"
    lowering = Lowering(task.program(text), schedule=schedule, target=task.machine.target)
    return native_entry(lowering).kernel if task.is_plan else lowering.kernel()


def _model(task: Task, text: str) -> Kernel:
    program = Program(_unscheduled(task).clone())
    graph = program.function
    assert isinstance(graph, GraphOp)
    for op, line in zip(graph.instructs, text.splitlines(), strict=True):
        name, place = line.rsplit(" ", 1)
        op.kernels = KernelsAttr((Pick(name, Place.parse(place)),))
    return native_entry(Lowering(program, target=task.machine.target)).kernel


def build(task: Task, text: str) -> None:
    """Leaves the kernel in the cache that the workers share."""
    _kernel(task, text)


def _aligned(array: np.ndarray) -> np.ndarray:
    aligned = native.aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    aligned[...] = array
    return aligned


class _Bench:
    """A task's random inputs, and what its default kernel makes of them."""

    def __init__(self, task: Task, default: str) -> None:
        self.task, self.sizes = task, dict(task.sizes)
        kernel = _kernel(task, default)
        self.outputs = [
            _aligned(np.zeros([e.evaluate(self.sizes) for e in each.shape], each.dtype.numpy))
            for each in kernel.signature.outputs
        ]
        for shrink in SHRINKS:
            self.inputs = self._draw(kernel, shrink)
            try:
                self.call_of(default)()
                break
            except BoundsError:
                if shrink is SHRINKS[-1]:
                    raise
        self.expected = [each.copy() for each in self.outputs]
        self.tolerance = _TOLERANCES["f32" if "f32" in task.source else "f64"]

    def _draw(self, kernel: Kernel, shrink: Callable[[int], int]) -> list[np.ndarray]:
        task, inputs = self.task, []
        if task.is_plan or task.graph:
            limits = {each.name: _FEW_INDICES for each in kernel.signature.inputs}
        else:
            limits = survey.subscript_limits(task.program().loops, self.sizes)
        for number, each in enumerate(kernel.signature.inputs):
            shape = [extent.evaluate(self.sizes) for extent in each.shape]
            limit = shrink(limits[each.name]) if each.name in limits else None
            inputs.append(_aligned(random_input(each, shape, limit, [number]).array))
        if task.is_plan:
            forward = Factors(kernel.signature.inputs[1].dtype is F64, False, False, 1.0)
            inputs[1].flat[:] = forward.array
        return inputs

    def call_of(self, text: str) -> Callable[[], None]:
        return _kernel(self.task, text).bound(self.inputs, self.outputs, self.sizes)

    def check(self, call: Callable[[], None]) -> None:
        """Every element starts out wrong, so one that is not written shows."""
        for output, expected in zip(self.outputs, self.expected):
            if output.dtype.kind == "f":
                output.fill(np.nan)
                output[np.isnan(expected)] = 0
            else:
                np.invert(expected, out=output)
        call()
        if not all(map(self._agree, self.outputs, self.expected)):
            raise CinnError("its output differs from the default's")

    def _agree(self, output: np.ndarray, expected: np.ndarray) -> bool:
        if (same := np.array_equal(output, expected)) or output.dtype.kind != "f":
            return same
        finite = np.abs(expected[np.isfinite(expected)])
        usual = finite.mean(dtype=np.float64) if finite.size else 0.0
        return np.allclose(output, expected, self.tolerance, self.tolerance * usual, equal_nan=True)


_bench = lru_cache(maxsize=3)(_Bench)


def measure(task: Task, default: str, text: str, hopeless: float) -> float:
    """Checks a candidate, and gives the seconds of a call. Beyond `hopeless` it gives up early."""
    call = (bench := _bench(task, default)).call_of(text)
    if text != default:
        bench.check(call)
    return timing.briefly(call, hopeless)


def _share(writer: _Bench, reader: _Bench, link: Neighbour) -> None:
    """Integers stay as they were drawn, since they may be subscripts."""
    if (output := writer.outputs[link.output]).dtype.kind == "f":
        reader.inputs[link.input] = output.reshape(reader.inputs[link.input].shape)


def _among_neighbours(
    task: Task, bench: _Bench
) -> tuple[_Bench, list[timing.Call], list[timing.Call]]:
    """A copy of a bench whose tensors its neighbours write and read, and their calls."""
    own, calls = copy(bench), (list[timing.Call](), list[timing.Call]())
    own.inputs = list(bench.inputs)
    for link, side in zip((task.before, task.after), calls):
        if link:
            other = _Bench(link.task, text := sketch(link.task, {}).text)
            _share(*((other, own) if side is calls[0] else (own, other)), link)
            side.append(other.call_of(text))
    return own, *calls


def _in_order(calls: Sequence[timing.Call]) -> None:
    for call in calls:
        call()


def duel(task: Task, default: str, texts: Sequence[str]) -> list[list[float]]:
    """Samples of the default and then of each candidate, taken in turns.

    A model's kernel runs between its neighbours. Alone it finds all its data in its own cache, and
    a schedule that moves them between the cores would seem to cost nothing.
    """
    bench, before, after = _among_neighbours(task, _bench(task, default))
    calls = [bench.call_of(text) for text in (default, *texts)]
    if not before + after:
        return timing.in_turns(calls)
    chains = [[*before, *own, *after] for own in ([], *([call] for call in calls))]
    others, *samples = timing.in_turns([partial(_in_order, each) for each in chains])
    rest = min(median(others), min(map(min, samples)) * _MOST_FOR_NEIGHBOURS)
    return [[each - rest for each in own] for own in samples]


def rest() -> None:
    """An idle pool of threads would spin while the next batch is compiled."""
    native.stop_threads()
