"""The decisions of the auto-scheduler and the FFT planner, as values that a tuner can change.

A rule gives its own pick and the others that are worth a try. With no tuner at work it gets its
pick back, and the others are never listed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")


class Decision(NamedTuple):
    """The options as text, the rule's own pick first, and the one that was taken."""

    options: tuple[str, ...]
    taken: str


@dataclass
class Trace:
    """`wishes` has an option for some decisions. One that is not on offer is passed over."""

    wishes: Mapping[str, str]
    decisions: dict[str, Decision] = field(default_factory=dict)


_Traced = TypeVar("_Traced", Trace, None)
_trace: ContextVar[Trace | None] = ContextVar("trace", default=None)


@contextmanager
def _tracing(trace: _Traced) -> Iterator[_Traced]:
    token = _trace.set(trace)
    try:
        yield trace
    finally:
        _trace.reset(token)


def choosing(wishes: Mapping[str, str]) -> AbstractContextManager[Trace]:
    return _tracing(Trace(wishes))


def by_the_rules() -> AbstractContextManager[None]:
    """No wish applies inside, and no time goes into listing the options."""
    return _tracing(None)


def choose(subject: object, what: str, pick: _T, others: Callable[[], Iterable[_T]]) -> _T:
    if (trace := _trace.get()) is None:
        return pick
    options: dict[str, _T] = {}
    for each in (pick, *others()):
        options.setdefault(str(each), each)
    key = f"{subject}.{what}"
    taken = wish if (wish := trace.wishes.get(key, "")) in options else str(pick)
    if len(options) > 1:
        trace.decisions[key] = Decision(tuple(options), taken)
    return options[taken]


def whether(subject: object, what: str, pick: bool, possible: bool = True) -> bool:
    """`possible` is whether the answer may be yes."""
    return choose(subject, what, bool(pick and possible), lambda: (False, bool(possible)))


def how_many(subject: object, what: str, pick: int, most: int, step: int = 1) -> int:
    """A multiple of `step` up to `most`, within a factor of eight of the rule's pick."""

    def others() -> Iterator[int]:
        for scale in (1 / 8, 1 / 4, 1 / 2, 3 / 4, 3 / 2, 2, 4, 8):
            yield min(max(round(pick * scale / step), 1) * step, max(most, pick))

    return choose(subject, what, pick, others)
