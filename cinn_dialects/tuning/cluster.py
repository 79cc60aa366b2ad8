"""The same rounds on a Dask cluster, whose workers each run a `LocalExecutor` for us."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from time import monotonic
from typing import Any
from uuid import uuid4

from cinn_dialects.errors import CinnError
from cinn_dialects.frontend.importing import needing_extra
from cinn_dialects.tuning.executors import Batch, Executor, LocalExecutor, Times
from cinn_dialects.tuning.jobs import Sketch
from cinn_dialects.tuning.pool import LATE, Failure
from cinn_dialects.tuning.tasks import Machine, Task

_CONNECT_SECONDS, _POLL_SECONDS, _GRACE_SECONDS = 10, 0.25, 1.0

# In a Dask worker: the executor of each tuner that it works for.
_executors: dict[str, LocalExecutor] = {}


class ClusterError(CinnError, RuntimeError):
    """A cluster that cannot be reached, or that has no worker to use."""


def _serve(owner: str, timeout: float, method: str, items: Sequence[Any], seconds: float) -> Any:
    if owner not in _executors:
        _executors[owner] = LocalExecutor(timeout=timeout)
    return getattr(_executors[owner], method)(items, seconds)


def _release(owner: str) -> None:
    if executor := _executors.pop(owner, None):
        executor.close()


class DaskExecutor(Executor):
    """`cluster` is a scheduler's address, a cluster or a client.

    Times compare only on one kind of machine: this one's if the cluster has it, or else its most
    common. One worker on each host is used, so that nothing compiles beside a timing.
    """

    def __init__(self, cluster: Any, timeout: float = 20.0) -> None:
        with needing_extra("cluster", "tuning on a cluster"):
            self._dask = import_module("distributed")
        self._owner, self.timeout = uuid4().hex, timeout
        self._owns_client = not isinstance(cluster, self._dask.Client)
        try:
            self._client = (
                self._dask.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
                if self._owns_client
                else cluster
            )
        except (OSError, ValueError, TypeError) as error:
            raise ClusterError(f"cannot reach the cluster {cluster}: {error}") from None
        self._machines: dict[str, Any] = {}
        self._used: set[str] = set()
        try:
            self._survey()
            kinds = Counter(each for each in self._machines.values() if isinstance(each, Machine))
            if not kinds:
                raise ClusterError(
                    "the cluster has no worker that can tune",
                    help="start workers that have this version of cinn-dialects.",
                )
            self.machine = Machine.here() if Machine.here() in kinds else kinds.most_common()[0][0]
            self._workers()
        except BaseException:
            self.close()
            raise

    def _survey(self) -> None:
        alive = self._client.nthreads()
        if new := [each for each in alive if each not in self._machines]:
            self._machines |= self._client.run(Machine.here, workers=new, on_error="return")
        self._machines = {each: self._machines.get(each) for each in alive}

    def _workers(self) -> list[str]:
        self._survey()
        fit = sorted(each for each, kind in self._machines.items() if kind == self.machine)
        fit.sort(key=self._used.__contains__)
        by_host = {self._dask.comm.get_address_host(each): each for each in fit}
        if not by_host:
            message = f"the cluster has lost every worker with the CPU {self.machine.cpu}"
            raise ClusterError(message, help="what was found so far is kept.")
        self.hosts, self.width = len(by_host), len(by_host) * self.machine.target.threads
        return list(by_host.values())

    def _spread(self, method: str, items: Sequence[Any], seconds: float, late: Any) -> list[Any]:
        """Shares the items out among the hosts. Those of a lost worker go to the others."""
        deadline, answers = monotonic() + seconds, dict[int, Any]()
        while len(answers) < len(items) and (left := deadline - monotonic()) > 0:
            waiting, workers = [n for n in range(len(items)) if n not in answers], self._workers()
            shares = {
                w: waiting[at :: len(workers)] for at, w in enumerate(workers[: len(waiting)])
            }
            self._used.update(shares)
            futures = {
                worker: self._client.submit(
                    _serve,
                    *(self._owner, self.timeout, method, [items[n] for n in share], left),
                    workers=[worker],
                    pure=False,
                )
                for worker, share in shares.items()
            }
            for worker, future in futures.items():
                answers.update(zip(shares[worker], self._result(worker, future, deadline)))
        return [answers.get(n, late) for n in range(len(items))]

    def _result(self, worker: str, future: Any, deadline: float) -> list[Any]:
        while monotonic() < deadline + _GRACE_SECONDS:
            try:
                return future.result(_POLL_SECONDS)
            except TimeoutError:
                if worker not in self._client.nthreads():
                    break
            except self._dask.KilledWorker:
                break
        future.cancel()
        return []

    def sketch(
        self, wishes: Sequence[tuple[Task, Mapping[str, str]]], seconds: float
    ) -> list[Sketch | Failure]:
        return self._spread("sketch", wishes, seconds, LATE)

    def measure(self, batches: Sequence[Batch], seconds: float) -> list[Times]:
        return self._spread("measure", batches, seconds, Times(LATE, []))

    def duel(self, batches: Sequence[Batch], seconds: float) -> list[list[list[float]] | Failure]:
        return self._spread("duel", batches, seconds, LATE)

    def close(self) -> None:
        with suppress(OSError):  # the cluster may be gone
            if used := [each for each in self._client.nthreads() if each in self._used]:
                self._client.run(_release, self._owner, workers=used, on_error="ignore")
        if self._owns_client:
            self._client.close()
