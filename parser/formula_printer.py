"""From the ops of a stage to a formula that the builder turns into the same ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import Operation, Region, SSAValue

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import Axis, location_of
from cinn_dialects.dialects.dtypes import (
    BOOL,
    F32,
    F64,
    I16,
    I64,
    DType,
    Number,
    dtype_of,
    lanes_of,
)
from cinn_dialects.dialects.index import Index, Spelling
from cinn_dialects.dialects.index.spelling import sides
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.dialects.scoping import variables_in
from cinn_dialects.dialects.vectors import COMPARISONS
from cinn_dialects.errors import ArgumentError
from cinn_dialects.lang.expr import SYMBOLS
from cinn_dialects.lang.functions import ELEMENTWISE
from cinn_dialects.parser.names import quoted
from cinn_dialects.parser.pieces import (
    Level,
    Piece,
    call,
    conditional,
    infix,
    listed,
    piece,
    prefix,
)

MAX_CHARACTERS = 2_000_000

_LEVELS = {
    **dict.fromkeys(("add", "sub"), Level.SUM),
    **dict.fromkeys(("mul", "div", "floordiv", "mod"), Level.PRODUCT),
    **{"and": Level.BIT_AND, "or": Level.BIT_OR, "xor": Level.BIT_XOR},
}


class _Value(NamedTuple):
    text: Piece
    # For a value made of literals alone, which has no type: the same with a cast on one of them.
    pinned: Piece | None = None
    # The type that the builder would guess, if only literals and the stage itself could tell it.
    guess: DType | None = None
    reads: bool = False


class FormulaPrinter(Spelling):
    """Prints one stage."""

    def __init__(self, stage: compute.StageOp, sizes: Sequence[str]) -> None:
        self.stage = stage
        self.sizes = set(sizes)
        self.variables = variables_in(stage) | self.sizes
        self.values: dict[SSAValue, _Value] = {}
        self.lets: dict[str, Piece] = {}

    def statement(self) -> str:
        result = self._region(self.stage.body)
        value = self._alone(result)
        formula = value.text
        if value.guess not in (None, self.stage.dtype):
            formula = call(self.stage.dtype.name, formula)
        axes = self._axes(self.stage.axes.data)
        return str(piece(Level.ATOM, quoted(self.stage.tensor.data), "[", *axes, "] = ", formula))

    def name(self, name: str) -> str:
        return str(self.lets[name].at_least(Level.ATOM)) if name in self.lets else quoted(name)

    def _index(self, index: Index) -> Piece:
        if index.atom and index.atom.name in self.lets:
            return self.lets[index.atom.name]
        if len(index.terms) + bool(index.const) > 1:
            return piece(Level.SUM, self.index(index))
        if any(abs(c) > 1 or atom.kind in ("mul", "div", "mod") for atom, c in index.terms):
            return piece(Level.PRODUCT, self.index(index))
        text = self.index(index)
        return piece(Level.UNARY if text.startswith("-") else Level.ATOM, text)

    def _axes(self, axes: Sequence[Axis]) -> list[Piece | str]:
        texts = []
        for name, extent in axes:
            self.lets.pop(name, None)
            limit = self._index(extent).at_least(Level.BIT_OR)
            texts.append(piece(Level.ATOM, quoted(name), ": ", limit))
        return listed(texts)

    def _region(self, region: Region) -> SSAValue:
        for op in region.block.ops:
            if isinstance(op, compute.LetOp):
                self.lets[op.variable.data] = self._alone(op.value).text
            elif len(op.results) == 1 and not lanes_of(op.results[0]):
                self.values[op.results[0]] = value = self._value(op)
                if value.text.length > MAX_CHARACTERS:
                    raise ArgumentError(
                        f"the formula of {self.stage.tensor.data} is too long to print as .cinn",
                        location_of(op),
                        witness="The text repeats a value at each use, and would pass"
                        f" {MAX_CHARACTERS:,} characters.",
                        help="make tensors of the shared values, or print it as MLIR.",
                    )
            elif not isinstance(op, compute.YieldOp):
                raise _unprintable(op)
        return compute.yielded(region)

    def _alone(self, value: SSAValue, default: DType | None = None) -> _Value:
        """A value where nothing gives it a type, so that literals get the default one."""
        known = self.values[value]
        if known.pinned is None:
            return known
        right = (default or known.guess) is dtype_of(value)
        return _Value(known.text if right else known.pinned, reads=known.reads)

    def _value(self, op: Operation) -> _Value:
        result = op.results[0]
        if (number := _literal_of(result)) is not None:
            return _literal(number, dtype_of(result))
        if isinstance(op, compute.IndexOp):
            return _Value(self._index(op.expr.data))
        if isinstance(op, compute.TestOp):
            return _Value(self._test(op.condition.data))
        if isinstance(op, compute.ReadOp):
            return self._read(op)
        if isinstance(op, compute.CheckedOp):
            # Subscripts and extents are widened to i64 without being asked.
            cast = op.value.owner
            widened = isinstance(cast, compute.CastOp) and dtype_of(cast.operands[0]).is_integer
            return self._alone(cast.operands[0] if widened else op.value)  # type: ignore[union-attr]
        if isinstance(op, compute.CastOp):
            return self._cast(op.value, dtype_of(result))
        if isinstance(op, compute.ReduceOp):
            return self._reduction(op)
        if isinstance(op, compute.IfOp):
            return self._select(op.condition, self._region(op.then), self._region(op.otherwise))
        if (name := operation_of(op)) == "select":
            return self._select(*op.operands)
        if name not in SYMBOLS and name not in ELEMENTWISE:
            raise _unprintable(op)
        return self._operation(str(name), op.operands)

    def _read(self, op: compute.ReadOp) -> _Value:
        tensor = op.tensor.data
        text = piece(Level.ATOM, quoted(tensor))
        if op.subscripts.data or tensor in self.variables:
            subscripts = listed([self._index(each) for each in op.subscripts.data])
            text = piece(Level.ATOM, text, "[", *subscripts, "]")
        return _Value(text, guess=I64 if tensor == self.stage.tensor.data else None, reads=True)

    def _cast(self, source: SSAValue, dtype: DType) -> _Value:
        # A cast of bare literals gives them its own type if they fit, and else the widest.
        number, (low, high) = _literal_of(source), dtype.limits
        if dtype_of(source).is_float:
            default = dtype if dtype.is_float else F64
        else:
            fits = dtype.is_integer and number is not None and low <= number <= high
            default = dtype if fits or dtype.is_float else I64
        operand = self._alone(source, default)
        return _Value(call(dtype.name, operand.text), reads=operand.reads)

    def _reduction(self, op: compute.ReduceOp) -> _Value:
        parts = [" for ", *self._axes(op.axes.data)]
        if op.filter.blocks:
            parts += [" if ", self.values[self._region(op.filter)].text.at_least(Level.OR)]
        term, kind = self._alone(self._region(op.body)), op.kind.data
        guess = None if kind.startswith("arg") else term.guess
        return _Value(piece(Level.ATOM, kind, "(", term.text, *parts, ")"), None, guess, True)

    def _select(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> _Value:
        test, first, second = (self.values[each] for each in (condition, if_true, if_false))
        # The builder makes `and` and `or` branch when their right side reads.
        if first.reads and _literal_of(if_false) is False:
            return _Value(infix(Level.AND, test.text, "and", first.text), reads=True)
        if second.reads and _literal_of(if_true) is True:
            return _Value(infix(Level.OR, test.text, "or", second.text), reads=True)
        value = _combined(partial(conditional, test.text), [first, second])
        return value._replace(reads=value.reads or test.reads)

    def _operation(self, name: str, operands: Sequence[SSAValue]) -> _Value:
        values, dtype = [self.values[operand] for operand in operands], dtype_of(operands[0])
        if name in COMPARISONS:
            left = self._alone(operands[0]) if values[1].pinned else values[0]
            text = infix(Level.COMPARISON, left.text, SYMBOLS[name], values[1].text)
            return _Value(text, reads=left.reads or values[1].reads)
        if name == "xor" and (negation := self._negation(*operands)):
            return negation
        if name == "neg":
            # -1.0 would be another literal.
            if _literal_of(operands[0]) is not None and values[0].pinned:
                values = [_Value(values[0].pinned)]
            return _combined(partial(prefix, "-"), values)
        fractional = name == "div" or name not in (*_LEVELS, "abs", "max", "min")
        if name == "pow":
            return _combined(lambda a, b: infix(Level.POWER, a, "**", b), values, fractional)
        if name not in _LEVELS:
            return _combined(partial(call, name), values, fractional)
        level, symbol = _LEVELS[name], SYMBOLS[name]
        if dtype is BOOL and name != "xor":
            level, symbol = Level.AND if name == "and" else Level.OR, name
        value = _combined(lambda a, b: infix(level, a, symbol, b), values, fractional)
        return value._replace(guess=None) if dtype is BOOL and name != "xor" else value

    def _negation(self, operand: SSAValue, mask: SSAValue) -> _Value | None:
        """`not x` or `~x`, if that is how an xor with this mask is built."""
        value, test = self.values[operand], operand.owner
        if isinstance(mask.owner, compute.CastOp) and dtype_of(mask.owner.value) is I16:
            mask = mask.owner.value if dtype_of(mask).kind == "uint" else mask
        if dtype_of(operand) is not BOOL:
            return _combined(partial(prefix, "~"), [value]) if _literal_of(mask) == -1 else None
        inequalities = test.condition.data if isinstance(test, compute.TestOp) else ()
        if not _literal_of(mask) or len(inequalities) == 1:
            return None
        if len(inequalities) == 2 and inequalities[0] == -inequalities[1]:
            return _Value(self._equation(inequalities[0], "!="))
        return _Value(prefix("not ", value.text), reads=value.reads)

    def _test(self, inequalities: Sequence[Index]) -> Piece:
        parts, rest = [], list(reversed(inequalities))
        while rest:
            inequality = rest.pop()
            if rest and rest[-1] == -inequality:
                parts.append(self._equation(-rest.pop(), "=="))
                continue
            left, symbol, right = sides(inequality)
            if symbol == "<" and right.terms and right.const > 0:
                symbol, right = "<=", right - 1
            parts.append(infix(Level.COMPARISON, self._index(left), symbol, self._index(right)))
        if len(parts) == 1:
            return parts[0]
        return piece(Level.AND, *listed(parts, " and ")) if parts else piece(Level.ATOM, "true")

    def _equation(self, gap: Index, symbol: str) -> Piece:
        """`gap == 0`, with an index on the left, and not a size, where there is the choice."""
        left = Index(tuple(term for term in gap.terms if term[1] > 0))
        if left.vars <= self.sizes and not gap.vars <= self.sizes:
            gap, left = -gap, left - Index(gap.terms)
        return infix(Level.COMPARISON, self._index(left), symbol, self._index(left - gap))


def _combined(
    write: Callable[..., Piece], operands: Sequence[_Value], fractional: bool = False
) -> _Value:
    """An operation whose result has the type of its operands."""
    texts, guesses = [each.text for each in operands], [each.guess for each in operands]
    untyped = all(each.pinned for each in operands)
    return _Value(
        write(*texts),
        write(operands[0].pinned, *texts[1:]) if untyped else None,
        None if None in guesses else F32 if fractional or F32 in guesses else I64,
        any(each.reads for each in operands),
    )


def _literal_of(value: SSAValue) -> Number | None:
    """The number that a value is, if it is built as a literal is."""
    op = value.owner
    if isinstance(op, compute.CastOp) and dtype_of(op.value) is I16:
        number = constant_of(op.value) if isinstance(op.value.owner, arith.ConstantOp) else None
        return number if number == constant_of(value) else None
    return constant_of(value) if isinstance(op, arith.ConstantOp) else None


def _literal(number: Number, dtype: DType) -> _Value:
    if dtype is BOOL:
        return _Value(piece(Level.ATOM, "true" if number else "false"))
    negative = math.copysign(1, number) < 0
    text = piece(Level.ATOM, dtype.spell(abs(number)))
    text = prefix("-", text) if negative else text
    return _Value(text, call(dtype.name, text), F32 if dtype.is_float else I64)


def _unprintable(op: Operation) -> ArgumentError:
    return ArgumentError(
        f"the .cinn language has no way to write {op.name}",
        location_of(op),
        help="print it as MLIR.",
    )
