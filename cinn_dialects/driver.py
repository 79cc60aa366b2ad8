"""`build` and `export`: a kernel of a function or a model of a graph, here or as standalone C."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import ArgumentError
from cinn_dialects.limits import within_resources
from cinn_dialects.lowering import Lowering, Plugins, check_program, fix_sizes
from cinn_dialects.program import Program
from cinn_dialects.target import Target

if TYPE_CHECKING:
    from cinn_dialects.model_driver import Weights


@within_resources()
def build(
    program: Program,
    backend: str = "c",
    *,
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
    schedule: str = "auto",
    target: Target | str | None = None,
    passes: Plugins | None = None,
    weights: Weights | None = None,
    valid_places: Sequence[Place] | None = None,
    dynamic: bool | None = None,
) -> Any:
    """Compiles a function to a `Kernel` or a graph to a `Model`, for `backend` "c" or "numpy".

    A function with a schedule runs exactly that, and one without gets an automatic one. With
    `schedule="none"` the plain nests run; with "complete" the stages that were left alone are
    scheduled too. `sizes` fixes some symbolic sizes. `target` is a `Target`, or the name of an
    instruction set that this CPU has. `passes` adds your own at the points of `pipelines.POINTS`,
    as in `{"after-loops": [MyPass()]}`.

    A graph's `weights` are arrays by name, or a safetensors file. Its kernels are picked among
    `valid_places`, of which the earlier are preferred. Its first call compiles for that call's
    shapes, and the first with others compiles once for all; `dynamic=True` starts with that build,
    and `dynamic=False` compiles for each shape.
    """
    options: dict[str, Any] = {"backend": backend, "threads": threads, "sizes": sizes}
    options |= {"schedule": schedule, "target": target, "passes": passes}
    program = _prepared(program, weights, valid_places, dynamic)
    if program.is_model:
        from cinn_dialects.model_driver import build_model

        built: Any = build_model(program, options, dynamic)
    else:
        built = Lowering(program, **options).kernel()
    built.exporter = partial(_export, program, options)
    return built


@within_resources()
def export(
    program: Program,
    folder: str | os.PathLike[str],
    target: Target | str | None = None,
    *,
    name: str | None = None,
    threads: int | None = None,
    sizes: Mapping[str, int] | None = None,
    schedule: str = "auto",
    passes: Plugins | None = None,
    weights: Weights | None = None,
    valid_places: Sequence[Place] | None = None,
) -> list[Path]:
    """Writes a function or a model as C that needs no Python, and gives the files.

    `target` is "x86-64-v3", "x86-64-v4", "aarch64" or another machine, by default this one. `name`
    starts the names of the files and of the C functions. The rest is as in `build`.
    """
    options = {"threads": threads, "schedule": schedule, "passes": passes}
    program = _prepared(program, weights, valid_places, None)
    return _export(program, options, folder, target=target, name=name, sizes=sizes)


def _prepared(
    program: Program,
    weights: Weights | None,
    valid_places: Sequence[Place] | None,
    dynamic: bool | None,
) -> Program:
    check_program(program).refuse_plan()
    if program.is_model:
        from cinn_dialects.model_driver import prepared

        return prepared(program, weights, valid_places)
    if weights is not None or valid_places is not None or dynamic is not None:
        raise ArgumentError(
            "weights, valid_places and dynamic are for graphs, and this is a function"
        )
    return program


def _export(
    program: Program,
    options: Mapping[str, Any],
    folder: str | os.PathLike[str],
    *,
    target: Target | str | None,
    name: str | None,
    sizes: Mapping[str, int] | None,
) -> list[Path]:
    from cinn_dialects.bundles.bundle import contract_of, lowering_for, write_bundle

    lowering = lowering_for(program, target, options)
    fix_sizes(lowering.program.function, {} if sizes is None else sizes)
    return write_bundle(lowering, folder, name, contract_of(lowering.program))
