"""What there is to tune in a program: each distinct function without a schedule, or an FFT plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import prod
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from cinn_dialects import survey
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.fft import BATCH, PlanOp
from cinn_dialects.dialects.mir import GraphOp, WeightOp
from cinn_dialects.errors import ArgumentError, suggest
from cinn_dialects.lowering import Lowering
from cinn_dialects.parser.mlir import parse_mlir
from cinn_dialects.passes.pipelines import GRAPH_PIPELINE
from cinn_dialects.passes.tuned import canonical
from cinn_dialects.passes.tuned.canonical import Tunable
from cinn_dialects.program import Program, parse
from cinn_dialects.runtime.arguments import as_size
from cinn_dialects.target import Target, host_cpu

# A plan is measured on about this many floats, and with this many columns if it has any.
_PLAN_FLOATS, _PLAN_COLUMNS = 1 << 17, 64


class Machine(NamedTuple):
    """What measures: a model of CPU, and the target that a build there has by default."""

    cpu: str
    target: Target

    @staticmethod
    def here() -> Machine:
        return Machine(host_cpu(), Target.host())


class Neighbour(NamedTuple):
    """Another kernel. Of the two, one writes as this output what the other reads as this input."""

    task: Task
    output: int
    input: int


@dataclass(frozen=True)
class Task:
    """All that a worker needs: the canonical text, and the sizes at which to measure it."""

    name: str
    source: str
    sizes: tuple[tuple[str, int], ...]
    machine: Machine
    is_plan: bool = False
    calls: int = 1
    # For the choice of a whole graph's kernels: its IR, which has no weights.
    graph: str = ""
    # In a model: the kernel that writes its input, and the one that reads its result.
    before: Neighbour | None = field(default=None, compare=False)
    after: Neighbour | None = field(default=None, compare=False)

    @property
    def key(self) -> str:
        return canonical.key_of(self.source, self.machine.target, self.machine.cpu)

    @property
    def family(self) -> str:
        return canonical.family_of(self.source, self.machine.target, self.machine.cpu)

    def program(self, text: str = "") -> Program:
        """The canonical function with a schedule, or the canonical plan as a tree."""
        if self.graph:
            return _with_random_weights(parse_mlir(self.graph, self.name))
        if self.is_plan:
            return Program(parse_mlir(text or self.source, self.name))
        return parse(self.source + text, self.name)


def tasks_of(
    program: Program, sizes: Mapping[str, int] | None = None, machine: Machine | None = None
) -> dict[Task, Tunable]:
    """Each task, and the first function of the program that it stands for."""
    machine, sizes = machine or Machine.here(), {} if sizes is None else sizes
    entries = [program[name] for name in program.entry_points]
    if not isinstance(sizes, Mapping):
        message = f"sizes must be a dict, not {type(sizes).__name__}"
        raise ArgumentError(message, help='write sizes={"N": 64}.')
    known = dict.fromkeys(name for each in entries for name in each.function.sizes.data)
    for name in (name for name in sizes if name not in known):
        way_out = suggest(str(name), known, "sizes")
        raise ArgumentError(f"this program has no size {name}", help=way_out)
    sizes = {name: as_size(name, value) for name, value in sizes.items()}
    found: dict[str, tuple[Task, Tunable]] = {}
    for entry in entries:
        own = {name: value for name, value in sizes.items() if name in entry.function.sizes.data}
        for task, func in _tasks_in(entry, own, machine):
            if task.key in found:
                first, func = found[task.key]
                task = replace(first, calls=first.calls + task.calls)
            found[task.key] = task, func
    return dict(found.values())


def graph_task_of(
    program: Program, sizes: Mapping[str, int] | None, machine: Machine
) -> dict[Task, Tunable]:
    """The choice among a model's layouts and formulas, unless that is made or it is no model."""
    if len(program.entry_points) != 1 or not canonical.is_open(program.function):
        return {}
    if not isinstance(program.function, GraphOp):
        return {}
    before = GRAPH_PIPELINE[GRAPH_PIPELINE.index("cinn-graph-apply-tuning") - 1]
    module = Lowering(program, sizes=sizes, target=machine.target).module_at(before)
    [graph] = (op for op in module.ops if isinstance(op, GraphOp))
    source = canonical.canonical_text(graph)
    return {Task(program.name, source, (), machine, graph=str(module)): graph}


