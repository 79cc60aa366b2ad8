"""The pieces of C from which a bundle's header, its checks and its example are made."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from cinn_dialects.backends.c.expressions import Expressions
from cinn_dialects.backends.c.helpers import literal, scalar_type
from cinn_dialects.backends.signature import Parameter
from cinn_dialects.dialects import loops
from cinn_dialects.dialects.index import Atom, Index, Spelling, product
from cinn_dialects.runtime.arguments import MAX_ELEMENTS


def c_string(text: str) -> str:
    """Octal escapes have a fixed length, so what follows cannot join them. `??` is a trigraph."""
    special = re.compile(rb'[^ -~]|["?\\]')
    escaped = special.sub(lambda match: b"\\%03o" % match[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


def in_comment(text: str) -> str:
    """On one line, and with nothing that ends a comment or starts one."""
    printable = "".join(each if each.isprintable() else " " for each in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable)


class _Magnitudes(Spelling):
    """Bounds on expressions of sizes that are not negative, in doubles, which do not overflow."""

    def __init__(self, exact: Spelling) -> None:
        self._exact = exact

    def name(self, name: str) -> str:
        return f"(1.0 + {self._exact.name(name)})"

    def divide(self, atom: Atom) -> str:
        return self.operand(atom.args[atom.kind == "mod"])

    def extreme(self, atom: Atom) -> str:
        pair = f"__builtin_f{atom.kind}({{}}, {{}})".format
        return reduce(pair, map(self.index, atom.args))

    def index(self, index: Index) -> str:
        return super().index(Index(tuple((a, abs(c)) for a, c in index.terms), abs(index.const)))


@dataclass(frozen=True)
class Contract:
    """What a caller must know beyond an entry point's signature."""

    notes: Sequence[str] = ()
    # Inputs that the bundle gives itself.
    fixed: Mapping[str, np.ndarray] = field(default_factory=dict)
    # What must be at least 0, of the sizes.
    assumed: Sequence[Index] = ()
    # The sizes with which the example runs.
    usual: Mapping[str, int] = field(default_factory=dict)


class Interface:
    def __init__(self, entry: loops.FuncOp, contract: Contract, has_weights: bool) -> None:
        self.code, self.contract, self.has_weights = Expressions(entry), contract, has_weights
        self.signature = signature = self.code.signature
        self.inputs = [each for each in signature.inputs if each.name not in contract.fixed]
        self.tensors = [*self.inputs, *signature.outputs]
        self.sizes = [self.code.names.of("variable", name) for name in signature.sizes]

    def _name(self, tensor: Parameter) -> str:
        return self.code.names.of("tensor", tensor.name)

    def _pointer(self, tensor: Parameter) -> str:
        const = "const " * (tensor not in self.signature.outputs)
        return f"{const}{scalar_type(tensor.dtype)} *{self._name(tensor)}"

    def _parameters(self, tensors: Iterable[Parameter], has_weights: bool) -> str:
        parts = [*["const void *weights"] * has_weights, *map(self._pointer, tensors)]
        parts += [*(f"int64_t {size}" for size in self.sizes), "void *workspace", "int threads"]
        return ", ".join(parts)

    def _described(self, tensor: Parameter) -> str:
        role = "out" if tensor in self.signature.outputs else "in "
        name, form = self._name(tensor), str(tensor).removeprefix(f"{tensor.name}: ")
        original = f", which the source calls {tensor.name}" * (name != tensor.name)
        return f" *   {role} {name}: {in_comment(form + original)}"

    def _valid_sizes(self) -> str:
        spell = self.code.indices
        bound = _Magnitudes(spell).operand
        shared, own = map(bound, self.signature.workspace)
        amounts = [f"{shared} + {own} * (double)threads", *self.sizes]
        amounts += (bound(product(each.shape)) for each in self.tensors)
        conditions = [f"{size} >= 0" for size in self.sizes]
        conditions += (f"{amount} < {MAX_ELEMENTS}" for amount in dict.fromkeys(amounts))
        return " &&\n         ".join([*conditions, *map(spell.inequality, self.contract.assumed)])

    def _constants(self) -> Iterable[str]:
        for each in (each for each in self.signature.inputs if each not in self.inputs):
            numbers = self.contract.fixed[each.name].ravel().tolist()
            values = ", ".join(literal(number, each.dtype) for number in numbers)
            yield f"  static const {scalar_type(each.dtype)} {self._name(each)}[] = {{{values}}};\n"

    def fields(self) -> dict[str, str]:
        """For the templates."""
        signature, spell, sizes = self.signature, self.code.indices, self.sizes
        everything = [*signature.inputs, *signature.outputs]
        passed = [*map(self._name, everything), *sizes, "workspace", "threads"]
        weights = "(const char *)weights + sizeof cinn_stamp" if self.has_weights else "0"
        shared, own = map(spell.operand, signature.workspace)
        data = [f"tensors[{n}].data" for n in range(len(self.tensors))]
        given = [f"sizes[{n}].value" for n in range(len(sizes))]
        shares = "Results that share a buffer are one output, which holds the last written."
        notes = [
            *self.contract.notes,
            *[shares] * (len(signature.results) > len(signature.outputs)),
        ]
        fields = {
            "notes": "".join(f" * {in_comment(note)}\n" for note in notes),
            "described": "\n".join(map(self._described, self.tensors)),
            "parameters": self._parameters(self.tensors, self.has_weights),
            "entry_parameters": self._parameters(everything, signature.is_model),
            "entry_arguments": ", ".join([*[weights] * signature.is_model, *passed]),
            "kernel_arguments": ", ".join([*["weights, 0"] * signature.is_model, *passed]),
            "constants": "".join(self._constants()),
            "size_parameters": "".join(f"int64_t {size}, " for size in sizes),
            "size_arguments": "".join(f"{size}, " for size in sizes),
            "valid_sizes": self._valid_sizes(),
            "workspace": f"{shared} + (int64_t){own} * threads",
            "counts": "".join(
                f"    case {n}: return {spell.index(product(each.shape))};\n"
                for n, each in enumerate(self.tensors)
            ),
            "failures": "".join(
                f"    case {n}: return {c_string(message)};\n"
                for n, message in enumerate(signature.failures, 1)
            ),
            "example_tensors": "".join(
                f"    {{{c_string(t.name)}, '{t.dtype.kind[0]}', {t.dtype.bytes}, 0, 0}},\n"
                for t in self.tensors
            ),
            "example_sizes": "".join(
                f"{{{c_string(name)}, {self.contract.usual[name]}}}, " for name in signature.sizes
            ),
            "input_count": str(len(self.inputs)),
            "given_sizes": "".join(f"{each}, " for each in given),
            "given": ", ".join([*["weights"] * self.has_weights, *data, *given]),
        }
        return fields | {
            "helpers": "".join(f"{e}\n\n" for e in self.code.helpers.definitions.values())
        }
