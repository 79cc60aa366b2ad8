"""The part of Paddle's `framework.proto` that we read, as a descriptor built in code."""

from __future__ import annotations

from functools import cache
from typing import Any

from cinn_dialects.frontend.importing import needing_extra

# A field is its number, its type and its name; `*` marks one that repeats. Enums are read as
# numbers, so that a value which is newer than this table is seen and not dropped.
_MESSAGES = {
    "ProgramDesc": "1 BlockDesc* blocks",
    "BlockDesc": "3 VarDesc* vars, 4 OpDesc* ops",
    "VarDesc": "1 string name, 2 VarType type, 3 bool persistable",
    "VarType": "1 int32 type, 3 DenseTensorDesc dense_tensor",
    "DenseTensorDesc": "1 TensorDesc tensor",
    "TensorDesc": "1 int32 data_type, 2 int64* dims",
    "OpDesc": "1 Slot* inputs, 2 Slot* outputs, 3 string type, 4 Attr* attrs",
    "Slot": "1 string parameter, 2 string* arguments",
    "Attr": "1 string name, 2 int32 type, 3 int32 i, 4 float f, 5 string s, 6 int32* ints, "
    "7 float* floats, 8 string* strings, 10 bool b, 11 bool* bools, 12 int32 block_idx, "
    "13 int64 l, 14 int32* blocks_idx, 15 int64* longs, 16 double* float64s, 17 string var_name, "
    "18 string* vars_name, 19 double float64, 20 Scalar scalar, 21 Scalar* scalars",
    "Scalar": "1 int32 type, 2 bool b, 3 int64 i, 4 double r",
}


@cache
def _classes() -> dict[str, Any]:
    with needing_extra("paddle", "reading a Paddle model"):
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="paddle.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for number, type, name in map(str.split, fields.split(",")):
            label = kinds.LABEL_REPEATED if type.endswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            if (type := type.rstrip("*")) in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{type}"
            else:
                field.type = getattr(kinds, f"TYPE_{type.upper()}")
    # A pool of our own cannot clash with paddlepaddle's in the same process.
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return {n: message_factory.GetMessageClass(pool.FindMessageTypeByName(n)) for n in _MESSAGES}


def decoded(message: str, data: bytes) -> Any:
    """The message that these bytes are, or None if they are no such message."""
    kind = _classes()[message]
    from google.protobuf.message import DecodeError

    try:
        return kind.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        return None
