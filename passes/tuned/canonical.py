"""The text and the keys of a tuning task, which depend on structure and not on names."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import count
from typing import TypeGuard

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Block

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import AxesAttr, Axis, NameAttr, NamesAttr, map_indices
from cinn_dialects.dialects.fft import PlanOp
from cinn_dialects.dialects.index import Index, var
from cinn_dialects.dialects.mir import GraphOp
from cinn_dialects.dialects.schedule import sequence_of
from cinn_dialects.parser.printer import print_cinn
from cinn_dialects.passes.pipelines import VALID_PLACES
from cinn_dialects.target import Target

NAME = "task"
Tunable = compute.FuncOp | PlanOp | GraphOp
# The properties of a graph's ops that do not decide how quick a kernel is.
_NO_STRUCTURE = ("names", "tensor", "contents")


def is_open(op: object) -> TypeGuard[Tunable]:
    """Whether it is a function, a plan or a graph with no schedule, tree or kernels yet."""
    if isinstance(op, GraphOp):
        return not any(each.kernels for each in op.instructs)
    if isinstance(op, PlanOp):
        return not op.root.children and not op.root["radices"]
    return isinstance(op, compute.FuncOp) and sequence_of(op) is None


def size_names(func: Tunable) -> dict[str, str]:
    keeps = isinstance(func, PlanOp)
    return {name: name if keeps else f"N{n}" for n, name in enumerate(func.sizes.data)}


def tensor_names(func: compute.FuncOp) -> dict[str, str]:
    inputs = {op.tensor.data: f"X{n}" for n, op in enumerate(func.inputs)}
    return inputs | {op.tensor.data: f"T{n}" for n, op in enumerate(func.stages)}


def canonical_text(func: Tunable) -> str:
    if isinstance(func, GraphOp):
        return _outline(func)
    copy = func.clone()
    copy.sym_name = StringAttr(NAME)
    if isinstance(copy, PlanOp):
        return f"{copy!s}\n"
    sizes, tensors = size_names(copy), tensor_names(copy)
    buffers: dict[StringAttr, StringAttr] = {}
    copy.sizes = NamesAttr(tuple(sizes.values()))
    copy.outputs = NamesAttr(tuple(tensors[name] for name in copy.outputs.data))
    for op in copy.walk():
        if isinstance(op, compute.InputOp | compute.StageOp | compute.ReadOp):
            op.tensor = NameAttr(tensors[op.tensor.data])
        if isinstance(op, compute.StageOp) and op.buffer:
            op.buffer = buffers.setdefault(op.buffer, StringAttr(f"b{len(buffers)}"))
    _rename_variables(copy.body.block, {old: var(new) for old, new in sizes.items()}, _numbering())
    return print_cinn(ModuleOp([copy]))


def _outline(graph: GraphOp) -> str:
    numbers = {value: n for n, value in enumerate(v for op in graph.body.ops for v in op.results)}
    lines = [str(graph.attributes.get(VALID_PLACES))]
    for op in graph.body.ops:
        settings = [
            str(v) for name, v in sorted(op.properties.items()) if name not in _NO_STRUCTURE
        ]
        operands = [numbers[value] for value in op.operands]
        lines.append(f"{op.name} {settings} {operands} {[*map(str, op.result_types)]}")
    return "\n".join(lines)


def _numbering() -> Callable[[str], str]:
    counters: dict[str, count[int]] = defaultdict(count)
    return lambda prefix: f"{prefix}{next(counters[prefix])}"


def _rename_variables(
    block: Block, known: Mapping[str, Index], fresh: Callable[[str], str]
) -> None:
    """Each is named where it is bound, because two reductions may use one name."""
    known = dict(known)
    for op in block.ops:
        inner, names = known, []
        if isinstance(op, compute.StageOp | compute.ReduceOp):
            is_stage = isinstance(op, compute.StageOp)
            fresh = _numbering() if is_stage else fresh
            names = [fresh("i" if is_stage else "k") for _ in op.axes.data]
            inner = known | dict(zip(op.inner_variables(), map(var, names)))
            op.axes = AxesAttr(tuple(map(Axis, names, op.axes.indices())))
        elif isinstance(op, compute.LetOp):
            known[op.variable.data] = var(name := fresh("d"))
            op.variable = NameAttr(name)
        map_indices(op, lambda index, values=inner: index.substitute(values))  # type: ignore[misc]
        for each in (each for region in op.regions for each in region.blocks):
            _rename_variables(each, inner, fresh)


def key_of(text: str, target: Target, cpu: str) -> str:
    return hashlib.sha256(repr((text, target, cpu)).encode()).hexdigest()[:32]


def family_of(text: str, target: Target, cpu: str) -> str:
    """The key with every number and size left out."""
    return key_of(re.sub(r"\b(N?\d+)\b", "_", text), target, cpu)
