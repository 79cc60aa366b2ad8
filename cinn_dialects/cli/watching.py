"""What `cinn-opt` tells about each pass, on standard error: its IR, its changes and its time."""

from __future__ import annotations

import difflib
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp

_CONTEXT_LINES = 2


class Watcher:
    def __init__(self, print_ir: Callable[[ModuleOp], str], whole: bool, diffs: bool) -> None:
        self._print_ir = print_ir
        self._wanted = whole or diffs
        self._diffs = diffs
        self._before = ""
        self._seconds: dict[str, float] = {}

    def start(self, module: ModuleOp) -> None:
        if self._wanted:
            self._before = self._print_ir(module).rstrip()

    def after(self, name: str, module: ModuleOp) -> None:
        if not self._wanted:
            return
        before = self._before
        self.start(module)
        if before == self._before:
            print(f"// IR after {name}: unchanged", file=sys.stderr)
        else:
            body = "\n".join(diff(before, self._before)) if self._diffs else self._before
            print(f"// IR after {name}:\n{body}\n", file=sys.stderr)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start

    def print_times(self) -> None:
        total = sum(self._seconds.values())
        for name, seconds in [*self._seconds.items(), ("total", total)]:
            print(f"{seconds * 1e3:9.2f} ms {seconds / total:6.1%}  {name}", file=sys.stderr)


def diff(before: str, after: str) -> Iterator[str]:
    """A unified diff. One new op renumbers all later values, and that alone is not a change."""
    old, new = before.split("\n"), after.split("\n")
    old_keys, new_keys = (re.sub(r"%\d+", "%", text).split("\n") for text in (before, after))
    if old_keys == new_keys:
        old_keys, new_keys = old, new
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys)
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        (_, a, _, b, _), (_, _, a_end, _, b_end) = group[0], group[-1]
        yield f"@@ -{a + 1},{a_end - a} +{b + 1},{b_end - b} @@"
        for tag, a, a_end, b, b_end in group:
            if tag != "equal":
                yield from (f"-{line}" for line in old[a:a_end])
            yield from (f"{' ' if tag == 'equal' else '+'}{line}" for line in new[b:b_end])
