"""Passes for the tests of the command line: a sound one, a wrong one and two broken ones."""

from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.builtin import FloatAttr
from xdsl.passes import ModulePass

from cinn_dialects.dialects import loops
from cinn_dialects.dialects.attributes import NameAttr


@dataclass(frozen=True)
class UnrollShort(ModulePass):
    """Unrolls short serial loops."""

    name = "unroll-short"
    most: int = 4

    def apply(self, ctx, op):
        for loop in op.walk():
            is_serial = isinstance(loop, loops.ForOp) and loop.kind.data == "serial"
            if is_serial and (loop.extent.value or self.most + 1) <= self.most:
                loop.kind = NameAttr("unroll")


@dataclass(frozen=True)
class ScaleConstants(ModulePass):
    name = "scale-constants"
    by: float = 2.0

    def apply(self, ctx, op):
        for each in op.walk():
            if isinstance(each, arith.ConstantOp) and isinstance(old := each.value, FloatAttr):
                each.value = FloatAttr(old.value.data * self.by, old.type)


class UseTooEarly(ModulePass):
    name = "use-too-early"

    def apply(self, ctx, op):
        add = next(each for each in op.walk() if isinstance(each, arith.AddfOp))
        (source := add.lhs.owner).detach()
        add.parent.insert_op_after(source, add)


class Crash(ModulePass):
    name = "crash"

    def apply(self, ctx, op):
        return {}["missing"]
