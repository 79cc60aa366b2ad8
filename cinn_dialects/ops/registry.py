"""The `operator` decorator, and finding an operator by name."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from importlib import import_module
from importlib.metadata import entry_points
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints, overload

from cinn_dialects.dialects.index import Index
from cinn_dialects.dialects.mir_attributes import Value, as_value, value_text
from cinn_dialects.errors import ArgumentError, NamingError, suggest
from cinn_dialects.lang.expr import counted

Formula = Callable[..., Any]
_FormulaT = TypeVar("_FormulaT", bound=Formula)
_OPERATORS: dict[str, Operator] = {}
# The name of the kernel that runs an operator's own formula.
DIRECT = "direct"


class Operator:
    """A formula whose positional parameters are tensors, and whose keywords are attributes."""

    def __init__(self, name: str, formula: Formula, is_view: bool) -> None:
        self.name = name
        self.formulas = {DIRECT: formula}
        # Those that do not magnify rounding, and so may multiply in a lower precision.
        self.stable = {DIRECT}
        self.is_view = is_view

    @property
    def is_foreign(self) -> bool:
        modules = (getattr(each, "func", each).__module__ for each in self.formulas.values())
        return any(not module.startswith(__package__) for module in modules)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.formulas[DIRECT])

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {n: p for n, p in self.signature.parameters.items() if p.kind is p.KEYWORD_ONLY}

    @cached_property
    def operand_counts(self) -> tuple[int, int | None]:
        """The fewest and the most operands."""
        parameters = [p for p in self.signature.parameters.values() if p.kind < p.KEYWORD_ONLY]
        required = sum(p.default is p.empty for p in parameters)
        return required, None if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(
            parameters
        )

    @cached_property
    def _hints(self) -> dict[str, Any]:
        return get_type_hints(self.formulas[DIRECT])

    def checked(self, operands: int, given: Mapping[str, Any]) -> dict[str, Value]:
        """The attributes in one form and order, without those that are at their default."""
        fewest, most = self.operand_counts
        if not fewest <= operands <= (operands if most is None else most):
            limit = "at least " if operands < fewest != most else "at most " * (fewest != most)
            wanted = counted(fewest if operands < fewest else most or 0, "tensor")
            raise ArgumentError(f"{self.name} takes {limit}{wanted}, not {operands}")
        for name in (name for name in given if name not in self.attributes):
            way_out = suggest(name, self.attributes, "attributes")
            raise ArgumentError(f"{self.name} has no attribute {name}", help=way_out)
        values = {}
        for name, parameter in self.attributes.items():
            if name not in given and parameter.default is parameter.empty:
                raise ArgumentError(f"{self.name} needs its attribute {name}")
            value = as_value(given.get(name, parameter.default))
            if not _fits(value, hint := self._hints.get(name, Any)):
                choices = get_args(hint) if get_origin(hint) is Literal else ()
                raise ArgumentError(
                    f"{name} of {self.name} cannot be {value_text(value)}",
                    help=suggest(str(value), map(str, choices), "choices")
                    if choices
                    else f"it is declared as {parameter}.",
                )
            default = parameter.default
            if default is parameter.empty or value_text(value) != value_text(as_value(default)):
                values[name] = value
        return values

    def with_defaults(self, attrs: Mapping[str, Value]) -> dict[str, Any]:
        return {name: attrs.get(name, each.default) for name, each in self.attributes.items()}


def _fits(value: Value, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin is not None:
        return isinstance(value, tuple) and all(_fits(item, arguments[0]) for item in value)
    # A number may stand for a flag, and a whole number for a float or a size.
    accepted = {bool: (bool, int), float: (float, int, bool), Index: (Index, int)}
    return hint is Any or type(value) in accepted.get(hint, (hint,))


@overload
def operator(formula: _FormulaT, /) -> _FormulaT: ...
@overload
def operator(
    *, name: str = "", aliases: Sequence[str] = (), view: bool = False
) -> Callable[[_FormulaT], _FormulaT]: ...
def operator(
    formula: Formula | None = None,
    /,
    *,
    name: str = "",
    aliases: Sequence[str] = (),
    view: bool = False,
) -> Any:
    """Registers a function from tensors to a tensor, or a tuple of them, as an operator.

    A `view` gives the elements of its one operand in their order, so it needs no kernel. The
    function is returned as it is, for other formulas to call.
    """

    def register(formula: Formula) -> Formula:
        made = Operator(name or formula.__name__, formula, view)
        if made.is_foreign:
            _load_library()
        for each in (made.name, *aliases):
            # A notebook cell or a plugin that runs again replaces its own operator.
            if (
                each in _OPERATORS
                and _OPERATORS[each].formulas[DIRECT].__module__ != formula.__module__
            ):
                raise NamingError(
                    f"the operator {each} exists already", help="give it another name."
                )
            _OPERATORS[each] = made
        return formula

    return register(formula) if formula else register


class UnsuitableError(ArgumentError):
    """What a kernel's formula raises for operands or attributes that it is not meant for."""

    def __init__(self) -> None:
        super().__init__("this kernel is not for such operands and attributes")


def kernel(op_type: str, name: str, stable: bool = False) -> Callable[[_FormulaT], _FormulaT]:
    """Registers another formula for an operator, which is picked where it is estimated faster.

    Only a `stable` one, which hardly magnifies rounding, is run in bf16.
    """

    def register(formula: _FormulaT) -> _FormulaT:
        owner = _OPERATORS.get(op_type) or find(op_type)
        owner.formulas[name] = formula
        owner.stable.update([name] * stable)
        return formula

    return register


@cache
def _load_library() -> None:
    for module in pkgutil.iter_modules(import_module(f"{__package__}.library").__path__):
        import_module(f"{__package__}.library.{module.name}")


def operators() -> Mapping[str, Operator]:
    """Ours, and those of the modules that installed plugins list as `cinn_dialects.operators`."""
    _load_library()
    for entry in entry_points(group="cinn_dialects.operators"):
        entry.load()
    return _OPERATORS


def find(name: str) -> Operator:
    _load_library()
    if name not in _OPERATORS and name not in operators():
        raise NamingError(
            f"unknown operator {name}", help=suggest(str(name), _OPERATORS, "operators")
        )
    return _OPERATORS[name]
