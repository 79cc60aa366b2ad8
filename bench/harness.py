"""Runs a suite of cases on each engine, in a process of its own, one engine after another.

Idle thread pools spin and steal the other core, so no two engines are ever alive together. A
suite's script starts itself again with `--worker` for each of them.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from engines import Case, can_run, prepare
from measure import Result, fma_peak, measure, warm_up
from report import Results, report

_THREAD_VARIABLES = ("OMP", "OPENBLAS", "MKL", "HL")
# Some machines pin OpenBLAS to an older CPU's kernels with these.
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_MARK = "result: "


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("cases", nargs="*", help="names of cases, which may hold * and ? (default: all)")
    add("--engines", type=lambda text: text.split(","), help="only these, separated by commas")
    add("--saved", type=Path, metavar="JSON", help="reuse peers' times from here, and add new ones")
    add("--symbolic", action="store_true", help="also build with the outer size left open")
    add("--target", metavar="ISA", help="also build for this instruction set, such as avx2")
    add("--threads", type=int, default=2)
    add("--seconds", type=float, default=0.3, help="of timing, for each case and engine")
    add("--list", action="store_true", help="print the names of the cases")
    add("--show", choices=("schedule", "loops", "source"), help="print this of our kernels")
    add("--worker", nargs="+", help=argparse.SUPPRESS)
    return parser


@contextmanager
def environment(threads: int) -> Iterator[dict[str, str]]:
    """For a child process: an empty kernel cache, some threads, and peers at their best."""
    if hasattr(os, "sched_setaffinity"):  # the only limit that XLA obeys; children inherit it
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    variables = {name: value for name, value in os.environ.items() if name not in _HANDICAPS}
    variables |= {f"{library}_NUM_THREADS": str(threads) for library in _THREAD_VARIABLES}
    with tempfile.TemporaryDirectory(prefix="cinn-bench-") as cache:
        variables["CINN_TUNING_DB"] = os.path.join(cache, "tuning.db")
        yield variables | {"CINN_CACHE_DIR": cache, "JAX_PLATFORMS": "cpu"}


def chosen(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    for pattern in patterns:
        if not any(fnmatchcase(case.name, pattern) for case in cases):
            sys.exit(f"no case matches {pattern}; --list prints their names")
    return [case for case in cases if any(fnmatchcase(case.name, p) for p in patterns or ["*"])]


def run(
    options: argparse.Namespace, cases: Sequence[Case], engines: Sequence[str], memory: bool = False
) -> bool:
    """Prints the table of a suite whose first engine is ours. False if nothing was timed."""
    cases = chosen(cases, options.cases)
    if options.worker:
        _work(options, cases, memory)
    elif options.list:
        print(*(case.name for case in cases), sep="\n")
    elif options.show:
        for case in cases:
            engine = "cinn.symbolic" if options.symbolic else engines[0]
            print(getattr(prepare(engine, case), options.show))
    else:
        for unknown in set(options.engines or ()) - set(engines):
            sys.exit(f"unknown engine {unknown}; the engines are {', '.join(engines)}")
        variants = [f"cinn.{v}" for v in (options.symbolic and "symbolic", options.target) if v]
        wanted = [*(each for each in engines if each in (options.engines or engines)), *variants]
        results = {engine: _results_of(engine, cases, options) for engine in wanted}
        peak = 0.0
        if any(case.flops for case in cases):
            peak = json.loads(_start_worker(options, "peak")[0][0])
        report(cases, Results(results, engines[0]), peak)
        return True
    return False


def _work(options: argparse.Namespace, cases: Sequence[Case], memory: bool) -> None:
    engine, *names = options.worker
    if engine == "peak":
        return print(f"{_MARK}{fma_peak(options.seconds)}")
    warm_up(engine)
    for case in (case for case in cases if case.name in names):
        try:
            result = measure(engine, case, options.seconds, memory)
        except Exception as error:  # one broken case must not cost the others their run
            result = Result(failure=f"{type(error).__name__}: {error}")
        print(_MARK + json.dumps(result), flush=True)


def _start_worker(options: argparse.Namespace, *words: str) -> tuple[list[str], int]:
    """The results that a worker printed, and its exit status."""
    with environment(options.threads) as variables:
        command = [sys.executable, *sys.argv, "--worker", *words]
        done = subprocess.run(command, env=variables, stdout=subprocess.PIPE, text=True)
    lines = done.stdout.splitlines()
    return [line.removeprefix(_MARK) for line in lines if line.startswith(_MARK)], done.returncode


def _results_of(
    engine: str, cases: Sequence[Case], options: argparse.Namespace
) -> dict[str, Result]:
    path = None if engine.startswith("cinn") else options.saved
    saved = json.loads(path.read_text()) if path and path.exists() else {}
    keys = {
        case.name: f"{engine} {case.name} {case.inputs} {case.dtype} {options.threads} threads"
        for case in cases
        if can_run(engine, case)
    }
    results = {name: saved[key] for name, key in keys.items() if key in saved}
    while missing := [name for name in keys if name not in results]:
        print(f"timing {engine} on {len(missing)} of {len(keys)} cases", file=sys.stderr)
        lines, status = _start_worker(options, engine, *missing)
        results.update(zip(missing, map(json.loads, lines)))
        for name in missing[len(lines) :][:1]:
            results[name] = Result(failure=f"the process ended with status {status}")
    if path:
        saved |= {keys[name]: each for name, each in results.items() if "seconds" in each}
        path.write_text(json.dumps(saved, indent=1))
    return results
