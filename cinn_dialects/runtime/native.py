"""Loads a compiled kernel, and owns the workspaces and the thread pool that calls use."""

from __future__ import annotations

import ctypes
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from _cffi_backend import FFI

from cinn_dialects.backends.c.printer import symbol_of
from cinn_dialects.backends.signature import Signature
from cinn_dialects.errors import ToolchainError
from cinn_dialects.limits import within_resources

ALIGNMENT = 64
# A thread keeps its workspace between calls, unless it is larger than this.
KEPT_WORKSPACE_BYTES = 1 << 30
_OMP_PAUSE_SOFT = 1

# cffi's C core. `cffi.FFI` wraps it, which costs a parser to import and time in each call.
ffi = FFI()
_pause_functions: dict[int | None, Any] = {}


def load(library: bytes, path: Path | None, signature: Signature) -> Callable[..., int]:
    """The kernel in a library, from its file in the cache if that loads. Calls free the GIL."""
    handle = None
    with suppress(OSError):
        handle = ctypes.CDLL(str(path)) if path else None
    if handle is None:
        with tempfile.TemporaryDirectory(prefix="cinn-") as folder:
            (copy := Path(folder, "kernel.so")).write_bytes(library)
            try:
                handle = ctypes.CDLL(str(copy))
            except OSError as error:
                raise ToolchainError(f"cannot load the compiled kernel: {error}") from None
    if pause := getattr(handle, "omp_pause_resource_all", None):
        _pause_functions[ctypes.cast(pause, ctypes.c_void_p).value] = pause
    address = ctypes.cast(handle[symbol_of(signature.name)], ctypes.c_void_p).value
    pointers = ["char *"] * (len(signature.inputs) + len(signature.outputs))
    pointers[:0] = ["char *", "void (*)(void)"] if signature.is_model else []
    parameters = [*pointers, *["int64_t"] * len(signature.sizes), "char *", "int"]
    return ffi.cast(f"int (*)({', '.join(parameters)})", address)


def stop_threads() -> None:
    """A child would wait for ever for pool threads that the fork did not copy."""
    for pause in list(_pause_functions.values()):
        pause(_OMP_PAUSE_SOFT)


os.register_at_fork(before=stop_threads)


@within_resources()
def aligned_bytes(count: int) -> np.ndarray:
    raw = np.empty(count + ALIGNMENT, np.uint8)
    start = -raw.__array_interface__["data"][0] % ALIGNMENT
    return raw[start : start + count]


class Workspace(threading.local):
    """One for each Python thread, shared by all kernels so that it stays in cache."""

    size = 0
    pointer = ffi.NULL

    def at_least(self, count: int) -> Any:
        if count <= self.size:
            return self.pointer
        pointer = ffi.from_buffer(aligned_bytes(count))
        if count <= KEPT_WORKSPACE_BYTES:
            self.size, self.pointer = count, pointer
        return pointer


workspace = Workspace()
