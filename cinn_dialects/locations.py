"""Where in the user's program a formula or a primitive is being written."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CodeType

from cinn_dialects.errors import Location, located

_in_text: ContextVar[Location | None] = ContextVar("location", default=None)
# Some of our functions are called through a decorator of contextlib's.
_NOT_THE_USERS = "cinn_dialects", "contextlib"


@contextmanager
def writing_at(location: Location | None) -> Iterator[None]:
    """Makes `here` give a place in `.cinn` text, and not one in Python."""
    token = _in_text.set(location)
    try:
        with located(location):
            yield
    finally:
        _in_text.reset(token)


def here() -> Location | None:
    """The place in text that is being built, or else the user's call that led here."""
    if location := _in_text.get():
        return location
    frame = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith(_NOT_THE_USERS) and frame.f_back:
        frame = frame.f_back
    line, column = _positions(frame.f_code, id(frame.f_code))[frame.f_lasti // 2]
    return Location(frame.f_code.co_filename, line or frame.f_lineno, (column or 0) + 1)


@lru_cache(maxsize=64)
def _positions(code: CodeType, identity: int) -> list[tuple[int | None, int | None]]:
    return [(line, column) for line, _, column, _ in code.co_positions()]
