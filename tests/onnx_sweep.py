"""Runs the node cases of the onnx package: `python tests/onnx_sweep.py [PATTERN]`.

A case passes at its own tolerances, is refused by name, or misses by rounding alone. Anything else
is wrong, and makes the exit status 1. So does the refusal of an operator that docs/onnx.md lists as
supported, in types that we have.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from cinn_dialects import onnx_backend
from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.onnx.tensors import DTYPES

# A miss is by rounding if it is within this many roundings of the largest expected value.
ROUNDINGS = 4


@cache
def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name: case for case in load_model_tests(kind="node")}


@cache
def documented(heading):
    """The operators in the paragraph of docs/onnx.md that starts with these bold words."""
    page = (Path(__file__).parent.parent / "docs" / "onnx.md").read_text(encoding="utf-8")
    return re.search(rf"(?s)\*\*{heading}\*\*(.*?)\n\n", page)[1].split()


def is_promised(case):
    graph, listed = case.model.graph, documented("Converted:") + documented("Expanded:")
    types = {each.type.tensor_type.elem_type for each in (*graph.input, *graph.output)}
    return len(graph.node) == 1 and graph.node[0].op_type in listed and types <= DTYPES.keys()


def compare(actual, expected, case):
    if isinstance(expected, onnx.TensorProto):
        expected = onnx.numpy_helper.to_array(expected)
    expected = np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return "wrong", f"{actual.dtype}{actual.shape} for {expected.dtype}{expected.shape}"
    if actual.dtype.kind != "f":
        count = np.count_nonzero(actual != expected)
        return ("wrong", f"{count} elements differ") if count else ("passed", "")
    missed = ~np.isclose(actual, expected, case.rtol, case.atol, equal_nan=True)
    if not missed.any():
        return "passed", ""
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    with np.errstate(all="ignore"):
        error = np.abs(actual - expected)[missed].max()
    is_rounding = error <= ROUNDINGS * np.finfo(actual.dtype).eps * scale
    return "rounding" if is_rounding else "wrong", f"off by {error:.2g}, in values to {scale:.2g}"


def outcome(case, **options):
    """A verdict, and the causes of a refusal or the size of a miss."""
    try:
        prepared = onnx_backend.prepare(case.model, **options)
        verdicts = [
            compare(actual, expected, case)
            for inputs, outputs in case.data_sets
            for actual, expected in zip(prepared.run(inputs), outputs, strict=True)
        ]
    except UnsupportedError as error:
        return "wrong" if is_promised(case) else "refused", error.causes
    return max(verdicts, key=lambda each: ("passed", "rounding", "wrong").index(each[0]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for names")
    parser.add_argument("--backend", default="c", choices=["c", "numpy"])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--verbose", action="store_true", help="print every case")
    args = parser.parse_args()
    verdicts, causes = Counter(), Counter()
    for name, case in node_cases().items():
        if not re.search(args.pattern, name):
            continue
        try:
            verdict, detail = outcome(case, backend=args.backend, threads=args.threads)
        except Exception as error:
            verdict, detail = "wrong", f"{type(error).__name__}: {error}"
        verdicts[verdict] += 1
        if verdict == "refused":
            causes[detail[0]] += 1
        if args.verbose or verdict in ("rounding", "wrong"):
            print(f"{verdict} {name} {detail}", flush=True)
    for cause, count in causes.most_common():
        print(f"{count:5} refused for {cause}")
    print(", ".join(f"{verdicts[v]} {v}" for v in ("passed", "refused", "rounding", "wrong")))
    return bool(verdicts["wrong"])


if __name__ == "__main__":
    sys.exit(main())
