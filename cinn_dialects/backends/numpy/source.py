"""Python source under construction: its identifiers, its lines and its temporaries."""

from __future__ import annotations

import heapq
import keyword
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count

from cinn_dialects.dialects.scoping import Namer

_OURS = ("np", "support", "ENTRY", "term", "exact")
_RESERVED = (*keyword.kwlist, *_OURS, "range", "int", "min", "max")
_LONGEST_NAME = 40
# A `t` lives within one array nest, and an `s` anywhere else.
_TEMPORARY = re.compile(r"\b[st]\d+\b")

Line = tuple[int, str]


def tupled(items: Iterable[object]) -> str:
    texts = list(map(str, items))
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


class Source:
    def __init__(self) -> None:
        self.depth = 0
        self._lines: list[Line] = []
        self._namer = Namer(_RESERVED)
        self._identifiers: dict[tuple[str, str], str] = {}
        self._numbers = count()

    def identifier(self, kind: str, name: str) -> str:
        """The identifier for a user's name. It is ASCII, because Python normalises other text."""
        if (kind, name) not in self._identifiers:
            plain = re.sub(r"\W", "_", name[:_LONGEST_NAME], flags=re.ASCII)
            plain = plain if plain[:1].isalpha() else f"v{plain}"
            plain += "_" * bool(_TEMPORARY.fullmatch(plain))
            self._identifiers[kind, name] = self._namer.fresh(plain)
        return self._identifiers[kind, name]

    def temporary(self, in_nest: bool) -> str:
        """A new name for a value with no effects. If nothing reads it, it is never computed."""
        return f"{'t' if in_nest else 's'}{next(self._numbers)}"

    def assign(self, text: str, in_nest: bool) -> str:
        name = self.temporary(in_nest)
        self.line(f"{name} = {text}")
        return name

    def line(self, text: str) -> None:
        self._lines.append((self.depth, text))

    @contextmanager
    def suite(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self.depth += 1
        yield
        self.depth -= 1

    def text(self) -> str:
        lines = list(_renumbered(_without_unread(self._lines)))
        texts = []
        for (depth, text), (following, _) in zip(lines, [*lines[1:], (0, "")]):
            texts.append("    " * depth + text)
            if text.endswith(":") and following <= depth:
                texts.append("    " * (depth + 1) + "pass")
        return "\n".join(texts) + "\n"


def _without_unread(lines: list[Line]) -> list[Line]:
    kept, read = [], set[str]()
    for depth, text in reversed(lines):
        target = text.partition(" = ")[0]
        if target in read or not _TEMPORARY.fullmatch(target):
            kept.append((depth, text))
            read.update(_TEMPORARY.findall(text))
    return kept[::-1]


def _renumbered(lines: list[Line]) -> Iterator[Line]:
    """Gives each `t` the name of one that is no longer needed, which frees that one's array.

    An array nest prints no loop, so a `t` is not needed after the last line that names it.
    """
    last = {name: at for at, (_, text) in enumerate(lines) for name in _TEMPORARY.findall(text)}
    numbers: dict[str, int] = {}
    unused = {"s": count(), "t": count()}
    free: list[int] = []
    for at, (depth, text) in enumerate(lines):
        names = dict.fromkeys(_TEMPORARY.findall(text))
        for name in names:
            if name[0] == "t" and last[name] == at and name in numbers:
                heapq.heappush(free, numbers[name])
        for name in (name for name in names if name not in numbers):
            reuses = name[0] == "t" and free
            numbers[name] = heapq.heappop(free) if reuses else next(unused[name[0]])
        yield depth, _TEMPORARY.sub(lambda found: f"{found[0][0]}{numbers[found[0]]}", text)