def _with_random_weights(module: ModuleOp) -> Program:
    """Floats are positive and keep a layer's mean, so nothing overflows. Integers are indices."""
    generator = np.random.default_rng(0)
    for op in (op for op in module.walk() if isinstance(op, WeightOp) and op.array is None):
        _, dtype, extents = op.declared_weight()
        shape = [extent.const for extent in extents]
        scale = 2 / max(prod(shape[1:]), 1) if dtype.is_float else 0
        op.hold(np.asarray(generator.random(shape, np.float32) * scale, dtype.numpy))
    return Program(module)


def _tasks_in(
    entry: Program, sizes: Mapping[str, int], machine: Machine
) -> list[tuple[Task, Tunable]]:
    func, target = entry.function, machine.target
    if isinstance(func, PlanOp):
        module = Lowering(entry, target=target).program.module
        return _open_in(module, _plan_sizes(func, sizes), machine)
    missing = [name for name in func.sizes.data if name not in sizes]
    if entry.is_model and missing:
        raise ArgumentError(
            f"{entry.name} has the open dimensions {', '.join(missing)}, and tuning needs them",
            help=f'write sizes={{"{missing[0]}": 1}}, or --size {missing[0]}=1.',
        )
    # A model is always built for its sizes. A function may be built with them open or fixed.
    variants: list[Mapping[str, int]] = [sizes] if entry.is_model or not sizes else [{}, sizes]
    if missing and isinstance(func, compute.FuncOp):
        sizes = survey.default_sizes(entry.loops, sizes)
    tasks = []
    for fixed in variants:
        module = Lowering(entry, sizes=fixed, target=target).module_at("cinn-check-bounds")
        label = "" if entry.is_model else "".join(f" {n}={value}" for n, value in fixed.items())
        tasks += _open_in(module, sizes, machine, label)
    return tasks


def _plan_sizes(plan: PlanOp, given: Mapping[str, int]) -> dict[str, int]:
    sizes = {name: given.get(name, _PLAN_COLUMNS) for name in plan.sizes.data}
    floats = max(plan.root.floats("source").evaluate(sizes), 1)
    return sizes | {BATCH: given.get(BATCH, max(_PLAN_FLOATS // floats, 1))}


def _open_in(
    module: ModuleOp, sizes: Mapping[str, int], machine: Machine, label: str = ""
) -> list[tuple[Task, Tunable]]:
    calls = Counter(op.callee.data for op in module.walk() if isinstance(op, loops.CallOp))
    tasks = []
    for func in (op for op in module.ops if canonical.is_open(op)):
        try:
            source = canonical.canonical_text(func)
        except ArgumentError:  # a formula that is too long for text can have no record
            continue
        at = tuple((new, sizes[old]) for old, new in canonical.size_names(func).items())
        name, is_plan = func.sym_name.data, isinstance(func, PlanOp)
        tasks.append((Task(name + label, source, at, machine, is_plan, calls[name] or 1), func))
    return _with_neighbours(tasks, [op for op in module.walk() if isinstance(op, loops.CallOp)])


def _with_neighbours(
    tasks: list[tuple[Task, Tunable]], calls: list[loops.CallOp]
) -> list[tuple[Task, Tunable]]:
    named = {func.sym_name.data: task for task, func in tasks}
    writers: dict[str, tuple[str, int]] = {}
    before, after = dict[str, Neighbour](), dict[str, Neighbour]()
    for call in (call for call in calls if call.callee.data in named):
        name = call.callee.data
        for number, buffer in enumerate(call.inputs.data):
            if buffer in writers:
                writer, output = writers[buffer]
                before.setdefault(name, Neighbour(named[writer], output, number))
                after.setdefault(writer, Neighbour(named[name], output, number))
        writers |= {buffer: (name, number) for number, buffer in enumerate(call.outputs.data)}
    return [
        (replace(task, before=before.get(name), after=after.get(name)), func)
        for task, func in tasks
        for name in [func.sym_name.data]
    ]
