"""What a printed kernel needs that NumPy does not have. It imports nothing of the compiler."""

from cinn_dialects.backends.numpy.support.blocks import (
    contract,
    keep_best,
    reduce,
    scatter,
    search,
    total,
)
from cinn_dialects.backends.numpy.support.elements import (
    check,
    erf,
    gather,
    kernel,
    padded,
    to_integer,
    windows,
)

__all__ = [
    "check",
    "contract",
    "erf",
    "gather",
    "keep_best",
    "kernel",
    "padded",
    "reduce",
    "scatter",
    "search",
    "to_integer",
    "total",
    "windows",
]
