"""The passes that apply the tuning database. Without winners they import and do nothing."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from cinn_dialects.tuning_db import Snapshot


@dataclass(frozen=True)
class ApplyTuningPass(ModulePass):
    """Gives each function without a schedule the one that `cinn tune` found, once it is proved."""

    name = "cinn-apply-tuning"
    MATCHES: ClassVar[str] = "compute.func"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not (snapshot := Snapshot.current()).revision:
            return
        from cinn_dialects.passes.tuned.canonical import is_open
        from cinn_dialects.passes.tuned.transplant import replay

        for func in [each for each in op.ops if each.name == self.MATCHES]:
            if is_open(func):
                replay(func, snapshot)


@dataclass(frozen=True)
class ApplyPlanTuningPass(ApplyTuningPass):
    """Gives each undecided plan the tree that `cinn tune` found, once it is verified."""

    name = "cinn-fft-apply-tuning"
    MATCHES: ClassVar[str] = "fft.plan"


@dataclass(frozen=True)
class ApplyGraphTuningPass(ApplyTuningPass):
    """Gives a graph's instructs the kernels that `cinn tune` found, if they are still on offer."""

    name = "cinn-graph-apply-tuning"
    MATCHES: ClassVar[str] = "mir.graph"
