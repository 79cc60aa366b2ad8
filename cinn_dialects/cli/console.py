"""What both commands do at their edges: options, errors, exit codes and pipes."""

from __future__ import annotations

import argparse
import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import cinn_dialects
from cinn_dialects.errors import ArgumentError, CinnError, suggest

FAILED, BAD_USAGE, CRASHED, INTERRUPTED, PIPE_CLOSED = 1, 2, 3, 130, 141


class UsageError(ArgumentError):
    """A mistake on the command line."""


@contextmanager
def as_usage() -> Iterator[None]:
    """Makes the argument errors of the library errors of the command line."""
    try:
        yield
    except ArgumentError as error:
        raise UsageError(error.message, help=error.help) from None


class Options(argparse.ArgumentParser):
    """An argument parser whose errors are ours, with a suggestion for a misspelt option."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings, allow_abbrev=False)
        self.add_argument("-v", "--version", action=_Version, nargs=0, help="print the versions")
        self.add_argument("--traceback", action="store_true", help="show Python's for a crash")
        self.add_argument(
            "--load-plugin",
            action="append",
            default=[],
            metavar="FILE.py",
            help="register the passes and operators in a Python file",
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, help=f"see {self.prog} --help.")

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        found, rest = self.parse_known_intermixed_args(arguments)
        for word in (word.partition("=")[0] for word in rest if word.startswith("-")):
            way_out = suggest(word, self._option_string_actions, "options")
            raise UsageError(f"unknown option {word}", help=way_out)
        if rest:
            self.error(f"unexpected argument {rest[0]}")
        return found


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"{parser.prog.split()[0]} {cinn_dialects.__version__} (xDSL {version('xdsl')})")
        parser.exit()


class Reporter:
    """Prints errors, and gives the exit code for each."""

    def __init__(self, command: str, arguments: Sequence[str]) -> None:
        self.command = command
        self.tracebacks = "--traceback" in arguments

    def warn(self, message: str) -> None:
        print(f"{self.command}: warning: {message}", file=sys.stderr)

    def report(self, error: Exception) -> int:
        import traceback

        from cinn_dialects.checking import CrashError, describe

        sys.stdout.flush()
        if not isinstance(failure := error, CinnError):
            failure = CrashError(f"internal error: {describe(error)}")
        crashed = isinstance(failure, CrashError)
        if crashed and self.tracebacks:
            traceback.print_exception(error.__cause__ or error)
        elif crashed:
            failure.help = f"{failure.help} Add --traceback to see Python's.".lstrip()
        print(failure if failure.location else f"{self.command}: error: {failure}", file=sys.stderr)
        return CRASHED if crashed else BAD_USAGE if isinstance(error, UsageError) else FAILED


def run_command(
    name: str, command: Callable[[list[str], Reporter], int], arguments: Sequence[str] | None
) -> int:
    """Runs a command so that no exception leaves it."""
    words = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        # The process is ours, and most of what it makes lives to its end.
        gc.freeze()
        gc.set_threshold(100_000)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    reporter = Reporter(name, words)
    try:
        try:
            code = command(words, reporter)
        except SystemExit as exit:  # argparse's, after --help
            code = FAILED if isinstance(exit.code, str) else exit.code or 0
        except BrokenPipeError:
            raise
        except OSError as error:  # such as a full disk, which is no crash
            code = reporter.report(CinnError(str(error)))
        except Exception as error:
            code = reporter.report(error)
        sys.stdout.flush()
        return code
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        # Python flushes again as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return PIPE_CLOSED
        return reporter.report(CinnError(f"cannot write the output: {error.strerror}"))
