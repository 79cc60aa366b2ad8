"""The functions of `numpy.fft`. All that follows from a call's shape and arguments is memoised."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from cinn_dialects.dialects.fft import Kind
from cinn_dialects.errors import ArgumentError, ShapeError
from cinn_dialects.fft.engines import engines
from cinn_dialects.fft.recipes import Options, Recipe, Shape, recipe_for
from cinn_dialects.fft.requests import Sizes, numpy_request, whole, wholes
from cinn_dialects.passes.fft.costs import smooth_numbers
from cinn_dialects.target import Target

# The kind of each family of functions, and whether it is an inverse.
FAMILIES: dict[str, tuple[Kind, bool]] = {
    "fft": ("c2c", False),
    "ifft": ("c2c", True),
    "rfft": ("r2c", False),
    "ihfft": ("r2c", True),
    "hfft": ("c2r", False),
    "irfft": ("c2r", True),
}
_MEMOISED = 1024
_DOCUMENT = """As `{module}.fft.{name}`, in single precision for single-precision input.

`workers` limits the threads, which by default are one for each CPU. The input is never written,
whatever `overwrite_x` allows, and `out` may overlap it.
"""


class OneAxis(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        out: np.ndarray | None = None,
        *,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> np.ndarray: ...


class ManyAxes(Protocol):
    def __call__(
        self,
        a: ArrayLike,
        s: Iterable[int] | None = None,
        axes: Iterable[int] | None = ...,
        norm: str | None = None,
        out: np.ndarray | None = None,
        *,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> np.ndarray: ...


def _threads(workers: int | None) -> int | None:
    """SciPy's rule: -1 is every CPU, -2 all but one. None is for as many as the process has."""
    if workers is None:
        return None
    workers, cpus = whole(workers, "workers"), os.cpu_count() or 1
    if workers == 0:
        raise ArgumentError("workers must not be zero")
    if workers < -cpus:
        raise ArgumentError(f"workers value out of range: {workers} is less than {-cpus}")
    count = workers if workers > 0 else workers + 1 + cpus
    return count if count < Target.host().threads else None


@lru_cache(_MEMOISED, typed=True)
def many_axes_recipe(
    family: str,
    shape: Shape,
    dtype: np.dtype,
    sizes: Sizes | None,
    axes: Sizes | None,
    norm: str | None,
    workers: int | None,
) -> Recipe:
    request = numpy_request(*FAMILIES[family], shape, sizes, axes, norm)
    return recipe_for(request, shape, dtype, Options(threads=_threads(workers)))


@lru_cache(_MEMOISED, typed=True)
def _one_axis_recipe(
    family: str, shape: Shape, dtype: np.dtype, n: Any, axis: Any, norm: Any, workers: Any
) -> Recipe:
    if n is not None and (n := whole(n, "n")) < 1:
        raise ShapeError(f"invalid number of data points ({n}) specified")
    axes = (whole(axis, "axis"),)
    return many_axes_recipe.__wrapped__(family, shape, dtype, (n,), axes, norm, workers)


engines.memos += [many_axes_recipe.cache_clear, _one_axis_recipe.cache_clear]


def as_array(a: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(a)
    except ValueError as error:
        raise ShapeError(f"the input is not an array: {error}") from None


def _named(function: Any, name: str) -> Any:
    function.__name__ = function.__qualname__ = name
    module = "numpy" if hasattr(np.fft, name) else "scipy"
    function.__doc__ = _DOCUMENT.format(module=module, name=name)
    return function


def _one_axis(family: str) -> OneAxis:
    def function(
        a: ArrayLike,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        out: np.ndarray | None = None,
        *,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> np.ndarray:
        x = a if type(a) is np.ndarray else as_array(a)
        try:
            return _one_axis_recipe(family, x.shape, x.dtype, n, axis, norm, workers)(x, out)
        except TypeError:
            pass  # An argument cannot be hashed, or else the mistake is raised again.
        return _one_axis_recipe.__wrapped__(family, x.shape, x.dtype, n, axis, norm, workers)(
            x, out
        )

    return _named(function, family)


def _many_axes(family: str, default: tuple[int, int] | None) -> ManyAxes:
    def function(
        a: ArrayLike,
        s: Iterable[int] | None = None,
        axes: Iterable[int] | None = default,
        norm: str | None = None,
        out: np.ndarray | None = None,
        *,
        overwrite_x: bool = False,
        workers: int | None = None,
    ) -> np.ndarray:
        x = a if type(a) is np.ndarray else as_array(a)
        sizes = None if s is None else wholes(s, "s")
        along = default if axes is default else None if axes is None else wholes(axes, "axes")
        norm = norm if norm is None else str(norm)
        workers = workers if workers is None else whole(workers, "workers")
        return many_axes_recipe(family, x.shape, x.dtype, sizes, along, norm, workers)(x, out)

    return _named(function, family + ("2" if default else "n"))


def _family(name: str) -> tuple[OneAxis, ManyAxes, ManyAxes]:
    return _one_axis(name), _many_axes(name, (-2, -1)), _many_axes(name, None)


fft, fft2, fftn = _family("fft")
ifft, ifft2, ifftn = _family("ifft")
rfft, rfft2, rfftn = _family("rfft")
irfft, irfft2, irfftn = _family("irfft")
hfft, hfft2, hfftn = _family("hfft")
ihfft, ihfft2, ihfftn = _family("ihfft")


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from `target` up with no prime factor over 7. For `real` data it is even."""
    if (target := whole(target, "target")) < 0:
        raise ShapeError(f"a length cannot be negative, and this is {target}")
    if target <= 1:
        return target
    if real:
        return 2 * next_fast_len(-(-target // 2))
    return smooth_numbers(target, (2, 3, 5, 7), 2 * target)[0]
