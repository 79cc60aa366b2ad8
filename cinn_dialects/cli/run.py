"""`cinn run`: builds a function, calls it, times it, and compares it with the NumPy back end."""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from cinn_dialects import survey
from cinn_dialects.backends.signature import Parameter, Signature
from cinn_dialects.cli import arrays, settings
from cinn_dialects.dialects import compute
from cinn_dialects.dialects.dtypes import F32
from cinn_dialects.dialects.places import Place
from cinn_dialects.dialects.schedule import SequenceOp
from cinn_dialects.display import duration, figure
from cinn_dialects.driver import build
from cinn_dialects.errors import BoundsError, CinnError, ShapeError
from cinn_dialects.passes.pipelines import run_passes
from cinn_dialects.passes.rewriting import erase
from cinn_dialects.program import Program
from cinn_dialects.random_inputs import SHRINKS, Input, random_input
from cinn_dialects.runtime.arguments import infer_sizes
from cinn_dialects.runtime.kernel import Kernel

_TIMING_SECONDS, _MOST_CALLS = 0.3, 10_000

Outputs = dict[str, np.ndarray]


def say(label: str, text: str) -> None:
    print(f"{label:8} {text}", flush=True)


def _typed(parameter: Parameter, array: np.ndarray) -> str:
    return f"{parameter.name}: {parameter.dtype}[{', '.join(map(str, array.shape))}]"


def _unscheduled(program: Program) -> Program:
    """The formulas, with only the orderings that are part of their meaning."""
    run_passes((plain := program[program.name]).module, ["cinn-drop-schedule"])
    for op in list(plain.module.ops):
        if isinstance(op, SequenceOp) and not op.primitives:
            erase(op)
    return plain


