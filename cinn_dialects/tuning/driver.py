"""`tune`: checks its arguments, finds the tasks, and runs a tuner on an executor."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from numbers import Real
from typing import Any

from cinn_dialects import fft
from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.model_driver import Weights, prepared
from cinn_dialects.passes.tuned.canonical import Tunable
from cinn_dialects.program import Program
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.target import Target
from cinn_dialects.tuning.cost_model import CostModel
from cinn_dialects.tuning.executors import Executor, LocalExecutor
from cinn_dialects.tuning.pool import LATE
from cinn_dialects.tuning.report import Report, TaskReport
from cinn_dialects.tuning.task_scheduler import TaskScheduler, check_strategy
from cinn_dialects.tuning.tasks import Machine, Task, graph_task_of, tasks_of
from cinn_dialects.tuning.tuner import Tuner
from cinn_dialects.tuning_db import Database

# A model's layouts and formulas get this share of the budget, if it pays for building them all.
_FOR_THE_GRAPH, _SECONDS_FOR_A_KERNEL = 0.3, 1.0


def tune(
    program: Program | fft.Plan,
    seconds: float = 60.0,
    *,
    strategy: str = "efficiency_priority",
    executor: Any = None,
    seed: int = 0,
    sizes: Mapping[str, int] | None = None,
    threads: int | None = None,
    target: Target | str | None = None,
    weights: Weights | None = None,
    valid_places: Sequence[Place] | None = None,
    config: TaskScheduler.Config | None = None,
    cost_model: bool = True,
    progress: Callable[[Report], None] | None = None,
) -> Report:
    """Looks for quicker schedules of a function, a model or an FFT plan. Later builds use them.

    `strategy` and `config` are those of `TaskScheduler.make`. `executor` is an `Executor`, or a
    Dask client, cluster or address. Symbolic sizes are measured at `sizes`. `threads`, `target`,
    `weights` and `valid_places` are those of the build. Without the `cost_model`, candidates are
    picked at random. `progress` is called after each round. Ctrl-C ends the run with its report.
    """
    start = time.monotonic()
    check_budget(seconds)
    if not isinstance(seed, int):
        raise ArgumentError(f"seed must be a whole number, not {seed!r}")
    check_strategy(strategy)
    if isinstance(program, fft.Plan):
        programs, first = [each.program() for each in program.problems], program.problems[0]
        threads, target = threads or first.threads, target or first.target
    elif isinstance(program, Program):
        programs = [program]
    else:
        raise ArgumentError(
            f"tune takes a program or an FFT plan, not {type(program).__name__}",
            help="make one with cinn.lower, cinn.parse or cinn.load.",
        )
    if weights is not None or valid_places is not None:
        if not programs[0].is_model:
            raise ArgumentError("weights and valid_places are for graphs, and this is a function")
        programs = [prepared(programs[0], weights, valid_places)]
    # Writing nothing shows at once whether the results could be kept.
    Database().check().add([])
    with ExitStack() as stack:
        if not isinstance(executor, Executor):
            executor = stack.enter_context(_executor(executor))
        model = CostModel(seed) if cost_model else None
        machine = _machine(executor.machine, threads, target)
        tasks = {t: f for each in programs for t, f in tasks_of(each, sizes, machine).items()}
        if not tasks:
            raise ArgumentError(
                "this program has nothing to tune",
                help="a function with a schedule runs exactly that. Remove it to tune.",
            )
        report = _report_of(tasks)
        try:
            span = start, start + seconds * _FOR_THE_GRAPH
            if len(tasks) * _SECONDS_FOR_A_KERNEL / executor.width < seconds * _FOR_THE_GRAPH:
                graph = _tune_graph(programs[0], sizes, machine, executor, seed, span)
                # Other kernels may have won, and then those are the ones to tune.
                report = _report_of(tasks_of(programs[0], sizes, machine)) if graph else report
                report.graph = graph
            span = start, start + seconds
            Tuner(report, executor, model, seed, span, progress).run(strategy, config)
        except KeyboardInterrupt:
            report.interrupted = True
    report.seconds = time.monotonic() - start
    if any(task.is_plan for task in tasks):
        fft.clear_cache()  # or new plans would reuse the transforms that were built before
    if not report.interrupted and not any(
        e.search or e.skipped == LATE.reason for e in report.tasks
    ):
        raise CinnError(f"cannot tune {report.tasks[0].task.name}: {report.tasks[0].skipped}")
    return report


def _report_of(tasks: Mapping[Task, Tunable]) -> Report:
    return Report([TaskReport(task, func) for task, func in tasks.items()])


def _tune_graph(
    program: Program,
    sizes: Mapping[str, int] | None,
    machine: Machine,
    executor: Executor,
    seed: int,
    span: tuple[float, float],
) -> TaskReport | None:
    """Only once for a model, because other kernels would waste what was found for the first."""
    report = _report_of(graph_task_of(program, sizes, machine))
    if not report.tasks or Database().records(report.tasks[0].task.key):
        return None
    Tuner(report, executor, None, seed, span, None).run("round_robin", None)
    return report.tasks[0] if report.measured else None


def check_budget(seconds: Any) -> None:
    if not isinstance(seconds, Real) or not 0 < float(seconds) < inf:
        raise ArgumentError(f"seconds must be a positive number, not {seconds!r}")


def _executor(given: Any) -> Executor:
    if given is None or given == "local":
        Compiler.find()
        return LocalExecutor()
    from cinn_dialects.tuning.cluster import DaskExecutor

    return DaskExecutor(given)


def _machine(machine: Machine, threads: int | None, target: Target | str | None) -> Machine:
    if not isinstance(target, Target):
        target = replace(machine.target, isa=target or machine.target.isa)
    return Machine(machine.cpu, target if threads is None else replace(target, threads=threads))
