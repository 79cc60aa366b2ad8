"""Allocates results. Large ones are aligned, and reuse the memory of results that were dropped.

A vector that straddles two cache lines costs two accesses, and fresh pages from the system cost
more than many kernels do.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable
from functools import partial

import numpy as np

from cinn_dialects.limits import within_resources
from cinn_dialects.runtime.native import ALIGNMENT

_SMALL_BYTES = 8 << 10
MAX_POOLED_BYTES = 256 << 20
_MAX_POOLED_BLOCKS = 16


class _Pool(threading.local):
    """The blocks behind a thread's latest large results, the most recently used one last."""

    def __init__(self) -> None:
        self.blocks: list[tuple[np.ndarray, int]] = []

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, size: int) -> np.ndarray:
        blocks = self.blocks
        for at in range(len(blocks) - 1, -1, -1):
            # Every view of a result refers to its block, so a block with no users is free.
            if len(blocks[at][0]) == size and _references(blocks[at]) == _UNUSED:
                blocks.append(entry := blocks.pop(at))
                return np.ndarray(shape, dtype, *entry)
        with within_resources():
            block = np.empty(size, np.uint8)
        entry = block, -block.__array_interface__["data"][0] % ALIGNMENT
        blocks.append(entry)
        while len(blocks) > _MAX_POOLED_BLOCKS or sum(len(b) for b, _ in blocks) > MAX_POOLED_BYTES:
            del blocks[0]
        return np.ndarray(shape, dtype, *entry)


def _references(entry: tuple[np.ndarray, int]) -> int:
    return sys.getrefcount(entry[0])


_UNUSED = _references((np.empty(1), 0))
_pool = _Pool()


def allocator_for(shape: tuple[int, ...], dtype: str) -> Callable[[], np.ndarray]:
    element = np.dtype(dtype)
    size = math.prod(shape) * element.itemsize
    if size <= _SMALL_BYTES:
        return partial(np.empty, shape, element)
    return partial(_pool.allocate, shape, element, size + ALIGNMENT)
