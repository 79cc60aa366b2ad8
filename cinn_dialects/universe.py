"""What xDSL's tools find of ours. Every run of `xdsl-opt` loads this, so it imports lazily."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

from xdsl.universe import Universe

from cinn_dialects.passes.pipelines import ALL_PASSES


def _lazy(module: str, name: str) -> Callable[[], Any]:
    return lambda: getattr(import_module(f"cinn_dialects.{module}"), name)


UNIVERSE = Universe(
    all_dialects={
        name: _lazy(f"dialects.{name}", name.title())
        for name in ("mir", "fft", "compute", "schedule", "loops")
    },
    all_passes=ALL_PASSES,
    all_frontends={"cinn": _lazy("formats", "CinnFrontend")},
    all_targets={
        "cinn-text": _lazy("formats", "TextTarget"),
        "cinn-loops": _lazy("formats", "LoopsTarget"),
        "cinn-c": _lazy("formats", "CTarget"),
        "cinn-numpy": _lazy("formats", "NumpyTarget"),
        "cinn-dot": _lazy("formats", "DotTarget"),
    },
)
