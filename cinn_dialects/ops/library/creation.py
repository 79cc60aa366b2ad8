"""Operators that make a tensor from their attributes."""

from __future__ import annotations

from collections.abc import Sequence

from cinn_dialects.dialects.index import Index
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
