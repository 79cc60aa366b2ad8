"""Whole models from ONNX files, against OpenVINO and onnxruntime.

FOLDER holds NAME.onnx for each model; docs/performance.md says where each comes from. A case is a
model, then any of a batch such as `b8`, a length such as `l512`, and `bf16`.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import harness
import numpy as np
from measure import median_seconds
from report import print_table

_IMAGE = (3, 224, 224)
_SHAPES = {
    "resnet18": _IMAGE,
    "resnet50": _IMAGE,
    "mobilenet_v2": _IMAGE,
    "ocr_v4_det": (3, 448, 640),
    "ocr_v6_det": (3, 448, 640),
    "ocr_cls": (3, 48, 192),
    "minilm": (128,),
    "minilm_int8": (128,),
}
_SEVEN = list(_SHAPES)[:7]
SUITES = {
    "seven": _SEVEN,
    "unseen": ["squeezenet1_1", "shufflenet_v2", "mobilenet_v3", "densenet121", "googlenet"],
    "batches": [f"{name}-b8" for name in _SEVEN],
    "lengths": [f"minilm-l{length}" for length in (32, 128, 512)],
    "narrow": ["resnet50-bf16", "minilm-bf16", "minilm_int8"],
}
_PEERS = ("openvino", "onnxruntime")
Run = Callable[..., np.ndarray]


def inputs_of(case: str) -> list[np.ndarray]:
    numbers = {letter: int(n) for letter, n in re.findall(r"-([bl])(\d+)", case)}
    shape, random = _SHAPES.get(case.split("-")[0], _IMAGE), np.random.default_rng(0)
    if len(shape) == 1:
        tokens = random.integers(1000, 30000, (numbers.get("b", 1), numbers.get("l", shape[0])))
        tokens[:, 0], tokens[:, -1] = 101, 102
        return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]
    image = random.standard_normal((numbers.get("b", 1), *shape), np.float32)
    if "det" in case:
        # Dark strokes in lines on white. On plain noise a detector's output is all but zero.
        rows, columns = np.indices(shape[1:])
        ink = (
            (rows % 48 < 14)
            & (columns % 200 < 150)
            & (image[:, :1, ::2, ::2] > 0).repeat(2, 2).repeat(2, 3)
        )
        image = (np.where(ink, -2, 2) + image / 20).astype(np.float32)
    return [image]


def _cinn(file: Path, inputs: list[np.ndarray], bf16: bool, threads: int, **options: Any) -> Run:
    import cinn_dialects as cinn

    places = [cinn.Place(precision="bf16")] if bf16 else None
    model = cinn.build(cinn.load(file), threads=threads, valid_places=places, **options)

    def run(*arrays: np.ndarray) -> np.ndarray:
        result = model(*arrays)
        return result[0] if isinstance(result, tuple) else result

    run.model = model  # type: ignore[attr-defined]
    return run


def _openvino(file: Path, inputs: list[np.ndarray], bf16: bool, threads: int) -> Run:
    core = import_module("openvino").Core()
    model = core.read_model(file)
    model.reshape({n: list(array.shape) for n, array in enumerate(inputs)})
    settings = {"INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
    settings |= {"INFERENCE_NUM_THREADS": str(threads), "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda *arrays: request.infer(list(arrays), share_inputs=True)[0]


def _onnxruntime(file: Path, inputs: list[np.ndarray], bf16: bool, threads: int) -> Run:
    ort = import_module("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(file, options)
    names = [each.name for each in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays)))[0]


def _import(engine: str) -> None:
    modules = ["model_driver", "loading", "frontend.onnx"]
    for name in [engine] if engine in _PEERS else [f"cinn_dialects.{each}" for each in modules]:
        import_module(name)


def _memory(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def _work(options: argparse.Namespace) -> None:
    engine, case, output = options.worker
    file, inputs = options.folder / f"{case.split('-')[0]}.onnx", inputs_of(case)
    _import(engine)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts afresh
    before, start = _memory("VmRSS"), time.perf_counter()
    make = {"openvino": _openvino, "onnxruntime": _onnxruntime}.get(engine, _cinn)
    variant = {"dynamic": True} if engine == "cinn.dynamic" else {}
    run = make(file, inputs, "bf16" in case, options.threads, **variant)  # type: ignore[operator]
    np.save(output, run(*inputs))
    result = {"first": time.perf_counter() - start}
    result["seconds"] = median_seconds(lambda: run(*inputs), options.seconds)
    result |= {"memory": _memory("VmHWM") - before, "kept": _memory("VmRSS") - before}
    if model := getattr(run, "model", None):
        result["arena"] = model.arena_bytes / model.peak_bytes
    print(json.dumps(result))


def _measure(options: argparse.Namespace, case: str) -> dict[str, Any]:
    """Each engine's figures. Ours runs twice: with an empty cache, and then from the cache."""
    engines = ["cinn", "cinn.cached", *["cinn.dynamic"] * options.dynamic, *_PEERS]
    plain = case.replace("-bf16", "").replace("_int8", "")
    jobs = [(engine, case) for engine in engines if "bf16" not in case or engine != "onnxruntime"]
    results, outputs = {}, {}
    with harness.environment(options.threads) as variables, tempfile.TemporaryDirectory() as folder:
        for job in dict.fromkeys([*jobs, ("onnxruntime", plain)]):
            command = [sys.executable, *sys.argv, "--worker", *job, file := f"{folder}/y.npy"]
            text = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True).stdout
            results[job], outputs[job] = json.loads(text), np.load(file).astype(float)
    reference = outputs["onnxruntime", plain]
    for job in jobs:
        results[job]["error"] = np.linalg.norm(outputs[job] - reference) / np.linalg.norm(reference)
    return {engine: results[engine, case] for engine, _ in jobs}


