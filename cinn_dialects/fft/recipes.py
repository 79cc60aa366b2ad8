"""A request on one shape and type, as steps in which all but the arrays is already worked out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from cinn_dialects.dialects.fft import Kind, Scheme
from cinn_dialects.errors import ArgumentError, ShapeError, TypingError
from cinn_dialects.fft.engines import Ends, Engine, default_backend, engines
from cinn_dialects.fft.requests import Request, is_double
from cinn_dialects.fft.transform import Problem
from cinn_dialects.runtime.outputs import allocator_for
from cinn_dialects.target import Target

# From an input, and an `out` or None, to the result.
Recipe = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
Shape = tuple[int, ...]
# NumPy's flags for an array that is contiguous and aligned, and for one that is also writeable.
_READY, _WRITEABLE = 0x101, 0x501
_MOST_AXES = 3


class Options(NamedTuple):
    """How to build. `scheme` is for the step that transforms the last of a request's axes."""

    backend: str | None = None
    scheme: Scheme = Scheme.CS_NONE
    target: Target | str | None = None
    threads: int | None = None


class Group(NamedTuple):
    """Neighbouring axes, in ascending order, that one engine transforms."""

    kind: Kind
    axes: tuple[int, ...]
    lengths: tuple[int, ...]


def _rounds(request: Request) -> list[dict[int, int]]:
    """Lengths by axis, in NumPy's order. Only an axis that comes again makes the order matter."""
    pairs = list(zip(request.axes, request.lengths))
    rounds: list[dict[int, int]] = []
    for axis, length in pairs if request.kind == "c2r" else pairs[::-1]:
        rounds += [{}] if not rounds or axis in rounds[-1] else []
        rounds[-1][axis] = length
    return rounds


def groups_of(request: Request, rank: int) -> Iterator[Group]:
    """The axes at the end go together, and so does a real axis with those just before it."""
    rounds = _rounds(request)
    for lengths in rounds:
        is_real = request.kind != "c2c" and lengths is rounds[-1 if request.kind == "c2r" else 0]
        last = request.axes[-1] if is_real else rank - 1
        joined = [last] if last in lengths else []
        while joined and last == rank - 1 and len(joined) < _MOST_AXES and joined[0] - 1 in lengths:
            joined.insert(0, joined[0] - 1)
        kind: Kind = request.kind if is_real else "c2c"
        found = [Group(kind, tuple(joined), tuple(map(lengths.__getitem__, joined)))] * bool(joined)
        found += [Group("c2c", (axis,), (n,)) for axis, n in lengths.items() if axis not in joined]
        yield from found[::-1] if kind == "c2r" else found


def engines_of(request: Request, rank: int, double: bool, options: Options) -> list[Engine]:
    """One for each group. They depend on no extent that is not transformed."""
    backend, found = options.backend or default_backend(), []
    for kind, axes, lengths in groups_of(request, rank):
        columns = kind == "c2c" and axes[-1] != rank - 1
        scheme = options.scheme if request.axes[-1] in axes else Scheme.CS_NONE
        problem = Problem(lengths, kind, double, columns, scheme, options.target, options.threads)
        found.append(engines.get(problem, backend))
    return found


def _types(kind: Kind, double: bool) -> tuple[np.dtype, np.dtype]:
    real, complex_ = map(np.dtype, ("f8", "c16") if double else ("f4", "c8"))
    return real if kind == "r2c" else complex_, real if kind == "c2r" else complex_


def _shapes(group: Group, shape: Shape) -> tuple[Shape, Shape]:
    """What a group's engine takes, and what it gives."""
    full = list(shape)
    for axis, length in zip(group.axes, group.lengths):
        full[axis] = length
    half = full.copy()
    half[group.axes[-1]] = group.lengths[-1] // 2 + 1
    return tuple(half if group.kind == "c2r" else full), tuple(
        half if group.kind == "r2c" else full
    )


