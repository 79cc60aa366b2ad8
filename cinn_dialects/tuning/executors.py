"""Runs the rounds of a tuner: first every worker compiles, and then one alone times."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from math import inf
from time import monotonic
from typing import Any, NamedTuple, Self

from cinn_dialects.errors import ArgumentError
from cinn_dialects.tuning.jobs import Sketch
from cinn_dialects.tuning.pool import LATE, Failure, Pool
from cinn_dialects.tuning.tasks import Machine, Task

_MOST_WORKERS = 16
# A candidate is timed no further once it takes this many times the default's time.
_HOPELESS = 1.3
# A call may take this many times the default's time, over all its samples, and some seconds more.
_PATIENCE, _SPARE_SECONDS = 30, 3.0
# The share of the time that is left for timing when compiling has to be cut short.
_FOR_TIMING = 0.25


class Batch(NamedTuple):
    """Candidates of one task, as text."""

    task: Task
    default: str
    texts: Sequence[str] = ()


class Times(NamedTuple):
    """The seconds of a call: of the default at that moment, and of each candidate."""

    default: float | Failure
    candidates: list[float | Failure]


class Executor(ABC):
    """Each method returns within about `seconds`, with `LATE` for what it did not get to."""

    machine: Machine
    # How many candidates it compiles at once, and on how many machines it times them.
    width: int
    hosts: int = 1

    @abstractmethod
    def sketch(
        self, wishes: Sequence[tuple[Task, Mapping[str, str]]], seconds: float
    ) -> list[Sketch | Failure]: ...

    @abstractmethod
    def measure(self, batches: Sequence[Batch], seconds: float) -> list[Times]: ...

    @abstractmethod
    def duel(self, batches: Sequence[Batch], seconds: float) -> list[list[list[float]] | Failure]:
        """For each batch, samples of its default and of each candidate, taken in turns."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalExecutor(Executor):
    """Worker processes on this machine. No job of a candidate may take over `timeout` seconds."""

    def __init__(self, workers: int | None = None, timeout: float = 20.0) -> None:
        self.machine, self.timeout = Machine.here(), timeout
        self.width = min(self.machine.target.threads, _MOST_WORKERS) if workers is None else workers
        if not isinstance(self.width, int) or self.width < 1 or not timeout > 0:
            raise ArgumentError("an executor needs at least one worker, and a positive timeout")
        self._pool = Pool(self.width)

    def close(self) -> None:
        self._pool.close()

    def sketch(
        self, wishes: Sequence[tuple[Task, Mapping[str, str]]], seconds: float
    ) -> list[Sketch | Failure]:
        return self._pool.run("sketch", wishes, self.timeout, monotonic() + seconds)

    def _alone(self, job: str, timeout: float, deadline: float, *arguments: Any) -> Any:
        return self._pool.run(job, [arguments], timeout, deadline)[0]

    def _build(self, batches: Sequence[Batch], seconds: float) -> dict[tuple[Task, str], Any]:
        wanted = [(each.task, text) for each in batches for text in (each.default, *each.texts)]
        deadline = monotonic() + seconds * (1 - _FOR_TIMING)
        return dict(zip(wanted, self._pool.run("build", wanted, self.timeout, deadline)))

    def measure(self, batches: Sequence[Batch], seconds: float) -> list[Times]:
        deadline, results = monotonic() + seconds, []
        failures = self._build(batches, seconds)
        for task, default, texts in batches:
            usual = failures[task, default] or self._alone(
                "measure", inf, deadline, task, default, default, inf
            )
            if isinstance(usual, Failure):
                results.append(Times(usual, [LATE] * len(texts)))
                continue
            timeout = max(min(_SPARE_SECONDS, self.timeout), _PATIENCE * usual)
            times = [
                failures[task, text]
                or self._alone("measure", timeout, deadline, task, default, text, _HOPELESS * usual)
                for text in texts
            ]
            results.append(Times(usual, times))
        self._alone("rest", self.timeout, deadline)
        return results

    def duel(self, batches: Sequence[Batch], seconds: float) -> list[list[list[float]] | Failure]:
        deadline = monotonic() + seconds
        results = [self._alone("duel", inf, deadline, *batch) for batch in batches]
        self._alone("rest", self.timeout, deadline)
        return results
