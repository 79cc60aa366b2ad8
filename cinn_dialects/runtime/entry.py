"""A model's entry point for one set of sizes: its weights in one block, and timing its calls."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from cinn_dialects.backends.signature import weight_offsets
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import IndicesAttr
from cinn_dialects.limits import check_memory
from cinn_dialects.passes.loops.estimates import guesses_in, typical
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.runtime.native import aligned_bytes

_PROFILE_SECONDS, _FEWEST_RUNS, _MOST_RUNS = 0.5, 3, 200


class Timing(NamedTuple):
    """One call: the function, the first tensor that it writes, and its time."""

    function: str
    result: str
    seconds: float


@dataclass
class Entry:
    kernel: Kernel
    # The function and the first result of each call.
    calls: Sequence[Sequence[str]]
    arena_bytes: int
    peak_bytes: int
    # The same kernel, made to call this before its first call and after each.
    ticking: Callable[[Callable[[], None]], Kernel]

    def profile(self, inputs: Sequence[np.ndarray], sizes: Mapping[str, int]) -> list[Timing]:
        runs: list[list[float]] = []
        kernel = self.ticking(lambda: runs[-1].append(time.perf_counter()))
        end = time.perf_counter() + _PROFILE_SECONDS
        while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < end):
            runs.append([])
            kernel(*inputs, **sizes)
        times = map(statistics.median, np.diff(runs).T.tolist())
        return [
            Timing(function, result, each) for (function, result), each in zip(self.calls, times)
        ]


def record_of(func: loops.FuncOp) -> dict[str, Any]:
    """What an `Entry` says of its function."""
    calls = [
        (op.callee.data, op.outputs.data[0]) for op in func.body.ops if isinstance(op, loops.CallOp)
    ]
    guesses = guesses_in(func.get_toplevel_object())  # type: ignore[arg-type]
    sizes = (cast(IndicesAttr, func.attributes[name]).data[0] for name in ("workspace", "peak"))
    arena, peak = (typical(each, guesses) for each in sizes)
    return {"calls": calls, "arena_bytes": arena, "peak_bytes": peak}


def weights_of(func: loops.FuncOp) -> np.ndarray:
    offsets, total = weight_offsets(func)
    check_memory("the weights", total)
    block = aligned_bytes(total)
    block.fill(0)
    for op, offset in offsets.items():
        assert op.array is not None
        block[offset : offset + op.array.nbytes] = op.array.ravel().view(np.uint8)
    return block
