"""What a tuning run has found so far: a table, a curve, and the schedules in the user's names."""

from __future__ import annotations

import io
import os
from collections import Counter
from dataclasses import dataclass, field
from importlib import import_module
from operator import mul
from pathlib import Path
from typing import TYPE_CHECKING

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.display import as_html, duration
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.frontend.importing import needing_extra
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.passes.tuned.canonical import Tunable
from cinn_dialects.passes.tuned.transplant import isolated, transplant
from cinn_dialects.tuning.search import Search
from cinn_dialects.tuning.tasks import Task
from cinn_dialects.tuning_db import Record
from cinn_dialects.writing import write_files

if TYPE_CHECKING:
    from rich.table import Table

_PICTURES = ("svg", "png", "pdf")


@dataclass
class TaskReport:
    """`before` and `after` are the seconds of one call, with the default and with the best."""

    task: Task
    function: Tunable = field(repr=False)
    search: Search | None = field(default=None, repr=False)
    measured: int = 0
    # How often each reason ruled a candidate out in this run.
    failures: Counter[str] = field(default_factory=Counter)
    # Why the default itself was not timed.
    skipped: str = "not reached"

    @property
    def before(self) -> float:
        return self.search.default_seconds if self.search else 0.0

    @property
    def after(self) -> float:
        return self.before * self.search.ratio if self.search else 0.0

    @property
    def changes(self) -> dict[str, tuple[str, str]]:
        """For each decision that the winner changed, the rule's pick and the winner's."""
        changes = self.search.changes() if self.search else {}
        return {key: (each.options[0], each.taken) for key, each in changes.items()}

    @property
    def schedule(self) -> str:
        """The function with its best schedule as `.cinn` text, or a plan's best tree."""
        module = self._with(self.search.records[self.search.best] if self.search else None)
        return f"{module.body.block.first_op!s}\n" if self.task.is_plan else print_cinn(module)

    def accepts(self, record: Record) -> bool:
        """Whether a build could replay it."""
        try:
            self._with(record)
        except CinnError:
            return False
        return True

    def _with(self, record: Record | None) -> ModuleOp:
        func = isolated(self.function)
        if record:
            transplant(func, self.task.source, record.text, record.wishes)
        module = func.get_toplevel_object()
        assert isinstance(module, ModuleOp)
        return module


@dataclass
class Report:
    tasks: list[TaskReport]
    seconds: float = 0.0
    interrupted: bool = False
    # The seconds since the start, and the share of its time that each task took by then.
    points: list[tuple[float, list[float]]] = field(default_factory=list, repr=False)
    # The choice among a model's layouts and formulas, if this run made it before its `tasks`.
    graph: TaskReport | None = None

    @property
    def before(self) -> float:
        ratio = self.graph.search.ratio if self.graph and self.graph.search else 1.0
        return sum(each.before * each.task.calls for each in self.tasks) / ratio

    @property
    def after(self) -> float:
        return sum(each.after * each.task.calls for each in self.tasks)

    @property
    def history(self) -> list[tuple[float, float]]:
        """The best total time at each point, by the latest and best times of the defaults."""
        weights = [each.before * each.task.calls for each in self.tasks]
        return [(at, sum(map(mul, weights, shares))) for at, shares in self.points]

    @property
    def speedup(self) -> float:
        return self.before / self.after if self.after else 1.0

    @property
    def measured(self) -> int:
        return sum(each.measured for each in self.tasks)

    @property
    def schedule(self) -> str:
        return "\n".join(each.schedule for each in self.tasks)

    def table(self, most: int | None = None) -> Table:
        """The heaviest tasks first."""
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False)
        table.add_column("task", overflow="fold")
        for title in ("calls", "measured", "failed", "before", "after", "speed-up"):
            table.add_column(title, justify="right")
        heaviest = sorted(self.tasks, key=lambda each: -each.before * each.task.calls)[:most]
        for each in filter(None, [self.graph, *heaviest]):
            counts = map(str, (each.task.calls, each.measured, each.failures.total()))
            times = _times(each.before, each.after) if each.search else [Text(each.skipped)]
            table.add_row(Text(each.task.name), *counts, *times)
        if len(self.tasks) > 1 and self.after:
            failed = sum(each.failures.total() for each in self.tasks)
            totals = str(self.measured), str(failed), *_times(self.before, self.after)
            table.add_row("total", "", *totals, style="bold")
        return table

    @property
    def summary(self) -> str:
        ending = ", then interrupted" if self.interrupted else ""
        return f"{self.measured} candidates in {self.seconds:.1f} s{ending}: {self.speedup:.2f}x"

    def __str__(self) -> str:
        from rich.console import Console

        Console(file=(text := io.StringIO()), width=100, force_jupyter=False).print(self.table())
        return text.getvalue() + self.summary

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(str(self), "loops")

    def plot(self, file: str | os.PathLike[str]) -> None:
        """Draws the best time so far against the time spent, as .svg, .png or .pdf."""
        plot({"best so far": self.history}, file)


def _times(before: float, after: float) -> list[str]:
    return [duration(before), duration(after), f"{before / after:.2f}x"]


def check_plot(file: str | os.PathLike[str]) -> str:
    """The format of a plot that can be drawn."""
    if (suffix := Path(file).suffix[1:].lower()) not in _PICTURES:
        raise ArgumentError(f"cannot draw {file}", help="name an .svg, .png or .pdf file.")
    with needing_extra("tune", "a plot"):
        import_module("matplotlib")
    return suffix


def plot(curves: dict[str, list[tuple[float, float]]], file: str | os.PathLike[str]) -> None:
    suffix = check_plot(file)
    figure = import_module("matplotlib.figure").Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        axes.step([x for x, _ in points], [y * 1e3 for _, y in points], where="post", label=label)
    axes.set(xlabel="seconds of tuning", ylabel="run time (ms)")
    axes.legend()
    figure.savefig(data := io.BytesIO(), format=suffix)
    write_files({os.fspath(file): data.getvalue()})
