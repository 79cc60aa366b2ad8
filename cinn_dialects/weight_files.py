"""A model's weights: giving them to its IR, and the safetensors file beside the IR's text."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.compute import FunctionOp
from cinn_dialects.dialects.weights import HoldsWeight
from cinn_dialects.errors import ArgumentError, ParseError, suggest

if TYPE_CHECKING:
    import numpy as np

SUFFIX = ".safetensors"


def weights_in(module: ModuleOp) -> list[tuple[str, HoldsWeight]]:
    """By name. Of several models, each has its own name and a slash in front."""
    found = [
        (func.sym_name.data, weight[0], op)
        for func in module.ops
        if isinstance(func, FunctionOp)
        for op in func.body.ops
        if isinstance(op, HoldsWeight) and (weight := op.declared_weight())
    ]
    several = len({owner for owner, _, _ in found}) > 1
    return [(f"{owner}/{name}" if several else name, op) for owner, name, op in found]


def attach(module: ModuleOp, arrays: Mapping[str, Any], source: str, strict: bool = True) -> None:
    """Copies of the arrays become the weights of their names. If `strict`, each must name one."""
    import numpy as np

    weights = dict(weights_in(module))
    for name in (name for name in arrays if strict and name not in weights):
        raise ArgumentError(
            f"the model has no weight {name}", help=suggest(str(name), weights, "weights")
        )
    for name, op in ((name, op) for name, op in weights.items() if name in arrays):
        _, dtype, extents = op.declared_weight()  # type: ignore[misc]
        array, shape = np.asarray(arrays[name]), tuple(extent.const for extent in extents)
        if array.dtype.name != dtype.numpy or array.shape != shape:
            raise ArgumentError(
                f"the weight {name} must be {dtype.numpy} of shape {shape},"
                f" but in {source} it is {array.dtype} of shape {array.shape}",
                location_of(op),
            )
        saved = op.contents.data.digest if op.contents and op.array is None else ""
        op.hold(np.array(array, dtype.numpy, order="C", copy=strict or None))
        if saved and op.contents and saved != op.contents.data.digest:
            raise ArgumentError(
                f"the weight {name} in {source} is not the one that this IR was saved with"
            )


def require_all(module: ModuleOp) -> None:
    if missing := [(name, op) for name, op in weights_in(module) if op.array is None]:
        names = ", ".join(name for name, _ in missing[:8]) + ", ..." * (len(missing) > 8)
        raise ArgumentError(
            f"these weights have no values: {names}",
            location_of(missing[0][1]),
            help=f"give them as weights=, or in a {SUFFIX} file beside the model, with its name.",
        )


def read_file(file: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(file)
    except (OSError, SafetensorError, TypeError) as error:
        raise ParseError(f"cannot read the weights in {os.fspath(file)}: {error}") from None


def attach_beside(module: ModuleOp, file: str) -> None:
    """From `model.mlir.safetensors`, which is how they are saved, or else `model.safetensors`."""
    if any(op.array is None for _, op in weights_in(module)):
        for path in (Path(file + SUFFIX), Path(file).with_suffix(SUFFIX)):
            if path.is_file():
                return attach(module, read_file(path), str(path), strict=False)


def file_contents(module: ModuleOp) -> bytes | None:
    """The file that goes beside a module's text, if the text does not hold all its weights."""
    from safetensors.numpy import save

    outside = ((name, op) for name, op in weights_in(module) if getattr(op, "inline", None) is None)
    arrays = {name: op.array for name, op in outside if op.array is not None}
    return save(arrays) if arrays else None
