"""How long `cinn-opt` takes: to start, beside stock `xdsl-opt`, and from 100 to 1,000 stages.

python bench/opt_time.py [startup] [scaling]
"""

from __future__ import annotations

import re
import resource
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

SCRIPTS = Path(sysconfig.get_path("scripts"))
ROUNDS = 9
STAGES = (100, 1000)

SMALL_STOCK = """func.func @shift(%x: f32) -> f32 {
  %one = arith.constant 1.0 : f32
  %y = arith.addf %x, %one : f32
  func.return %y : f32
}
"""
SMALL_CINN = "func shift(X: f32[N]) -> Y {\n  Y[i: N] = X[i] + 1.0\n}\n"

# Stage n of a chain, as a formula over stage n - 1.
CHAINS = {
    "elementwise": "T{n}[i: 256] = T{m}[i] * 0.5 + X[i]",
    "stencil": "T{n}[i: 256] = T{m}[i] + T{m}[255 - i]",
    "reduction": "T{n}[i: 256] = sum(T{m}[k] * W[i, k] for k: 256)",
}


def cpu_seconds(*command: object) -> tuple[float, subprocess.CompletedProcess[str]]:
    """CPU time, which other work on the machine disturbs less than it does the clock."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    words = [str(SCRIPTS / str(command[0])), *map(str, command[1:])]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, done


def startup(folder: Path) -> None:
    (stock := folder / "stock.mlir").write_text(SMALL_STOCK)
    (source := folder / "small.cinn").write_text(SMALL_CINN)
    (saved := folder / "small.mlir").write_text(cpu_seconds("cinn-opt", source)[1].stdout)
    commands = [
        ("xdsl-opt", stock),
        *(("cinn-opt", file) for file in (stock, saved, source)),
        *(("cinn-opt", source, "-t", target) for target in ("loops", "c")),
        # A named instruction set saves asking the CPU.
        *(("cinn-opt", source, "-t", target, "--isa", "avx2") for target in ("loops", "c")),
    ]
    rounds = [[cpu_seconds(*command)[0] for command in commands] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds)]
    print(f"Start-up: CPU time, the median of {ROUNDS} interleaved runs")
    for command, seconds in zip(commands, medians):
        name = " ".join(getattr(word, "name", word) for word in command)
        print(f"  {name:42} {seconds * 1e3:5.0f} ms {seconds / medians[0]:5.2f}x")


def chain(formula: str, stages: int) -> str:
    body = ["T0[i: 256] = X[i]", *(formula.format(n=n, m=n - 1) for n in range(1, stages))]
    header = f"func chain(X: f32[256], W: f32[256, 256]) -> T{stages - 1} {{"
    return "\n  ".join([header, *body]) + "\n}\n"


def scaling(folder: Path) -> None:
    few, many = STAGES
    print(
        f"Lowering to C: ms at {few} and {many} stages, and their ratio ({many // few} is linear)"
    )
    for name, formula in CHAINS.items():
        runs = []
        for stages in STAGES:
            (file := folder / "chain.cinn").write_text(chain(formula, stages))
            seconds, done = cpu_seconds("cinn-opt", file, "-t", "c", "--time-passes")
            steps = re.findall(r"([\d.]+) ms +\S+  (?!total)(\S+)", done.stderr)
            runs.append({name: seconds * 1e3} | {f"  {step}": float(ms) for ms, step in steps})
        for step, ms in runs[1].items():
            if ms > runs[1][name] / 20:
                print(f"  {step:24} {runs[0][step]:7.0f} {ms:7.0f} {ms / runs[0][step]:6.1f}x")


if __name__ == "__main__":
    parts = {"startup": startup, "scaling": scaling}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        for part in sys.argv[1:] or parts:
            parts[part](Path(scratch))
