"""Shares a budget out among a program's tasks in rounds, and records what wins."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from random import Random

from cinn_dialects.tuning import timing
from cinn_dialects.tuning.cost_model import CostModel
from cinn_dialects.tuning.executors import Batch, Executor
from cinn_dialects.tuning.pool import LATE, Failure
from cinn_dialects.tuning.report import Report, TaskReport
from cinn_dialects.tuning.search import Search
from cinn_dialects.tuning.task_scheduler import TaskScheduler
from cinn_dialects.tuning_db import Database

# More candidates are derived and ranked, in steps, while that takes this share of a round at most.
_FOR_RANKING, _MOST_STEPS = 0.2, 8
# The cost model is off by about this much, so candidates that close are taken in any order.
_DOUBT = 0.03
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
        shares = [each.search.ratio if each.search else 1.0 for each in self.report.tasks]
        self.report.points += [(self.report.seconds, shares)] * is_point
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
            ratio = search.ratio
            if not self.round(entry, search):
                scheduler.retire(number)
            # A winner that is timed again may turn out slower, which is no loss of this round.
            before = search.weight * max(ratio / search.ratio, 1)
            scheduler.report(number, before, search.weight, time.monotonic() - began)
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
        for record in search.records.values() if self.model else ():
            self.model.learn(record)  # type: ignore[union-attr]

    def round(self, entry: TaskReport, search: Search) -> bool:
        """False if the task has nothing left to try, or no time to try it."""
        task, size = search.task, self.batch_size
        # Enough to time the winners of this round again.
        reserve = (
            _DUEL_SECONDS + (timing.FEWEST_TURNS + 2) * (1 + _CHALLENGERS) * search.default_seconds
        )
        if self.left <= reserve:
            return False
        if not entry.measured:
            # Tasks that this run has already tuned count as similar ones too.
            search.seeds += [e.wishes for e in self.database.similar(task.family, task.key, _SEEDS)]
        seeds, started = list(search.seeds), time.monotonic()
        children = self.derive(entry, search, self.left - reserve)
        allowed = _FOR_RANKING * search.round_seconds if self.model else 0
        for step in range(1, _MOST_STEPS if children else 0):
            is_late = (time.monotonic() - started) * (step + 1) / step > allowed
            if is_late and len(search.untried()) >= size:
                break
            self.derive(entry, search, (self.left - reserve) / 2)
        first = [text for text in search.untried() if search.sketches[text].wishes in seeds]
        texts = list(dict.fromkeys([*first, *self.ranked(search)]))[:size]
        self.measure(entry, search, texts, self.left - reserve)
        search.round_seconds = time.monotonic() - started
        self.duel(search)
        return bool(children or texts)

    def derive(self, entry: TaskReport, search: Search, seconds: float) -> int:
        """Adds a batch of children, and gives their number."""
        children = search.breed(self.batch_size)
        for sketch in self.executor.sketch([(search.task, each) for each in children], seconds):
            if not isinstance(sketch, Failure):
                search.add(sketch)
            elif sketch != LATE:
                entry.failures[sketch.reason] += 1
        return len(children)

    def ranked(self, search: Search) -> list[str]:
        """The untried candidates, the most promising first."""
        self.random.shuffle(texts := search.untried())
        if self.model is None:
            return texts
        predicted = self.model.predict([search.features(text) for text in texts])
        costs = {text: self.random.gauss(cost, _DOUBT) for text, cost in zip(texts, predicted)}
        return sorted(texts, key=costs.__getitem__)

    def measure(self, entry: TaskReport, search: Search, texts: list[str], seconds: float) -> None:
        hosts, records = min(self.executor.hosts, len(texts)), []
        batches = [Batch(search.task, search.default.text, texts[n::hosts]) for n in range(hosts)]
        for batch, (usual, times) in zip(batches, self.executor.measure(batches, seconds)):
            if isinstance(usual, Failure):
                continue
            # A machine has slow spells, so candidates are compared with the default of the moment.
            search.default_seconds = min(usual, search.default_seconds)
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
