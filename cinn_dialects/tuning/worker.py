"""A worker process: `python -m` runs this, and it answers jobs until its connection closes."""

from __future__ import annotations

import gc
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from cinn_dialects.checking import describe
from cinn_dialects.errors import CinnError
from cinn_dialects.passes.pipelines import ALL_PASSES, PIPELINES
from cinn_dialects.tuning import jobs
from cinn_dialects.tuning.pool import Failure

_GRACE_SECONDS = 5


def _answer(job: str, arguments: tuple[Any, ...]) -> Any:
    try:
        return getattr(jobs, job)(*arguments)
    except CinnError as error:
        return Failure(error.message)
    except Exception as error:
        return Failure(f"internal error: {describe(error)}")


def serve(connection: Connection) -> None:
    for name in PIPELINES["c"]:
        ALL_PASSES[name]()
    gc.freeze()
    gc.set_threshold(100_000)
    with suppress(EOFError, OSError):
        connection.send(None)
        while True:
            job, arguments, seconds = connection.recv()
            # If the tuner is killed, a kernel that hangs must not spin for ever.
            signal.alarm(int(seconds) + _GRACE_SECONDS)
            answer = _answer(job, arguments)
            signal.alarm(0)
            connection.send(answer)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
