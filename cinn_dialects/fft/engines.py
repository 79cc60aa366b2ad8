"""What runs one `Problem` on either back end, and the process's bounded store of them."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cinn_dialects.errors import ArgumentError, ToolchainError
from cinn_dialects.fft.transform import Factors, Problem, Transform
from cinn_dialects.lang.stages import create_stages
from cinn_dialects.lang.tensor import placeholder
from cinn_dialects.lowering import Lowering
from cinn_dialects.program import lower
from cinn_dialects.runtime.toolchain import Compiler

MOST_ENGINES, MOST_TABLE_BYTES = 256, 512 << 20


class Ends(NamedTuple):
    """What turns a forward transform into the one that is wanted."""

    conjugate_input: bool
    conjugate_output: bool
    scale: float


class NativeEngine(Transform):
    def factors(self, ends: Ends) -> Any:
        return Factors(self.problem.double, *ends)

    @property
    def source(self) -> str:
        return self.kernel.source

    @property
    def table_bytes(self) -> int:
        """The block of tables is bound to the entry point, as its first argument."""
        assert isinstance(self.kernel.entry, partial)
        return len(self.kernel.entry.args[0])


class ArrayEngine:
    """The formulas of the graph operators on the NumPy back end, one axis at a time."""

    table_bytes = 0

    def __init__(self, problem: Problem) -> None:
        problem.program()  # refuses what the planner would
        self.problem = problem
        *outer, last = problem.lengths
        axes = [(at, n, "c2c") for at, n in enumerate(outer)] + [(len(outer), last, problem.kind)]
        order = axes if problem.kind == "c2r" else axes[::-1]
        self._kernels = [
            (at + 1, kind, _array_kernel(n, kind, problem.double)) for at, n, kind in order
        ]

    @property
    def tree(self) -> str:
        raise ArgumentError("a plan on the NumPy back end has no tree", help="see its source.")

    @property
    def source(self) -> str:
        return "\n".join(kernel.source for *_, kernel in self._kernels)

    def factors(self, ends: Ends) -> Any:
        return ends

    def run(self, x: np.ndarray, y: np.ndarray, ends: Ends, batch: int, columns: int = 1) -> None:
        real, complex_ = ("f8", "c16") if self.problem.double else ("f4", "c8")
        data = x.reshape(batch, *self.problem.lengths[:-1], -1, columns)
        data = data.conj() if ends.conjugate_input else data
        for axis, kind, kernel in self._kernels:
            data = np.ascontiguousarray(np.moveaxis(data, axis, -1))
            rows = data.reshape(-1, data.shape[-1])
            rows = kernel(rows if kind == "r2c" else rows[..., None].view(real))
            rows = rows if kind == "c2r" else rows.view(complex_)
            data = np.moveaxis(rows.reshape(*data.shape[:-1], -1), -1, axis)
        data = data.conj() if ends.conjugate_output else data
        np.multiply(data, ends.scale, out=y.reshape(data.shape))


def _array_kernel(length: int, kind: str, double: bool) -> Any:
    from cinn_dialects.ops.library import fourier

    shape = {"c2c": (length, 2), "r2c": (length,), "c2r": (length // 2 + 1, 2)}[kind]
    x = placeholder("x", ("batch", *shape), "f64" if double else "f32")
    y = fourier.transform(x, kind, 1, length, inverse=False, power=0)
    return Lowering(lower("transform", create_stages([y]), [x, y]), backend="numpy").kernel()


Engine = NativeEngine | ArrayEngine


def default_backend() -> str:
    try:
        Compiler.find()
    except ToolchainError:
        return "numpy"
    return "c"


class Engines:
    """The most recently used ones. One lock, so that two threads never build the same."""

    def __init__(self) -> None:
        self._kept: dict[tuple[Problem, str], Engine] = {}
        self.renew_lock()
        # Each empties a memo that would keep a dropped engine alive.
        self.memos: list[Callable[[], None]] = []

    def renew_lock(self) -> None:
        """After a fork, the thread that held the old one would never let go."""
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._kept)

    def get(self, problem: Problem, backend: str) -> Engine:
        with self._lock:
            build = NativeEngine if backend == "c" else ArrayEngine
            engine = self._kept.pop((problem, backend), None) or build(problem)
            self._kept[problem, backend] = engine
            while len(self) > 1 and (
                len(self) > MOST_ENGINES
                or sum(each.table_bytes for each in self._kept.values()) > MOST_TABLE_BYTES
            ):
                self._drop(next(iter(self._kept)))
            return engine

    def clear(self) -> None:
        """Forgets every transform that this process holds. The cache on disk stays."""
        with self._lock:
            self._drop(*self._kept)

    def _drop(self, *keys: tuple[Problem, str]) -> None:
        for key in keys:
            del self._kept[key]
        for forget in self.memos:
            forget()


engines = Engines()
os.register_at_fork(after_in_child=engines.renew_lock)
