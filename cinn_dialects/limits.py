"""The limits on files and memory. Those of the language are beside its rules."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from cinn_dialects.errors import LimitError, OutOfMemoryError

# Text, and a model's graph without its weights. Parsing this much takes minutes.
MAX_TEXT_BYTES, MAX_GRAPH_BYTES = 64 << 20, 256 << 20
# Protobuf's own. A larger model keeps its weights in other files.
MAX_ONNX_BYTES = 2 << 30


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise LimitError(f"{what} is larger than the limit of {limit >> 20} MB")


@cache
def memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def check_memory(what: str, size: int) -> None:
    """The system may promise more than it has, and then kill the process that touches it."""
    if size > memory_bytes():
        have = f"this machine has {memory_bytes() / 1e9:,.1f} GB"
        raise OutOfMemoryError(f"out of memory: {what} would take {size / 1e9:,.1f} GB, and {have}")


@contextmanager
def within_resources() -> Iterator[None]:
    """Makes ours of the errors that Python raises when memory or the stack runs out."""
    try:
        yield
    except OutOfMemoryError:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"out of memory: {error}".removesuffix(": ")) from None
    except RecursionError:
        way_out = "give parts of it names of their own."
        raise LimitError("this program is nested too deeply to compile", help=way_out) from None
