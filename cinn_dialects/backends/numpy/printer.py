"""Prints a `loops.func` as a Python module. Array loops become NumPy calls, the others `for`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from xdsl.ir import Operation

from cinn_dialects.backends.numpy.evaluator import Evaluator, unsupported
from cinn_dialects.backends.numpy.source import tupled
from cinn_dialects.backends.numpy.updates import Update, assignable
from cinn_dialects.backends.numpy.values import type_name
from cinn_dialects.backends.numpy.views import Frame
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in, location_of
from cinn_dialects.dialects.conditions import surroundings
from cinn_dialects.dialects.dtypes import lanes_of
from cinn_dialects.dialects.index import Facts, Index, maximum
from cinn_dialects.errors import ScheduleError, ShapeError
from cinn_dialects.passes.loops.estimates import enclosing_loops
from cinn_dialects.passes.loops.form_arrays import array_nest, facts_inside, is_plain, statements_in

_HEADER = "import numpy as np\n\nfrom cinn_dialects.backends.numpy import support\n\n\n"
# The limits of Python's compiler and of NumPy's arrays.
_MAX_LOOPS = 20
_MAX_INDENTATION = 95
_MAX_RANK = 64


def print_numpy(func: loops.FuncOp) -> str:
    """A module whose `ENTRY` follows the calling convention of `signature.py`."""
    if func.calls:
        from cinn_dialects.backends.numpy.entry import print_entry

        callees = (op for op in func.callees().values() if isinstance(op, loops.FuncOp))
        return _HEADER + print_entry(func, {op.sym_name.data: _definition(op) for op in callees})
    name, text = _definition(func)
    return f"{_HEADER}{text}\n\nENTRY = {name}\n"


def load_numpy(source: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {}
    exec(compile(source, "<cinn kernel>", "exec"), namespace)
    return namespace


def _definition(func: loops.FuncOp) -> tuple[str, str]:
    for op in func.walk():
        if any(map(lanes_of, op.results)):
            raise unsupported(op, "vector values")
    return _Printer(Signature.of(func)).definition(func)


class _Printer(Evaluator):
    # The update whose terms are being printed as a function of a block.
    _blocked: Update | None = None

    def definition(self, func: loops.FuncOp) -> tuple[str, str]:
        """The function's name in Python, and its text."""
        source, signature = self.source, self.signature
        arrays = (*signature.inputs, *signature.outputs)
        parameters = [source.identifier("buffer", each.name) for each in arrays]
        parameters += map(self.frame.name, signature.sizes)
        name = source.identifier("function", signature.name)
        source.line("@support.kernel")
        with source.suite(f"def {name}({', '.join(parameters)})"):
            self.block(func.body.block)
            source.line("return 0")
        return name, source.text()

    def statement(self, op: Operation) -> None:
        if self.source.depth > _MAX_INDENTATION:
            raise _too_deep(op, f"{_MAX_INDENTATION} loops and conditions")
        if isinstance(op, loops.BufferOp):
            self._buffer(op)
        elif isinstance(op, loops.ForOp):
            (self._array_nest if op.kind.data == "array" else self._loop)(op)
        elif isinstance(op, compute.IfOp):
            self._conditional(op)
        elif isinstance(op, loops.StoreOp):
            self._store(op)
        elif isinstance(op, loops.UpdateOp) and self._blocked:
            self._blocked.return_terms()
        elif isinstance(op, loops.UpdateOp):
            Update(self, op, self.frame).step()
        elif isinstance(op, compute.RefuseOp):
            with self.source.suite(f"if {self.frame.test(op.condition.data).text}"):
                self.source.line(f"return {self.signature.status_of(op)}")
        elif isinstance(op, loops.ThreadsOp):
            self.block(op.body.block)
        elif not isinstance(op, loops.PrefetchOp | loops.BarrierOp):
            raise unsupported(op, op.name)

    def _buffer(self, op: loops.BufferOp) -> None:
        if len(op.shape) > _MAX_RANK:
            message = f"{op.buffer.data} has {len(op.shape)} axes, and NumPy allows {_MAX_RANK}"
            raise ShapeError(message, location_of(op))
        self.buffers[op.buffer.data] = op
        if op.space.data not in ("input", "output"):
            # A tile for a part of a tensor that is empty may have a negative extent.
            facts = surroundings(op).facts()
            shape = tupled(
                self.frame.index(extent if facts.proves(extent) else maximum(extent, 0))
                for extent in op.shape
            )
            name = self.source.identifier("buffer", op.buffer.data)
            self.source.line(f"{name} = np.empty({shape}, {type_name(op.dtype)})")

    def _loop(self, op: loops.ForOp) -> None:
        if all(isinstance(inner, loops.ForOp | loops.PrefetchOp) for inner in op.walk()):
            return
        if len(enclosing_loops(op)) >= _MAX_LOOPS:
            raise _too_deep(op, f"{_MAX_LOOPS} loops")
        limits = (op.stop.data,) if op.start.data == 0 else (op.start.data, op.stop.data)
        name = self.frame.name(op.variable.data)
        with self.source.suite(f"for {name} in range({self.frame.indices(limits)})"):
            self.block(op.body.block)

    def _conditional(self, op: compute.IfOp) -> None:
        branches = self.can_branch(op) and not self._blocked
        headers = (f"if {self.values[op.condition].text}", "else")
        for region, header, truth in zip(op.regions, headers, (True, False)):
            if truth or region.block.ops:
                with self.source.suite(header) if branches else self.masked(op.condition, truth):
                    self.block(region.block)

    def _store(self, op: loops.StoreOp) -> None:
        target = self.frame.view(self.buffers[op.buffer.data], op.subscripts.data)
        if target is None:
            raise unsupported(op, "array loops around a store that is not to a slice")
        value = self.values[op.value]
        if self.masks:
            mask = self.masks[-1].value.text
            self.source.line(f"np.copyto({target.text}, {value.text}, where={mask})")
        elif value.call and value.axes and value.axes == target.axes:
            self.source.line(f"{value.call}, out={target.text})")
        else:
            self.source.line(f"{assignable(target)} = {value.untyped.text}")

    def _array_nest(self, outermost: loops.ForOp) -> None:
        nest, facts = array_nest(outermost), surroundings(outermost).facts()
        if not is_plain(nest[-1]):
            raise unsupported(outermost, "array loops around more than one statement")
        # Slices cannot say an empty range, and what does not move must not be read for one.
        filled = [each for loop in nest if not facts.proves(each := loop.extent - 1)]
        guard = f"if {self.frame.test(list(dict.fromkeys(filled))).text}"
        with self.source.suite(guard) if filled else nullcontext():
            self._run(Frame(self.source, _layout(nest, facts), facts_inside(nest)), nest[-1])

    def _run(self, frame: Frame, innermost: loops.ForOp) -> None:
        op = next(iter(statements_in(innermost)), None)
        update = Update(self, op, frame) if isinstance(op, loops.UpdateOp) else None
        if update is None or not (update.reduced or update.scatters):
            with self.nest(frame):
                self.block(innermost.body.block)
        elif not update.reduce_view():
            self._blocked = update
            update.reduce_blocks(innermost.body.block)
            self._blocked = None


