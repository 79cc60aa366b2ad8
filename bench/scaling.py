"""Time and memory for a large input and for a tenth of it, from the file to the first result."""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
from report import duration, print_table

_WIDTH = 2048
# Each writes a file, and gives it with the input and the right result.
Made = tuple[Path, np.ndarray, np.ndarray]


def formula(folder: Path, terms: int) -> Made:
    x, factors = np.random.default_rng(0).random(64 + terms, np.float32), np.arange(terms) % 7 + 1
    text = " + ".join(f"{factor}.0 * X[i + {n}]" for n, factor in enumerate(factors))
    (file := folder / "a.cinn").write_text(f"func f(X: f32[{len(x)}]) -> Y {{ Y[i: 64] = {text} }}")
    return file, x, np.correlate(x.astype(float), factors)[:64]


def _onnx_chain(folder: Path, width: int, layers: int) -> Made:
    from onnx import TensorProto, helper, numpy_helper, save

    random, nodes, weights = np.random.default_rng(0), [], []
    y = (x := random.standard_normal((1, width), np.float32)).astype(float)
    for n in range(layers):
        w = random.standard_normal((width, width), np.float32) / np.float32(2 * width**0.5)
        weights.append(numpy_helper.from_array(w, f"w{n}"))
        nodes.append(helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"m{n}"]))
        nodes.append(helper.make_node("Add", [f"m{n}", "x0"], [f"a{n}"]))
        nodes.append(helper.make_node("Tanh", [f"a{n}"], [f"t{n}"]))
        nodes.append(helper.make_node("Neg", [f"t{n}"], [f"x{n + 1}"]))
        y = -np.tanh(y @ w + x)
    first, last = (
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, x.shape)] for n in (0, layers)
    )
    graph = helper.make_graph(nodes, "chain", first, last, weights)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "a.onnx")
    return folder / "a.onnx", x, y


CASES: dict[str, tuple[Callable[[Path, int], Made], int]] = {
    "terms": (formula, 10_000),
    "operators": (lambda folder, count: _onnx_chain(folder, 16, count // 4), 5_000),
    "megabytes": (lambda folder, size: _onnx_chain(folder, _WIDTH, round(size / 16.8)), 1_000),
}


def _work(file: Path) -> None:
    import cinn_dialects as cinn

    x, start = np.load(file.with_name("x.npy")), time.perf_counter()
    np.save(file.with_name("y.npy"), cinn.build(cinn.load(file))(x))
    seconds = time.perf_counter() - start
    status = Path("/proc/self/status").read_text()
    own = int(status.partition("VmHWM:")[2].split()[0])
    compiler = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([seconds, compiler.ru_utime, own << 10]))


def _row(name: str, size: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, harness.environment(2) as variables:
        file, x, expected = CASES[name][0](Path(folder), size)
        np.save(file.with_name("x.npy"), x)
        command = [sys.executable, __file__, "--worker", str(file)]
        seconds, compiler, peak = json.loads(subprocess.check_output(command, env=variables))
        np.testing.assert_allclose(np.load(file.with_name("y.npy")), expected, 1e-4, 1e-4)
    return [f"{size:,} {name}", duration(seconds), duration(compiler), f"{peak / 1e6:.0f} MB"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    if (options := parser.parse_args()).worker:
        _work(options.worker)
    else:
        rows = [_row(name, CASES[name][1] // part) for name in options.cases for part in (10, 1)]
        print_table([["input", "first result", "C compiler", "peak memory"], *rows])
