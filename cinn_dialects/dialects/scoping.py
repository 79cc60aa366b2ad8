"""Which index variables, tensors and values an op may use, and making new names."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NoReturn

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.utils.exceptions import VerifyException

from cinn_dialects.dialects.attributes import indices_in
from cinn_dialects.dialects.dtypes import is_supported


class Namer:
    """Hands out names that differ from each other and from those already taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._suffixes: dict[str, int] = {}

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self.taken.add(name)
        return name


class Scoped:
    """An op that defines or uses names. The defaults say that it does neither."""

    def inner_variables(self) -> tuple[str, ...]:
        """The index variables that the op defines for its own regions."""
        return ()

    def later_variables(self) -> tuple[str, ...]:
        """The index variables that the op defines for the rest of its block."""
        return ()

    def declared_tensor(self) -> tuple[str, int, Attribute] | None:
        """The name, rank and element type of a tensor for the op and the rest of its block."""
        return None

    def used_tensors(self) -> Iterable[tuple[str, int, Attribute | None]]:
        """The name, rank and element type of each tensor that the op touches."""
        return ()


def variables_in(root: Operation) -> set[str]:
    """Every index variable that is defined or used in an op or inside it."""
    names: set[str] = set()
    for op in root.walk():
        if isinstance(op, Scoped):
            names.update(op.inner_variables(), op.later_variables())
            names.update(*(index.vars for index in indices_in(op)))
    return names


def invalid(op: Operation, message: str) -> NoReturn:
    """Fails verification, and remembers the op so that the report can point at it."""
    error = VerifyException(f"'{op.name}' {message}")
    error.op = op  # type: ignore[attr-defined]
    raise error


class ScopeVerifier:
    """Checks that each name and value is defined before its use, and that none hides another."""

    def __init__(self, sizes: Iterable[str]) -> None:
        self.variables = set(sizes)
        self.tensors: dict[str, tuple[int, Attribute]] = {}
        self.values: set[SSAValue] = set()

    def verify(self, block: Block) -> None:
        variables: list[str] = []
        tensors: list[str] = []
        for op in block.ops:
            if not self.values.issuperset(op.operands):
                invalid(op, "uses a value before its definition")
            for result in op.results:
                if not is_supported(result.type):
                    invalid(op, f"has the unsupported type {result.type}")
            scoped = op if isinstance(op, Scoped) else Scoped()
            self._define(op, scoped.inner_variables())
            for index in indices_in(op):
                for name in sorted(index.vars - self.variables):
                    invalid(op, f"uses the unknown index {name}")
            if declared := scoped.declared_tensor():
                if declared[0] in self.tensors:
                    invalid(op, f"defines the tensor {declared[0]} again")
                if not is_supported(declared[2]) or isinstance(declared[2], VectorType):
                    invalid(op, f"has the unsupported type {declared[2]}")
                self.tensors[declared[0]] = declared[1:]
                tensors.append(declared[0])
            for use in scoped.used_tensors():
                self._check_use(op, *use)
            for region in op.regions:
                for inner in region.blocks:
                    self.verify(inner)
            self.variables.difference_update(scoped.inner_variables())
            self._define(op, scoped.later_variables())
            variables += scoped.later_variables()
            self.values.update(op.results)
        self.variables.difference_update(variables)
        self.values.difference_update(result for op in block.ops for result in op.results)
        for name in tensors:
            del self.tensors[name]

    def _define(self, op: Operation, names: Iterable[str]) -> None:
        for name in names:
            if name in self.variables:
                invalid(op, f"defines the index {name} again")
            self.variables.add(name)

    def _check_use(self, op: Operation, name: str, rank: int, type: Attribute | None) -> None:
        if name not in self.tensors:
            invalid(op, f"uses the unknown tensor {name}")
        declared_rank, declared_type = self.tensors[name]
        if rank != declared_rank:
            invalid(op, f"gives {rank} subscripts to {name}, which has {declared_rank} axes")
        element = type.element_type if isinstance(type, VectorType) else type
        if element is not None and element != declared_type:
            invalid(op, f"uses {name} as {element}, but it holds {declared_type}")
