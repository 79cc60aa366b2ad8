"""Reads a model's file, with its large tensors kept apart.

Given the whole file, protobuf would hold each weight three times: as bytes, a field and an array.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError, Message

from cinn_dialects.errors import ParseError
from cinn_dialects.limits import MAX_ONNX_BYTES, check_size

_GRAPH = onnx.ModelProto.GRAPH_FIELD_NUMBER
_INITIALIZER = onnx.GraphProto.INITIALIZER_FIELD_NUMBER
_RAW_DATA = onnx.TensorProto.RAW_DATA_FIELD_NUMBER
# Protobuf's wire types: a number of any length, bytes after their count, and those of fixed length.
_VARINT, _COUNTED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_UNREAD = {"doc_string", "metadata_props", "producer_name", "producer_version", "value_info"}


class ModelFile(NamedTuple):
    model: onnx.ModelProto
    # The raw data of the main graph's initializers, by position.
    data: dict[int, bytes]


def _varint(stream: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError


def _merge_except(message: Message, stream: BinaryIO, end: int, wanted: int) -> Iterator[int]:
    """Stops where each occurrence of one field starts, and gives where it ends."""
    pending = stream.tell()

    def merge(stop: int) -> None:
        stream.seek(pending)
        message.MergeFromString(stream.read(stop - pending))

    while (start := stream.tell()) < end:
        number, kind = divmod(_varint(stream), 8)
        if kind not in (_VARINT, _COUNTED, *_FIXED_BYTES):
            raise DecodeError
        length = _FIXED_BYTES.get(kind) or _varint(stream) * (kind == _COUNTED)
        if (stop := (first := stream.tell()) + length) > end:
            raise DecodeError
        if (number, kind) == (wanted, _COUNTED):
            merge(start)
            stream.seek(first)
            yield (pending := stop)
        stream.seek(stop)
    merge(end)


def _require_text(message: Message, file: str) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING) and field.name not in _UNREAD:
            for each in [value] if isinstance(value, Message | str | bytes) else value:
                if isinstance(each, bytes):
                    raise ParseError(f"{file} has a name that is not UTF-8: {each[:40]!r}")
                if isinstance(each, Message):
                    _require_text(each, file)


def _parse(stream: BinaryIO, size: int, file: str) -> ModelFile:
    model, data = onnx.ModelProto(), {}
    try:
        for graph_end in _merge_except(model, stream, size, _GRAPH):
            for tensor_end in _merge_except(model.graph, stream, graph_end, _INITIALIZER):
                tensors = model.graph.initializer
                for end in _merge_except(tensors.add(), stream, tensor_end, _RAW_DATA):
                    data[len(tensors) - 1] = stream.read(end - stream.tell())
    except DecodeError:
        stream.seek(0)
        is_pointer = stream.read(64).startswith(b"version https://git-lfs")
        raise ParseError(
            f"{file} is not an ONNX model, or is cut off",
            help="it is a Git LFS pointer: run git lfs pull." if is_pointer else "",
        ) from None
    _require_text(model, file)
    return ModelFile(model, data)


def parse_model(data: bytes, file: str) -> ModelFile:
    return _parse(BytesIO(data), len(data), file)


def read_model(file: str) -> ModelFile:
    try:
        with open(file, "rb") as stream:
            check_size(file, size := os.fstat(stream.fileno()).st_size, MAX_ONNX_BYTES)
            return _parse(stream, size, file)
    except OSError as error:
        raise ParseError(f"cannot read {file}: {error.strerror}") from None
