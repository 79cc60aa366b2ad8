"""What differs from lane to lane in a vector loop, and so how many lanes fit in a register."""

from __future__ import annotations

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation, SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.dtypes import F32, I32, DType, dtype_of
from cinn_dialects.dialects.index import Facts


def lane_count(loop: loops.ForOp) -> int | None:
    """The lanes that `cinn-strip-vectors` chose for a loop."""
    lanes = loop.attributes.get("lanes")
    return lanes.value.data if isinstance(lanes, IntegerAttr) else None


def set_lane_count(loop: loops.ForOp, lanes: int) -> None:
    loop.attributes["lanes"] = IntegerAttr(lanes, i64)


class Varying:
    """The variables, values and inner buffers of a loop that are not the same in every lane."""

    def __init__(self, loop: loops.ForOp) -> None:
        self.loop = loop
        self.variables = {loop.variable.data}
        self.values: set[SSAValue] = set()
        self.buffers = set(loops.declarations(loop))
        self.obstacle: str | None = None
        self._scan(loop, masked=False)

    def uses_lane(self, op: Operation) -> bool:
        return any(not self.variables.isdisjoint(index.vars) for index in indices_in(op))

    def _scan(self, parent: Operation, masked: bool) -> None:
        for op in (op for region in parent.regions for op in region.ops):
            varies = self.uses_lane(op) or not self.values.isdisjoint(op.operands)
            varies |= not self.buffers.isdisjoint(loops.buffers_of(op))
            varies |= masked and isinstance(op, compute.CheckedOp)
            self._scan(op, masked or varies)
            if op.results and op.regions:
                varies |= any(compute.yielded(region) in self.values for region in op.regions)
            if varies:
                self.values.update(op.results)
                self.variables.update([op.variable.data] if isinstance(op, compute.LetOp) else ())
            self.obstacle = self.obstacle or self._obstacle(op, varies, masked)

    def _obstacle(self, op: Operation, varies: bool, masked: bool) -> str | None:
        if isinstance(op, loops.ForOp) and op.kind.data in ("vector", "parallel"):
            return f"it holds a {op.kind.data} loop"
        if isinstance(op, loops.ForOp | loops.BufferOp) and varies:
            return "an inner extent differs from lane to lane"
        if isinstance(op, loops.StoreOp | loops.UpdateOp) and self.buffers.isdisjoint(
            loops.buffers_of(op)
        ):
            used = {name for index in indices_in(op) for name in index.vars}
            if used & self.variables - {self.loop.variable.data}:
                return "two lanes may write one element"
            if isinstance(op, loops.StoreOp) and not self.uses_lane(op):
                return "all lanes write one element"
        return None

    def widest(self, facts: Facts) -> int:
        """The bytes of the widest type that needs a lane."""
        widths = [dtype_of(v).bytes for v in self.values if not is_narrowed(v.owner, facts)]
        stores = (op for op in self.loop.walk() if isinstance(op, loops.StoreOp | loops.UpdateOp))
        return max([1, *widths, *(dtype_of(part).bytes for op in stores for part in op.operands)])


def is_narrowed(op: object, facts: Facts) -> bool:
    """Whether an index is used only through casts that 32-bit lanes can give."""
    if not isinstance(op, compute.IndexOp):
        return False
    users = [use.operation for use in op.result.uses]
    return all(
        isinstance(u, compute.CastOp) and narrow_type(op, dtype_of(u.result), facts) for u in users
    )


def narrow_type(op: compute.IndexOp, wanted: DType, facts: Facts) -> DType | None:
    """A type in which to compute an index that is then cast. Integers wrap alike in any width."""
    linear = all(atom.kind in ("var", "mul") for atom, _ in op.expr.data.terms)
    if wanted.is_integer and wanted.bytes <= 4 and linear:
        return I32
    low, high = facts.interval(op.expr.data)
    return I32 if wanted is F32 and linear and I32.limits[0] < low <= high < I32.limits[1] else None
