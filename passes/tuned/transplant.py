"""Gives a function, plan or graph what is recorded for its canonical twin, if it still applies."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import location_of
from cinn_dialects.dialects.fft import PlanOp
from cinn_dialects.dialects.mir import GraphOp
from cinn_dialects.dialects.schedule import PrimitiveOp, SequenceOp, sequence_of
from cinn_dialects.errors import CinnError, ScheduleError
from cinn_dialects.locations import writing_at
from cinn_dialects.parser.cinn import parse_cinn
from cinn_dialects.passes.choices import choosing
from cinn_dialects.passes.pipelines import run_passes
from cinn_dialects.passes.rewriting import erase, move_ops
from cinn_dialects.passes.schedule.apply import LoopTree
from cinn_dialects.passes.schedule.handles import Schedule
from cinn_dialects.passes.schedule.plan import Plan
from cinn_dialects.passes.tuned.canonical import Tunable, canonical_text, key_of
from cinn_dialects.target import host_cpu
from cinn_dialects.tuning_db import Snapshot


def replay(func: Tunable, snapshot: Snapshot) -> None:
    """Uses the latest winner that passes its check. The others are skipped, and stay recorded."""
    with suppress(CinnError):  # a function that has no text was never tuned
        source = canonical_text(func)
        key = key_of(source, loops.target_of(func), host_cpu())
        for record in snapshot.winners(key):
            with suppress(CinnError):
                return transplant(func, source, record.text, record.wishes)


def transplant(func: Tunable, source: str, text: str, wishes: Mapping[str, str]) -> None:
    """Raises, and leaves the function as it was, if the text does not apply."""
    if isinstance(func, PlanOp | GraphOp):
        return _graft(func, text, wishes)
    twin, *others = parse_cinn(source + text, "<record>").ops
    if not isinstance(twin, compute.FuncOp) or others not in ([], [sequence_of(twin)]):
        raise ScheduleError("a record must hold one schedule")
    written = sequence_of(twin)
    theirs, ours = Plan(twin.clone()), Schedule(func)
    with writing_at(location_of(func)):
        for op in written.primitives if written else ():
            stage, arguments = _translated(op, theirs, ours.plan)
            getattr(ours[stage], op.primitive())(*arguments)
            theirs.apply(op)
    assert func.parent is not None
    func.parent.insert_op_after(sequence := SequenceOp(func.sym_name.data), func)
    sequence.body.block.add_ops(ours.ops)
    try:
        LoopTree(func, verify=True)
    except CinnError:
        erase(sequence)
        raise


def _translated(op: PrimitiveOp, theirs: Plan, ours: Plan) -> tuple[str, list[Any]]:
    """A primitive's stage and arguments, with tensors matched by position and loops by level."""
    tensors = dict(zip(theirs.tensors, ours.tensors))
    given: tuple[Any, ...] = op.arguments.data
    if op.primitive() == "cache_read":
        readers, layout, along = given
        axes = {
            old.name: new.name
            for nest in [*map(theirs.nest, readers)] or theirs.consumers(op.stage.data)
            for old, new in zip(nest.roots, ours.nest(tensors[nest.name]).roots)
        }
        return tensors[op.stage.data], [
            [tensors[r] for r in readers],
            layout,
            axes.get(along, along),
        ]
    owner, arguments = theirs.nest(op.stage.data), list[Any]()
    for kind, value in zip(op.PARAMETERS.values(), given):
        if kind in ("stage", "tensor"):
            owner = theirs.nest(value) if kind == "stage" else owner
            arguments.append(tensors[value])
        elif kind == "axes":
            own = dict(zip(owner.axis_extents, ours.nest(tensors[owner.name]).axis_extents))
            arguments.append([own.get(each, each) for each in value])
        elif kind == "loops":
            arguments.append([owner.loops.index(owner.find(name)) for name in value])
        elif "loop" in kind and value is not None:
            arguments.append(owner.loops.index(owner.find(value)))
        else:
            arguments.append(value)
    return tensors[op.stage.data], arguments


def isolated(func: Tunable) -> Tunable:
    """A copy in a module of its own, with the functions that a graph may call."""
    module = func.get_toplevel_object()
    assert isinstance(module, ModuleOp)
    others = [op.clone() for op in module.ops if op is not func and isinstance(func, GraphOp)]
    ModuleOp([*others, copy := func.clone()], module.attributes)
    return copy


def decided(func: PlanOp | GraphOp) -> tuple[Any, str]:
    """A copy of a plan with its tree, or of a graph with its kernels, and those as text."""
    module = (copy := isolated(func)).get_toplevel_object()
    assert isinstance(module, ModuleOp)
    if isinstance(copy, GraphOp):
        run_passes(module, ["cinn-pick-kernels"])
        picks = (op.valid_kernels[0] for op in copy.instructs)
        return copy, "".join(f"{each.name} {each.place}\n" for each in picks)
    run_passes(module, ["cinn-fft-decide"])
    copy.verify()
    return copy, canonical_text(copy)


def _graft(func: PlanOp | GraphOp, text: str, wishes: Mapping[str, str]) -> None:
    """A tree or a set of kernels is known to be right if the rules can still arrive at it."""
    with choosing(wishes):
        copy, reached = decided(func)
    if reached != text:
        raise ScheduleError("the rules no longer offer what was recorded")
    if isinstance(func, GraphOp):
        for op, twin in zip(func.instructs, copy.instructs):
            op.kernels = twin.kernels
    else:
        erase(func.root)
        move_ops(copy.body.block, func.body.block)
