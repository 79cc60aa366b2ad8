"""Moves a model's own weights out of memory, since its kernels have their packed copy.

They are still needed for a build with other shapes. So they go into the cache and are mapped from
there, which costs no memory until they are read. A mapping outlives its file.
"""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from cinn_dialects.dialects.weights import Contents
from cinn_dialects.runtime import cache

_SMALLEST_WEIGHT, _SMALLEST_MODEL = 64 << 10, 8 << 20


def park(weights: Iterable[Contents]) -> None:
    """If the cache cannot be written, they stay where they are."""
    large = {
        each: each.array
        for each in weights
        if each.array is not None and each.array.nbytes >= _SMALLEST_WEIGHT and not each.is_parked
    }
    if sum(array.nbytes for array in large.values()) < _SMALLEST_MODEL:
        return
    # The widest elements first, so that all are aligned.
    ordered = sorted(large.items(), key=lambda item: -item[1].itemsize)
    key = cache.key_for("parked", *(each.digest for each, _ in ordered))
    if (data := cache.mapped(key)) is None:
        cache.store(key, [array.ravel().view(np.uint8).data for _, array in ordered], {})
        if (data := cache.mapped(key)) is None:
            return
    offset = 0
    for each, array in ordered:
        each.array = np.frombuffer(data, array.dtype, array.size, offset).reshape(array.shape)
        each.is_parked, offset = True, offset + array.nbytes
