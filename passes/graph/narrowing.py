"""Narrows the products of a kernel, and gives them to the dot-product instructions."""

from __future__ import annotations

from xdsl.ir import Operation

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.builder import Builder
from cinn_dialects.dialects.dtypes import F32, dtype_of
from cinn_dialects.dialects.operations import operation_of
from cinn_dialects.dialects.scoping import Namer
from cinn_dialects.passes.dots import rounded_product
from cinn_dialects.passes.graph.relayout import split_axes, split_operands
from cinn_dialects.passes.rewriting import erase
from cinn_dialects.passes.schedule.formula import own_reduction
from cinn_dialects.passes.schedule.tensorize import matches_in, products_in, tensorize
from cinn_dialects.target import Target


def float_products(func: compute.FuncOp) -> list[Operation]:
    """The terms of its f32 sums that are a product of two elements, neither from a table."""
    tables = {stage.tensor for stage in func.stages if not stage.reads}
    sums = (op for op in map(own_reduction, func.stages) if op and op.kind.data == "sum")
    terms = (compute.yielded(op.body) for op in sums if dtype_of(op.result) is F32)
    return [
        op
        for op in (term.owner for term in terms)
        if isinstance(op, Operation) and operation_of(op) == "mul"
        if all(
            isinstance(f.owner, compute.ReadOp) and f.owner.tensor not in tables
            for f in op.operands
        )
    ]


def round_products(func: compute.FuncOp) -> None:
    for op in float_products(func):
        op.results[0].replace_all_uses_with(rounded_product(Builder(op), *op.operands))
        erase(op)


def use_dots(func: compute.FuncOp, target: Target) -> None:
    """As the `tensorize` primitive does, but early enough for a weight's words to be hoisted."""
    if not any(products_in(stage, target.dots) for stage in func.stages):
        return
    split_axes(func, target.vector_bytes // 4)
    split_operands(func)
    namer = Namer(func.tensors)
    for stage in func.stages:
        for match in matches_in(stage, target.dots)[:1]:
            names = [namer.fresh(f"{read.tensor.data}_words") for read in match.reads]
            for words in tensorize(match, names):
                Builder(stage).insert(words)
