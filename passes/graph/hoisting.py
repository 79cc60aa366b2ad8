"""Takes the stages that are known at build time, such as tables, out of a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from cinn_dialects.backends.numpy.printer import load_numpy, print_numpy
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import NamesAttr, indices_in
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.index import product
from cinn_dialects.passes.pipelines import PIPELINES, run_passes
from cinn_dialects.passes.rewriting import erase
from cinn_dialects.passes.schedule.auto.work import cost_of

# A stage with less arithmetic than this is as cheap to compute as to load.
_WORTH_HOISTING = 3

Evaluate = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


def evaluator(func: compute.FuncOp) -> Evaluate:
    """Runs a function of constant shapes with NumPy. It gives nothing if a check fails."""
    outputs = [func.tensors[name] for name in func.outputs.data]
    shapes = [[extent.const for extent in each.shape] for each in func.inputs]
    run_passes(module := ModuleOp([func]), PIPELINES["numpy"])
    entry = load_numpy(print_numpy(next(op for op in module.ops if isinstance(op, loops.FuncOp))))[
        "ENTRY"
    ]
    types = [([extent.const for extent in each.shape], each.dtype.numpy) for each in outputs]

    def evaluate(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        results = [np.empty(*type) for type in types]
        given = (np.asarray(each, order="C").reshape(shape) for each, shape in zip(arrays, shapes))
        return [] if entry(*given, *results) else results

    return evaluate


class Hoisted(NamedTuple):
    """The numbers of the inputs that a function keeps, and how to make those that it gains."""

    kept: list[int]
    sources: list[int]
    evaluate: Evaluate


def _shuffles(stage: compute.StageOp, func: compute.FuncOp) -> bool:
    """Whether it is a tensor's elements in an order that no strides give."""
    return any(
        not all(each.is_linear for each in read.subscripts.data)
        and product(func.tensors[read.tensor.data].shape) == product(stage.shape)
        for read in stage.reads
    )


def _worth_hoisting(func: compute.FuncOp, known: set[str]) -> list[compute.StageOp]:
    costly, sizes = set[str](), set(func.sizes.data)
    for stage in func.stages:
        name, reads = stage.tensor.data, {read.tensor.data for read in stage.reads}
        fixed = not any(sizes & index.vars for op in stage.walk() for index in indices_in(op))
        can_fail = any(isinstance(op, compute.CheckedOp) for op in stage.walk())
        if (
            reads <= known
            and fixed
            and not can_fail
            and not stage.buffer
            and name not in func.outputs.data
        ):
            known.add(name)
            if (
                reads & costly
                or cost_of(stage.body.ops) >= _WORTH_HOISTING
                or _shuffles(stage, func)
            ):
                costly.add(name)
    needed = {
        r.tensor.data
        for stage in func.stages
        if stage.tensor.data not in known
        for r in stage.reads
    }
    return [stage for stage in func.stages if stage.tensor.data in costly & needed]


def _prune(func: compute.FuncOp) -> list[int]:
    """Drops what the outputs do not need, and gives the numbers of the inputs that stay."""
    needed = set(func.outputs.data)
    for stage in reversed(func.stages):
        needed.update(read.tensor.data for read in stage.reads if stage.tensor.data in needed)
    kept = [number for number, op in enumerate(func.inputs) if op.tensor.data in needed]
    for op in (op for name, op in func.tensors.items() if name not in needed):
        erase(op)
    return kept


def hoist(func: compute.FuncOp, constant: Sequence[bool]) -> Hoisted:
    """`constant` says which inputs are known. Hoisted stages become the function's last inputs."""
    count = len(func.inputs)
    stages = _worth_hoisting(
        func, {op.tensor.data for op, known in zip(func.inputs, constant) if known}
    )
    if not stages:
        return Hoisted(list(range(count)), [], lambda _: [])
    early = func.clone()
    early.outputs, early.sizes = (
        NamesAttr(tuple(stage.tensor.data for stage in stages)),
        NamesAttr(()),
    )
    for op in [op for op in early.body.ops if isinstance(op, compute.RefuseOp)]:
        erase(op)
    sources, build = (
        _prune(early),
        Builder(next(op for op in func.body.ops if not isinstance(op, compute.InputOp))),
    )
    for stage in stages:
        build.insert(compute.InputOp(stage.tensor.data, stage.shape, stage.dtype))
    for stage in stages:
        erase(stage)
    kept, lowered = (
        [number for number in _prune(func) if number < count],
        cache(lambda: evaluator(early)),
    )
    return Hoisted(kept, sources, lambda arrays: lowered()(arrays))
