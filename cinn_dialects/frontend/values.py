"""Values that are known while a model is imported, and a builder that folds operators over them.

Frameworks compute shapes with tensors, and our operators take them as attributes. So an importer
calls the library's operators on a `FoldingBuilder`, and asks it for `sizes` where it needs some.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import mir
from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import BoundsError, LimitError, ShapeError, TypingError
from cinn_dialects.frontend.folding import Ratio, folded, folded_exactly
from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.net_builder import NetBuilder, Variable
from cinn_dialects.lang.expr import as_dtype
from cinn_dialects.passes.graph.fold_constants import FoldConstants

# In elements. Without it, a small file could take all memory just by being loaded.
_MOST_FOR_AN_ATTRIBUTE = 1 << 24


@dataclass(eq=False)
class Known:
    """A constant, or an array of objects of which some are symbolic sizes, of type `Index`."""

    array: np.ndarray
    dtype: str
    name: str = "constant"

    @staticmethod
    def of(elements: Any, dtype: object = None, name: str = "constant") -> Known:
        """From an array, a number, a size or a list. Python's floats are `f32` by default."""
        array = np.asarray(elements)
        if dtype is None:
            is_typed = isinstance(elements, np.ndarray | np.generic) and array.dtype != object
            by_kind = {"f": "float32", "b": "bool"}.get(array.dtype.kind, "int64")
            dtype = array.dtype.name if is_typed else by_kind
        wanted = as_dtype(dtype).numpy
        if array.dtype == object:
            items = [e.const if isinstance(e, Index) and not e.terms else e for e in array.flat]
            array = np.array(items, object).reshape(array.shape)
            if any(isinstance(item, Index | Ratio) for item in items):
                return Known(array, wanted, name)
        with np.errstate(all="ignore"):
            array = array.astype(wanted, copy=False).view()
        array.flags.writeable = False  # so that the graph need not copy it
        return Known(array, wanted, name)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def ndim(self) -> int:
        return self.array.ndim

    @property
    def is_symbolic(self) -> bool:
        return self.array.dtype == object


Value: TypeAlias = Known | Variable


class NotKnownError(UnsupportedError):
    """An attribute's value would come from these `inputs` of the graph, or from open sizes."""

    def __init__(self, what: str, inputs: Sequence[str]) -> None:
        source = f"the input {', '.join(inputs)}" if inputs else "arithmetic on open dimensions"
        super().__init__(f"{what} from {source}, which is not known at import")
        self.inputs = list(inputs)


