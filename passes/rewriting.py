"""How our passes drive their patterns: one sweep, with source locations and clean errors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from cinn_dialects.dialects.attributes import location_of, map_indices
from cinn_dialects.dialects.index import Index
from cinn_dialects.errors import located

_OpT = TypeVar("_OpT", bound=Operation)


class Pattern(RewritePattern, Generic[_OpT]):
    """An xDSL pattern for one type of op."""

    matches: ClassVar[type[Operation] | tuple[type[Operation], ...]]

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        if isinstance(op, self.matches):
            self.rewrite(op, rewriter)  # type: ignore[arg-type]

    @abstractmethod
    def rewrite(self, op: _OpT, rewriter: PatternRewriter) -> None: ...


def sweep(root: Operation, pattern: RewritePattern, inner_first: bool = False) -> None:
    """Tries a pattern once on each op. New ops take the location of the op that was matched.

    xDSL's walker would drop the locations, and attach the whole module to a user's error.
    """
    wanted = pattern.matches if isinstance(pattern, Pattern) else Operation
    for op in [op for op in root.walk(region_first=inner_first) if isinstance(op, wanted)]:
        if op.get_toplevel_object() is not root.get_toplevel_object() or op.parent is None:
            continue

        def stamp(new: Operation, source: Operation = op) -> None:
            if isinstance(new.location, UnknownLoc):
                new.location = source.location

        rewriter = PatternRewriter(op)
        rewriter.operation_insertion_handler.append(stamp)
        with located(location_of(op)):
            pattern.match_and_rewrite(op, rewriter)


@dataclass(frozen=True)
class PatternPass(ModulePass):
    """A pass that sweeps its patterns over the module, one after another."""

    INNER_FIRST: ClassVar[bool] = False

    @abstractmethod
    def patterns(self) -> list[RewritePattern]: ...

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for pattern in self.patterns():
            sweep(op, pattern, self.INNER_FIRST)


def substitute(root: Operation | Block, values: Mapping[str, Index]) -> None:
    """Replaces index variables in some ops and in all the ops inside them."""
    for op in root.walk():
        map_indices(op, lambda index: index.substitute(values))


def copy_ops(source: Block, target: Block) -> None:
    """Adds copies of a block's ops to the end of another."""
    copies: dict[SSAValue, SSAValue] = {}
    for op in list(source.ops):
        target.add_op(op.clone(copies))


def move_ops(source: Block, target: Block | Operation) -> None:
    """Moves a block's ops to the end of another block, or to just before an op."""
    for op in list(source.ops):
        op.detach()
        if isinstance(target, Block):
            target.add_op(op)
        else:
            assert target.parent is not None
            target.parent.insert_op_before(op, target)


def erase(op: Operation) -> None:
    op.detach()
    op.erase(safe_erase=False)
