"""The errors that a user can cause, and how they are shown."""

from __future__ import annotations

import difflib
import linecache
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Location(NamedTuple):
    """A place in a user's file. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


class CinnError(Exception):
    """A user's mistake: what is wrong, where, the evidence, and a way out."""

    def __init__(
        self, message: str, location: Location | None = None, *, witness: str = "", help: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.witness = witness
        self.help = help
        self.source_line: str | None = None

    def __str__(self) -> str:
        lines = [self.message] if self.location is None else self._located(self.location)
        if self.witness:
            lines.append(self.witness)
        if self.help:
            lines.append(f"help: {self.help}")
        return "\n".join(lines)

    def _located(self, location: Location) -> list[str]:
        lines = [f"{location}: error: {self.message}"]
        text = self.source_line or linecache.getline(location.file, location.line)
        if text.strip():
            start = max(0, location.column - 81)  # keeps the caret in view on a very long line
            shown = text.rstrip()[start : start + 160].replace("\t", " ")
            lines.append(f"{location.line:5} | {shown}")
            lines.append(f"      | {' ' * (location.column - 1 - start)}^")
        return lines


class ParseError(CinnError, ValueError):
    """Text that cannot be read, or that is not in the language."""


class NamingError(CinnError, ValueError):
    """A name that is unknown, or defined twice."""


class TypingError(CinnError, TypeError):
    """Types that do not agree, or an operation that a type does not have."""


class ShapeError(CinnError, ValueError):
    """A wrong rank or extent."""


class BoundsError(CinnError, ValueError, IndexError):
    """A read outside its tensor."""


class ScheduleError(CinnError, ValueError):
    """A schedule that is malformed, or that could change the answer."""


class ArgumentError(CinnError, TypeError, ValueError):
    """A wrong argument to a kernel or to the compiler."""


class LimitError(CinnError, ValueError):
    """Input that passes one of the stated limits."""


class OutOfMemoryError(CinnError, MemoryError):
    """More memory is needed than there is."""


class ToolchainError(CinnError, RuntimeError):
    """The C compiler is missing or failed."""


def suggest(name: str, choices: Iterable[str], plural: str) -> str:
    """A way out for a misspelt name: the nearest choice, or else all of them."""
    known = list(choices)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean {close[0]}?"
    if not known:
        return f"there are no {plural}."
    return f"the {plural} are {', '.join(known[:20])}{', ...' if len(known) > 20 else '.'}"


@contextmanager
def located(location: Location | None) -> Iterator[None]:
    """Gives this location to an error that has none."""
    try:
        yield
    except CinnError as error:
        error.location = error.location or location
        raise


@contextmanager
def quoting(file: str, text: str) -> Iterator[None]:
    """Lets errors in `file` quote their line from `text`, which need not be on disk."""
    try:
        yield
    except CinnError as error:
        if error.location and error.location.file == file:
            lines = text.split("\n")
            if error.location.line <= len(lines):
                error.source_line = lines[error.location.line - 1]
        raise
