"""What happens inside one engine's process: check a case against float64, then time it."""

from __future__ import annotations

import ctypes
import statistics
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from engines import Case, inputs_for, prepare

# The largest error as a share of the largest value; for integers, the share that differ.
_TOLERANCE = {"float32": 1e-4, "float64": 1e-12, "complex64": 1e-4, "complex128": 1e-12}
# Long enough for the threads that computed the reference to stop spinning.
_WARM_UP_SECONDS = 0.12
_WARM_UP_TEXT = "func warm(X: f32[64, 64]) -> Y { Y[i: 64] = sum(exp(X[i, k]) for k: 64) }"


class Result(TypedDict, total=False):
    seconds: float
    first: float
    peak_bytes: int
    failure: str


def median_seconds(call: Callable[[], object], budget: float) -> float:
    """The median time of a call. Short calls are timed in batches, to hide the clock's cost."""
    start, calls = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < min(_WARM_UP_SECONDS, budget):
        call()
        calls += 1
    batch = range(max(1, int(1e-4 * calls / spent)))
    samples: list[float] = []
    stop = time.perf_counter() + budget
    while (start := time.perf_counter()) < stop or len(samples) < 3:
        for _ in batch:
            call()
        samples.append((time.perf_counter() - start) / len(batch))
    return statistics.median(samples)


def _error(case: Case, inputs: list[np.ndarray], result: Any) -> float:
    exact = (x.astype(np.result_type(x, np.float64)) if x.dtype.kind in "fc" else x for x in inputs)
    expected, actual = np.asarray(case.formula(np, *exact)), np.asarray(result)
    if actual.shape != expected.shape:
        raise ValueError(f"the shape is {actual.shape}, not {expected.shape}")
    if expected.dtype.kind not in "fc":
        return float(np.mean(actual != expected))
    if actual.dtype.kind != expected.dtype.kind or actual.real.dtype != np.finfo(case.dtype).dtype:
        raise ValueError(f"the type is {actual.dtype}, not {case.dtype}")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def warm_up(engine: str) -> None:
    """Pays for our imports, so that a first result is that of a running process."""
    if engine.startswith("cinn"):
        prepare(engine, Case("warm", _WARM_UP_TEXT, {}, [], np.exp))


def measure(engine: str, case: Case, budget: float, memory: bool) -> Result:
    inputs = inputs_for(engine, case)
    start = time.perf_counter()
    call = prepare(engine, case)
    output = call(*inputs)
    result = Result(first=time.perf_counter() - start)
    if not (error := _error(case, inputs, output)) <= _TOLERANCE[case.dtype]:
        raise ValueError(f"wrong result: the error is {error:.1e}")
    del output
    result["seconds"] = median_seconds(lambda: call(*inputs), budget)
    if memory:
        # Our pool would hide the output's memory if a dropped result were there to reuse.
        held = [call(*inputs) for _ in range(2)]
        tracemalloc.start()
        held.append(call(*inputs))
        result["peak_bytes"] = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return result


_CHAINS, _STEPS = 12, 2_000_000
_FMA_LOOP = f"""
typedef float vector __attribute__((vector_size(BYTES)));
volatile float seed = 0.5f, sink;
void spin(int threads) {{
#pragma omp parallel num_threads(threads)
  {{
    vector zero = {{0}}, a = zero + seed, b = zero + seed, chain[{_CHAINS}];
#pragma GCC unroll {_CHAINS}
    for (int c = 0; c < {_CHAINS}; ++c) chain[c] = zero + seed;
    for (int step = 0; step < {_STEPS}; ++step)
#pragma GCC unroll {_CHAINS}
      for (int c = 0; c < {_CHAINS}; ++c) chain[c] = chain[c] * a + b;
#pragma GCC unroll {_CHAINS}
    for (int c = 0; c < {_CHAINS}; ++c) zero += chain[c];
    for (int lane = 0; lane < BYTES / 4; ++lane) sink += zero[lane];
  }}
}}
"""


def fma_peak(budget: float) -> float:
    """The float32 FLOP/s of all threads, on independent fused multiply-adds in registers."""
    from cinn_dialects import Target
    from cinn_dialects.runtime.toolchain import Compiler

    target = Target.host()
    source = _FMA_LOOP.replace("BYTES", str(target.vector_bytes))
    with tempfile.TemporaryDirectory() as folder:
        (library := Path(folder, "peak.so")).write_bytes(
            Compiler.find().compile(source, target.isa)
        )
        spin = ctypes.CDLL(str(library)).spin
    flops = 2 * _CHAINS * _STEPS * (target.vector_bytes // 4) * target.threads
    return flops / median_seconds(lambda: spin(target.threads), budget)
