"""An operator's call as people write it, in Python or in text.

Numbers and arrays may stand for tensors, and attributes may follow the tensors by position.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import ArgumentError, TypingError
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.locations import here
from cinn_dialects.ops import registry
from cinn_dialects.ops.instructs import Editor, callee_of


def array_of(value: Any, name: str, dtype: object = None) -> np.ndarray:
    """An array that nobody can change. Python's floats are `f32` unless `dtype` says otherwise."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise ArgumentError(f"the rows of {name} differ in length", here()) from None
    if array.dtype.kind not in "biuf":
        raise TypingError(f"{name} must be a tensor, or numbers of up to 64 bits", here())
    is_numpy = isinstance(value, np.ndarray | np.generic)
    if dtype is None and not is_numpy and array.dtype.kind == "f":
        dtype = "float32"
    wanted = as_dtype(dtype or array.dtype.name)
    if array.size and array.dtype.kind == "f" and not wanted.is_float:
        raise TypingError(f"{name} holds floats, which are not of type {wanted.numpy}", here())
    if array.size and not is_numpy and not wanted.is_float:
        low, high = wanted.limits
        for number in (n for n in (array.min(), array.max()) if not low <= n.item() <= high):
            raise TypingError(f"{name} holds {number}, which is no {wanted}", here())
    with np.errstate(over="ignore"):
        # A read-only array needs no copy to stay as it is.
        return np.array(array, wanted.numpy, order="C", copy=array.flags.writeable or None)


def constant(editor: Editor, value: Any, name: str = "constant", dtype: object = None) -> SSAValue:
    if isinstance(value, Index):
        return editor.one("full", [], name, shape=(), value=value, dtype=as_dtype(dtype or "i64"))
    return editor.constant(name, array_of(value, name, dtype))


def call(
    editor: Editor,
    op_type: str,
    arguments: Sequence[Any],
    attrs: Mapping[str, Any],
    names: Sequence[str] = (),
) -> Sequence[SSAValue]:
    """Adds the instruct, after a constant for each number, in the type of the first tensor."""
    rest = list(arguments)
    if rest and isinstance(rest[0], list | tuple) and any(isinstance(e, SSAValue) for e in rest[0]):
        rest[:1] = rest[0]
    dtypes = [mir.type_of(each).dtype for each in rest if isinstance(each, SSAValue)]
    # A condition says nothing of the numbers that it selects between.
    like = min(dtypes, key=lambda dtype: dtype.kind == "bool", default=None)
    if callee := callee_of(op_type, editor.graph):
        fewest, keywords, declared = len(rest), [], [each.dtype for each in callee.inputs]
    else:
        found = registry.find(op_type)
        fewest, keywords, declared = found.operand_counts[0], list(found.attributes), []
    operands: list[SSAValue] = []
    while rest and (len(operands) < fewest or isinstance(rest[0], SSAValue)):
        if not isinstance(given := rest.pop(0), SSAValue):
            dtype = next(iter(declared[len(operands) :]), like)
            given = constant(editor, given, dtype=None if isinstance(given, np.ndarray) else dtype)
        operands.append(given)
    if len(rest) > len(keywords) or not attrs.keys().isdisjoint(keywords[: len(rest)]):
        raise ArgumentError(f"{op_type} was given too many arguments", here())
    attrs = {**dict(zip(keywords, rest)), **attrs}
    for name in (name for name, value in attrs.items() if isinstance(value, SSAValue)):
        way_out = "tensors come first, by position, and attributes are known at build time."
        raise ArgumentError(f"{name} of {op_type} cannot be a tensor", here(), help=way_out)
    return editor.instruct(op_type, operands, attrs, names)
