"""The auto-tuner: its `throughput` and budget, its gains on irregular `kernels`, and the `curves`
of its strategies on a small model. Every run starts from an empty tuning database.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

import cinn_dialects as cinn
from cinn_dialects import survey
from cinn_dialects.display import duration
from cinn_dialects.lowering import Lowering
from cinn_dialects.model_driver import prepared
from cinn_dialects.random_inputs import random_input
from cinn_dialects.runtime.native import stop_threads
from cinn_dialects.tuning import Report, timing
from cinn_dialects.tuning.report import plot

IRREGULAR = Path(__file__).parent / "formulas" / "irregular"
MATMUL = """func matmul(A: f32[512, 512], B: f32[512, 512]) -> C {
  C[i: 512, j: 512] = sum(A[i, k] * B[k, j] for k: 512)
}"""
VARIANTS: dict[str, dict[str, Any]] = {
    "efficiency_priority": {"strategy": "efficiency_priority"},
    "round_robin": {"strategy": "round_robin"},
    "random choice": {"strategy": "efficiency_priority", "cost_model": False},
}


@contextmanager
def empty_database() -> Iterator[None]:
    with tempfile.TemporaryDirectory(prefix="cinn-bench-") as folder:
        os.environ["CINN_TUNING_DB"] = os.path.join(folder, "tuning.db")
        yield


def _calls(builds: list[Any], limits: dict[str, int]) -> list[Callable[[], object]]:
    """On the same arrays, since their alignment alone can change a time by a tenth."""
    inputs = [
        random_input(each, [e.const for e in each.shape], limits.get(each.name), [n]).array
        for n, each in enumerate(builds[0].signature.inputs)
    ]
    out = builds[0](*inputs)
    return [partial(each, *inputs, out=out) for each in builds]


def compared(
    program: cinn.Program, options: argparse.Namespace, *others: cinn.Program, **settings: Any
) -> tuple[Report, list[float]]:
    """A run, and then the seconds of the others, the untuned and the tuned build, in turns."""
    limits = {} if program.is_model else survey.subscript_limits(program.loops, {})
    with empty_database():
        builds = [cinn.build(each, threads=options.threads) for each in (*others, program)]
        report = cinn.tune(program, options.seconds, threads=options.threads, **settings)
        builds.append(cinn.build(program, threads=options.threads))
    samples = timing.in_turns(_calls(builds, limits), 1.0)
    stop_threads()
    return report, [np.median(samples[0]) * timing.ratio(each, samples[0]) for each in samples]


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def throughput(options: argparse.Namespace) -> None:
    with empty_database():
        start = time.monotonic()
        report = cinn.tune(cinn.parse(MATMUL), options.seconds, threads=options.threads)
        spent = time.monotonic() - start
    print(f"{report.measured / spent:.1f} measured candidates a second, for a 512^3 product")
    print(
        f"{spent:.1f} s of a budget of {options.seconds:g} s ({spent / options.seconds - 1:+.1%})"
    )


def kernels(options: argparse.Namespace) -> None:
    """A baseline is the schedule that the rules give without those that tuning has led to."""
    print("| Kernel | Candidates | Baseline | Untuned | Tuned | Gain | What tuning changed |")
    print("|---|---|---|---|---|---|---|")
    gains, own_gains = [], []
    for file in sorted(IRREGULAR.glob(f"{options.only}.cinn")):
        baseline = cinn.parse(file.read_text() + file.with_suffix(".baseline").read_text())
        report, times = compared(cinn.load(file), options, baseline)
        [entry] = report.tasks
        gains.append(times[0] / times[2])
        own_gains.append(times[1] / times[2])
        changes = [f"{key}: {old} -> {new}" for key, (old, new) in entry.changes.items()]
        changes += [f"{count} failed: {reason}" for reason, count in entry.failures.items()]
        cells = f"`{file.stem}`", report.measured, *map(duration, times), f"{gains[-1]:.2f}x"
        _row(*cells, "; ".join(changes))
    for name, each in (("the baseline", gains), ("untuned", own_gains)):
        print(f"over {name}: geometric mean {geometric_mean(each):.3f}x, least {min(each):.3f}x")


def small_model() -> cinn.Program:
    """A mobile network of odd widths, with a few heavy kernels and many light ones."""
    net, generator = cinn.NetBuilder("small"), np.random.default_rng(0)

    def weight(*shape: int) -> cinn.Variable:
        values = generator.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        return net.constant(values.astype(np.float32))

    x, channels = net.create_input("float32", [1, 3, 75, 75], "x"), 3
    for width, size, stride in ((20, 5, 2), (44, 3, 1), (72, 3, 2)):
        x = net.conv2d(x, weight(width, channels, size, size), stride=stride, padding=size // 2)
        x = net.conv2d(net.relu(x), weight(width, 1, 3, 3), padding=1, groups=width)
        means = net.reduce_mean(x, axes=[2, 3], keepdims=True)
        squeezed = net.relu(net.conv2d(means, weight(width // 4, width, 1, 1)))
        gate = net.sigmoid(net.conv2d(squeezed, weight(width, width // 4, 1, 1)))
        x, channels = net.max_pool(net.multiply(x, gate), size=3, stride=1, padding=1), width
    scores = net.matmul(net.reduce_mean(x, axes=[2, 3]), weight(channels, 101))
    return net.build([net.softmax(scores)])


def curves(options: argparse.Namespace) -> None:
    # In its own layouts the rules leave this model 1%, which no comparison could resolve. With its
    # kernels picked, all of the budget goes to what the variants do differently.
    plain = prepared(small_model(), None, [cinn.Place(layout="plain")])
    picked = Lowering(plain, threads=options.threads).module_at("cinn-pick-kernels")
    program, drawn = cinn.Program(picked), {}
    ends: dict[str, list[tuple[float, float]]] = {name: [] for name in VARIANTS}
    print("| Variant | Seed | Measured | At 1/4 | At 1/2 | At 3/4 | At the end | Model, in turns |")
    print("|---|---:|---:|---:|---:|---:|---:|---:|")
    for seed in range(options.seeds):
        for name, settings in VARIANTS.items():
            report, (before, after) = compared(program, options, seed=seed, **settings)
            drawn[f"{name}, seed {seed}"] = report.history
            ends[name].append((report.speedup, before / after))
            gains = [_gain_by(report, options.seconds * n / 4) for n in (1, 2, 3, 5)]
            cells = (f"{gain:.3f}x" for gain in (*gains, before / after))
            _row(name, seed, report.measured, *cells)
    for name, gains in ends.items():
        kernels, whole = map(geometric_mean, zip(*gains))
        print(f"{name}: its kernels {kernels:.3f}x, the model {whole:.3f}x")
    if options.plot:
        plot(drawn, options.plot)


def _gain_by(report: Report, seconds: float) -> float:
    reached = [best for at, best in report.history if at <= seconds]
    return report.history[0][1] / reached[-1] if reached else 1.0


PARTS = {part.__name__: part for part in (throughput, kernels, curves)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=[*PARTS, "all"], nargs="?", default="all")
    parser.add_argument("--seconds", type=float, default=60.0, help="of each run")
    parser.add_argument("--threads", type=int, help="default: one for each CPU")
    parser.add_argument("--only", default="*", metavar="PATTERN", help="of the kernels' names")
    parser.add_argument("--seeds", type=int, default=3, help="for the curves")
    parser.add_argument("--plot", metavar="FILE", help="draw the curves")
    options = parser.parse_args()
    for name in PARTS if options.part == "all" else [options.part]:
        PARTS[name](options)
