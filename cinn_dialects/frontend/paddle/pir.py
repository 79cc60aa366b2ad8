"""Reads the JSON format of Paddle 3."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.paddle.model import Declared, Model, Operand, Operation, garbled
from cinn_dialects.reading import decode

_ELEMENTS = {
    "0.t_bool": "bool",
    "0.t_ui8": "uint8",
    "0.t_bf16": "bfloat16",
    **{f"0.t_i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"0.t_f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"0.t_c{bits}": f"complex{bits}" for bits in (64, 128)},
}
_OPERATORS = "1."


def read_pir(file: Path, data: bytes) -> Model:
    text = decode(data, str(file))
    try:
        return _Reader(file).read(json.loads(text))
    except KeyError as error:
        raise garbled(file, f"the entry {error} is missing") from None
    except (AttributeError, IndexError, RecursionError, TypeError, ValueError) as error:
        raise garbled(file, error) from None


class _Reader:
    """A value is named `%id`. A vector of tensors is no value of ours: it is their names."""

    def __init__(self, file: Path) -> None:
        self.model = Model(file)
        self.members: dict[str, tuple[str, ...]] = {}
        self.fetches: list[tuple[int, str, str]] = []

    def read(self, document: Any) -> Model:
        if document["base_code"]["magic"] != "pir":
            raise ParseError("its magic word is not pir")
        for op in document["program"]["regions"][0]["blocks"][0]["ops"]:
            if op["#"] == "p":
                self.model.weights[_name(op["O"])] = _declared(op["A"][3], op["O"])
            else:
                self._add(op)
        self.model.outputs = [(name, value) for _, name, value in sorted(self.fetches)]
        return self.model

    def _add(self, op: Any) -> None:
        kind, results = op["#"], op.get("O", [])
        named = {_checked(each["N"], str): _value(each["AT"]) for each in op.get("A", [])}
        operands = [self._operand(each) for each in op.get("I", [])]
        tensors = tuple(name for each in operands if each for name in each.names)
        if kind in ("1.data", "1.feed"):
            self.model.inputs[_name(results[0])] = _declared(named["name"], results[0])
        elif kind == "1.fetch":
            self.fetches.append((named["col"], _checked(named["name"], str), tensors[0]))
            self.members[_name(results[0])] = tensors
        elif kind == "0.combine":
            self.members[_name(results[0])] = tensors
        elif kind == "0.slice":
            self.members[_name(results[0])] = (tensors[named["index"]],)
        elif kind == "0.split":
            for result, name in zip(results, tensors, strict=True):
                self.members[_name(result)] = (name,)
        else:
            written = kind.removeprefix(_OPERATORS)
            names = [name for result in results for name in self._define(result)]
            # What batch_norm_ overwrites is its statistics, and only in training.
            is_in_place = written.endswith("_") and written != "batch_norm_"
            overwritten = tensors[0] if is_in_place and tensors else None
            type, has_blocks = written.removesuffix("_"), "regions" in op
            self.model.operations.append(
                Operation(type, written, operands, named, names, overwritten, has_blocks)
            )

    def _operand(self, value: Any) -> Operand | None:
        return Operand(self.members.get(name := _name(value), (name,))) if value["%"] else None

    def _define(self, result: Any) -> tuple[str, ...]:
        name, type = _name(result), result["TT"]
        if type["#"] == "0.t_vec":
            self.members[name] = tuple(f"{name}[{n}]" for n in range(len(type["D"])))
        return self.members.get(name, (name,))


def _checked(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ParseError(f"{str(value)[:40]} stands where a {kind.__name__} belongs")
    return value


def _name(value: Any) -> str:
    return f"%{_checked(value['%'], int)}"


def _declared(name: Any, result: Any) -> Declared:
    if result["TT"]["#"] != "0.t_dtensor":
        raise ParseError(f"{name} is not a dense tensor")
    element, dims = result["TT"]["D"][:2]
    dtype = _ELEMENTS.get(element["#"], element["#"])
    return Declared(_checked(name, str), dtype, tuple(_checked(dim, int) for dim in dims))


def _value(attribute: Any) -> Any:
    if "VD" in attribute:  # JSON has no infinities and no NaN
        return float(attribute["VD"])
    kind, data = attribute["#"], attribute.get("D")
    if kind == "0.a_array":
        return list(map(_value, data))
    return data[1] if kind == "1.a_scalar" else data
