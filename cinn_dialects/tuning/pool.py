"""Worker processes that stay alive between jobs, and are replaced when one crashes or hangs."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from math import inf
from multiprocessing.connection import Pipe, wait
from time import monotonic
from typing import Any, NamedTuple

from cinn_dialects.errors import CinnError

# A worker cannot unload its kernels, so it is replaced now and then.
_MOST_JOBS = 4000
_LONGEST_JOB_SECONDS = 86_400.0


class Failure(NamedTuple):
    reason: str


# The answer to a job for which the budget had no time. It says nothing about the candidate.
LATE = Failure("the time ran out")


class _Worker:
    def __init__(self, folder: str) -> None:
        self.connection, theirs = Pipe()
        self.is_ready, self.jobs = False, 0
        variables = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "CINN_CACHE_DIR": folder,
            "CINN_TUNING_DB": os.path.join(folder, "none"),
            "TMPDIR": folder,
            "OPENBLAS_NUM_THREADS": "1",
        }
        # Not multiprocessing's spawn, which would run the user's script again. In a session of
        # its own, Ctrl-C does not reach it, and it can be killed together with its C compiler.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | variables,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def fileno(self) -> int:
        return self.connection.fileno()

    def stop(self) -> int:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.connection.close()
        return self.process.wait()


class Pool:
    """Its workers share a kernel cache of their own, which goes when the pool is closed."""

    def __init__(self, size: int) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="cinn-tune-", ignore_cleanup_errors=True)
        self._size = size
        self._workers = [_Worker(self._folder.name) for _ in range(size)]

    def close(self) -> None:
        while self._workers:
            self._workers.pop().stop()
        self._folder.cleanup()

    def _drop(self, worker: _Worker) -> int:
        self._workers.remove(worker)
        return worker.stop()

    def run(
        self, job: str, arguments: Sequence[tuple[Any, ...]], timeout: float, deadline: float
    ) -> list[Any]:
        """The answers of a function of `jobs`, or failures. Afterwards every worker is idle."""
        answers: list[Any] = [LATE] * len(arguments)
        waiting, busy = deque(range(len(arguments))), dict[_Worker, tuple[int, float]]()
        try:
            while (waiting or busy) and (now := monotonic()) < deadline:
                while waiting and len(self._workers) < self._size:
                    self._workers.append(_Worker(self._folder.name))
                # No job begins while a worker starts, which would disturb a timing.
                starting = [each for each in self._workers if not each.is_ready]
                for worker in () if starting else (w for w in self._workers if w not in busy):
                    if waiting:
                        busy[worker] = (number := waiting.popleft()), now + timeout
                        limit = min(timeout, deadline - now, _LONGEST_JOB_SECONDS)
                        with suppress(OSError):  # its death shows below
                            worker.connection.send((job, arguments[number], limit))
                until = min(deadline, *(end for _, end in busy.values()), inf)
                answered = wait([*starting, *busy], min(until - now, _LONGEST_JOB_SECONDS))  # type: ignore[list-item]
                for worker in (each for each in starting if each in answered):
                    self._greet(worker)
                for worker, (number, end) in list(busy.items()):
                    if worker in answered:
                        answers[number] = self._answer_of(worker)
                    elif monotonic() >= end:
                        self._drop(worker)
                        answers[number] = Failure(f"it took over {timeout:.3g} s")
                    else:
                        continue
                    del busy[worker]
        finally:
            for worker in (each for each in busy if each in self._workers):
                self._drop(worker)
        return answers

    def _greet(self, worker: _Worker) -> None:
        try:
            worker.connection.recv()
        except (EOFError, OSError):
            status = self._drop(worker)
            raise CinnError(f"a tuning worker ended at its start, with status {status}") from None
        worker.is_ready = True

    def _answer_of(self, worker: _Worker) -> Any:
        try:
            answer = worker.connection.recv()
        except (EOFError, OSError):
            status = self._drop(worker)
            cause = signal.strsignal(-status) if status < 0 else f"status {status}"
            return Failure(f"it crashed: {cause}")
        worker.jobs += 1
        if worker.jobs >= _MOST_JOBS:
            self._drop(worker)
        return answer
