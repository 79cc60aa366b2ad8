"""`tune`: shares a budget out among a program's tasks in rounds, and records what wins."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from numbers import Real
from random import Random
from typing import TYPE_CHECKING, Any

from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.model_driver import prepared
from cinn_dialects.program import Program
from cinn_dialects.runtime.toolchain import Compiler
from cinn_dialects.target import Target
from cinn_dialects.tuning import timing
from cinn_dialects.tuning.cost_model import CostModel
from cinn_dialects.tuning.executors import Batch, Executor, LocalExecutor
from cinn_dialects.tuning.pool import LATE, Failure
from cinn_dialects.tuning.report import Report, TaskReport
from cinn_dialects.tuning.search import Search
from cinn_dialects.tuning.task_scheduler import TaskScheduler, check_strategy
from cinn_dialects.tuning.tasks import Machine, tasks_of
from cinn_dialects.tuning_db import Database

if TYPE_CHECKING:
    from cinn_dialects.model_driver import Weights

# For each candidate that is measured, this many are derived and ranked.
_RANKED = 4
_SMALLEST_BATCH, _BATCH_FOR_A_WORKER = 6, 2
_SEEDS = 4
# A candidate is timed again, in turns, if its first time is under this share of the best.
_PROMISING, _CHALLENGERS = 0.97, 2
_DUEL_SECONDS = 0.3


class Tuner:
    def __init__(
        self,
        report: Report,
        executor: Executor,
        model: CostModel | None,
        seed: int,
        span: tuple[float, float],
        progress: Callable[[Report], None] | None,
    ) -> None:
        self.report, self.executor, self.model, self.progress = report, executor, model, progress
        self.random, self.database = Random(seed), Database()
        self.start, self.deadline = span

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def batch_size(self) -> int:
        return max(_SMALLEST_BATCH * self.executor.hosts, _BATCH_FOR_A_WORKER * self.executor.width)

    def show(self, is_point: bool = True) -> None:
        self.report.seconds = time.monotonic() - self.start
        self.report.history += [(self.report.seconds, self.report.after)] * is_point
        if self.progress:
            self.progress(self.report)

    def run(self, strategy: str, config: TaskScheduler.Config | None) -> None:
        for at in range(0, len(self.report.tasks), size := self.batch_size):
            self.weigh(self.report.tasks[at : at + size])
            self.show(is_point=False)
        if not (ready := [(each, each.search) for each in self.report.tasks if each.search]):
            return
        self.show()
        scheduler = TaskScheduler.make([search for _, search in ready], config, strategy)
        while self.left > 0 and len(scheduler.retired) < len(ready):
            if (number := scheduler.next_task_id()) < 0:
                if not scheduler.works_in_passes:
                    break
                scheduler.reset()
                continue
            (entry, search), began = ready[number], time.monotonic()
            before = search.weight
            if not self.round(entry, search):
                scheduler.retire(number)
            # A winner that is timed again may turn out slower, which is no loss of this round.
            scheduler.report(
                number, max(before, search.weight), search.weight, time.monotonic() - began
            )
            self.show()

    def weigh(self, entries: Sequence[TaskReport]) -> None:
        """Times the default of each task, and takes up what earlier runs found for it."""
        sketches = self.executor.sketch([(each.task, {}) for each in entries], self.left)
        batches = {
            n: Batch(entries[n].task, sketch.text)
            for n, sketch in enumerate(sketches)
            if not isinstance(sketch, Failure)
        }
        times = dict(zip(batches, self.executor.measure([*batches.values()], self.left)))
        for n, (entry, sketch) in enumerate(zip(entries, sketches)):
            if isinstance(sketch, Failure):
                entry.skipped = sketch.reason
            elif isinstance(seconds := times[n].default, Failure):
                entry.skipped = seconds.reason
            else:
                entry.search = Search(entry.task, sketch, seconds, self.random)
                self.resume(entry, entry.search)

    def resume(self, entry: TaskReport, search: Search) -> None:
        task = search.task
        own = self.database.records(task.key)
        for winner in self.database.winners(task.key):
            if entry.accepts(winner):
                search.records[winner.text] = winner._replace(sizes=dict(task.sizes))
                search.best, search.ratio = winner.text, winner.ratio
                break
        search.resume(own)
        search.fought |= {*search.records} - {search.best}
        for record in search.records.values() if self.model else ():
            self.model.learn(record)  # type: ignore[union-attr]

    def round(self, entry: TaskReport, search: Search) -> bool:
        """False if the task has nothing left to try, or no time to try it."""
        task, size = search.task, self.batch_size
        # Enough to time the winners of this round again.
        reserve = _DUEL_SECONDS + (timing.FEWEST_TURNS + 2) * 4 * search.default_seconds
        if self.left <= reserve:
            return False
        if not entry.measured:
            # Tasks that this run has already tuned count as similar ones too.
            search.seeds += [e.wishes for e in self.database.similar(task.family, task.key, _SEEDS)]
        seeds = list(search.seeds)
        wanted = size * (_RANKED if self.model else 1)
        children = search.breed(max(wanted - len(search.untried()) // _RANKED, size))
        first = []
        derived = self.executor.sketch([(task, each) for each in children], self.left - reserve)
        for wishes, sketch in zip(children, derived):
            if not isinstance(sketch, Failure):
                search.add(sketch)
                first += [sketch.text] * (wishes in seeds and sketch.text not in search.records)
            elif sketch != LATE:
                entry.failures[sketch.reason] += 1
        texts = list(dict.fromkeys([*first, *self.ranked(search)]))[:size]
        self.measure(entry, search, texts, self.left - reserve)
        self.duel(search)
        return bool(children or texts)

    def ranked(self, search: Search) -> list[str]:
        """The untried candidates, the most promising first, after one that is left to chance."""
        self.random.shuffle(texts := search.untried())
        if self.model is None:
            return texts
        costs = dict(zip(texts, self.model.predict([search.features(text) for text in texts])))
        return texts[:1] + sorted(texts[1:], key=costs.__getitem__)

    def measure(self, entry: TaskReport, search: Search, texts: list[str], seconds: float) -> None:
        hosts, records = min(self.executor.hosts, len(texts)), []
        batches = [Batch(search.task, search.default.text, texts[n::hosts]) for n in range(hosts)]
        for batch, (usual, times) in zip(batches, self.executor.measure(batches, seconds)):
            if isinstance(usual, Failure):
                continue
            # The least is the least disturbed, and a disturbed default would flatter the others.
            usual = search.default_seconds = min(usual, search.default_seconds)
            for text, taken in zip(batch.texts, times):
                if not isinstance(taken, Failure):
                    records.append(search.record(text, taken, usual))
                    entry.measured += 1
                elif taken != LATE:
                    records.append(search.record(text, 0.0, usual, taken.reason))
                    entry.failures[taken.reason] += 1
        search.records |= {each.text: each for each in records}
        if records:
            self.database.add(records)
        for record in records if self.model else ():
            self.model.learn(record)  # type: ignore[union-attr]

    def duel(self, search: Search) -> None:
        """A candidate becomes the best only if it beats both the default and the best, in turns."""
        default, best = search.default.text, search.best
        challengers = [
            each.text
            for each in search.leaders()
            if each.text not in {*search.fought, best} and each.ratio < _PROMISING * search.ratio
        ][:_CHALLENGERS]
        if not challengers and best in search.fought:
            return
        texts = [best] * (best != default) + challengers
        [answer] = self.executor.duel([Batch(search.task, default, texts)], self.left)
        search.fought.update(texts)
        if isinstance(answer, Failure):
            return
        samples = dict(zip([default, *texts], answer))
        ratios = {text: timing.ratio(each, samples[default]) for text, each in samples.items()}
        for text in texts:
            record = search.records[text]
            search.records[text] = record._replace(seconds=record.default_seconds * ratios[text])
        winners = [
            text
            for text in challengers
            if all(timing.beats(samples[text], samples[other]) for other in (default, best))
        ]
        if winners:
            search.best = min(winners, key=ratios.__getitem__)
            self.database.add([search.records[search.best]._replace(won_at=time.time())])
        elif ratios[best] > 1:
            search.best = default
            self.database.dethrone(search.task.key)
        search.ratio = ratios[search.best]


def tune(
    program: Any,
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
    if not isinstance(seconds, Real) or not 0 < seconds < inf:
        raise ArgumentError(f"seconds must be a positive number, not {seconds!r}")
    if not isinstance(seed, int):
        raise ArgumentError(f"seed must be a whole number, not {seed!r}")
    check_strategy(strategy)
    programs, threads, target = _programs(program, threads, target)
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
                help="a function with a schedule runs exactly that: remove the schedule to tune it.",
            )
        report = Report([TaskReport(task, func) for task, func in tasks.items()])
        tuner = Tuner(report, executor, model, seed, (start, start + seconds), progress)
        try:
            tuner.run(strategy, config)
        except KeyboardInterrupt:
            report.interrupted = True
    report.seconds = time.monotonic() - start
    if not report.interrupted and not any(
        e.search or e.skipped == LATE.reason for e in report.tasks
    ):
        raise CinnError(f"cannot tune {report.tasks[0].task.name}: {report.tasks[0].skipped}")
    return report


def _programs(
    given: Any, threads: int | None, target: Target | str | None
) -> tuple[list[Program], int | None, Target | str | None]:
    if isinstance(given, Program):
        return [given], threads, target
    raise ArgumentError(
        f"tune takes a program or an FFT plan, not {type(given).__name__}",
        help="make one with cinn.lower, cinn.parse or cinn.load.",
    )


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
