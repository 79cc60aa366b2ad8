"""Builds a graph: its passes, each distinct function, and one library around the entry point."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from cinn_dialects import weight_files
from cinn_dialects.backends.c.printer import joined, print_c
from cinn_dialects.backends.signature import Parameter, Signature
from cinn_dialects.dialects import compute, loops, mir
from cinn_dialects.dialects.attributes import NamesAttr
from cinn_dialects.dialects.index import ZERO
from cinn_dialects.dialects.places import Place
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.lowering import Lowering, Step, entry_of
from cinn_dialects.passes.loops.plan_memory import plan_arena
from cinn_dialects.program import Program
from cinn_dialects.runtime import cache, native
from cinn_dialects.runtime.entry import Entry, record_of, weights_of
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.runtime.model import Model
from cinn_dialects.runtime.toolchain import Compiler

Weights = Mapping[str, Any] | str | os.PathLike[str]


def prepared(
    program: Program, weights: Weights | None, valid_places: Sequence[Place] | None
) -> Program:
    """A copy of a model with the weights and the places that a build was given."""
    program = program[program.name]
    if isinstance(weights, str | os.PathLike):
        weight_files.attach(
            program.module, weight_files.read_file(weights), os.fspath(weights), False
        )
    elif isinstance(weights, Mapping):
        weight_files.attach(program.module, weights, "weights=")
    elif weights is not None:
        raise ArgumentError(
            f"weights must be a dict or a file's name, not {type(weights).__name__}"
        )
    if valid_places is not None:
        from cinn_dialects.passes.graph.pick_kernels import VALID_PLACES, checked_places

        places = checked_places([valid_places] if isinstance(valid_places, Place) else valid_places)
        program.function.attributes[VALID_PLACES] = NamesAttr(tuple(map(str, places)))
    return program


def build_model(program: Program, options: Mapping[str, Any]) -> Model:
    """`options` are those of `Lowering`."""
    with program.quoting():
        weight_files.require_all(program.module)
    fixed = Lowering(program, **options).program

    def build(sizes: Mapping[str, int]) -> Entry:
        try:
            lowering = Lowering(fixed, **{**options, "sizes": sizes})
            return _native_entry(lowering) if lowering.backend == "c" else _numpy_entry(lowering)
        except CinnError as error:
            given = ", ".join(f"{name} = {value}" for name, value in sizes.items())
            error.message += f", with {given}" if given else ""
            raise

    return Model(signature_of(fixed), build)


def signature_of(program: Program) -> Signature:
    if isinstance(graph := program.function, loops.FuncOp):
        return Signature.of(graph)
    assert isinstance(graph, mir.GraphOp)
    inputs = tuple(Parameter(op.tensor.data, *op.type[:2]) for op in graph.inputs)
    outputs = tuple(
        Parameter(n, *mir.type_of(v)[:2]) for n, v in zip(graph.outputs.data, graph.returned)
    )
    results = tuple(range(len(outputs)))
    return Signature(
        program.name, inputs, outputs, results, graph.sizes.data, (ZERO, ZERO), (), False
    )


def _numpy_entry(lowering: Lowering) -> Entry:
    from cinn_dialects.backends.numpy.printer import load_numpy

    func = entry_of(module := lowering.module_at())
    source, signature = lowering.print(module), Signature.of(func)
    run, weights = load_numpy(source)["ENTRY"], weights_of(func)
    weights.flags.writeable = False

    def ticking(tick: Callable[[], None] | None) -> Kernel:
        return Kernel(signature, partial(run, weights, tick), source, None, lowering.explain)

    return Entry(ticking(None), **record_of(func), ticking=ticking)


def _native_entry(lowering: Lowering) -> Entry:
    module, rest, compiler, key = lowering.cacheable()
    target, weights_key = loops.target_of(module), cache.key_for(key, "weights")
    path: Path | None
    if (found := cache.fetch(key)) and (stored := cache.fetch(weights_key)):
        path, library, record = found
        weights = native.aligned_bytes(stored[2]["bytes"])
        weights[:] = np.frombuffer(stored[1], np.uint8, len(weights))
    else:
        func, sources, library = _compile(lowering, module, rest, compiler)
        weights, signature = weights_of(func), Signature.of(func)
        record = {
            "signature": signature.to_json(),
            "source": joined(sources),
            "entry": record_of(func),
        }
        cache.store(weights_key, weights.data, {"bytes": len(weights)})
        path = cache.store(key, library, record)
    signature = Signature.from_json(record["signature"])
    run, pointer = native.load(library, path, signature), native.ffi.from_buffer(weights)

    def ticking(tick: Callable[[], None] | None) -> Kernel:
        callback = native.ffi.callback("void (*)(void)", tick) if tick else native.ffi.NULL
        entry = partial(run, pointer, callback)
        return Kernel(signature, entry, record["source"], target.threads, lowering.explain)

    return Entry(ticking(None), **record["entry"], ticking=ticking)


def _compile(
    lowering: Lowering, module: ModuleOp, steps: Sequence[Step], compiler: Compiler
) -> tuple[loops.FuncOp, list[str], bytes]:
    """The C compiler works on one function, on the other cores, while the next is lowered."""
    lowering.run(module, [step for step in steps if step.position < 0])
    steps, isa = [step for step in steps if step.position > 0], loops.target_of(module).isa
    functions = [op for op in module.ops if isinstance(op, compute.FunctionOp)]
    sources, whole = [], ModuleOp([], module.attributes)
    objects: list[Future[bytes]] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for func in _with_progress(functions, lowering.program.name):
            ops = [func, sequence_of(func) if isinstance(func, compute.FuncOp) else None]
            alone = ModuleOp([op.clone() for op in ops if op], module.attributes)
            if func is not functions[-1]:
                lowering.run(alone, steps)
            (func := entry_of(alone)).detach()
            whole.body.block.add_op(func)
            if func.calls:
                plan_arena(func)  # no other step has work to do on the entry point
            sources.append(print_c(func))
            objects.append(pool.submit(_object_of, sources[-1], compiler, isa))
        linked = compiler.link(
            [each.result() for each in objects], isa, any("#pragma omp" in s for s in sources)
        )
    return entry_of(whole), sources, linked


def _object_of(source: str, compiler: Compiler, isa: str) -> bytes:
    """Objects are cached by their source, so that models and sizes share them."""
    key = cache.key_for(source, compiler.identity(isa), "object")
    if found := cache.fetch(key):
        return found[1][: found[2]["bytes"]]
    made = compiler.compile(source, isa, link=False)
    cache.store(key, made, {"bytes": len(made)})
    return made


def _with_progress(functions: list[Any], name: str) -> Iterable[Any]:
    if len(functions) < 8 or not (sys.stderr and sys.stderr.isatty()):
        return functions
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(
        functions, f"compiling {escape(name)}", console=Console(stderr=True), transient=True
    )
