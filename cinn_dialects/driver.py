"""`build`: a kernel of a function, or a model of a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cinn_dialects.dialects.places import Place
from cinn_dialects.errors import ArgumentError
from cinn_dialects.lowering import Lowering, Plugins
from cinn_dialects.program import Program
from cinn_dialects.target import Target

if TYPE_CHECKING:
    from cinn_dialects.model_driver import Weights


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
    if isinstance(program, Program):
        program.refuse_plan()
    if isinstance(program, Program) and program.is_model:
        from cinn_dialects.model_driver import build_model, prepared

        return build_model(prepared(program, weights, valid_places), options, dynamic)
    if weights is not None or valid_places is not None or dynamic is not None:
        raise ArgumentError(
            "weights, valid_places and dynamic are for graphs, and this is a function"
        )
    return Lowering(program, **options).kernel()
