"""Operators that make a tensor from their attributes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cinn_dialects.dialects.dtypes import F64
from cinn_dialects.dialects.index import Facts, Index, maximum
from cinn_dialects.errors import ShapeError
from cinn_dialects.lang.expr import as_dtype, as_expr, cast, typed
from cinn_dialects.lang.tensor import Tensor
from cinn_dialects.ops.registry import operator
from cinn_dialects.ops.shapes import Size, stage


@operator(aliases=["fill_constant"])
def full(*, shape: Sequence[Size], value: float | Index, dtype: str = "f32") -> Tensor:
    """One value, which may be a symbolic size, in every element."""
    element = as_dtype(dtype)
    if isinstance(value, Index):
        return stage(shape, lambda *_: cast(value, element))
    return stage(shape, lambda *_: typed(as_expr(element.rounded(value)), element))


@operator
def arange(
    *, start: float | Index = 0, stop: float | Index, step: float = 1, dtype: str = "i64"
) -> Tensor:
    """`start`, `start + step` and so on, up to but not including `stop`."""
    given = [int(v) if isinstance(v, float) and v.is_integer() else v for v in (start, stop, step)]
    if step == 0 or not all(isinstance(v, Index) or math.isfinite(v) for v in given):
        raise ShapeError(f"the range from {start} to {stop} in steps of {step} has no end")
    if not any(isinstance(each, float) for each in given):
        first, end, stride = map(Index.of, given)  # type: ignore[arg-type]
        count = Facts().simplify(maximum(-((first - end) // stride), 0))
        return stage([count], lambda i: cast(i * stride + first, dtype))
    if isinstance(start, Index) or isinstance(stop, Index):
        raise ShapeError("a range with a symbolic limit needs whole numbers")
    length = max(math.ceil((stop - start) / step), 0)
    return stage([length], lambda i: cast(cast(i, F64) * step + start, dtype))
