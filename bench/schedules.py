"""Recurrences, scatters and the hand-written schedules of `examples/`, against NumPy and its
OpenBLAS, and the time that it takes to prove each schedule.
"""

from __future__ import annotations

import statistics
import time
from typing import Any

import harness
import images
from engines import Array, Case, Integers, formula_file
from report import duration


def jacobi(xp: Any, x: Array) -> Array:
    """Two arrays in turn, and no temporaries."""
    old, new = x.copy(), x.copy()
    for _ in range(50):
        inner = xp.add(old[:-2, 1:-1], old[2:, 1:-1], out=new[1:-1, 1:-1])
        inner += old[1:-1, :-2]
        inner += old[1:-1, 2:]
        inner *= 0.25
        old, new = new, old
    return old


def example(name: str, inputs: list[Any], formula: Any, **others: Any) -> Case:
    return Case(name, formula_file(name, "examples"), {}, inputs, formula, **others)


CASES = [
    Case("running_sum", formula_file("running_sum"), {}, [(1 << 20,)], lambda xp, x: x.cumsum()),
    example(
        "histogram",
        [Integers((1 << 21,), 256, "uint8")],
        lambda xp, pixels: xp.bincount(pixels, minlength=256),
    ),
    example("jacobi", [(512, 512)], jacobi),
    example("matmul_scheduled", [(1024, 1024)] * 2, lambda xp, a, b: a @ b, flops=2 * 1024**3),
    example("blur", [(1082, 1922)], **images.versions(images.blur)),
]


def seconds_to_check(case: Case) -> float:
    """Proving the bounds and the schedule, and building the loops, for a fresh program."""
    import cinn_dialects as cinn

    samples = []
    for program in [cinn.parse(case.text) for _ in range(5)]:
        start = time.perf_counter()
        program.loops  # noqa: B018 - computed on first use
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


if __name__ == "__main__":
    options = harness.parser_for(__doc__).parse_args()
    if harness.run(options, CASES, ["cinn", "numpy"]):
        for case in harness.chosen(CASES, options.cases):
            print(f"checking {case.name}: {duration(seconds_to_check(case))}")