class Run:
    """`options` are those of `build`. All that can be refused is, before anything is compiled."""

    KIND = "function"

    def __init__(self, program: Program, options: dict[str, Any], args: argparse.Namespace) -> None:
        self.program, self.options, self.args = program, options, args
        self.arrays: list[np.ndarray] = []
        self.signature = self._survey()
        self.inputs = arrays.read_inputs(self.signature, args.inputs)
        if args.save is not None:
            sources = [each.origin for each in self.inputs.values()]
            arrays.check_destination(args.save, self.signature, sources, args.force)
        settings.check_names([self.signature], args)
        shapes = {name: each.array.shape for name, each in self.inputs.items()}
        known = settings.known_sizes(self.signature, args, shapes)
        self.sizes = self._default_sizes(known)
        self.defaulted = self.sizes.keys() - known.keys()

    def _survey(self) -> Signature:
        self.plain = _unscheduled(self.program)
        self.nests = self.plain.loops
        return Signature.of(self.nests)

    def _default_sizes(self, known: dict[str, int]) -> dict[str, int]:
        has_formulas = isinstance(self.program.function, compute.FuncOp)
        return survey.default_sizes(self.nests, known, has_formulas)

    def _fixed_sizes(self) -> dict[str, int]:
        return self.sizes if self.args.specialize else {}

    def _integer_limits(self) -> dict[str, int]:
        return survey.subscript_limits(self.nests, self.sizes)

    def _may_fail_on_data(self) -> bool:
        return self.signature.fails_late

    def _usual_tolerance(self) -> float:
        return 1e-3 if F32 in survey.types_in(self.nests) else 1e-9

    def _operations(self, sizes: dict[str, int]) -> int:
        # Scheduled loops recompute, pad and expand maths, so only formulas are counted.
        has_formulas = isinstance(self.program.function, compute.FuncOp)
        return survey.float_operations(self.nests.body.block, sizes) if has_formulas else 0

    def _draw(self, shrink: Callable[[int], int]) -> dict[str, Input]:
        limits, inputs = self._integer_limits(), {}
        for number, each in enumerate(self.signature.inputs):
            shape = [extent.evaluate(self.sizes) for extent in each.shape]
            if min(shape, default=0) < 0 or math.prod(shape) >= 1 << 56:
                way_out = "choose the sizes with --size."
                raise ShapeError(f"{each} cannot have the shape {tuple(shape)}", help=way_out)
            limit = shrink(limits[each.name]) if each.name in limits else None
            inputs[each.name] = self.inputs.get(each.name) or random_input(
                each, shape, limit, (self.args.seed, number)
            )
        return inputs

    def _first_call(self, kernel: Kernel) -> Outputs:
        """Random indices that pass their axis, as in X[at[i] + 1], are drawn again, smaller."""
        shrinks = list(SHRINKS)
        while True:
            inputs = self._draw(shrinks.pop(0))
            self.arrays = [each.array for each in inputs.values()]
            try:
                outputs = self._call(kernel)
            except BoundsError as error:
                if not self._may_fail_on_data() or len(self.inputs) == len(inputs):
                    raise
                if shrinks:
                    continue
                error.help = (
                    f"random inputs do not suit this {self.KIND}: give them as NAME=FILE.npy."
                )
                raise
            self.inputs = inputs
            return outputs

    def _sizes_for(self, kernel: Kernel) -> dict[str, int]:
        """The sizes that a call must name. Naming more would time the slow way into a kernel."""
        sizes = {name: self.sizes[name] for name in kernel.signature.sizes}
        with suppress(CinnError):
            if infer_sizes(kernel.signature, [array.shape for array in self.arrays], {}) == sizes:
                return {}
        return sizes

    def _call(self, kernel: Kernel) -> Outputs:
        results = kernel(*self.arrays, **self._sizes_for(kernel))
        results = results if isinstance(results, tuple) else (results,)
        outputs = kernel.signature.outputs
        return {outputs[n].name: array for n, array in zip(kernel.signature.results, results)}

    def _time(self, kernel: Kernel) -> list[float]:
        times: list[float] = []
        sizes, end = self._sizes_for(kernel), time.perf_counter() + _TIMING_SECONDS
        for _ in range(self.args.repeat or _MOST_CALLS):
            start = time.perf_counter()
            kernel(*self.arrays, **sizes)
            times.append((now := time.perf_counter()) - start)
            if now > end and not self.args.repeat:
                break
        return times

    def report(self) -> None:
        args = self.args
        options: dict[str, Any] = self.options | {"sizes": self._fixed_sizes()}
        start = time.perf_counter()
        kernel = build(self.program, **options)
        built = time.perf_counter() - start
        outputs = self._first_call(kernel)
        self._describe(kernel, outputs)
        say("build", duration(built))
        median = statistics.median(times := self._time(kernel))
        say("call", f"{duration(median)} (median of {len(times)})")
        moved = sum(array.nbytes for array in (*self.arrays, *outputs.values()))
        self._report_work(kernel, median, moved)
        faults = []
        if options["passes"]:
            plain = build(self.program, **{k: v for k, v in options.items() if k != "passes"})
            faults += self._compare("plain", outputs, self._call(plain), "the plain program")
            before = statistics.median(self._time(plain))
            same = "the passes changed no code" if plain.source == kernel.source else ""
            speed = same or f"{before / median:.2f}x as fast with the passes"
            say("", f"it takes {duration(before)}; {speed}")
        if not args.no_check:
            faults += self._check(outputs, options)
        if args.save is not None:
            arrays.save(args.save, outputs)
            say("saved", args.save)
        if faults:
            raise CinnError("; ".join(faults), help="--tolerance sets how far they may differ.")

    def _report_work(self, kernel: Kernel, seconds: float, moved: int) -> None:
        rates = {"GFLOP/s": self._operations(self.sizes), "GB/s": moved}
        shown = [f"{figure(n / seconds / 1e9)} {unit}" for unit, n in rates.items() if n]
        say("rate", ", ".join(shown) or "0")

    def _describe(self, kernel: Kernel, outputs: Outputs) -> None:
        threads = f"{kernel.threads} thread{'s' * (kernel.threads > 1)}"
        backend = f"C back end, {threads}" if self.options["backend"] == "c" else "NumPy back end"
        say(self.KIND, f"{self.signature.name} ({backend})")
        for name, value in self.sizes.items():
            note = f" (the default; set it with --size {name}=...)" * (name in self.defaulted)
            say("size", f"{name} = {value}{note}")
        for each in self.signature.inputs:
            array, origin = self.inputs[each.name]
            say("input", f"{_typed(each, array)}  {origin}")
        for each in kernel.signature.outputs:
            array = outputs[each.name]
            odd = array.size - np.count_nonzero(np.isfinite(array))
            note = f"  {odd} not finite" if odd else ""
            say("output", f"{_typed(each, array)}{f' = {array!s}' if not array.ndim else note}")

    def _check(self, outputs: Outputs, options: dict[str, Any]) -> list[str]:
        is_scheduled = self.plain is not self.program and str(self.plain) != str(self.program)
        if options["backend"] == "numpy" and not is_scheduled and options["schedule"] != "none":
            say("error", "not checked: this is the NumPy back end")
            return []
        try:
            # Plain layouts check the choice of layouts too, and leave few kernels to estimate.
            places = [Place(layout="plain")] if self.plain.is_model else None
            reference = build(self.plain, "numpy", sizes=options["sizes"], valid_places=places)
        except CinnError as error:
            say("error", f"not checked: {error.message}")
            return []
        return self._compare("error", outputs, self._call(reference), "the NumPy back end")

    def _compare(self, label: str, outputs: Outputs, expected: Outputs, other: str) -> list[str]:
        tolerance = self._usual_tolerance() if self.args.tolerance is None else self.args.tolerance
        errors = {name: relative_error(outputs.get(name), each) for name, each in expected.items()}
        say(label, f"{max(errors.values()):.1e} against {other}")
        return [
            f"{name} differs from {other} by {error:.1e}"
            for name, error in errors.items()
            if error > (tolerance if expected[name].dtype.kind == "f" else self.args.tolerance or 0)
        ]


def relative_error(actual: np.ndarray | None, expected: np.ndarray) -> float:
    """The largest difference over the largest magnitude. NaN and infinities must be the same."""
    if actual is None or actual.shape != expected.shape:
        return math.inf
    differs = (actual != expected) & ~((actual != actual) & (expected != expected))
    if not differs.any():
        return 0.0
    got, wanted = (np.asarray(each[differs], np.float64) for each in (actual, expected))
    if not np.isfinite([got, wanted]).all():
        return math.inf
    scale = float(np.abs(np.asarray(expected[np.isfinite(expected)], np.float64)).max()) or 1.0
    # Two i64 that differ can be one float.
    with np.errstate(over="ignore"):
        return max(float(np.abs(got - wanted).max()), expected.dtype.kind != "f") / scale
