"""What a benchmark case is, and how each engine turns one into a call on NumPy arrays.

An engine imports its library only when it is used, so a process holds one thread pool.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
Call = Callable[..., Any]
Array = Any  # of NumPy, PyTorch or JAX


class Integers(NamedTuple):
    """An input of whole numbers from 0 up to `stop`."""

    shape: tuple[int, ...]
    stop: int
    dtype: str = "int32"


@dataclass(frozen=True)
class Case:
    name: str
    # `.cinn` text, and the values of the sizes that it leaves open.
    text: str
    sizes: Mapping[str, int]
    # A bare shape stands for floats: normal ones, or from 0 to 1 if `uniform`, times `scale`.
    inputs: Sequence[tuple[int, ...] | Integers]
    # `formula(xp, *inputs)` on an array module. On NumPy in float64 it is the reference.
    formula: Call
    # Where an engine's users would write something faster. These take the module first too.
    numpy: Call | None = None
    torch: Call | None = None
    inductor: Call | None = None
    jax: Call | None = None
    halide: Call | None = None
    dtype: str = "float32"
    uniform: bool = False
    scale: float = 1.0
    flops: int = 0
    # `prepare(engine, case)`, for a suite that has engines of its own.
    prepare: Callable[[str, Any], Call] | None = None

    def arrays(self, offset: int) -> list[np.ndarray]:
        """The same values for every engine, starting `offset` bytes into a cache line."""
        random = np.random.default_rng(0)
        floats: Call = random.random if self.uniform else random.standard_normal
        arrays = []
        for each in self.inputs:
            if isinstance(each, Integers):
                values = random.integers(each.stop, size=each.shape).astype(each.dtype)
            elif self.dtype.startswith("complex"):
                values = (floats(each) + 1j * floats(each)).astype(self.dtype)
            else:
                values = floats(each, self.dtype) * self.scale
            raw = np.empty(values.nbytes + 64, np.uint8)
            start = (offset - raw.ctypes.data) % 64
            arrays.append(np.ndarray(values.shape, values.dtype, raw, start))
            arrays[-1][...] = values
        return arrays


def formula_file(name: str, folder: str = "bench/formulas") -> str:
    return (ROOT / folder / f"{name}.cinn").read_text()


def _cinn(case: Case, variant: str) -> Call:
    """The variant is empty, "symbolic", "numpy" or an instruction set."""
    import cinn_dialects as cinn

    program = cinn.parse(case.text, f"{case.name}.cinn")
    if variant == "symbolic":
        return cinn.build(program)
    if variant == "numpy":
        return cinn.build(program, "numpy", sizes=case.sizes)
    return cinn.build(program, sizes=case.sizes, target=variant or None)


def _numpy(case: Case, variant: str) -> Call:
    function = case.numpy or case.formula
    return lambda *arrays: function(np, *arrays)


def _torch(case: Case, variant: str) -> Call:
    torch = import_module("torch")
    torch.set_grad_enabled(False)
    formula = (variant and case.inductor) or case.torch or case.formula

    def function(*tensors: Array) -> Array:
        return formula(torch, *tensors)

    if variant:
        torch.compiler.reset()
    run = torch.compile(function, dynamic=False) if variant else function
    return lambda *arrays: run(*map(torch.from_numpy, arrays))


def _jax(case: Case, variant: str) -> Call:
    jax = import_module("jax")
    # Handing a call to another thread only adds latency when the caller waits for it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    formula = case.jax or case.formula
    run = jax.jit(lambda *arrays: formula(jax.numpy, *arrays))
    return lambda *arrays: run(*arrays).block_until_ready()


@cache
def _halide_with(scheduler: str) -> Any:
    hl = import_module("halide")
    warnings.filterwarnings("ignore", ".*will be interpreted as a float32")
    hl.load_plugin(str(next(Path(hl.__path__[0]).rglob(f"*autoschedule_{scheduler}.*"))))
    return hl


def _halide(case: Case, variant: str) -> Call:
    assert case.halide is not None
    hl = _halide_with(variant)
    arrays = case.arrays(0)
    shape = case.formula(np, *arrays).shape
    inputs = [hl.ImageParam(hl.Float(32), array.ndim) for array in arrays]
    output = case.halide(hl, *inputs)
    for each, extents in zip([*inputs, output], [*(array.shape for array in arrays), shape]):
        each.set_estimates([(0, extent) for extent in reversed(extents)])
    pipeline, target = hl.Pipeline(output), hl.get_host_target()
    cores = {"parallelism": os.environ["HL_NUM_THREADS"]}
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(variant.capitalize(), cores))
    compiled = pipeline.compile_to_callable(inputs, target)

    def call(*arrays: np.ndarray) -> np.ndarray:
        compiled(*arrays, result := np.empty(shape, case.dtype))
        return result

    return call


_ENGINES = {"cinn": _cinn, "numpy": _numpy, "torch": _torch, "jax": _jax, "halide": _halide}


def prepare(engine: str, case: Case) -> Call:
    """An engine is named by its library, with a variant after any dot: `torch.compile`."""
    if case.prepare:
        return case.prepare(engine, case)
    library, _, variant = engine.partition(".")
    return _ENGINES[library](case, variant)


def can_run(engine: str, case: Case) -> bool:
    return case.halide is not None or not engine.startswith("halide")


def inputs_for(engine: str, case: Case) -> list[np.ndarray]:
    """NumPy's large arrays start 16 bytes into a line. JAX would copy those, so it gets better."""
    return case.arrays(0 if engine == "jax" else 16)