def _row(results: dict[str, Any]) -> dict[str, str]:
    ours, cached = results["cinn"], results["cinn.cached"]
    row = {e: f"{results[e]['seconds'] * 1e3:.3g} ms" for e in ("cinn", *_PEERS) if e in results}
    row["vs best peer"] = f"{_speed_up(results):.2f}x"
    if dynamic := results.get("cinn.dynamic"):
        row["dynamic vs fixed"] = f"{ours['seconds'] / dynamic['seconds']:.2f}x"
    row["error"] = f"{ours['error']:.1e}"
    row["peers' errors"] = " ".join(f"{results[e]['error']:.1e}" for e in _PEERS if e in results)
    row |= {"cold": f"{ours['first']:.1f} s", "cached": f"{cached['first']:.2f} s"}
    for name, each in (("memory", cached), ("onnxruntime's", results.get("onnxruntime"))):
        row[name] = f"{each['memory'] / 1e6:.0f}/{each['kept'] / 1e6:.0f} MB" if each else "-"
    return row | {"arena/live": f"{ours['arena']:.2f}"}


def _speed_up(results: dict[str, Any]) -> float:
    return min(results[e]["seconds"] for e in _PEERS if e in results) / results["cinn"]["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("cases", nargs="*", default=["seven"], help=f"cases, or one of {', '.join(SUITES)}")
    add("--dynamic", action="store_true", help="also build once for all shapes")
    add("--threads", type=int, default=2)
    add("--seconds", type=float, default=1.0, help="of timing, for each case and engine")
    add("--worker", nargs=3, help=argparse.SUPPRESS)
    if (options := parser.parse_args()).worker:
        return _work(options)
    cases = [case for name in options.cases for case in SUITES.get(name, [name])]
    results = {case: _measure(options, case) for case in cases}
    rows = {case: _row(each) for case, each in results.items()}
    titles = list(max(rows.values(), key=len))
    print_table(
        [["case", *titles], *([c, *(r.get(t, "-") for t in titles)] for c, r in rows.items())]
    )
    mean = statistics.geometric_mean(map(_speed_up, results.values()))
    print(f"\nvs best peer: geometric mean {mean:.2f}x. Memory is the peak, then what is kept.")


if __name__ == "__main__":
    main()
