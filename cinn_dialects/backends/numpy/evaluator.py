"""Prints the ops that give values. Under array loops a conditional runs both sides with masks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from cinn_dialects.backends.numpy import values
from cinn_dialects.backends.numpy.source import Source
from cinn_dialects.backends.numpy.values import Value, apply, call
from cinn_dialects.backends.numpy.views import Frame
from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.conditions import (
    certain,
    implied,
    inequalities_in,
    is_about_indices,
    negated,
)
from cinn_dialects.dialects.dtypes import dtype_of
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.errors import ArgumentError
from cinn_dialects.passes.loops.form_arrays import Statement, statements_in

# A longer expression gets a name, which also keeps it within the limits of Python's parser.
_LONGEST_INLINE = 72
# Python allows 100 levels of indentation. Past this many, masks stand in for `if` where they can.
_DEEPEST_BRANCH = 40


class Mask(NamedTuple):
    """A condition that the ops being printed are under."""

    condition: SSAValue
    truth: bool
    # Where it holds, and so do those around it.
    value: Value


def unsupported(op: Operation, what: str) -> ArgumentError:
    way_out = "give it the program as it was before the C back end's passes, or use that back end."
    return ArgumentError(f"the NumPy back end cannot print {what}", location_of(op), help=way_out)


class Evaluator(ABC):
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.source = Source()
        self.frame = Frame(self.source)
        self.in_nest = False
        self.values: dict[SSAValue, Value] = {}
        self.buffers: dict[str, loops.BufferOp] = {}
        self.masks: list[Mask] = []

    @abstractmethod
    def statement(self, op: Operation) -> None:
        """Prints an op that has no result."""

    @contextmanager
    def nest(self, frame: Frame) -> Iterator[None]:
        """Prints what is inside under some array loops."""
        outer, self.frame, self.in_nest = self.frame, frame, True
        for name in frame.axes:
            frame.variables[name] = self.named(frame.arange(name))
        yield
        self.frame, self.in_nest = outer, False

    @contextmanager
    def masked(self, condition: SSAValue, truth: bool) -> Iterator[None]:
        value = self.values[condition] = self.named(self.values[condition])
        value = value if truth else apply("not", value)
        value = apply("and", self.masks[-1].value, value) if self.masks else value
        self.masks.append(Mask(condition, truth, self.named(value)))
        yield
        self.masks.pop()

    def named(self, value: Value) -> Value:
        if value.text.isidentifier() or value.literal:
            return value
        return Value(self.source.assign(value.text, self.in_nest), value.axes)

    def block(self, block: Block) -> None:
        # An expression is evaluated where it is used, so no write may come before that.
        writes, writes_before = 0, dict[Operation | None, int]()
        for op in block.ops:
            writes_before[op] = writes
            writes += bool(statements_in(op))
        for op in block.ops:
            if isinstance(op, compute.LetOp):
                self._let(op.variable.data, self.values[op.value])
            elif op.results:
                result, value = op.results[0], self._value(op)
                user = result.get_user_of_unique_use()
                short = len(value.text) <= _LONGEST_INLINE or isinstance(user, Statement)
                inline = short and writes_before.get(user) == writes_before[op]
                self.values[result] = value if inline else self.named(value)
            elif not isinstance(op, compute.YieldOp):
                self.statement(op)

    def _let(self, name: str, value: Value) -> None:
        # An array of rank 0 as a subscript would give a copy, not a view.
        value = value if value.axes else call("int", value)
        if self.in_nest:
            self.frame.variables[name] = self.named(value)
            self.frame.facts = self.frame.facts.declaring(name)
        else:
            self.source.line(f"{self.frame.name(name)} = {value.text}")

    def _value(self, op: Operation) -> Value:
        result, operands = op.results[0], [self.values[operand] for operand in op.operands]
        if (number := constant_of(result)) is not None:
            return values.constant(number, dtype_of(result))
        if isinstance(op, loops.LoadOp):
            return self._load(op)
        if isinstance(op, compute.IndexOp):
            index = self.frame.number(op.expr.data)
            return index if index.axes else call("np.int64", index)
        if isinstance(op, compute.TestOp):
            return self.frame.test(op.condition.data)
        if isinstance(op, compute.CheckedOp):
            return self._checked(op, self.named(operands[0]))
        if isinstance(op, compute.IfOp):
            return self._branch(op) if self.can_branch(op) else self._where(op)
        if negated(result) is not None:
            return apply("not", operands[0])
        name = operation_of(op)
        if name is None:
            raise unsupported(op, op.name)
        if name == "cast":
            return values.cast(operands[0], dtype_of(op.operands[0]), dtype_of(result))
        if name == "bitcast":
            return values.bitcast(operands[0], dtype_of(result))
        return apply(name, *operands)

    def _load(self, op: loops.LoadOp) -> Value:
        buffer, subscripts = self.buffers[op.buffer.data], op.subscripts.data
        view = self.frame.view(buffer, subscripts, fill=Value("0") if self.masks else None)
        return view or self.frame.gather(buffer, subscripts, bool(self.masks))

    def _checked(self, op: compute.CheckedOp, value: Value) -> Value:
        arguments = [value.text, self.frame.index(op.extent.data)]
        arguments.append(f"status={self.signature.status_of(op)}")
        arguments += [f"where={mask.value.text}" for mask in self.masks[-1:]]
        self.source.line(f"support.check({', '.join(arguments)})")
        return value

    def can_branch(self, op: compute.IfOp) -> bool:
        """Whether a conditional can be Python's `if`."""
        if self.values[op.condition].axes:
            return False
        return self.source.depth < _DEEPEST_BRANCH or bool(statements_in(op))

    def _branch(self, op: compute.IfOp) -> Value:
        name, axes = self.source.temporary(self.in_nest), frozenset[str]()
        for region, header in zip(op.regions, (f"if {self.values[op.condition].text}", "else")):
            with self.source.suite(header):
                self.block(region.block)
                end = self.values[compute.yielded(region)]
                self.source.line(f"{name} = {end.text}")
                axes |= end.axes
        return Value(name, axes)

    def _where(self, op: compute.IfOp) -> Value:
        ends, masks = [compute.yielded(region) for region in op.regions], []
        for region, truth in zip(op.regions, (True, False)):
            with self.masked(op.condition, truth):
                self.block(region.block)
                masks.append(self.masks[-1])
        for end, other, mask in zip(ends, ends[::-1], masks):
            if constant_of(other) is not None:
                padded = self._padded(end, [mask], self.values[other])
                if padded is not None:
                    return padded
        return apply("select", self.values[op.condition], *(self.values[end] for end in ends))

    def or_else(self, value: SSAValue, fill: Value) -> Value:
        """A value where the masks hold, and a constant elsewhere."""
        if not self.masks:
            return self.values[value]
        padded = self._padded(value, self.masks, fill)
        return padded or apply("select", self.masks[-1].value, self.values[value], fill)

    def _padded(self, value: SSAValue, masks: Sequence[Mask], fill: Value) -> Value | None:
        """A load whose masks say only that it is inside its buffer needs padding and no `where`."""
        load = value.owner
        if not isinstance(load, loops.LoadOp):
            return None
        buffer, subscripts = self.buffers[load.buffer.data], load.subscripts.data
        inside = {*subscripts, *(n - each - 1 for each, n in zip(subscripts, buffer.shape))}
        for condition, truth, _ in masks:
            says = implied(condition, truth)
            parts = list(inequalities_in(says))
            exact = is_about_indices(condition) and parts and parts == certain(says)
            if not exact or not inside.issuperset(parts):
                return None
        return self.frame.view(buffer, subscripts, fill=fill)
