"""Checks a call's arguments against a signature, and finds its sizes from their shapes."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from cinn_dialects.backends.signature import Parameter, Signature
from cinn_dialects.dialects.index import Index, const, var
from cinn_dialects.errors import ArgumentError, suggest

Shape = tuple[int, ...]
MAX_ELEMENTS = 1 << 56


def bind(
    signature: Signature, args: Sequence[Any], named: Mapping[str, Any]
) -> tuple[list[Any], dict[str, int]]:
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
            raise ArgumentError(
                f"{signature.name} has no input {name}", help=suggest(name, names, "inputs")
            )
    for missing in (each for each in signature.inputs if each.name not in given):
        raise ArgumentError(
            f"{signature.name} needs its input {missing}", help=f"its inputs are ({listed})."
        )
    return [given[name] for name in names], sizes


def as_size(name: str, value: Any) -> int:
    with suppress(TypeError):
        if not isinstance(value, bool) and 0 <= (size := operator.index(value)) < MAX_ELEMENTS:
            return size
    raise ArgumentError(
        f"the size {name} must be a whole number from 0 to 2**56 - 1, not {value!r}"
    )


def _as_array(parameter: Parameter, value: Any) -> np.ndarray:
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(
            f"{parameter.name} cannot be a masked array", help="pass its .filled(...)."
        )
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        # PyTorch exports such a view, as in z.conj().imag, without its sign.
        if hasattr(value, "is_neg") and value.is_neg():
            message = f"{parameter.name} cannot be a negated view"
            raise ArgumentError(message, help="pass its .resolve_neg().")
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise ArgumentError(
                f"cannot use this {type(value).__name__} for {parameter}: {error}"
            ) from None
    raise ArgumentError(
        f"{parameter.name} must be a NumPy or DLPack array for {parameter},"
        f" not {type(value).__name__}",
        help=f"convert it, as in np.asarray(x, dtype=np.{parameter.dtype.numpy}).",
    )


def _check_type(parameter: Parameter, array: np.ndarray, way_out: str = "") -> None:
    # The name ignores the byte order, but is slow to make.
    if array.dtype != parameter.dtype.numpy and array.dtype.name != parameter.dtype.numpy:
        message = (
            f"{parameter.name} must be {parameter.dtype.numpy} for {parameter}, not {array.dtype}"
        )
        raise ArgumentError(message, help=way_out)


def as_input(parameter: Parameter, value: Any) -> np.ndarray:
    """An aligned, row-major array. It is a copy only if the value is not that already."""
    dtype = parameter.dtype
    if not parameter.shape and isinstance(value, numbers.Real):
        low, high = dtype.limits
        if not dtype.is_float and not (
            isinstance(value, numbers.Integral) and low <= int(value) <= high
        ):
            raise ArgumentError(f"{value!r} is not a value for {parameter.name}: {dtype}")
        return np.array(dtype.rounded(value), dtype.numpy)  # type: ignore[arg-type]
    array = _as_array(parameter, value)
    _check_type(parameter, array, f"convert it, as in x.astype(np.{dtype.numpy}).")
    # NumPy calls an empty array aligned wherever it lies.
    return (
        np.require(array, dtype.numpy, ["C_CONTIGUOUS", "ALIGNED"]) if array.size else array.copy()
    )


def as_outputs(signature: Signature, out: Any, shapes: Sequence[Shape]) -> list[np.ndarray]:
    """The arrays that the caller gave for the outputs, in the order of the signature."""
    given = list(out) if isinstance(out, tuple | list) else [out]
    if len(given) != len(signature.results):
        raise ArgumentError(
            f"out needs {len(signature.results)} arrays, one for each result, not {len(given)}"
        )
    arrays: dict[int, np.ndarray] = {}
    for number, value in zip(signature.results, given):
        parameter = signature.outputs[number]._replace(
            name=f"out for {signature.outputs[number].name}"
        )
        if value is not given[signature.results.index(number)]:
            raise ArgumentError(
                f"{parameter.name} must be one array for all the results that are bound to it"
            )
        _check_type(parameter, array := _as_array(parameter, value))
        if array.shape != shapes[number]:
            raise ArgumentError(
                f"{parameter.name} must have the shape {shapes[number]}, not {array.shape}"
            )
        if not array.flags.writeable or isinstance(value, np.generic):
            raise ArgumentError(f"{parameter.name} is read-only")
        if any(other != number and np.shares_memory(array, arrays[other]) for other in arrays):
            raise ArgumentError(f"{parameter.name} overlaps the array for another result")
        arrays[number] = array
    return [arrays[number] for number in sorted(arrays)]


class _Axis(NamedTuple):
    parameter: Parameter
    shape: Shape
    extent: Index
    actual: int


def infer_sizes(
    signature: Signature, shapes: Sequence[Shape], given: Mapping[str, int]
) -> dict[str, int]:
    """Solves the extents of the inputs for the sizes, and checks every axis against them."""
    axes = []
    for parameter, shape in zip(signature.inputs, shapes):
        if len(shape) != len(parameter.shape):
            raise ArgumentError(
                f"{parameter.name} must have rank {len(parameter.shape)} for {parameter},"
                f" but its shape is {shape}"
            )
        axes += [_Axis(parameter, shape, *pair) for pair in zip(parameter.shape, shape)]
    # Bare sizes go first, so that a mismatch is blamed on the extent that is derived from one.
    axes.sort(key=lambda axis: axis.extent.atom is None)
    sizes, sources = dict(given), dict.fromkeys(given, "the call")
    for axis in axes * len(signature.sizes):
        for name, value in _solve(axis, sizes).items():
            sizes[name], sources[name] = value, axis.parameter.name
    for name in (name for name in signature.sizes if name not in sizes):
        raise ArgumentError(
            f"the inputs of {signature.name} do not give the size {name}",
            help=f"pass {name}= to the call, or sizes={{{name!r}: ...}} to build.",
        )
    for parameter, shape, extent, actual in axes:
        if extent.evaluate(sizes) != actual:
            used = sorted({name for each in parameter.shape for name in each.vars})
            reasons = "".join(
                f", where {name} = {sizes[name]} from {sources[name]}"
                for name in used
                if sources[name] != parameter.name
            )
            raise ArgumentError(
                f"{parameter.name} must fit {parameter}{reasons}, but its shape is {shape}"
            )
    return sizes


def _solve(axis: _Axis, known: Mapping[str, int]) -> dict[str, int]:
    """The one unknown size of an extent, if the extent is linear in it."""
    rest = axis.extent.substitute({name: const(value) for name, value in known.items()})
    for name in rest.vars if len(rest.vars) == 1 else ():
        if (stride := rest.stride(name)) and stride.value:
            return {name: max((axis.actual - (rest - var(name) * stride).const) // stride.const, 0)}
    return {}
