"""What the `onnx` package knows of an operator: its attributes, and its function body."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, defs
from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.importing import UnsupportedError
from cinn_dialects.frontend.onnx.tensors import TYPE_CODES
from cinn_dialects.frontend.values import Value
from cinn_dialects.runtime import cache

# The converters were written against these opsets of the default domain.
OLDEST_OPSET, NEWEST_OPSET = 9, 29


class Schema(NamedTuple):
    """The parts of an `OpSchema` that each node needs."""

    attribute_types: dict[str, int]
    required_attributes: list[str]
    optional_inputs: list[int]
    # The fewest and the most.
    inputs: list[int]
    outputs: list[int]
    has_body: bool

    def check(self, node: NodeProto, attributes: Mapping[str, AttributeProto]) -> None:
        """That the node is well formed. Attributes that the schema lacks are refused later."""
        if not self.inputs[0] <= len(node.input) <= self.inputs[1]:
            raise ParseError(f"{node.op_type} cannot have {len(node.input)} inputs")
        if not self.outputs[0] <= len(node.output) <= self.outputs[1]:
            raise ParseError(f"{node.op_type} cannot have {len(node.output)} outputs")
        for name in self.required_attributes:
            if name not in attributes:
                raise ParseError(f"{node.op_type} lacks its attribute {name}")
        for name, attribute in attributes.items():
            if (wanted := self.attribute_types.get(name, attribute.type)) != attribute.type:
                kind = AttributeProto.AttributeType.Name(wanted)
                raise ParseError(f"the attribute {name} of {node.op_type} must be of type {kind}")


def _find(op_type: str, opset: int, domain: str) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


@functools.cache
def schema_of(domain: str, op_type: str, opset: int) -> Schema:
    """From our cache, since the first question to `onnx` takes it 7 MB and 40 ms."""
    key = cache.key_for("onnx schema", onnx.__version__, domain, op_type, str(opset))
    if found := cache.fetch(key):
        return Schema(**found[2])
    cache.store(key, [], (schema := _read_schema(domain, op_type, opset))._asdict())
    return schema


def _read_schema(domain: str, op_type: str, opset: int) -> Schema:
    name = f"{domain}.{op_type}" if domain else op_type
    if (schema := _find(op_type, opset, domain)) is None:
        is_newer = not domain and _find(op_type, NEWEST_OPSET, domain)
        raise UnsupportedError(f"the operator {name}" + f" in opset {opset}" * bool(is_newer))
    if not domain:
        if opset > min(NEWEST_OPSET, defs.onnx_opset_version()):
            raise UnsupportedError(
                f"opset {opset}, which is newer than we or the onnx package know"
            )
        # An older opset will do for an operator that had not changed by the oldest.
        oldest = _find(op_type, max(opset, OLDEST_OPSET), domain)
        if oldest is None or oldest.since_version != schema.since_version:
            raise UnsupportedError(f"the operator {name} in opset {opset}, before {OLDEST_OPSET}")
    attributes, optional = schema.attributes, defs.OpSchema.FormalParameterOption.Optional
    return Schema(
        {name: int(each.type) for name, each in attributes.items()},  # type: ignore[call-overload]
        [name for name, each in attributes.items() if each.required],
        [number for number, each in enumerate(schema.inputs) if each.option == optional],
        [schema.min_input, schema.max_input],
        [schema.min_output, schema.max_output],
        schema.has_function or schema.has_context_dependent_function,  # type: ignore[attr-defined]
    )


def defaults_of(whole: defs.OpSchema) -> dict[str, AttributeProto]:
    return {
        n: each.default_value for n, each in whole.attributes.items() if each.default_value.type
    }


def body_of(
    whole: defs.OpSchema,
    opset: int,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Value | None],
) -> FunctionProto:
    """A body names its own opsets, so a later one than the model's means the same."""
    fixed: list[int] = whole.function_opset_versions  # type: ignore[attr-defined]
    versions = fixed or whole.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((each for each in versions if each <= opset), default=min(versions))
    if fixed:
        return FunctionProto.FromString(whole.get_function_with_opset_version(version))  # type: ignore[attr-defined]
    call = NodeProto()
    call.CopyFrom(node)
    del call.attribute[:]
    for number in (number for number, value in enumerate(inputs) if value is None):
        call.input[number] = ""
    for name, attribute in attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    try:
        made = whole.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, call.SerializeToString(), [_type_of(e).SerializeToString() for e in inputs]
        )
    except (RuntimeError, ValueError, ValidationError, InferenceError) as error:
        raise ParseError(f"onnx cannot expand {node.op_type}: {error}") from None
    if not (body := FunctionProto.FromString(made)).node:
        raise UnsupportedError(f"{node.op_type} with inputs for which onnx has no function body")
    return body


def _type_of(value: Value | None) -> TypeProto:
    if value is None:
        return TypeProto()
    shape = [extent if isinstance(extent, int) else str(extent) for extent in value.shape]
    return onnx.helper.make_tensor_type_proto(TYPE_CODES[value.dtype], shape)
