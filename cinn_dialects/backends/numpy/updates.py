"""Prints a reduction's updates: as one step, as a reduction of a view, or block by block."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation

from cinn_dialects.backends.numpy.evaluator import Evaluator, unsupported
from cinn_dialects.backends.numpy.source import tupled
from cinn_dialects.backends.numpy.values import (
    Value,
    apply,
    constant,
    operator,
    type_name,
    ufunc,
)
from cinn_dialects.backends.numpy.views import Frame
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.dtypes import dtype_of
from cinn_dialects.dialects.index import ONE, Index
from cinn_dialects.dialects.operations import operation_of
from cinn_dialects.dialects.reductions import STEPS, identity
from cinn_dialects.passes.loops.form_arrays import is_scatter


def assignable(target: Value) -> str:
    return target.text if target.text.endswith("]") else f"{target.text}[...]"


class Update:
    """An update under the array loops of a frame."""

    def __init__(self, evaluator: Evaluator, op: loops.UpdateOp, frame: Frame) -> None:
        self.evaluator = evaluator
        self.op = op
        self.frame = frame
        self.kind = op.kind.data
        self.types = list(map(dtype_of, op.term))
        moving = frame.axes_of(op.subscripts.data)
        self.kept = [name for name in frame.axes if name in moving]
        self.reduced = [name for name in frame.axes if name not in moving]
        self.scatters = bool(frame.axes) and is_scatter(op, frame.nest[0])
        # The call that consumes the blocks, once their terms have been printed.
        self._consumer = ""
        self._masked_product = False

    def step(self) -> None:
        """One term for each element."""
        self._combine(self._terms())

    def reduce_view(self) -> bool:
        """Reduces a term that is only a view, which takes no memory. False if it is not one."""
        view, dtype = self._view(), self.types[0]
        float_sum = self.kind == "sum" and dtype.is_float
        if view is None or self.kind not in STEPS or (float_sum and len(self.reduced) > 1):
            return False
        axis = self._axis(self.reduced)
        axis = axis if self.reduced[1:] else axis.strip("(,)")
        # NumPy would widen a sum or a product of small integers.
        narrow = f", dtype={type_name(dtype)}" * (self.kind in ("sum", "prod") and dtype.is_integer)
        method = f"support.total({view.text}, " if float_sum else f"{view.text}.{self.kind}("
        self._combine([Value(f"{method}axis={axis}{narrow})")])
        return True

    def reduce_blocks(self, body: Block) -> None:
        """Prints the innermost loop's body as a function of a block, and a call that runs it."""
        source = self.evaluator.source
        self._define("term", body)
        if self._masked_product:
            self._define("exact", body)
        source.line(self._consumer)

    def _define(self, function: str, body: Block) -> None:
        evaluator, frame, source = self.evaluator, self.frame, self.evaluator.source
        parameters = ", ".join(map(frame.name, frame.axes))
        in_blocks = Frame(source, frame.nest, frame.facts, in_blocks=True)
        with source.suite(f"def {function}({parameters})"), evaluator.nest(in_blocks):
            evaluator.block(body)

    def return_terms(self) -> None:
        """Ends that function, once the values that the update needs have been printed."""
        blocks = f"term, {self.frame.domain()}"
        if self._masked_product:
            results = self._terms()
        elif self.scatters:
            results, self._consumer = self._scatter(blocks)
        elif self.kind not in STEPS:
            results, self._consumer = self._search(blocks)
        else:
            blocks = f"{self._state()}, {blocks}, axis={self._axis(self.reduced)}"
            plain = self._terms(), f"support.reduce({ufunc(STEPS[self.kind])}, {blocks})"
            results, self._consumer = self._contract(blocks) or plain
        self.evaluator.source.line(f"return {', '.join(each.text for each in results)}")

    def _axis(self, names: Sequence[str]) -> str:
        return tupled(map(self.frame.axes.index, names))

    def _terms(self) -> list[Value]:
        """The parts of the term, with the identity where a mask is false."""
        fills = map(constant, identity(self.kind, self.types), self.types)
        return list(map(self.evaluator.or_else, self.op.term, fills))

    def _targets(self) -> list[Value]:
        buffers = (self.evaluator.buffers[name] for name in self.op.buffers.data)
        views = [self.frame.view(each, self.op.subscripts.data, self.kept) for each in buffers]
        if None in views:
            raise unsupported(self.op, "array loops around an update that is not of a slice")
        return [view for view in views if view]

    def _state(self) -> str:
        """The elements that hold the state, as arrays that a function can write."""
        texts = [target.text for target in self._targets()]
        if not self.kept:
            ending = ", ...]" if self.op.subscripts.data else ""
            texts = [text.removesuffix("[()]").removesuffix("]") + ending for text in texts]
        return tupled(texts) if len(texts) > 1 else texts[0]

    def _combine(self, terms: Sequence[Value]) -> None:
        line = self.evaluator.source.line
        if self.kind not in STEPS:
            term = tupled(part.text for part in terms)
            return line(f"support.keep_best(np.{self.kind}, {self._state()}, {term})")
        step, [target] = STEPS[self.kind], self._targets()
        if symbol := operator(step):
            place = target.text if target.text.isidentifier() else assignable(target)
            line(f"{place} {symbol}= {terms[0].untyped.text}")
        elif self.kept:
            line(f"{apply(step, target, terms[0]).call}, out={target.text})")
        else:
            line(f"{target.text} = {apply(step, target, terms[0]).text}")

    def _view(self) -> Value | None:
        """The term's value, if it is a view of the whole domain with no condition or check."""
        load, block = self.op.term[0].owner, self.op.parent
        if not isinstance(load, loops.LoadOp) or block is None or self.scatters:
            return None
        others = (op for op in block.ops if op is not load and op is not self.op)
        plain = all(isinstance(op, compute.IndexOp | compute.CastOp) for op in others)
        if not plain or not isinstance(block.parent_op(), loops.ForOp):
            return None
        view = self.frame.view(self.evaluator.buffers[load.buffer.data], load.subscripts.data)
        return view if view and view.axes == set(self.frame.axes) else None

    def _contract(self, blocks: str) -> tuple[list[Value], str] | None:
        """A sum of products in which some factor is used for several elements of the result."""
        evaluator, product = self.evaluator, self.op.term[0].owner
        if self.kind != "sum" or not isinstance(product, Operation):
            return None
        if operation_of(product) != "mul" or not self.frame.nest[0].is_ancestor(product):
            return None
        masked_axes = evaluator.masks[-1].value.axes if evaluator.masks else frozenset()
        first, second = sorted(
            product.operands, key=lambda each: len(masked_axes - evaluator.values[each].axes)
        )
        factors = [evaluator.or_else(first, constant(0, self.types[0])), evaluator.values[second]]
        left, right = ([name for name in self.kept if name in each.axes] for each in factors)
        if left == right:
            return None
        self._masked_product = bool(evaluator.masks)
        options = f"left={self._axis(left)}, right={self._axis(right)}"
        options += ", exact=exact" * self._masked_product
        return factors, f"support.contract({blocks}, {options})"

    def _search(self, blocks: str) -> tuple[list[Value], str]:
        head = f"support.search(np.{self.kind}, {self._state()}, {blocks}"
        rising = None if self.evaluator.masks else self._rising_position()
        if rising is None:
            return self._terms(), f"{head}, axis={self._axis(self.reduced)})"
        position, order = rising
        parameters = ", ".join(map(self.frame.name, order))
        options = f"position=lambda {parameters}: {self.frame.index(position)}"
        options += ", is_view=True" * (self._view() is not None)
        return self._terms()[:1], f"{head}, axis={self._axis(order)}, {options})"

    def _rising_position(self) -> tuple[Index, list[str]] | None:
        """The position and the reduced loops in an order in which it counts the terms, if any."""
        source = self.op.term[1].owner
        source = source.value.owner if isinstance(source, compute.CastOp) else source
        if not isinstance(source, compute.IndexOp):
            return None
        position = source.expr.data
        if position.vars.intersection(self.evaluator.frame.variables) != set(self.reduced):
            return None
        extents = {name: loop.extent for name, loop in zip(self.frame.axes, self.frame.nest)}
        order, step = list[str](), ONE
        while waiting := [name for name in self.reduced if name not in order]:
            name = next((name for name in waiting if position.stride(name) == step), None)
            if name is None:
                return None
            order, step = [name, *order], step * extents[name]
        return position, order

    def _scatter(self, blocks: str) -> tuple[list[Value], str]:
        evaluator = self.evaluator
        if self.kind not in STEPS:
            raise unsupported(self.op, f"array loops around a scattered {self.kind}")
        mask = evaluator.masks[-1].value if evaluator.masks else Value("True")
        subscripts = map(evaluator.frame.number, self.op.subscripts.data)
        out = evaluator.source.identifier("buffer", self.op.buffers.data[0])
        consumer = f"support.scatter({ufunc(STEPS[self.kind])}, {out}, {blocks})"
        return [mask, evaluator.values[self.op.term[0]], *subscripts], consumer
