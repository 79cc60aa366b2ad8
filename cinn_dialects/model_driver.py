"""Builds a graph: its passes, each distinct function, and one library around the entry point."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cinn_dialects import weight_files
from cinn_dialects.backends.c.printer import joined
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import NamesAttr
from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.linking import Linker
from cinn_dialects.lowering import Lowering, declared_signature, entry_of
from cinn_dialects.program import Program
from cinn_dialects.runtime import cache, native
from cinn_dialects.runtime.entry import Entry, record_of, weights_of
from cinn_dialects.runtime.kernel import Kernel
from cinn_dialects.runtime.model import Model
from cinn_dialects.runtime.parking import park

Weights = Mapping[str, Any] | str | os.PathLike[str]


def prepared(
    program: Program, weights: Weights | None, valid_places: Sequence[Place] | None
) -> Program:
    """A copy of a model with the weights and the places that a build was given."""
    program = program[program.name]
    if isinstance(weights, str | os.PathLike):
        weight_files.attach_file(program.module, weights)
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


def build_model(program: Program, options: Mapping[str, Any], dynamic: bool | None) -> Model:
    """`options` are those of `Lowering`."""
    if dynamic not in (None, True, False):
        raise ArgumentError(f"dynamic must be True, False or None, not {dynamic!r}")
    with program.quoting():
        weight_files.require_all(program.module)
    fixed = Lowering(program, **options).program
    park(op.contents.data for _, op in weight_files.weights_in(fixed.module) if op.contents)

    def build(sizes: Mapping[str, int]) -> Entry:
        try:
            lowering = Lowering(fixed, **{**options, "sizes": sizes})
            return native_entry(lowering) if lowering.backend == "c" else _numpy_entry(lowering)
        except CinnError as error:
            given = ", ".join(f"{name} = {value}" for name, value in sizes.items())
            error.message += f", with {given}" if given else ""
            raise

    return Model(declared_signature(fixed.function), build, partial(assumed_by, fixed), dynamic)


def assumed_by(program: Program) -> set[Index]:
    """What must be at least 0 for a graph to have the shapes that it has with open sizes."""
    from cinn_dialects.ops.instructs import requirements_of

    graph = program.function
    return {i for op in getattr(graph, "instructs", ()) for i in requirements_of(op)}


def _numpy_entry(lowering: Lowering) -> Entry:
    from cinn_dialects.backends.numpy.printer import load_numpy

    func = entry_of(module := lowering.module_at())
    source, signature = lowering.print(module), Signature.of(func)
    run, weights = load_numpy(source)["ENTRY"], weights_of(func)
    weights.flags.writeable = False

    def ticking(tick: Callable[[], None] | None) -> Kernel:
        return Kernel(signature, partial(run, weights, tick), source, None, lowering.explain)

    return Entry(ticking(None), **record_of(func), ticking=ticking)


def native_entry(lowering: Lowering) -> Entry:
    module, rest, compiler, key = lowering.cacheable()
    target, weights_key = loops.target_of(module), cache.key_for(key, "weights")
    path: Path | None
    if (found := cache.fetch(key)) and (stored := cache.fetch(weights_key, native.aligned_bytes)):
        (path, library, record), weights = found, stored[1]
    else:
        lowering.run(module, [step for step in rest if step.position < 0])
        linker = Linker(lowering, [step for step in rest if step.position >= 0], compiler)
        func, library = linker.link(module)
        weights, signature = weights_of(func), Signature.of(func)
        record = {
            "signature": signature.to_json(),
            "source": joined(linker.sources),
            "entry": record_of(func),
        }
        cache.store(weights_key, [weights.data], {})
        path = cache.store(key, [library], record)
    signature = Signature.from_json(record["signature"])
    run, pointer = native.load(library, path, signature), native.ffi.from_buffer(weights)

    def ticking(tick: Callable[[], None] | None) -> Kernel:
        callback = native.ffi.callback("void (*)(void)", tick) if tick else native.ffi.NULL
        entry = partial(run, pointer, callback)
        return Kernel(signature, entry, record["source"], target.threads, lowering.explain)

    return Entry(ticking(None), **record["entry"], ticking=ticking)
