"""A compiled function, called on arrays."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cinn_dialects.backends.signature import Signature
from cinn_dialects.errors import BoundsError, CinnError, ShapeError
from cinn_dialects.limits import check_memory, within_resources
from cinn_dialects.runtime import arguments
from cinn_dialects.runtime.arguments import Shape
from cinn_dialects.runtime.exportable import Exportable
from cinn_dialects.runtime.native import ALIGNMENT, ffi, workspace
from cinn_dialects.runtime.outputs import allocator_for
from cinn_dialects.runtime.quick_call import maker_for

_REMEMBERED_SHAPES = 256
_ABOUT_SHAPES = re.compile("negative extent|is negative|empty axis")
_pointer = ffi.from_buffer


class _Call(NamedTuple):
    """All that follows from the shapes of a call's inputs."""

    sizes: tuple[int, ...]
    shapes: tuple[Shape, ...]
    allocators: tuple[Callable[[], np.ndarray], ...]
    workspace: int


class Kernel(Exportable):
    """Call it with the inputs by position or name. It gives one array, or a tuple of them.

    `out=` takes arrays for the results, and a size that no input gives is passed by its name.
    """

    def __init__(
        self,
        signature: Signature,
        entry: Callable[..., int],
        source: str,
        threads: int | None,
        explain: Callable[[str], str],
    ) -> None:
        """`threads` is None for an entry that takes arrays, and not pointers and a workspace."""
        self.signature = signature
        self.source = source
        self.threads = threads or 1
        self.entry = entry
        self._native = threads is not None
        self._explain = explain
        self._output_dtypes = [np.dtype(each.dtype.numpy) for each in signature.outputs]
        self._calls: dict[tuple[Any, ...], _Call] = {}
        self._single = len(signature.results) == 1
        if self._native and signature.inputs:
            make = maker_for(len(signature.inputs), signature.results, bool(signature.sizes))
            ways = self._call_with_checks, self._fills_directly, self._failure
            dtypes = (np.dtype(each.dtype.numpy) for each in signature.inputs)
            # Python looks for `__call__` on the class, so each kernel has a class of its own.
            quick = staticmethod(make(entry, self.threads, self._prepare, *ways, *dtypes))
            self.__class__ = type("Kernel", (Kernel,), {"__call__": quick})

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(map(str, g)) for g in (self.signature.inputs, self.signature.outputs)
        )
        return f"<kernel {self.signature.name}({inputs}) -> ({outputs})>"

    def _repr_html_(self) -> str:
        from cinn_dialects.display import kernel_html

        language = "c" if self._native else "numpy"
        return kernel_html(repr(self), self.schedule, self.loops, self.source, language)

    @cached_property
    def schedule(self) -> str:
        """The function and the schedule that it runs with, as `.cinn` text."""
        return self._explain("cinn")

    @cached_property
    def loops(self) -> str:
        """The loop nests that the schedule gives."""
        return self._explain("loops")

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        return self._call_with_checks(args, named, out)

    def _fills_directly(
        self, target: Any, output: int, call: _Call, inputs: Sequence[np.ndarray]
    ) -> bool:
        """Whether the kernel may write into an array. One that can fail half-way never does."""
        if type(target) is not np.ndarray or self.signature.fails_late or not target.flags.carray:
            return False
        if target.dtype != self._output_dtypes[output] or target.shape != call.shapes[output]:
            return False
        for array in inputs:  # noqa: SIM110 - a generator costs as much as the tests
            if np.may_share_memory(target, array):
                return False
        return True

    def _call_with_checks(self, args: Sequence[Any], named: dict[str, Any], out: Any) -> Any:
        signature = self.signature
        if out is not None and any(each.name == "out" for each in signature.inputs[len(args) :]):
            named, out = {**named, "out": out}, None
        values, sizes = arguments.bind(signature, args, named)
        inputs = list(map(arguments.as_input, signature.inputs, values))
        shapes = [array.shape for array in inputs]
        call = self._prepare(shapes, sizes)
        if out is None:
            self._run(call, inputs, outputs := [allocate() for allocate in call.allocators])
            return outputs[0] if self._single else tuple(outputs[n] for n in signature.results)
        targets = arguments.as_outputs(signature, out, call.shapes)
        outputs = [
            target if self._fills_directly(target, number, call, inputs) else allocate()
            for number, (target, allocate) in enumerate(zip(targets, call.allocators))
        ]
        self._run(call, inputs, outputs)
        for target, output in zip(targets, outputs):
            if target is not output:
                np.copyto(target, output)
        given = tuple(out) if isinstance(out, tuple | list) else (out,)
        return given[0] if self._single else given

    def _run(self, call: _Call, inputs: list[np.ndarray], outputs: list[np.ndarray]) -> None:
        if self._native:
            pointers, scratch = map(_pointer, inputs + outputs), workspace.at_least(call.workspace)
            status = self.entry(*pointers, *call.sizes, scratch, self.threads)
        else:
            with within_resources():
                status = self.entry(*inputs, *outputs, *call.sizes)
        if status:
            raise self._failure(status, call)

    def bound(
        self, inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray], sizes: dict[str, int]
    ) -> Callable[[], None]:
        """A C kernel's call with nothing left to check or allocate, for timing. The arrays must
        be contiguous, and of the right types and shapes."""
        call = self._prepare([array.shape for array in inputs], sizes)
        pointers, scratch = map(_pointer, (*inputs, *outputs)), workspace.at_least(call.workspace)
        entry, given = self.entry, (*pointers, *call.sizes, scratch, self.threads)

        def run() -> None:
            if status := entry(*given):
                raise self._failure(status, call)

        return run

    def _prepare(self, input_shapes: Sequence[Shape], given: dict[str, int]) -> _Call:
        if known := self._calls.get(key := (*input_shapes, *given.items())):
            return known
        signature = self.signature
        sizes = arguments.infer_sizes(signature, input_shapes, given)
        shapes = tuple(tuple(e.evaluate(sizes) for e in each.shape) for each in signature.outputs)
        for output, shape in zip(signature.outputs, shapes):
            if (
                min(shape, default=0) < 0
                or math.prod(filter(None, shape)) >= arguments.MAX_ELEMENTS
            ):
                problem = "a negative extent" if min(shape) < 0 else "too many elements"
                raise ShapeError(f"{output} would have {problem}{_with(sizes)}")
        shared, own = (max(each.evaluate(sizes), 0) for each in signature.workspace)
        allocators = tuple(
            allocator_for(s, each.dtype.numpy) for s, each in zip(shapes, signature.outputs)
        )
        values = tuple(sizes[name] for name in signature.sizes)
        scratch = 0 if signature.workspace == (0, 0) else shared + own * self.threads + ALIGNMENT
        if scratch >= arguments.MAX_ELEMENTS:
            raise ShapeError(f"the temporaries would need {scratch} bytes{_with(sizes)}")
        results = (math.prod(s) * each.dtype.bytes for s, each in zip(shapes, signature.outputs))
        check_memory(f"a call of {signature.name}{_with(sizes)}", sum(results) + scratch)
        call = _Call(values, shapes, allocators, scratch)
        if len(self._calls) >= _REMEMBERED_SHAPES:
            self._calls.clear()
        self._calls[key] = call
        return call

    def _failure(self, status: int, call: _Call) -> CinnError:
        message = self.signature.failures[status - 1]
        error = ShapeError if _ABOUT_SHAPES.search(message) else BoundsError
        sizes = dict(zip(self.signature.sizes, call.sizes))
        return error(f"in {self.signature.name}, {message}{_with(sizes)}")


def _with(sizes: dict[str, int]) -> str:
    return (
        ", with " + ", ".join(f"{name} = {value}" for name, value in sizes.items()) if sizes else ""
    )
