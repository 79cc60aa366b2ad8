"""From files and bytes to text: UTF-8, with any byte order mark and any line ends."""

from __future__ import annotations

from pathlib import Path

from cinn_dialects.errors import ParseError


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


def read_text(file: str) -> str:
    try:
        return decode(Path(file).read_bytes(), file)
    except OSError as error:
        raise ParseError(f"cannot read {file}: {error.strerror}") from None
