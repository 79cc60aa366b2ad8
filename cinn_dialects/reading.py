"""From files and bytes to text: UTF-8, with any byte order mark and any line ends."""

from __future__ import annotations

from pathlib import Path
from typing import BinaryIO

from cinn_dialects.errors import ParseError
from cinn_dialects.limits import MAX_TEXT_BYTES, check_size

_PART_BYTES = 1 << 20


def is_model_file(file: str) -> bool:
    """Whether an importer reads this file or folder."""
    path = Path(file)
    is_named = path.suffix.lower() in (".onnx", ".pdmodel", ".json") or path.name == "__model__"
    return is_named or (bool(file) and path.is_dir())


def decode(data: bytes, file: str) -> str:
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        message = f"{file} is not UTF-8 at byte {error.start}"
        raise ParseError(message, help="save it as UTF-8.") from None


def read_limited(stream: BinaryIO, file: str, limit: int = MAX_TEXT_BYTES) -> bytes:
    """Even a device or a pipe that never ends is refused."""
    parts: list[bytes] = []
    while part := stream.read(_PART_BYTES):
        parts.append(part)
        check_size(file, (len(parts) - 1) * _PART_BYTES + len(part), limit)
    return b"".join(parts)


def read_bytes(file: str | Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        with open(file, "rb") as stream:
            return read_limited(stream, str(file), limit)
    except OSError as error:
        raise ParseError(f"cannot read {file}: {error.strerror}") from None


def read_text(file: str) -> str:
    return decode(read_bytes(file), file)