def _layout(nest: Sequence[loops.ForOp], facts: Facts) -> list[loops.ForOp]:
    """Orders array loops as they lie in memory, so that the arrays need few transposes.

    A loop that nothing uses is left out, unless it repeats an update.
    """
    ops = list(nest[-1].body.walk())
    statements = statements_in(nest[-1])
    repeats = any(isinstance(op, loops.UpdateOp) for op in statements)
    used = {name for op in ops for index in indices_in(op) for name in index.vars}
    by_name = {
        loop.variable.data: loop
        for loop in nest
        if loop.variable.data in used or (repeats and not facts.proves(1 - loop.extent))
    }

    def order(subscripts: Sequence[Index]) -> list[str]:
        return list(dict.fromkeys(n for each in subscripts for n in by_name if n in each.vars))

    subscripts = [op.subscripts.data for op in statements]
    subscripts += [op.subscripts.data for op in ops if isinstance(op, loops.LoadOp)]
    orders = list(map(order, subscripts))
    whole = [each for each in orders if len(each) == len(by_name)]
    names = dict.fromkeys(name for each in (*whole, *orders, list(by_name)) for name in each)
    return [by_name[name] for name in names]


def _too_deep(op: Operation, limit: str) -> ScheduleError:
    return ScheduleError(
        f"Python cannot nest more than {limit}, so the NumPy back end cannot run this",
        location_of(op),
        help="split fewer loops, or use the C back end.",
    )