def _fitter(shape: Shape, wanted: Shape, dtype: np.dtype) -> Callable[[np.ndarray], np.ndarray]:
    """Copies an array into the form that an engine takes: cut, or padded with zeros."""
    allocate, common = allocator_for(wanted, dtype.name), tuple(map(slice, map(min, shape, wanted)))
    margins = [
        (*common[:axis], slice(have, None))
        for axis, (have, want) in enumerate(zip(shape, wanted))
        if have < want
    ]

    def fit(x: np.ndarray) -> np.ndarray:
        fitted = allocate()
        fitted[common] = x[common]
        for margin in margins:
            fitted[margin] = 0
        return fitted

    return fit


def _check_out(out: object, shape: Shape, dtype: np.dtype) -> None:
    if not isinstance(out, np.ndarray):
        raise TypingError(f"out must be a NumPy array, not {type(out).__name__}")
    if out.shape != shape:
        raise ShapeError(f"output array has wrong shape: {out.shape}, and the result has {shape}")
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypingError(f"cannot cast the result from {dtype} to {out.dtype}, the type of out")
    if not out.flags.writeable:
        raise ArgumentError("output array is read-only")


def _delivered(result: np.ndarray, out: np.ndarray | None) -> np.ndarray:
    if out is None:
        return result
    _check_out(out, result.shape, result.dtype)
    out[...] = result
    return out


def _step(group: Group, engine: Engine, ends: Ends, shape: Shape, dtype: np.dtype) -> Recipe:
    first, last = group.axes[0], group.axes[-1]
    if group.kind != "c2c" and last != len(shape) - 1:
        # Real transforms run along rows only.
        moved = list(shape)
        moved[last], moved[-1] = moved[-1], moved[last]
        rows = _step(group._replace(axes=(len(shape) - 1,)), engine, ends, tuple(moved), dtype)
        return lambda x, out: _delivered(rows(x.swapaxes(last, -1), None).swapaxes(last, -1), out)
    (takes, gives), (source, sink) = (
        _shapes(group, shape),
        _types(group.kind, engine.problem.double),
    )
    fit, allocate = _fitter(shape, takes, source), allocator_for(gives, sink.name)
    batch, columns = prod(shape[:first]), prod(shape[last + 1 :])
    fits, run, factors = (shape, dtype) == (takes, source), engine.run, engine.factors(ends)
    if not batch * columns:
        return lambda x, out: _delivered(allocate(), out)

    def step(x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        if not fits or x.flags.num & _READY != _READY:
            x = fit(x)
        if (
            type(out) is np.ndarray
            and out.dtype == sink
            and out.shape == gives
            and out.flags.num & _WRITEABLE == _WRITEABLE
            and not np.may_share_memory(x, out)
        ):
            run(x, out, factors, batch, columns)
            return out
        run(x, result := allocate(), factors, batch, columns)
        return result if out is None else _delivered(result, out)

    return step


def ends_of(request: Request, is_first: bool, is_last: bool) -> Ends:
    """An inverse conjugates its complex ends, and all between them is a forward transform."""
    return Ends(
        request.inverse and is_first and request.kind != "r2c",
        request.inverse and is_last and request.kind != "c2r",
        request.scale if is_last else 1.0,
    )


def recipe_for(request: Request, shape: Shape, dtype: np.dtype, options: Options) -> Recipe:
    double = is_double(dtype, request.kind)
    return recipe_of(request, shape, dtype, engines_of(request, len(shape), double, options))


def recipe_of(request: Request, shape: Shape, dtype: np.dtype, built: list[Engine]) -> Recipe:
    steps: list[Recipe] = []
    for group, engine in zip(groups_of(request, len(shape)), built):
        ends = ends_of(request, not steps, len(steps) == len(built) - 1)
        steps.append(_step(group, engine, ends, shape, dtype))
        shape, dtype = _shapes(group, shape)[1], _types(group.kind, engine.problem.double)[1]
    *earlier, final = steps or [_delivered]

    def recipe(x: np.ndarray, out: np.ndarray | None) -> np.ndarray:
        for step in earlier:
            x = step(x, None)
        return final(x, out)

    return recipe if earlier else final
