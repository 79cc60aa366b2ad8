"""A model's weights: giving them to its IR, and the safetensors file beside the IR's text."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.compute import FunctionOp
from cinn_dialects.dialects.weights import HoldsWeight
from cinn_dialects.errors import ArgumentError, ParseError, suggest
from cinn_dialects.writing import is_same, is_special, write_files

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
            help=f"give them as weights= or --weights, or in a {SUFFIX} file beside the model.",
        )


def read_file(file: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(file)
    except (OSError, SafetensorError, TypeError) as error:
        raise ParseError(f"cannot read the weights in {os.fspath(file)}: {error}") from None


def attach_file(module: ModuleOp, file: str | os.PathLike[str]) -> None:
    """A file may hold other tensors too, but not only others."""
    arrays, weights = read_file(file), dict(weights_in(module))
    if weights.keys().isdisjoint(arrays):
        way_out = suggest("", weights, "weights")
        raise ArgumentError(f"{os.fspath(file)} holds no weight of this model", help=way_out)
    attach(module, arrays, os.fspath(file), strict=False)


def file_beside(file: str) -> str:
    """`model.mlir.safetensors`, which is how weights are saved, or else `model.safetensors`."""
    names = (file + SUFFIX, os.path.splitext(file)[0] + SUFFIX)
    return next(filter(os.path.isfile, names), "")


def attach_beside(module: ModuleOp, file: str) -> None:
    """Fills in the weights whose elements are not in the text of `file`."""
    missing = {name for name, op in weights_in(module) if op.array is None}
    if missing and (source := file_beside(file)):
        arrays = {name: array for name, array in read_file(source).items() if name in missing}
        attach(module, arrays, source, strict=False)


def file_contents(module: ModuleOp) -> bytes | None:
    """The file that goes beside a module's text, if the text does not hold all its weights."""
    held = ((name, op.contents.data) for name, op in weights_in(module) if op.contents)
    arrays = {name: c.array for name, c in held if c.array is not None and not c.is_inline}
    if not arrays:
        return None
    import numpy as np
    from safetensors.numpy import save

    return save({name: np.ascontiguousarray(array) for name, array in arrays.items()})


def save(module: ModuleOp, text: str, file: str, source: str = "", given: str = "") -> None:
    """Writes a module's text with its weights beside it, or removes those of an earlier text.

    The module was read from `source`, perhaps with the weights in the file `given`. Those stay as
    they are, unless the source itself is being replaced.
    """
    if is_special(file):
        return write_files({file: text.encode()})
    beside = file + SUFFIX
    if is_same(source, file):
        # Through another name, the source would get its new text but keep its old weights.
        own = [file_beside(source)] * (os.path.abspath(source) != os.path.abspath(file))
        clashes = [each for each in own if each and not is_same(each, beside)]
    else:
        own = [file_beside(source) if source else "", given]
        clashes = [each for each in own if is_same(each, beside) or is_same(each, file)]
    for each in clashes:
        message = f"writing {file} would leave {source} without its weights in {each}"
        raise ArgumentError(message, help="choose another name.")
    write_files({beside: file_contents(module), file: text.encode()})
