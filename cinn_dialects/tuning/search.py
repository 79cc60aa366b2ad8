"""The evolutionary search of one task: it breeds wishes, and remembers how each candidate did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from random import Random

from cinn_dialects.passes.choices import Decision
from cinn_dialects.tuning.jobs import Sketch
from cinn_dialects.tuning.tasks import Task
from cinn_dialects.tuning_db import Record

Wishes = dict[str, str]

_PARENTS = 6
_CROSSOVER_SHARE = 0.25
# How often a mutation changes one, two and three decisions.
_CHANGES = (6, 3, 1)
_TRIES_FOR_A_CHILD = 30
# A quick core's cycles in a second.
_CLOCK, _LEAST_HEADROOM = 4.5e9, 0.1
_USUAL_GAIN, _DECISIONS_IN_A_ROUND = 0.25, 20


class Search:
    def __init__(self, task: Task, default: Sketch, seconds: float, random: Random) -> None:
        self.task, self.default, self.random = task, default, random
        self.default_seconds = seconds
        # What builds use, and its time over the default's.
        self.best, self.ratio = default.text, 1.0
        # Every candidate by its text: those that were derived, and those that were also measured.
        self.sketches = {default.text: default}
        self.records = {default.text: self.record(default.text, seconds, seconds)}
        self.seeds: list[Wishes] = []
        self.fought = {default.text}
        self.round_seconds = 1.0
        self._changed = Counter[str]()
        self._wished = {frozenset[tuple[str, str]]()}

    @property
    def weight(self) -> float:
        """The task's part of the program's run time now, in seconds."""
        return self.default_seconds * self.ratio * self.task.calls

    @property
    def promise(self) -> float:
        """A round can change only so many decisions, and no schedule saves the arithmetic."""
        headroom = max(1 - self.default.cycles / _CLOCK / self.default_seconds, _LEAST_HEADROOM)
        return (
            headroom * _USUAL_GAIN * _DECISIONS_IN_A_ROUND / max(self.effort, _DECISIONS_IN_A_ROUND)
        )

    @property
    def effort(self) -> float:
        """A kernel with more decisions has more code to compile."""
        return len(self.default.decisions) + 1

    def features(self, text: str) -> list[float]:
        """A candidate's own, and how they differ from the default's."""
        own = self.sketches[text].features
        return [round(x, 3) for x in (*own, *(a - b for a, b in zip(own, self.default.features)))]

    def record(self, text: str, seconds: float, usual: float, failure: str = "") -> Record:
        task, wishes = self.task, self.sketches[text].wishes
        return Record(
            *(task.key, dict(task.sizes), text, task.family, task.name, task.machine.cpu),
            *(wishes, self.features(text), seconds, usual, failure),
        )

    def resume(self, own: Iterable[Record]) -> None:
        """Earlier runs are not repeated. Their best are derived again, to serve as parents."""
        for record in (each for each in own if each.sizes == dict(self.task.sizes)):
            self.records.setdefault(record.text, record)
        self.seeds = [each.wishes for each in self.leaders()]
        seeded = {frozenset(each.items()) for each in self.seeds}
        self._wished |= {frozenset(e.wishes.items()) for e in self.records.values()} - seeded

    def leaders(self) -> list[Record]:
        working = (each for each in self.records.values() if not each.failure)
        return sorted(working, key=lambda each: (each.text != self.best, each.ratio))[:_PARENTS]

    def add(self, sketch: Sketch) -> None:
        self.sketches.setdefault(sketch.text, sketch)

    def untried(self) -> list[str]:
        return [text for text in self.sketches if text not in self.records]

    def breed(self, count: int) -> list[Wishes]:
        """Up to `count` sets of wishes that are new: the seeds first, and then children."""
        parents = [self.sketches[e.text] for e in self.leaders() if e.text in self.sketches]
        children: list[Wishes] = []
        for _ in range(count * _TRIES_FOR_A_CHILD):
            child = self.seeds.pop(0) if self.seeds else self._child(parents or [self.default])
            if (mark := frozenset(child.items())) not in self._wished:
                self._wished.add(mark)
                self._changed.update(child.keys())
                children.append(child)
            if len(children) == count:
                break
        return children

    def _child(self, parents: Sequence[Sketch]) -> Wishes:
        random = self.random
        first, second = random.choices(parents, [1 / (1 + n) for n in range(len(parents))], k=2)
        if first is not second and random.random() < _CROSSOVER_SHARE:
            picks = {key: random.choice((first, second)) for key in first.wishes | second.wishes}
            return {key: each.wishes[key] for key, each in picks.items() if key in each.wishes}
        wishes, [changes] = dict(first.wishes), random.choices((1, 2, 3), _CHANGES)
        decisions = list(first.decisions.items())
        # Each decision gets its turn, since a gain is as likely in one with only two options.
        weights = [len(each.options) ** 0.25 / (1 + self._changed[key]) for key, each in decisions]
        for key, decision in random.choices(decisions, weights, k=changes) if decisions else ():
            wishes[key] = random.choice([o for o in decision.options if o != decision.taken])
            if wishes[key] == decision.options[0]:
                del wishes[key]
        return wishes

    def changes(self) -> dict[str, Decision]:
        """The decisions in which the best differs from the rules' own picks."""
        decisions = self.sketches[self.best].decisions if self.best in self.sketches else {}
        return {key: each for key, each in decisions.items() if each.taken != each.options[0]}
