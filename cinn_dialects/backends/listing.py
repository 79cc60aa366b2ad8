"""Prints loop nests for people, in CINN's format: `func.body` and `cinn-opt -t loops`."""

from __future__ import annotations

import math

from xdsl.ir import Block, Operation, SSAValue

from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.attributes import NameAttr, indices_in
from cinn_dialects.dialects.conditions import negated
from cinn_dialects.dialects.dtypes import BOOL, F32, I32, I64, DType, Number, dtype_of, lanes_of
from cinn_dialects.dialects.index import Atom, Index, Spelling
from cinn_dialects.dialects.index.spelling import sides
from cinn_dialects.dialects.operations import constant_of, operation_of
from cinn_dialects.dialects.reductions import STEPS
from cinn_dialects.dialects.vectors import BroadcastOp

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "div": "/", "floordiv": "/", "mod": "%"},
    **{"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="},
    **{"and": "&", "or": "|", "xor": "^"},
}
# A value whose text is longer than this and that is used again gets a name.
_LONGEST_REPEATED = 200


class _Indices(Spelling):
    """Every operation in parentheses, sums nested to the right, and constants first."""

    def index(self, index: Index) -> str:
        terms = sorted(index.terms, key=lambda term: -abs(term[1]))
        parts = [self.atom(atom) if c == 1 else f"({c} * {self.atom(atom)})" for atom, c in terms]
        return _nested("({} + {})", [str(index.const)] * (index.const != 0 or not parts) + parts)

    def atom(self, atom: Atom) -> str:
        forms = {"mul": "({} * {})", "div": "({} / {})", "mod": "({} % {})"}
        form = forms.get(atom.kind, f"cinn_{atom.kind}({{}}, {{}})")
        return atom.name or _nested(form, [self.index(arg) for arg in atom.args])


def _nested(form: str, parts: list[str]) -> str:
    text = parts[-1]
    for part in reversed(parts[:-1]):
        text = form.format(part, text)
    return text


_INDICES = _Indices()


def _constant(number: Number, dtype: DType) -> str:
    if dtype.is_float and math.isfinite(number):
        return f"{number:#.9g}f" if dtype is F32 else f"{number:#.17g}"
    if dtype is BOOL or dtype.is_float or dtype is I32:
        return str(number).lower()
    return f"{number}ll" if dtype is I64 else f"({dtype.numpy}_t){number}"


