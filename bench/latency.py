"""The waits: the NumPy back end against hand-written NumPy; then, unless cases are named, the time
from a formula to its first result, a cached kernel in a new process, and the overhead of a call.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import harness
import programs
from engines import Array, formula_file
from report import duration


def convolution(xp: Any, x: Array, weights: Array) -> Array:
    """Copies the windows into a matrix, for one matrix product."""
    padded = xp.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = xp.lib.stride_tricks.sliding_window_view(padded, x.shape[2:], (2, 3))
    columns = windows.reshape(len(x), weights[0].size, -1)
    return (weights.reshape(len(weights), -1) @ columns).reshape(len(x), -1, *x.shape[2:])


CASES = [
    *harness.chosen(programs.CASES, ["softmax", "layer_norm", "stencil_3d", "row_argmax"]),
    programs.program("convolution", 1, [(1, 64, 56, 56), (64, 64, 3, 3)], convolution),
]

# Scripts for new processes. Each of these defines `first(n)`, with new code for each n.
_IMPORTS = "import time\nimport numpy as np\nimport cinn_dialects as cinn\n"
_FIRST_RESULTS = {
    "matmul from Python": """
def first(n):
    A, B = cinn.placeholder("A", (n, n)), cinn.placeholder("B", (n, n))
    k = cinn.reduce_axis(n, "k")
    C = cinn.compute((n, n), lambda i, j: cinn.sum(A[i, k] * B[k, j], axis=k), "C")
    kernel = cinn.build(cinn.lower("matmul", cinn.create_stages([C]), [A, B, C]))
    assert kernel(*np.ones((2, n, n), np.float32))[-1, -1] == n
""",
    "softmax from text": f"""
def first(n):
    kernel = cinn.build(cinn.parse({formula_file("softmax")!r}), sizes={{"N": n}})
    assert abs(kernel(np.ones((n, 1000), np.float32))[-1, -1] - 1e-3) < 1e-9
""",
}
_IN_A_RUNNING_PROCESS = """
first(256)
for n in (200, 300, 384, 500, 512):
    start = time.perf_counter()
    first(n)
    print(time.perf_counter() - start)
"""
_OVERHEAD = """
from measure import median_seconds
text = "func add(A: f32[N], B: f32[N]) -> C { C[i: N] = A[i] + B[i] }"
kernel, (a, b, c) = cinn.build(cinn.parse(text)), np.ones((3, 16), np.float32)
for call in (lambda: kernel(a, b), lambda: kernel(a, b, out=c), lambda: np.add(a, b)):
    print(median_seconds(call, 0.3))
"""


def _python(script: str, variables: dict[str, str]) -> tuple[float, list[float]]:
    """How long a new process took from start to end, and the numbers that it printed."""
    start = time.perf_counter()
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, env=variables, cwd=Path(__file__).parent, text=True)
    return time.perf_counter() - start, list(map(float, printed.split()))


def waits(options: argparse.Namespace) -> None:
    with harness.environment(options.threads) as variables:

        def whole_process(script: str) -> str:
            return duration(statistics.median(_python(script, variables)[0] for _ in range(5)))

        for title, script in _FIRST_RESULTS.items():
            _, times = _python(_IMPORTS + script + _IN_A_RUNNING_PROCESS, variables)
            cached = whole_process(f"{_IMPORTS}{script}first(256)")
            print(
                f"{title}, first result in a running process: {duration(statistics.median(times))}"
            )
            print(f"{title}, cached kernel in a new process: {cached}")
        print(f"a new process that only imports NumPy: {whole_process('import numpy')}")
        plain, out, add = map(duration, _python(_IMPORTS + _OVERHEAD, variables)[1])
        print(f"a call on two tiny arrays: {plain}; with out=: {out}; np.add: {add}")


if __name__ == "__main__":
    parser = harness.parser_for(__doc__)
    parser.add_argument("--waits", action="store_true", help="leave out the NumPy back end")
    options = parser.parse_args()
    timed = options.waits or harness.run(options, CASES, ["cinn.numpy", "numpy"], memory=True)
    if timed and not options.cases:
        waits(options)
