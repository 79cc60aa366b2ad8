"""Registers the pass. Every run of `cinn-opt` and `xdsl-opt` imports this, so it stays light."""

from xdsl.passes import ModulePass
from xdsl.universe import Universe


def _loop_order() -> type[ModulePass]:
    from cinn_loop_order.interchange import LoopOrderPass

    return LoopOrderPass


UNIVERSE = Universe(all_passes={"loop-order": _loop_order})
