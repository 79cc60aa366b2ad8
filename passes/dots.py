"""The dot-product intrinsics. Each is declared by the formula of one of its products.

An intrinsic takes two 32-bit words that hold a few narrow numbers each, and gives the sum of their
products. The one formula says which reductions it can serve, and what it does on any CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32, I8, I32, U8, DType, dtype_of, lanes_of

_UPPER_HALF = -0x10000


def _shifted_right(build: Builder, value: SSAValue, bits: int) -> SSAValue:
    if lanes_of(value):
        return build.intrinsic("shift_right", value, build.like(bits, value))
    return build.apply("floordiv", value, build.like(1 << bits, value))


def _masked(build: Builder, value: SSAValue, mask: int) -> SSAValue:
    return build.apply("and", value, build.like(mask, value))


def _shifted_left(build: Builder, value: SSAValue, bits: int) -> SSAValue:
    return build.apply("mul", value, build.like(1 << bits, value)) if bits else value


def _bf16_in_upper_half(build: Builder, x: SSAValue) -> SSAValue:
    """To nearest, ties to even. A NaN is only made quiet, or its carry could make it a number."""
    bits = build.bitcast(x, I32)
    odd = _masked(build, _shifted_right(build, bits, 16), 1)
    nearest = build.apply("add", build.apply("add", bits, build.like(0x7FFF, bits)), odd)
    quiet = build.apply("or", bits, build.like(1 << 22, bits))
    return build.apply("select", build.apply("ne", x, x), quiet, nearest)


def round_bf16(build: Builder, x: SSAValue) -> SSAValue:
    return build.bitcast(_masked(build, _bf16_in_upper_half(build, x), _UPPER_HALF), F32)


def pack_bf16(build: Builder, first: SSAValue, second: SSAValue) -> SSAValue:
    low = _masked(build, _shifted_right(build, _bf16_in_upper_half(build, first), 16), 0xFFFF)
    high = _masked(build, _bf16_in_upper_half(build, second), _UPPER_HALF)
    return build.bitcast(build.apply("or", low, high), F32)


@dataclass(frozen=True)
class Dot:
    name: str
    operands: tuple[DType, DType]
    terms: int
    product: Callable[[Builder, SSAValue, SSAValue], SSAValue]
    spelling: str

    def pack(self, build: Builder, elements: Sequence[SSAValue]) -> SSAValue:
        if dtype_of(elements[0]) is F32:
            return build.apply("pack_bf16", *elements)
        fields = (build.cast(build.cast(each, U8), I32) for each in elements)
        placed = (_shifted_left(build, field, 8 * n) for n, field in enumerate(fields))
        return reduce(partial(build.apply, "or"), placed)

    def _unpack(self, build: Builder, word: SSAValue, dtype: DType) -> list[SSAValue]:
        if dtype is not F32:
            return [
                build.cast(_shifted_right(build, word, 8 * n), dtype) for n in range(self.terms)
            ]
        bits = build.bitcast(word, I32)
        halves = _shifted_left(build, bits, 16), _masked(build, bits, _UPPER_HALF)
        return [build.bitcast(half, F32) for half in halves]

    def portable(self, build: Builder, *words: SSAValue) -> SSAValue:
        sides = (self._unpack(build, *pair) for pair in zip(words, self.operands))
        return reduce(partial(build.apply, "add"), map(partial(self.product, build), *sides))

    def reads_in(self, term: SSAValue) -> list[compute.ReadOp]:
        """The two reads of which a term is this product, in the operands' order, if it is."""
        block = Block(arg_types=[dtype.type for dtype in self.operands])
        pattern, op = self.product(Builder(block), *block.args), term.owner
        assert isinstance(pattern.owner, Operation)
        if not isinstance(op, type(pattern.owner)) or term.type != pattern.type:
            return []
        for factors in (op.operands, op.operands[::-1]):
            reads = [*map(_read_under, pattern.owner.operands, factors)]
            if all(reads):
                return [*filter(None, reads)]
        return []


def _read_under(pattern: SSAValue, value: SSAValue) -> compute.ReadOp | None:
    """The read that stands for the argument, in a chain of ops that take one operand."""
    op, wanted = value.owner, pattern.owner
    if value.type != pattern.type:
        return None
    if isinstance(pattern, BlockArgument):
        return op if isinstance(op, compute.ReadOp) else None
    assert isinstance(wanted, Operation)
    return _read_under(wanted.operands[0], op.operands[0]) if isinstance(op, type(wanted)) else None


def _widened_product(build: Builder, a: SSAValue, b: SSAValue) -> SSAValue:
    return build.apply("mul", build.cast(a, I32), build.cast(b, I32))


def rounded_product(build: Builder, a: SSAValue, b: SSAValue) -> SSAValue:
    return build.apply("mul", build.apply("round_bf16", a), build.apply("round_bf16", b))


DOTS = {
    dot.name: dot
    for dot in (
        Dot(
            "dot_u8_i8",
            (U8, I8),
            4,
            _widened_product,
            "i32(a) * i32(b), for a u8 and an i8 element",
        ),
        Dot(
            "dot_bf16",
            (F32, F32),
            2,
            rounded_product,
            "round_bf16(a) * round_bf16(b), for two elements",
        ),
    )
}
