"""Computes each quotient and remainder in an index once, in the outermost loop that can.

A fused loop brings them into every subscript. The C compiler moves no division out of a loop,
because it might trap, and it is slow to compile so many.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.ir import Block, Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import IndicesAttr, map_indices
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import ZERO, Atom, Index, var
from cinn_dialects.dialects.scoping import Namer, variables_in
from cinn_dialects.passes.rewriting import Pattern, PatternPass

_NAMES = {"div": "quotient", "mod": "remainder"}


def _is_division(atom: Atom) -> bool:
    """By a power of two it is only a shift or a mask."""
    divisor = atom.args[1].value if atom.kind in ("div", "mod") else 1
    return divisor is None or divisor & (divisor - 1) != 0


def _divisions(index: Index) -> int:
    return sum(_is_division(a) + sum(map(_divisions, a.args)) for a, _ in index.terms)


class _Naming:
    def __init__(self, func: loops.FuncOp) -> None:
        self.namer = Namer(variables_in(func) | set(func.sizes.data))
        self.buffers = loops.declarations(func)
        # The ops around the one in hand, outermost first, and how deep each variable is defined.
        self.path: list[Operation] = []
        self.depths: dict[str, int] = {}
        self.names: list[dict[Atom, Index]] = []

    def block(self, block: Block) -> None:
        self.names.append({})
        for op in list(block.ops):
            self.path.append(op)
            if isinstance(op, loops.AccessOp):
                self._flatten(op)
            if not isinstance(op, loops.BufferOp | compute.RefuseOp):
                map_indices(op, self._named)
            if isinstance(op, compute.LetOp | loops.ForOp):
                self.depths[op.variable.data] = len(self.path) - isinstance(op, compute.LetOp)
            for region in op.regions:
                self.block(region.block)
            self.path.pop()
        self.names.pop()

    def _flatten(self, op: loops.AccessOp) -> None:
        """X[f // n, f % n] needs no division at all."""
        subscripts = op.subscripts.data
        if divisions := sum(map(_divisions, subscripts)):
            offset = self.buffers[op.buffer.data].offset(subscripts)
            if _divisions(offset) < divisions:
                op.subscripts = IndicesAttr((*[ZERO] * (len(subscripts) - 1), offset))

    def _named(self, index: Index) -> Index:
        return index.map_atoms(self._name) if "div(" in index.key or "mod(" in index.key else index

    def _name(self, atom: Atom) -> Index | None:
        if not atom.args:
            return None
        value = atom.rebuilt(map(self._named, atom.args))
        if not _is_division(atom):
            return value
        depth = max(self.depths.get(name, 0) for name in atom.vars)
        if atom not in self.names[depth]:
            build, name = Builder(self.path[depth]), self.namer.fresh(_NAMES[atom.kind])
            build.let(name, build.index(value))
            self.names[depth][atom] = var(name)
        return self.names[depth][atom]


class NameQuotients(Pattern[loops.FuncOp]):
    matches = loops.FuncOp

    def rewrite(self, op: loops.FuncOp, rewriter: PatternRewriter) -> None:
        _Naming(op).block(op.body.block)


@dataclass(frozen=True)
class NameQuotientsPass(PatternPass):
    """Computes each quotient and remainder in an index once, as far out as it can."""

    name = "cinn-name-quotients"

    def patterns(self) -> list[RewritePattern]:
        return [NameQuotients()]
