"""Checks a call's arguments against a signature, and finds its sizes from their shapes."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cinn_dialects.backends.signature import Parameter, Signature
from cinn_dialects.dialects.index import const, var
from cinn_dialects.errors import ArgumentError, suggest

Shape = tuple[int, ...]


def bind(signature: Signature, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[Any], dict[str, int]]:
    """The inputs in order, and the sizes that were given by name."""
    names = [each.name for each in signature.inputs]
    listed = ", ".join(map(str, signature.inputs))
    if len(args) > len(names):
        raise ArgumentError(
            f"{signature.name} takes {len(names)} inputs, but was given {len(args)}",
            help=f"its inputs are ({listed}); give arrays for the results with out=.",
        )
    given, sizes = dict(zip(names, args)), {}
    for name, value in named.items():
        if name in given:
            raise ArgumentError(f"{signature.name} was given its input {name} twice")
        if name in names:
            given[name] = value
        elif name in signature.sizes:
            sizes[name] = as_size(name, value)
        else:
            raise ArgumentError(f"{signature.name} has no input {name}", help=suggest(name, names, "inputs"))
    for missing in (each for each in signature.inputs if each.name not in given):
        raise ArgumentError(f"{signature.name} needs its input {missing}", help=f"its inputs are ({listed}).")
    return [given[name] for name in names], sizes


def as_size(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value < 1 << 56:
        raise ArgumentError(f"the size {name} must be a whole number that is not negative, not {value!r}")
    return operator.index(value)


def _as_array(parameter: Parameter, value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"{parameter.name} cannot be a masked array", help="pass its .filled(...).")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(f"cannot use this {type(value).__name__} for {parameter}: {error}") from None
    raise ArgumentError(
        f"{parameter.name} must be a NumPy or DLPack array for {parameter}, not {type(value).__name__}",
        help=f"convert it, as in np.asarray(x, dtype=np.{parameter.dtype.numpy}).",
    )


def _check_type(parameter: Parameter, array: np.ndarray, way_out: str = "") -> None:
    if array.dtype.name != parameter.dtype.numpy:
        message = f"{parameter.name} must be {parameter.dtype.numpy} for {parameter}, not {array.dtype}"
        raise ArgumentError(message, help=way_out)


def as_input(parameter: Parameter, value: Any) -> np.ndarray:
    """An aligned, row-major array. It is a copy only if the value is not that already."""
    dtype = parameter.dtype
    if not parameter.shape and isinstance(value, numbers.Real):
        low, high = dtype.limits
        if not dtype.is_float and not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
            raise ArgumentError(f"{value!r} is not a value for {parameter.name}: {dtype}")
        return np.array(dtype.rounded(value), dtype.numpy)  # type: ignore[arg-type]
    array = _as_array(parameter, value)
    _check_type(parameter, array, f"convert it, as in x.astype(np.{dtype.numpy}).")
    return np.require(array, dtype.numpy, ["C_CONTIGUOUS", "ALIGNED"])


def as_outputs(signature: Signature, out: Any, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """The arrays that the caller gave for the outputs, in the order of the signature."""
    given = list(out) if isinstance(out, tuple | list) else [out]
    if len(given) != len(signature.results):
        raise ArgumentError(f"out needs {len(signature.results)} arrays, one for each result, not {len(given)}")
    arrays: dict[int, np.ndarray] = {}
    for number, value in zip(signature.results, given):
        parameter = signature.outputs[number]._replace(name=f"out for {signature.outputs[number].name}")
        if value is not given[signature.results.index(number)]:
            raise ArgumentError(f"{parameter.name} must be one array for all the results that are bound to it")
        _check_type(parameter, array := _as_array(parameter, value))
        if array.shape != shapes[number]:
            raise ArgumentError(f"{parameter.name} must have the shape {shapes[number]}, not {array.shape}")
        if not array.flags.writeable or isinstance(value, np.generic):
            raise ArgumentError(f"{parameter.name} is read-only")
        if any(other != number and np.shares_memory(array, arrays[other]) for other in arrays):
            raise ArgumentError(f"{parameter.name} overlaps the array for another result")
        arrays[number] = array
    return [arrays[number] for number in sorted(arrays)]


def infer_sizes(signature: Signature, shapes: Sequence[Shape], given: Mapping[str, int]) -> dict[str, int]:
    sizes, sources = dict(given), dict.fromkeys(given, "the call")
    axes = []
    for parameter, shape in zip(signature.inputs, shapes):
        if len(shape) != len(parameter.shape):
            raise ArgumentError(f"{parameter.name} must have {len(parameter.shape)} axes for {parameter}, but its shape is {shape}")
        axes += [(parameter, shape, extent, actual) for extent, actual in zip(parameter.shape, shape)]
    axes.sort(key=lambda axis: axis[2].atom is None)
    for parameter, _, extent, actual in axes * len(signature.sizes):
        rest = extent.substitute({name: const(value) for name, value in sizes.items()})
        for name in rest.vars if len(rest.vars) == 1 else ():
            if (stride := rest.stride(name)) and stride.value:
                sizes[name] = max((actual - (rest - var(name) * stride).const) // stride.const, 0)
                sources[name] = parameter.name
    for name in (name for name in signature.sizes if name not in sizes):
        raise ArgumentError(
            f"the inputs of {signature.name} do not give the size {name}",
            help=f"pass {name}= to the call, or sizes={{{name!r}: ...}} to build.",
        )
    for parameter, shape, extent, actual in axes:
        if extent.evaluate(sizes) != actual:
            used = sorted({name for each in parameter.shape for name in each.vars if sources[name] != parameter.name})
            reasons = "".join(f", where {name} = {sizes[name]} from {sources[name]}" for name in used)
            raise ArgumentError(f"{parameter.name} must fit {parameter}{reasons}, but its shape is {shape}")
    return sizes
