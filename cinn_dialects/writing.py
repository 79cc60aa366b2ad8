"""Writes files so that a failure leaves the old ones as they were."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from cinn_dialects.errors import CinnError


def is_special(file: str) -> bool:
    """Whether it is something that cannot be replaced, such as a device or a pipe."""
    return os.path.exists(file) and not os.path.isfile(file)


def is_same(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def _write(path: Path, data: bytes | Sequence[bytes | memoryview]) -> None:
    with path.open("wb") as file:
        file.writelines([data] if isinstance(data, bytes) else data)


def write_files(files: Mapping[str, bytes | Sequence[bytes | memoryview] | None]) -> None:
    """Replaces each file in one step, once all are written in full. `None` removes one."""
    drafts: dict[str, Path] = {}
    try:
        for number, (file, data) in enumerate(files.items()):
            if data is not None and is_special(file):
                _write(Path(file), data)
            elif data is not None:
                path = Path(file).resolve()
                draft = f".cinn.{os.getpid()}.{threading.get_ident()}.{number}.part"
                _write(drafts.setdefault(file, path.with_name(draft)), data)
                with suppress(FileNotFoundError):
                    drafts[file].chmod(stat.S_IMODE(path.stat().st_mode))
        for file, data in files.items():
            if file in drafts:
                drafts[file].replace(Path(file).resolve())
            elif data is None and os.path.isfile(file):
                os.remove(file)
    except OSError as error:
        raise CinnError(f"cannot write {file}: {error.strerror}") from None
    finally:
        for each in drafts.values():
            with suppress(OSError):
                each.unlink()
