"""Lark's parser for `cinn.lark`. Its tables are slow to build, so they are kept on disk."""

from __future__ import annotations

import hashlib
import io
import os
import sys
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import lark


@cache
def cinn_parser() -> lark.Lark:
    grammar = Path(__file__).with_name("cinn.lark").read_text(encoding="utf-8")
    key = hashlib.sha256(f"{grammar}{lark.__version__}{sys.version_info[:2]}".encode())
    path = _cache_folder() / "parser" / f"{key.hexdigest()[:16]}.tables"
    with suppress(OSError):
        # Lark's own cache has no checksum, and a damaged pickle may load and then misparse.
        checksum, _, tables = path.read_bytes().partition(b"\n")
        if checksum == _checksum(tables):
            return lark.Lark.load(io.BytesIO(tables))
    parser = lark.Lark(grammar, parser="lalr", lexer="basic", maybe_placeholders=False)
    with suppress(OSError):
        _save(parser, path)
    return parser


def _cache_folder() -> Path:
    if folder := os.environ.get("CINN_CACHE_DIR"):
        return Path(folder)
    from platformdirs import user_cache_dir

    return Path(user_cache_dir("cinn-dialects"))


def _checksum(tables: bytes) -> bytes:
    return hashlib.sha256(tables).hexdigest().encode()


def _save(parser: lark.Lark, path: Path) -> None:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    parser.save(tables := io.BytesIO())
    draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    try:
        draft.write_bytes(_checksum(tables.getvalue()) + b"\n" + tables.getvalue())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
