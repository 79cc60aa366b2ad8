"""Imports the heavy libraries that only tuning needs."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from cinn_dialects.errors import CinnError


def extra(module: str, name: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:
        raise CinnError(
            f"{purpose} needs {module.partition('.')[0]}: {error}",
            help=f'pip install "cinn-dialects[{name}]"',
        ) from None