class _Listing:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.texts: dict[SSAValue, str] = {}

    def block(self, block: Block, indent: str) -> None:
        count = len(self.lines)
        self.statements(block, indent)
        self.lines += [""] * (len(self.lines) == count)

    def statements(self, block: Block, indent: str) -> None:
        for op in block.ops:
            if op.results:
                self.texts[result := op.results[0]] = text = self.expression(op, indent)
                if len(text) > _LONGEST_REPEATED and result.has_more_than_one_use():
                    self.texts[result] = f"_{len(self.lines)}"
                    self.lines.append(f"{indent}let {self.texts[result]} = {text}")
            else:
                self.statement(op, indent)

    def braced(self, header: str, block: Block, indent: str) -> None:
        self.lines += [indent + header] * bool(header) + [indent + "{"]
        self.block(block, indent + "  ")
        self.lines.append(indent + "}")

    def statement(self, op: Operation, indent: str) -> None:
        operands = [self.texts[operand] for operand in op.operands]
        if isinstance(op, loops.ForOp):
            kind = op.kind.data
            kind = f"vectorize[{_INDICES.index(op.extent)}]" if kind == "vector" else kind
            bounds = _INDICES.indices((op.start.data, op.stop.data))
            self.braced(f"{kind} for ({op.variable.data}, {bounds})", op.body.block, indent)
        elif isinstance(op, loops.ThreadsOp):
            self.braced("threads", op.body.block, indent)
        elif isinstance(op, compute.IfOp):
            self.lines.append(f"{indent}if ({operands[0]}) {{")
            self.block(op.then.block, indent + "  ")
            if op.otherwise.block.ops:
                self.lines.append(indent + "} else {")
                self.block(op.otherwise.block, indent + "  ")
            self.lines.append(indent + "}")
        elif isinstance(op, loops.UpdateOp):
            state = [_element(name, op.subscripts.data) for name in op.buffers.data]
            step = STEPS.get(op.kind.data, op.kind.data)
            value = self.operation(step, [*state, *operands], dtype_of(op.term[0]))
            self.lines.append(f"{indent}{', '.join(state)} = {value}")
        elif isinstance(op, loops.StoreOp | loops.ScatterOp):
            extra = f" at ({', '.join(operands[1:])})" if operands[1:] else ""
            self.lines.append(f"{indent}{_accessed(op, op.value)} = {operands[0]}{extra}")
        elif isinstance(op, compute.LetOp):
            self.lines.append(f"{indent}let {op.variable.data} = {operands[0]}")
        elif isinstance(op, loops.AnyCallOp):
            outputs, inputs = (", ".join(names.data) for names in (op.outputs, op.inputs))
            self.lines.append(f"{indent}{outputs} = {op.callee.data}({inputs})")
        elif isinstance(op, loops.PrefetchOp):
            self.lines.append(f"{indent}prefetch({_element(op.buffer.data, op.subscripts.data)})")
        elif not isinstance(op, loops.BufferOp | compute.RefuseOp | compute.YieldOp):
            self.lines.append(f"{indent}{op.name.partition('.')[2]}({', '.join(operands)})")

    def expression(self, op: Operation, indent: str) -> str:
        result, operands = op.results[0], [self.texts[operand] for operand in op.operands]
        dtype, name = dtype_of(result), operation_of(op)
        if isinstance(op, BroadcastOp):
            return f"Broadcast({operands[0]},{lanes_of(result)})"
        if (number := constant_of(result)) is not None:
            return _constant(number, dtype)
        if isinstance(op, loops.LoadOp) and not operands:
            return _accessed(op, result)
        if isinstance(op, compute.IndexOp):
            return _INDICES.index(op.expr.data)
        if isinstance(op, compute.TestOp):
            tests = [sides(each) for each in op.condition.data]
            texts = [f"({_INDICES.index(a)} {sign} {_INDICES.index(b)})" for a, sign, b in tests]
            return _nested("({} and {})", texts or ["true"])
        if isinstance(op, compute.IfOp):
            for region in op.regions:
                self.statements(region.block, indent)
            ends = (self.texts[compute.yielded(region)] for region in op.regions)
            return f"select({operands[0]}, {', '.join(ends)})"
        if negated(result) is not None:
            return f"!{operands[0]}"
        if name in ("add", "mul") and constant_of(op.operands[1]) is not None:
            operands.reverse()
        if name is not None:
            return self.operation(dtype.numpy if name == "cast" else name, operands, dtype)
        place = (
            [_accessed(op, result)]
            if isinstance(op, loops.AccessOp)
            else map(_INDICES.index, indices_in(op))
        )
        return f"{op.name.partition('.')[2]}({', '.join([*operands, *place])})"

    def operation(self, name: str, operands: list[str], dtype: DType) -> str:
        if name in _INFIX:
            symbol = name if dtype is BOOL and name in ("and", "or") else _INFIX[name]
            return f"({operands[0]} {symbol} {operands[1]})"
        name = {"min": "cinn_min", "max": "cinn_max", "neg": "-"}.get(name, name)
        return f"{name}({', '.join(operands)})"


def _element(buffer: str, subscripts: tuple[Index, ...]) -> str:
    return f"{buffer}[{_INDICES.indices(subscripts)}]"


def _accessed(op: loops.AccessOp, value: SSAValue) -> str:
    subscripts = [_INDICES.index(each) for each in op.subscripts.data]
    if lanes_of(value) and subscripts:
        subscripts[-1] = f"Ramp({subscripts[-1]},1,{lanes_of(value)})"
    tensor = op.attributes.get("tensor")
    name = tensor if isinstance(tensor, NameAttr) else op.buffer
    return f"{name.data}[{', '.join(subscripts)}]"


def print_body(func: loops.FuncOp) -> str:
    listing = _Listing()
    listing.braced("", func.body.block, "")
    return "\n".join(listing.lines)


def print_function(func: loops.FuncOp) -> str:
    arguments = ", ".join(f"_{op.buffer.data}" for op in func.buffers("input", "output"))
    return f"function {func.sym_name.data} ({arguments})\n{print_body(func)}\n"