class FoldingBuilder:
    """Each operator is a method, as in `NetBuilder`, but attributes go by keyword only.

    An operand is a `Value` or a number, which takes the type of the last `Value`; a trailing None
    is left out. Results that enter the graph are called `name`, or else after their operator.
    """

    def __init__(self, net: NetBuilder) -> None:
        self.net = net
        self.name = ""
        self._variables: dict[Known, Variable] = {}
        self._folder = FoldConstants()

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return partial(self.apply, op_type)

    def apply(self, op_type: str, /, *operands: Any, **attrs: Any) -> Any:
        """One value, or a tuple of them if the operator has several results."""
        given = list(operands)
        while given and given[-1] is None:
            given.pop()
        like = next((e.dtype for e in reversed(given) if isinstance(e, Value)), None)
        values = [e if isinstance(e, Value) else Known.of(e, like) for e in given]
        constants = [each for each in values if isinstance(each, Known)]
        if len(constants) == len(values) and (
            result := folded(op_type, [(e.array, e.dtype) for e in constants], attrs)
        ):
            return Known.of(*result, name=self.name or "constant")
        names = [self.name] if self.name else []
        results = self.net.custom_instr(op_type, [*map(self.variable, values)], attrs, names)
        return results[0] if len(results) == 1 else tuple(results)

    def cast(self, x: Value, *, dtype: object) -> Any:
        wanted = as_dtype(dtype)
        return x if x.dtype == wanted.numpy else self.apply("cast", x, dtype=wanted.name)

    def shape_of(self, x: Value, dtype: str = "int64") -> Known:
        return Known.of(np.array(x.shape, object), dtype)

    def variable(self, value: Value) -> Variable:
        """The value as an argument of the graph. A constant enters it once."""
        if isinstance(value, Variable):
            return value
        if value not in self._variables:
            self._variables[value] = self._entered(value)
        return self._variables[value]

    def _entered(self, value: Known) -> Variable:
        if not value.is_symbolic:
            return self.net.constant(value.array, value.name)
        full = partial(self.net.full, dtype=as_dtype(value.dtype).name)
        if value.array.size == 1:
            return full(shape=value.shape, value=value.array.item())
        parts = [full(shape=[1], value=item) for item in value.array.flat]
        return self.net.reshape(self.net.concat(parts), shape=value.shape)

    def known(self, value: Value, what: str) -> Known:
        """The elements of a value that stands for an attribute, such as "the shape of Reshape".

        What was not folded, but depends only on constants, is computed now by its own formula.
        """
        if isinstance(value, Known):
            return value
        ops = _ancestors(value.value)
        if inputs := [op.tensor.data for op in ops if isinstance(op, mir.InputOp)]:
            raise NotKnownError(what, inputs)
        arrays: dict[SSAValue, Any] = {}
        for op in ops:
            if isinstance(op, mir.WeightOp):
                arrays[op.result] = op.array
            elif isinstance(op, mir.InstructOp):
                arrays.update(
                    zip(op.results, self._run(op, [arrays[e] for e in op.operands], what))
                )
        if any(isinstance(item, Ratio) for item in arrays[value.value].flat):
            raise NotKnownError(what, [])
        return Known.of(arrays[value.value], value.dtype)

    def _run(self, op: mir.InstructOp, arrays: Sequence[np.ndarray], what: str) -> list[np.ndarray]:
        size = max(mir.type_of(result).elements.value or 0 for result in op.results)
        if size > max([_MOST_FOR_AN_ATTRIBUTE, *(array.size for array in arrays)]):
            raise LimitError(f"{what} needs a tensor of {size} elements, and the limit is 2**24")
        dtypes = [mir.type_of(operand).dtype.numpy for operand in op.operands]
        if result := folded(op.op_type, list(zip(arrays, dtypes)), op.attrs):
            return [Known.of(*result).array]
        if op.settings.indices() or any(array.dtype == object for array in arrays):
            dtype = mir.type_of(op.results[0]).dtype.numpy
            exact = folded_exactly(op.op_type, arrays, dtypes[0], dtype) if arrays else None
            if exact is None:
                raise NotKnownError(what, [])
            return [Known.of(exact, dtype).array]
        if results := self._folder.evaluate(op, arrays, [*map(mir.type_of, op.results)]):
            return results
        raise BoundsError(f"{what} cannot be computed: {op.op_type} reads out of range")

    def sizes(self, value: Value, what: str) -> list[Any]:
        """The elements in a flat list of whole numbers and symbolic sizes."""
        if np.dtype(value.dtype).kind not in "iu":
            raise TypingError(f"{what} must be whole numbers, not {value.dtype}")
        return self.known(value, what).array.ravel().tolist()

    def numbers(self, value: Value, what: str) -> list[Any]:
        """The elements in a flat list, of which none may be symbolic."""
        if (found := self.known(value, what)).is_symbolic:
            raise NotKnownError(what, [])
        return found.array.ravel().tolist()

    def scalar(self, value: Value, what: str) -> Any:
        """The only element, which may be a symbolic size."""
        if (array := self.known(value, what).array).size != 1:
            raise ShapeError(f"{what} must be one number, not {array.size}")
        return array.item()


def _ancestors(value: SSAValue) -> list[Operation]:
    """The ops that a value depends on, each after those that it uses."""
    done: dict[Operation, None] = {}
    pending: list[Any] = [value.owner]
    while pending:
        if waiting := [each.owner for each in pending[-1].operands if each.owner not in done]:
            pending += waiting
        else:
            done[pending.pop()] = None
    return list(done)
