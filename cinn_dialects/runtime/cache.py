"""The on-disk cache of compiled kernels. It is only ever a short cut: any fault is a miss.

An entry is one file, named by the hash of all that decided its code: the shared library, then a
JSON record, the record's length and a checksum of it all. Loaders ignore what follows a library.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import platformdirs

import cinn_dialects

MAX_BYTES = 2 << 30
_LONGEST_WRITE_SECONDS = 3600
_CHECKSUM_BYTES, _LENGTH_BYTES = 32, 8
_PART_BYTES = 1 << 18


def folder() -> Path:
    return Path(os.environ.get("CINN_CACHE_DIR") or platformdirs.user_cache_dir("cinn-dialects"))


@cache
def _own_code() -> str:
    """Changes with any edit to this compiler, and with a new xDSL or isl."""
    files = [find_spec(name).origin or "" for name in ("xdsl", "islpy")]  # type: ignore[union-attr]
    for place, _, names in os.walk(Path(cinn_dialects.__file__).parent, followlinks=True):
        files += [os.path.join(place, name) for name in names if name.endswith(".py")]
    stamps = []
    for file in sorted(files):
        with suppress(OSError):  # an editor's lock is a link to nowhere
            stamps.append((file, (stat := os.stat(file)).st_size, stat.st_mtime_ns))
    return repr(stamps)


def key_for(*parts: str) -> str:
    text = json.dumps([cinn_dialects.__version__, _own_code(), *parts])
    return hashlib.sha256(text.encode()).hexdigest()


def _path(key: str) -> Path:
    return folder().absolute() / "kernels" / f"{key}.so"


def _checksum(key: str, *parts: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(key.encode())
    for part in parts:
        digest.update(part)
    return digest.digest()


def fetch(
    key: str, allocate: Callable[[int], Any] = bytearray
) -> tuple[Path, Any, dict[str, Any]] | None:
    """An entry's file, its bytes and its record, if it is there and whole."""
    try:
        with (path := _path(key)).open("rb") as file:
            file.readinto(data := allocate(os.fstat(file.fileno()).st_size))
    except OSError:
        return None
    body, checksum = memoryview(data)[:-_CHECKSUM_BYTES], bytes(data[-_CHECKSUM_BYTES:])
    if _checksum(key, body) != checksum:
        return None
    _touch(path)
    length = int.from_bytes(body[-_LENGTH_BYTES:], "little")
    return path, data, json.loads(bytes(body[-_LENGTH_BYTES - length : -_LENGTH_BYTES]))


def mapped(key: str) -> mmap.mmap | None:
    """An entry's bytes, if it is there and whole. They are read as they are touched."""
    digest = hashlib.sha256(key.encode())
    try:
        with (path := _path(key)).open("rb") as file:
            left = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
            while left > 0 and (part := file.read(min(left, _PART_BYTES))):
                digest.update(part)
                left -= len(part)
            if digest.digest() != file.read():
                return None
            _touch(path)
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError:
        return None


def _touch(path: Path) -> None:
    """The least recently used entries go first."""
    with suppress(OSError):
        os.utime(path)


def store(key: str, data: Sequence[bytes | memoryview], record: dict[str, Any]) -> Path | None:
    """Writes an entry atomically. Gives None if the folder is read-only or full."""
    text = json.dumps(record).encode()
    parts = [*data, text, len(text).to_bytes(_LENGTH_BYTES, "little")]
    path, size = _path(key), sum(map(len, parts))
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, suffix=".part") as scratch:
            with open(Path(scratch, key), "wb") as file:
                file.writelines([*parts, _checksum(key, *parts)])
            _evict(path.parent, MAX_BYTES - size)
            os.replace(Path(scratch, key), path)
    except OSError:
        return None
    return path


def _evict(place: Path, room: int) -> None:
    """Keeps the latest entries that fit, and drops what writers that were killed left behind."""
    entries, abandoned = [], time.time() - _LONGEST_WRITE_SECONDS
    for entry in os.scandir(place):
        with suppress(OSError):  # another process may be evicting too
            if entry.name.endswith(".so"):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
            elif entry.name.endswith(".part") and entry.stat().st_mtime < abandoned:
                shutil.rmtree(entry.path)
    for _, size, path in sorted(entries, reverse=True):
        if (room := room - size) < 0:
            with suppress(OSError):
                os.unlink(path)
