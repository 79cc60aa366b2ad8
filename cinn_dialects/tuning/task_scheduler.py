"""Decides which task gets the next round of tuning."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean
from typing import ClassVar

from cinn_dialects.errors import ArgumentError, suggest

# The share of its time that a task is expected to lose in its first round, unless it says.
_FIRST_GAIN = 0.1
# How much of that expectation is left after a round that gained nothing.
_MEMORY = 0.5


class TaskScheduler(ABC):
    """Make one with `make`. A task is any object.

    It may have a `weight`, its run time; a `promise`, the share of that which a first round should
    save; and an `effort`, to which the length of a round is in proportion.
    """

    name: ClassVar[str]
    # Whether -1 ends only one pass over the tasks, so that a tuner resets and goes on.
    works_in_passes: ClassVar[bool]

    @dataclass(frozen=True)
    class Config:
        # For efficiency_priority: a task is dropped when a round gains less than this share.
        minimum_gain_threshold: float = 0.0

    def __init__(self, tasks: Sequence[object], config: Config) -> None:
        self.tasks, self.config = tasks, config
        self.retired: set[int] = set()
        self.reset()

    @staticmethod
    def make(
        tasks: Sequence[object], config: Config | None = None, strategy: str = "round_robin"
    ) -> TaskScheduler:
        check_strategy(strategy)
        if not (tasks := list(tasks)):
            raise ArgumentError("a task scheduler needs at least one task")
        return STRATEGIES[strategy](tasks, config or TaskScheduler.Config())

    @abstractmethod
    def reset(self) -> None:
        """Starts again from the beginning. Retired tasks stay so."""

    @abstractmethod
    def next_task_id(self) -> int:
        """The position of the task to tune, or -1."""

    def report(self, task_id: int, before: float, after: float, seconds: float) -> None:
        """A round of `seconds` took a task's time, over all its calls, from `before` to `after`."""
        if task_id not in range(len(self.tasks)):
            raise ArgumentError(f"there is no task {task_id} among {len(self.tasks)}")

    def retire(self, task_id: int) -> None:
        """Says that a task has nothing left to try."""
        self.retired.add(task_id)


class RoundRobin(TaskScheduler):
    """Gives 0 to n - 1, and then -1 until it is reset."""

    name = "round_robin"
    works_in_passes = True

    def reset(self) -> None:
        self._waiting = iter(range(len(self.tasks)))

    def next_task_id(self) -> int:
        return next((each for each in self._waiting if each not in self.retired), -1)


class EfficiencyPriority(TaskScheduler):
    """Gives the task with the largest expected gain in total time for each second spent."""

    name = "efficiency_priority"
    works_in_passes = False

    def reset(self) -> None:
        # A task of unknown weight is tried first.
        self._times = {n: getattr(task, "weight", inf) for n, task in enumerate(self.tasks)}
        self._gains = [getattr(task, "promise", _FIRST_GAIN) for task in self.tasks]
        self._efforts = [getattr(task, "effort", 1.0) for task in self.tasks]
        self._costs: dict[int, float] = {}

    def next_task_id(self) -> int:
        usual = fmean([cost / self._efforts[n] for n, cost in self._costs.items()] or [1.0])
        costs = [self._costs.get(n, usual * effort) for n, effort in enumerate(self._efforts)]
        return max(
            (each for each in self._times if each not in self.retired),
            key=lambda n: self._times[n] * self._gains[n] / costs[n],
            default=-1,
        )

    def report(self, task_id: int, before: float, after: float, seconds: float) -> None:
        super().report(task_id, before, after, seconds)
        gain = 1 - after / before if before > 0 else 0.0
        if gain < self.config.minimum_gain_threshold:
            self._times.pop(task_id, None)
        elif task_id in self._times:
            self._times[task_id] = after
            self._gains[task_id] = _MEMORY * self._gains[task_id] + (1 - _MEMORY) * max(gain, 0)
            self._costs[task_id] = max(fmean([seconds, self._costs.get(task_id, seconds)]), 1e-9)


STRATEGIES = {each.name: each for each in (RoundRobin, EfficiencyPriority)}


def check_strategy(strategy: object) -> None:
    if strategy not in list(STRATEGIES):
        way_out = suggest(str(strategy), STRATEGIES, "strategies")
        raise ArgumentError(f"unknown strategy {strategy!r}", help=way_out)
