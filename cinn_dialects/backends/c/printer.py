"""Prints a fully lowered `loops.func` as one C file that needs only `stdint.h`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from xdsl.dialects import arith
from xdsl.ir import Block, Operation, SSAValue

from cinn_dialects.backends.c.expressions import Code, Expressions, unprintable
from cinn_dialects.backends.c.helpers import scalar_type
from cinn_dialects.backends.c.names import Identifiers, identifier
from cinn_dialects.backends.signature import MISALIGNED, Signature, callees_of, weight_offsets
from cinn_dialects.dialects import compute, loops
from cinn_dialects.dialects.dtypes import BOOL, dtype_of, lanes_of
from cinn_dialects.dialects.index import product

# A value that is used once is written where it is used, unless its text is longer than this.
_LONGEST_INLINED = 90


def symbol_of(name: str) -> str:
    return f"cinn_{identifier(name)}_kernel"


def print_c(func: loops.FuncOp, linkage: str = "") -> str:
    """`linkage` stands before the function, and before those that it calls."""
    return _Printer(func).file(linkage)


def joined(files: Iterable[str]) -> str:
    """Each function's text starts with the helpers that it needs, and C allows each only once."""
    parts = dict.fromkeys(part for file in files for part in file.rstrip("\n").split("\n\n"))
    return "\n".join(f"{part}\n" for part in parts)


def _header(signature: Signature, names: Identifiers) -> str:
    parameters = ["const void *weights", "void (*tick)(void)"] if signature.is_model else []
    parameters += [
        f"{const}{scalar_type(each.dtype)} *restrict {names.of('tensor', each.name)}"
        for const, group in (("const ", signature.inputs), ("", signature.outputs))
        for each in group
    ]
    parameters += [f"int64_t {names.of('variable', size)}" for size in signature.sizes]
    parameters += ["void *workspace", "int threads"]
    return f"int {symbol_of(signature.name)}({', '.join(parameters)})"


