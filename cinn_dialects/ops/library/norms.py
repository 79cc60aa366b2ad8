"""Normalisations. A variance is a second pass over the centred elements, which does not cancel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cinn_dialects.dialects.index import product
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import Expr, apply, cast
from cinn_dialects.lang.functions import reduce
from cinn_dialects.lang.tensor import Tensor, reduce_axis
from cinn_dialects.ops.library.reductions import reduced
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import (
    axis_in,
    floating,
    of_one_type,
    read_as,
    same,
    stage,
    with_rank,
)

Term = Callable[..., Expr]


def _inverse_root(variance: Expr, epsilon: float) -> Expr:
    return 1 / apply("sqrt", variance + epsilon)


def _check_channels(x: Tensor, *parameters: Tensor) -> None:
    of_one_type(floating(x), *parameters)
    for each in parameters:
        same(with_rank(x, 2)[1], with_rank(each, 1, 1)[0], "the channels and their parameters")


@operator
def batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    """Normalises each channel of `[N, C, ...]` by its stored statistics."""
    _check_channels(x, scale, bias, mean, variance)
    factor = stage(
        scale.extents, lambda c: scale[c] * _inverse_root(variance[c], epsilon), "factor"
    )
    return stage(x.extents, lambda *at: (x[at] - mean[at[1]]) * factor[at[1]] + bias[at[1]])


def _mean_from(x: Tensor, axis: int, term: Term, name: str, finish: Term = lambda v: v) -> Tensor:
    count, axes = cast(product(x.extents[axis:]), x.dtype), range(axis, x.ndim)
    return reduced("sum", x, axes, term, finish=lambda total: finish(total / count), name=name)


def _with_unit_squares(
    x: Tensor, value: Term, axis: int, epsilon: float, scale: Tensor | None, bias: Tensor | None
) -> Tensor:
    """A value over the root of its mean square from an axis on, then scaled and shifted."""
    of_one_type(floating(x), *(each for each in (scale, bias) if each is not None))
    factor = _mean_from(
        x, axis, lambda *at: value(*at) ** 2, "factor", lambda mean: _inverse_root(mean, epsilon)
    )

    def element(*at: Any) -> Expr:
        result = value(*at) * factor[at[:axis]]
        for name, parameter in (("mul", scale), ("add", bias)):
            if parameter is not None:
                result = apply(name, result, read_as(parameter, x.extents, at))
        return result

    return stage(x.extents, element)


@operator
def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Gives mean 0 and variance 1 over all the axes from `axis`. The parameters broadcast."""
    axis = axis_in(axis, floating(x).ndim)
    mean = _mean_from(x, axis, lambda *at: x[at], "mean")
    return _with_unit_squares(x, lambda *at: x[at] - mean[at[:axis]], axis, epsilon, scale, bias)


@operator
def rms_norm(
    x: Tensor, scale: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """Gives a mean square of 1 over all the axes from `axis`. The scale broadcasts."""
    return _with_unit_squares(x, lambda *at: x[at], axis_in(axis, x.ndim), epsilon, scale, None)


def _by_channel(
    x: Tensor, scale: Tensor, bias: Tensor, epsilon: float, pooled: Callable[[Tensor], Tensor]
) -> Tensor:
    """`pooled` turns the means of each channel, `[N, C]`, into those that it is to use.

    Going by channels first keeps every read of the image plain, in any layout.
    """
    mean = pooled(_mean_from(x, 2, lambda *at: x[at], "mean"))

    def centred(*at: Any) -> Expr:
        return x[at] - mean[at[:2]]

    variance = pooled(_mean_from(x, 2, lambda *at: centred(*at) ** 2, "variance"))
    factor = stage(
        x.extents[:2], lambda n, c: scale[c] * _inverse_root(variance[n, c], epsilon), "factor"
    )
    return stage(x.extents, lambda *at: centred(*at) * factor[at[:2]] + bias[at[1]])


@operator
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, groups: int, epsilon: float = 1e-5
) -> Tensor:
    """Normalises each group of channels of each image. The parameters are for each channel."""
    _check_channels(x, scale, bias)
    batch, channels = x.extents[:2]
    if groups < 1 or (channels % groups).value:
        raise ShapeError(f"{channels} channels cannot form {groups} groups")
    size = channels // groups
    same(size * groups, channels, "the channels of whole groups and of the images")
    k = reduce_axis(size)

    def pooled(means: Tensor) -> Tensor:
        sums = stage([batch, groups], lambda n, g: reduce("sum", means[n, g * size + k], k), "sums")
        return stage(means.extents, lambda n, c: sums[n, c // size] / cast(size, x.dtype), "pooled")

    return _by_channel(x, scale, bias, epsilon, pooled)


@operator
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    """Normalises each channel of each image."""
    _check_channels(x, scale, bias)
    return _by_channel(x, scale, bias, epsilon, lambda means: means)
