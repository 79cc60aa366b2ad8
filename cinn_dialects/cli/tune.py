"""`cinn tune`: tunes a program with live progress, and lists, exports and merges the records."""

from __future__ import annotations

import argparse
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cinn_dialects.cli import settings
from cinn_dialects.cli.console import INTERRUPTED, Options, Reporter, UsageError, as_usage
from cinn_dialects.cli.settings import count
from cinn_dialects.display import duration
from cinn_dialects.tuning import Database, Record, TaskScheduler
from cinn_dialects.tuning.task_scheduler import STRATEGIES
from cinn_dialects.writing import is_same, write_files

if TYPE_CHECKING:
    from cinn_dialects.program import Program
    from cinn_dialects.tuning.report import Report

_LIVE_TASKS = 15


def _options(description: str) -> Options:
    options = Options(prog="cinn tune", description=f"{description}.")
    add = options.add_argument
    add("file", nargs="?", metavar="FILE", help="any file that cinn run takes, or an FFT plan")
    add("-F", "--function", metavar="NAME", help="which of several functions (default: all)")
    add("--seconds", type=float, default=60.0, metavar="N", help="the budget (default: 60)")
    add("--strategy", choices=STRATEGIES, default="efficiency_priority", help="among the tasks")
    add("--minimum-gain", type=float, default=0.0, metavar="SHARE", help="of a round, to go on")
    add("--no-cost-model", action="store_true", help="pick the candidates at random")
    add("--seed", type=count, default=0, help="of the search (default: 0)")
    add("--cluster", metavar="ADDRESS", help="measure on the workers of this Dask scheduler")
    add("--threads", type=count, metavar="N", help="of the build (default: one for each CPU)")
    add("--isa", help="avx512, avx2, neon or portable (default: the CPU's best)")
    settings.add_options(add, "the value of a symbolic size at which to measure")
    add("--plot", metavar="FILE", help="draw the best time so far, as .svg, .png or .pdf")
    add("-o", "--output-file", metavar="FILE", help="write the winning schedules; - prints them")
    add = options.add_argument_group("the records, in CINN_TUNING_DB").add_argument
    add("--list", action="store_true", help="print each task that has records")
    add("--export", metavar="FILE", help="write them all as JSON lines")
    add("--merge", action="append", default=[], metavar="FILE", help="add an export or a database")
    return options


def run(words: list[str], reporter: Reporter, description: str) -> int:
    args = (options := _options(description)).read(words)
    if args.file is None and not (args.list or args.export or args.merge):
        options.error("name a FILE to tune, or one of --list, --export and --merge")
    database = Database()
    for file in args.merge:
        print(f"merged {database.merge(file)} records from {file}")
    interrupted = args.file is not None and _tune(args, reporter)
    if args.export:
        print(f"exported {database.export(args.export)} records to {args.export}")
    if args.list:
        _list(database)
    return INTERRUPTED if interrupted else 0


def _program(args: argparse.Namespace, reporter: Reporter) -> tuple[Program, dict[str, int]]:
    from cinn_dialects.cli import registry
    from cinn_dialects.dialects.fft import PlanOp
    from cinn_dialects.loading import load
    from cinn_dialects.lowering import declared_signature

    if args.load_plugin:
        registry.load_universe(args.load_plugin, reporter)
    program = load(args.file)
    with program.quoting():
        settings.give_weights_and_places(program.module, args)
    program = program if args.function is None else program[args.function]
    functions, sizes = program.entry_points.values(), dict(args.size)
    signatures = [declared_signature(each) for each in functions if not isinstance(each, PlanOp)]
    if len(signatures) == len(functions):
        settings.check_names(signatures, args)
    for signature in signatures:
        sizes |= settings.known_sizes(signature, args)
    return program, sizes


def _tune(args: argparse.Namespace, reporter: Reporter) -> bool:
    """Whether it was interrupted."""
    from cinn_dialects.target import Target
    from cinn_dialects.tuning.driver import check_budget, tune
    from cinn_dialects.tuning.report import check_plot

    with as_usage():
        check_budget(args.seconds)
        Target(args.isa or "portable", threads=1 if args.threads is None else args.threads)
        if args.plot:
            check_plot(args.plot)
    for file in filter(None, (args.plot, args.output_file)):
        if not Path(file).parent.is_dir():
            raise UsageError(f"cannot write {file}: there is no folder {Path(file).parent}")
        if is_same(file, args.file):
            raise UsageError(f"writing {file} would overwrite the program", help="rename it.")
    program, sizes = _program(args, reporter)
    with _progress(args.seconds) as progress:
        report = tune(
            program,
            args.seconds,
            strategy=args.strategy,
            executor=args.cluster,
            seed=args.seed,
            sizes=sizes,
            threads=args.threads,
            target=args.isa,
            config=TaskScheduler.Config(args.minimum_gain),
            cost_model=not args.no_cost_model,
            progress=progress,
        )
    print(report, file=sys.stderr if args.output_file == "-" else sys.stdout)
    if args.output_file == "-":
        print(report.schedule, end="")
    elif args.output_file:
        write_files({args.output_file: report.schedule.encode()})
    if args.plot:
        report.plot(args.plot)
    return report.interrupted


@contextmanager
def _progress(seconds: float) -> Iterator[Callable[[Report], None]]:
    """A table that is redrawn in a terminal. Elsewhere, a line for each task that gains."""
    if sys.stderr.isatty():
        from rich.console import Console, Group
        from rich.live import Live

        def redraw(report: Report) -> None:
            status = f"{report.summary}, of {seconds:g} s. Ctrl-C keeps what was found."
            live.update(Group(report.table(_LIVE_TASKS), status), refresh=True)

        console = Console(stderr=True)
        with Live("starting", console=console, transient=True, auto_refresh=False) as live:
            yield redraw
        return
    said: dict[object, float] = {}

    def say(report: Report) -> None:
        for each in report.tasks:
            if 0 < each.after < 0.98 * said.get(each.task, 2 * each.after):
                said[each.task] = each.after
                line = f"{report.seconds:6.1f} s  {each.task.name}: {duration(each.after)}"
                print(line, file=sys.stderr, flush=True)

    yield say


def _list(database: Database) -> None:
    tasks: dict[str, list[Record]] = defaultdict(list)
    for record in database.check().records():
        tasks[record.key].append(record)
    rows = [("task", "key", "records", "failed", "default", "best", "speed-up", "CPU")]
    for key, records in tasks.items():
        best = max(records, key=lambda each: each.won_at)
        found = (duration(best.seconds), f"{1 / best.ratio:.2f}x") if best.won_at else ("-", "-")
        counts = map(str, (len(records), sum(bool(each.failure) for each in records)))
        rows.append((best.name, key[:8], *counts, duration(best.default_seconds), *found, best.cpu))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for row in rows if tasks else ():
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print(f"{sum(map(len, tasks.values()))} records in {database.path}")
