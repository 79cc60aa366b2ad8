"""The auto-tuner. Names are imported when first used, so that a worker loads only what it needs."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cinn_dialects.tuning.task_scheduler import TaskScheduler
from cinn_dialects.tuning_db import Database, DatabaseError, Record

if TYPE_CHECKING:
    from cinn_dialects.tuning.cluster import DaskExecutor
    from cinn_dialects.tuning.driver import tune
    from cinn_dialects.tuning.executors import LocalExecutor
    from cinn_dialects.tuning.report import Report
    from cinn_dialects.tuning.tasks import Task, tasks_of

__all__ = [
    "DaskExecutor",
    "Database",
    "DatabaseError",
    "LocalExecutor",
    "Record",
    "Report",
    "Task",
    "TaskScheduler",
    "tasks_of",
    "tune",
]

_HOMES = {
    "DaskExecutor": "cluster",
    "LocalExecutor": "executors",
    "Report": "report",
    "Task": "tasks",
    "tasks_of": "tasks",
    "tune": "driver",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
