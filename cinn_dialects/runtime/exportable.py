"""The `export` method that kernels and models share."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from cinn_dialects.target import Target


class Exportable:
    # `cinn.export` with the program and the options of the build, which sets it.
    exporter: Callable[..., list[Path]]

    def export(
        self,
        folder: str | os.PathLike[str],
        target: Target | str | None = None,
        *,
        name: str | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> list[Path]:
        """Writes standalone C as `cinn.export` does. `sizes` fixes more than the build did."""
        return self.exporter(folder, target=target, name=name, sizes=sizes)
