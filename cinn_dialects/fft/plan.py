"""`Plan`: a transform that is built once, and then called on any number of items."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from cinn_dialects.dialects.fft import Kind, Scheme
from cinn_dialects.errors import ArgumentError, ShapeError, TypingError
from cinn_dialects.fft.engines import Engine
from cinn_dialects.fft.functions import as_array
from cinn_dialects.fft.recipes import Options, Recipe, Shape, ends_of, engines_of, recipe_of
from cinn_dialects.fft.requests import Request, axis_in, is_double, whole
from cinn_dialects.fft.transform import Problem, as_scheme
from cinn_dialects.passes.pipelines import PIPELINES, check_choice
from cinn_dialects.target import Target

_MEMOISED_SHAPES = 64
# Forward and inverse.
_FUNCTIONS = {"c2c": ("fft", "ifft"), "r2c": ("rfft", "ihfft"), "c2r": ("hfft", "irfft")}


def _integers(given: Any, name: str) -> tuple[int, ...]:
    return tuple(whole(each, name) for each in (given if np.iterable(given) else [given]))


class Plan:
    """Transforms `axes`, which count from the end and by default are the last ones.

    `lengths` are those of the real side, if there is one. `kind` is "c2c", "r2c" (`rfft`, or
    `ihfft` if `inverse`) or "c2r" (`irfft` if `inverse`, else `hfft`), and only "c2r" is an inverse
    by default. `dtype` gives the precision. `scheme` forces the root of the tree.
    """

    def __init__(
        self,
        lengths: int | Iterable[int],
        dtype: DTypeLike = np.complex128,
        *,
        kind: Kind = "c2c",
        inverse: bool | None = None,
        axes: int | Iterable[int] | None = None,
        norm: str | None = None,
        scheme: Scheme | str = Scheme.CS_NONE,
        backend: str | None = None,
        target: Target | str | None = None,
        threads: int | None = None,
    ) -> None:
        check_choice("kind", kind, get_args(Kind))
        check_choice("backend", "c" if backend is None else backend, PIPELINES)
        try:
            self.dtype = np.dtype(dtype)
        except TypeError:
            raise TypingError(f"{dtype!r} is not a NumPy type") from None
        points = _integers(lengths, "a length")
        along = tuple(range(-len(points), 0)) if axes is None else _integers(axes, "an axis")
        if not along or max(along) >= 0 or len(set(along)) < len(along):
            raise ArgumentError(
                f"a plan needs distinct axes that count from the end, not {along}",
                help="the last axis is -1, and any number of axes may come first.",
            )
        inverse = kind == "c2r" if inverse is None else bool(inverse)
        self.request = Request(kind, inverse, along, points, norm).checked()
        options = Options(backend, as_scheme(scheme), target, threads)
        if backend == "numpy" and options.scheme != Scheme.CS_NONE:
            raise ArgumentError("the NumPy back end has no schemes to choose from")
        double, rank = is_double(self.dtype, "c2c"), -min(along)
        self._engines = engines_of(_at_rank(self.request, rank), rank, double, options)
        # Not a method, whose cycle would keep the tables until the collector runs.
        self._recipe = lru_cache(_MEMOISED_SHAPES)(partial(_recipe, self.request, self._engines))

    def __call__(self, x: ArrayLike, out: np.ndarray | None = None) -> np.ndarray:
        array = x if type(x) is np.ndarray else as_array(x)
        return self._recipe(array.shape, array.dtype)(array, out)

    def __repr__(self) -> str:
        kind, inverse, axes, lengths, _ = self.request
        precision = "double" if self._engines[0].problem.double else "single"
        what = f"{'inverse ' * inverse}{kind} of {' x '.join(map(str, lengths))}"
        return f"<plan: {what} on axes {axes}, {precision} precision>"

    @property
    def problems(self) -> list[Problem]:
        """The transform of each step."""
        return [engine.problem for engine in self._engines]

    @property
    def tree(self) -> str:
        """The `fft.plan` of each step, fused and with its buffers."""
        return "\n".join(engine.tree for engine in self._engines)

    @property
    def source(self) -> str:
        return "\n".join(engine.source for engine in self._engines)

    def export(
        self,
        folder: str | os.PathLike[str],
        target: Target | str | None = None,
        *,
        name: str | None = None,
    ) -> list[Path]:
        """Writes standalone C as `cinn.export` does. The default name is like `irfft_400`."""
        from cinn_dialects.fft.exporting import export_tree

        (kind, inverse, axes, lengths, _), [problem, *others] = self.request, self.problems
        if others or (kind != "c2c" and axes[-1] != -1):
            raise ArgumentError(
                "only a plan of one step can be exported",
                help="transform up to three axes at the end, or one other complex axis.",
            )
        own = "_".join([_FUNCTIONS[kind][inverse], *map(str, lengths)])
        options: dict[str, Any] = {
            "threads": problem.threads,
            "name": own if name is None else name,
        }
        ends, target = ends_of(self.request, True, True), target or problem.target
        return export_tree(problem.program(), folder, ends, target=target, **options)


def _at_rank(request: Request, rank: int) -> Request:
    return request._replace(axes=tuple(axis_in(axis, rank) for axis in request.axes))


def _recipe(request: Request, engines: list[Engine], shape: Shape, dtype: np.dtype) -> Recipe:
    request, wanted = _at_rank(request, len(shape)), list(request.lengths)
    if request.kind == "c2r":
        wanted[-1] = wanted[-1] // 2 + 1
    if (given := [shape[axis] for axis in request.axes]) != wanted:
        raise ShapeError(f"this plan takes {wanted} points on its axes, not {given}")
    if is_double(dtype, request.kind) and dtype.kind in "fc" and not engines[0].problem.double:
        message = f"this plan is in single precision, and would round its {dtype} input"
        raise TypingError(message, help="cast the input, or make a plan for its type.")
    return recipe_of(request, shape, dtype, engines)