class _Printer:
    def __init__(self, func: loops.FuncOp) -> None:
        self.func = func
        self.code = Expressions(func)
        self.callees = callees_of(func)
        self.weights = weight_offsets(func)[0]
        self.lines: list[str] = []
        self.depth = 0
        self.values: dict[SSAValue, Code] = {}
        # Values that have not been written yet. A statement may change what they read.
        self.waiting: dict[SSAValue, None] = {}

    def file(self, linkage: str) -> str:
        names, signature = self.code.names, self.code.signature
        self.lines += [
            f"{linkage}{_header(callee, Identifiers())};" for callee in self.callees.values()
        ]
        with self.braces(linkage + _header(signature, names)):
            self.line("int status = 0;")
            self.line("(void)workspace, (void)threads;")
            for each in (each for each in signature.inputs if each.dtype.bytes > 1):
                address = f"(uintptr_t){names.of('tensor', each.name)}"
                self.line(f"if ({address} % {each.dtype.bytes}) return {MISALIGNED};")
            if signature.is_model:
                self.line("(void)weights;")
                self.line("if (tick) tick();")
            self.block(self.func.body.block)
            self.line("return status;")
        parts = [
            "#include <stdint.h>",
            *self.code.helpers.definitions.values(),
            "\n".join(self.lines),
        ]
        return "\n\n".join(parts) + "\n"

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    @contextmanager
    def braces(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}")

    def block(self, block: Block, result: Code | None = None) -> None:
        for op in block.ops:
            operands = [self.values[operand] for operand in op.operands]
            for operand in op.operands:
                self.waiting.pop(operand, None)
            if op.results and not op.regions:
                self.define(op, self.code.expression(op, operands))
                continue
            for value in self.waiting:
                self.name(value)
            self.waiting.clear()
            if isinstance(op, compute.YieldOp) and result:
                lanes = lanes_of(op.values[0])
                is_mask = lanes and dtype_of(op.values[0]) is BOOL
                text = (
                    self.code.mask(operands[0], result.dtype, lanes)
                    if is_mask
                    else operands[0].text
                )
                self.line(f"{result.text} = {_bare(text)};")
            else:
                self.statement(op, operands)
        self.waiting.clear()

    def define(self, op: Operation, code: Code) -> None:
        self.values[result := op.results[0]] = code
        if isinstance(op, arith.ConstantOp):
            return
        user = result.get_user_of_unique_use()
        local = (
            user is not None and user.parent is op.parent and not isinstance(op, compute.CheckedOp)
        )
        if local and len(code.text) <= _LONGEST_INLINED:
            self.waiting[result] = None
        else:
            self.name(result)

    def name(self, value: SSAValue) -> None:
        (text, dtype), name = self.values[value], self.code.names.temporary()
        self.line(f"const {self.code.helpers.type(dtype, lanes_of(value))} {name} = {_bare(text)};")
        self.values[value] = Code(name, dtype)

    def statement(self, op: Operation, operands: list[Code]) -> None:
        code = self.code
        if isinstance(op, loops.ForOp):
            self.loop(op)
        elif isinstance(op, compute.IfOp):
            self.branch(op, operands[0].text)
        elif isinstance(op, loops.StoreOp | loops.ScatterOp):
            self.store(op, code.in_memory(operands[0], op.value), operands[1:])
        elif isinstance(op, loops.BufferOp):
            self.buffer(op)
        elif isinstance(op, compute.LetOp):
            self.line(
                f"const int64_t {code.indices.name(op.variable.data)} = {_bare(operands[0].text)};"
            )
        elif isinstance(op, compute.RefuseOp):
            self.line(
                f"if {code.condition(op.condition.data)} return {code.signature.status_of(op)};"
            )
        elif isinstance(op, loops.PrefetchOp):
            level = ", 0, 2" * ("second_cache" in op.attributes)
            self.line(f"__builtin_prefetch({code.address(op)}{level});")
        elif isinstance(op, loops.ThreadsOp):
            self.threads(op)
        elif isinstance(op, loops.CallOp):
            self.call(op)
        elif isinstance(op, loops.CallAtOp):
            starts = zip(loops.buffers_of(op), map(code.indices.operand, op.offsets.data))
            arguments = [f"{code.names.of('tensor', name)} + {start}" for name, start in starts]
            arguments += map(code.indices.index, op.sizes.data)
            self.line(f"{symbol_of(op.callee.data)}({', '.join(arguments)}, 0, 1);")
        elif isinstance(op, loops.BarrierOp):
            self.line("#pragma omp barrier")
        else:
            raise unprintable(op)

    def call(self, op: loops.CallOp) -> None:
        names, callee = self.code.names, self.callees[op.callee.data]
        arguments = [names.of("tensor", name) for name in (*op.inputs.data, *op.outputs.data)]
        arguments += [names.of("variable", size) for size in callee.sizes]
        arguments += [names.of("tensor", op.scratch.data) if op.scratch else "0"]
        # The arena has room for the threads that it was planned for.
        planned = loops.target_of(op).threads
        arguments += [f"threads < {planned} ? threads : {planned}"]
        call = f"{symbol_of(callee.name)}({', '.join(arguments)})"
        before = self.code.signature.statuses_before(callee)
        self.line(
            f"if ((status = {call})) return {before} + status;" if callee.failures else f"{call};"
        )
        self.line("if (tick) tick();")

    def store(self, op: loops.StoreOp | loops.ScatterOp, value: str, operands: list[Code]) -> None:
        lanes, place = lanes_of(op.value), self.code.element(op)
        if operands:
            return self.line(f"{self.code.masked_access(op, op.value, operands, value)};")
        if lanes:
            place = f"*({self.code.helpers.type(dtype_of(op.value), lanes)} *)&{place}"
        self.line(f"{place} = {_bare(value)};")

    def buffer(self, op: loops.BufferOp) -> None:
        self.code.buffers[op.buffer.data] = op
        name, element = self.code.names.of("tensor", op.buffer.data), scalar_type(op.dtype)
        if op.space.data == "register":
            count, value = max(product(op.shape).const, 1), " = {0}" if op.zeroed else ""
            self.line(f"{element} {name}[{count}] __attribute__((aligned(64))){value};")
        elif op in self.weights:
            start = f"(const char *)weights + {self.weights[op]}"
            self.line(f"const {element} *const {name} = (const {element} *)({start});")
        elif op.space.data in ("shared", "thread"):
            if op.placement is None:
                raise unprintable(op)
            base = "(char *)workspace" if op.space.data == "shared" else "own_workspace"
            offset = self.code.indices.operand(op.placement.data[0])
            self.line(f"{element} *const {name} = ({element} *)({base} + {offset});")

    def threads(self, op: loops.ThreadsOp) -> None:
        spell = self.code.indices
        worth = f" if{self.code.condition(op.worth.data)}" if op.worth else ""
        # Private copies let the compiler keep the pointers and sizes in registers.
        tensors = {n for each in op.walk() for n in loops.buffers_of(each)} - set(
            loops.declarations(op)
        )
        copied = [
            self.code.names.of("tensor", n)
            for n in sorted(tensors)
            if self.code.buffers[n].space.data != "register"
        ]
        private = f" firstprivate({', '.join(copied)})" if copied else ""
        self.line(f"#pragma omp parallel num_threads(threads){worth}{private}")
        with self.braces(""):
            if any(each.space.data == "thread" for each in loops.declarations(op).values()):
                common, own = map(spell.operand, self.code.signature.workspace)
                start = f"{common} + {self.code.helpers.thread_number()} * (int64_t){own}"
                self.line(f"char *const own_workspace = (char *)workspace + {start};")
            self.block(op.body.block)

    def loop(self, op: loops.ForOp) -> None:
        spell, kind = self.code.indices, op.kind.data
        name, start, stop = (
            spell.name(op.variable.data),
            spell.index(op.start.data),
            spell.index(op.stop.data),
        )
        if kind == "parallel":
            sharing = "dynamic" if "uneven" in op.attributes else "static"
            self.line(f"#pragma omp for schedule({sharing}) nowait")
        elif kind == "unroll":
            self.line(f"#pragma GCC unroll {min(op.extent.value or 8, 64)}")
        with self.braces(f"for (int64_t {name} = {start}; {name} < {stop}; ++{name})"):
            self.block(op.body.block)

    def branch(self, op: compute.IfOp, condition: str) -> None:
        result = None
        for value in op.results:
            result = self.values[value] = Code(
                self.code.names.temporary(), self.code.type_for(value)
            )
            self.line(f"{self.code.helpers.type(result.dtype, lanes_of(value))} {result.text};")
        with self.braces(f"if ({_bare(condition)})"):
            self.block(op.then.block, result)
        if op.otherwise.block.ops:
            self.lines.pop()
            with self.braces("} else"):
                self.block(op.otherwise.block, result)


def _bare(text: str) -> str:
    """An expression without the parentheses that enclose all of it."""
    depth = 0
    for at, character in enumerate(text):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return text[1:-1] if 0 < at == len(text) - 1 else text
    return text
