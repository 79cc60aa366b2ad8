"""`schedule` blocks, read and printed by the signatures of the methods of `Stage`."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any

from lark import Token

from cinn_dialects.dialects import compute
from cinn_dialects.dialects.attributes import location_attr
from cinn_dialects.dialects.schedule import PRIMITIVES, PrimitiveOp, SequenceOp
from cinn_dialects.errors import ParseError, ScheduleError, suggest
from cinn_dialects.lang.expr import counted
from cinn_dialects.locations import writing_at
from cinn_dialects.parser.names import quoted
from cinn_dialects.parser.syntax import Node, at, number_of
from cinn_dialects.passes.schedule.handles import Schedule, Stage

_DEEPEST_LIST = 8


@cache
def _signature(primitive: str) -> inspect.Signature:
    """What text may pass. The names that a primitive makes come from the assignment."""
    _, *parameters = inspect.signature(getattr(Stage, primitive)).parameters.values()
    return inspect.Signature([each for each in parameters if each.name != "names"])


def read_schedule(block: Node, func: compute.FuncOp, file: str) -> SequenceOp | None:
    """A block's primitives, each checked as it is applied. An empty block is no schedule."""
    name, *statements = block.children
    if not statements:
        return None
    schedule = Schedule(func)
    for statement in statements:
        targets: list[Token] = []
        if statement.data == "assignment":
            targets, statement = statement.children[0].children, statement.children[1]
        _apply(schedule, file, targets, *statement.children)
    sequence = SequenceOp(name.value)
    sequence.location = location_attr(at(file, name)) or sequence.location
    sequence.body.block.add_ops(schedule.ops)
    return sequence


def _apply(
    schedule: Schedule, file: str, targets: list[Token], stage: Token, primitive: Token, *given: Any
) -> None:
    if primitive not in PRIMITIVES:
        way_out = suggest(primitive, PRIMITIVES, "primitives")
        if primitive == "bind":
            way_out = "bind stands in the func, because it changes what the function means."
        raise ScheduleError(f"unknown primitive {primitive}", at(file, primitive), help=way_out)
    positional, keywords = _arguments(file, primitive, given)
    if targets:
        makes = PRIMITIVES[primitive].MAKES
        if len(targets) != makes:
            gives = counted(makes, "result") if makes else "no result"
            raise ScheduleError(
                f"{primitive} gives {gives}, but is assigned to {counted(len(targets), 'name')}",
                at(file, targets[0]),
                help="name each result, or drop the assignment."
                if makes
                else "drop the assignment.",
            )
        keywords["names"] = tuple(target.value for target in targets)
    with writing_at(at(file, targets[0] if targets else stage)):
        getattr(schedule[stage.value], primitive)(*positional, **keywords)


def _arguments(
    file: str, primitive: Token, given: Sequence[Any]
) -> tuple[list[Any], dict[str, Any]]:
    signature, usage = _signature(primitive.value), f"write {_usage(primitive.value)}."
    known = [name for name, p in signature.parameters.items() if p.kind is not p.VAR_POSITIONAL]
    positional: list[Any] = []
    keywords: dict[str, Any] = {}
    for argument in given:
        if isinstance(argument, Token) or argument.data != "keyword":
            if keywords:
                message = f"{primitive} has an argument without a name after one with a name"
                raise ScheduleError(message, at(file, primitive), help=usage)
            positional.append(_value(file, primitive, argument))
            continue
        name, value = argument.children
        if name not in known:
            close = suggest(name, known, "parameters")
            way_out = close if close.endswith("?") else usage
            raise ScheduleError(
                f"{primitive} has no parameter {name}", at(file, name), help=way_out
            )
        if name in keywords or name in known[: len(positional)]:
            raise ScheduleError(
                f"{primitive} is given its {name} twice", at(file, name), help=usage
            )
        keywords[name.value] = _value(file, primitive, value)
    try:
        bound = signature.bind_partial(*positional, **keywords).arguments
    except TypeError:
        most = counted(len(known), "argument")
        message = f"{primitive} takes at most {most}, not {len(given)}"
        raise ScheduleError(message, at(file, primitive), help=usage) from None
    for name in known:
        if name not in bound and signature.parameters[name].default is inspect.Parameter.empty:
            raise ScheduleError(f"{primitive} needs its {name}", at(file, primitive), help=usage)
    return positional, keywords


def _value(file: str, primitive: Token, value: Node | Token, depth: int = 0) -> Any:
    if isinstance(value, Token):
        if value.type == "NUMBER":
            return number_of(file, value)
        return None if value.type == "NONE" else value.value
    if value.data == "negative":
        return -number_of(file, value.children[0])
    if depth == _DEEPEST_LIST:
        raise ParseError(f"the lists given to {primitive} nest too deep", at(file, primitive))
    return [_value(file, primitive, item, depth + 1) for item in value.children]


def _usage(primitive: str) -> str:
    parts = []
    for name, parameter in _signature(primitive).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            parts.append(f"{name.removesuffix('s')}, ...")
        elif parameter.default is parameter.empty:
            parts.append(name)
        else:
            parts.append(f"{name}={_spelt(parameter.default)}")
    return f"{primitive}({', '.join(parts)})"


def _spelt(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spelt, value))}]"
    return quoted(value) if isinstance(value, str) else str(value)


def print_primitive(op: PrimitiveOp) -> str:
    """A primitive as a statement, without the arguments that have their defaults."""
    parts: list[str] = []
    parameters = _signature(op.primitive()).parameters.values()
    for place, (parameter, value) in enumerate(zip(parameters, op.arguments.data)):
        if parameter.kind is parameter.VAR_POSITIONAL and isinstance(value, tuple):
            parts += map(_spelt, value)
        elif value != parameter.default:
            one_stage = op.PARAMETERS.get(parameter.name) == "stages" and isinstance(value, tuple)
            text = _spelt(value[0] if one_stage and len(value) == 1 else value)  # type: ignore
            optional = place > 0 and parameter.default is not parameter.empty
            parts.append(f"{parameter.name}={text}" if optional else text)
    call = f"{quoted(op.stage.data)}.{op.primitive()}({', '.join(parts)})"
    return f"{', '.join(map(quoted, op.names.data))} = {call}" if op.names.data else call
