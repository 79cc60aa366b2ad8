"""Reads a model's tensors. Every declared size is checked before it is allocated."""

from __future__ import annotations

import hashlib
import math
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.importing import UnsupportedError, file_inside
from cinn_dialects.frontend.values import Known
from cinn_dialects.lang.tensor import MAX_RANK
from cinn_dialects.ops.instructs import MAX_ELEMENTS

DTYPES: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.INT8: "int8",
    TensorProto.UINT8: "uint8",
    TensorProto.INT16: "int16",
    TensorProto.INT32: "int32",
    TensorProto.INT64: "int64",
    TensorProto.BOOL: "bool",
}
TYPE_CODES = {dtype: code for code, dtype in DTYPES.items()}


def dtype_of(code: int) -> str:
    if code not in DTYPES:
        names = {number: name for name, number in TensorProto.DataType.items()}
        raise UnsupportedError(f"the type {names.get(code, str(code)).lower()}")
    return DTYPES[code]


class TensorReader:
    """`folder` holds the external data. A model that came from memory has none."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self._digests: dict[Path, str] = {}

    def read(self, tensor: TensorProto, name: str, data: bytes | None = None) -> Known:
        """`data` is its raw data, if that was read apart."""
        dtype, shape = np.dtype(dtype_of(tensor.data_type)), list(tensor.dims)
        what = f"the tensor {name}"
        if (
            len(shape) > MAX_RANK
            or min(shape, default=0) < 0
            or math.prod(max(extent, 1) for extent in shape) >= MAX_ELEMENTS
        ):
            raise ParseError(f"{what} declares the absurd shape {shape}")
        count = math.prod(shape)
        if tensor.data_location == TensorProto.EXTERNAL:
            data = self._external(tensor, count * dtype.itemsize, what)
        elif data is None and tensor.HasField("raw_data"):
            data = tensor.raw_data
        elif data is None:
            field = getattr(tensor, onnx.helper.tensor_dtype_to_field(tensor.data_type))
            if len(field) != count:
                raise ParseError(f"{what} of shape {shape} holds {len(field)} elements")
            return Known.of(np.array(field).reshape(shape), dtype.name, name)
        if len(data) != count * dtype.itemsize:
            raise ParseError(
                f"{what} of shape {shape} needs {count * dtype.itemsize} bytes, and has {len(data)}"
            )
        stored = np.uint8 if dtype.kind == "b" else dtype.newbyteorder("<")
        return Known.of(np.frombuffer(data, stored).reshape(shape), dtype.name, name)

    def _external(self, tensor: TensorProto, needed: int, what: str) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if self.folder is None:
            way_out = "give the model's path, or load its data with onnx.load."
            raise ParseError(f"{what} lies in a file, and the model has no folder", help=way_out)
        path = file_inside(self.folder, entries.get("location", ""), what)
        offset, length = (_count(entries, key, what) for key in ("offset", "length"))
        if length not in (None, needed):
            raise ParseError(f"{what} needs {needed} bytes, but declares {length} in {path}")
        try:
            size, end = path.stat().st_size, (offset or 0) + needed
            if size < end:
                raise ParseError(f"{path} is cut off: it has {size} bytes, and {what} needs {end}")
            if offset is None and length is None and size != needed:
                raise ParseError(f"{path} has {size} bytes, but {what} fills only {needed}")
            if "checksum" in entries and entries["checksum"].lower() != self._digest(path):
                raise ParseError(f"{path} does not have the checksum that {what} declares")
            with path.open("rb") as stream:
                stream.seek(offset or 0)
                return stream.read(needed)
        except OSError as error:
            raise ParseError(f"cannot read {path}: {error.strerror}") from None

    def _digest(self, path: Path) -> str:
        if path not in self._digests:
            with path.open("rb") as stream:
                self._digests[path] = hashlib.file_digest(stream, "sha1").hexdigest()
        return self._digests[path]


def _count(entries: dict[str, str], key: str, what: str) -> int | None:
    if (text := entries.get(key)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ParseError(f"{what} declares the absurd {key} {text[:40]!r}")
    return int(text)
