"""Finds a model's graph file, and reads it in whichever format it has."""

from __future__ import annotations

from pathlib import Path

from cinn_dialects.errors import ParseError
from cinn_dialects.frontend.paddle.legacy import read_legacy
from cinn_dialects.frontend.paddle.model import Model, garbled
from cinn_dialects.frontend.paddle.pir import read_pir
from cinn_dialects.limits import MAX_GRAPH_BYTES
from cinn_dialects.reading import read_bytes


def read_model(path: Path) -> Model:
    """`path` is a graph file, its folder, or the prefix that Paddle's own functions take."""
    try:
        file = _graph_file(path)
    except OSError as error:
        raise ParseError(f"cannot read {error.filename or path}: {error.strerror}") from None
    model = (read_pir if file.suffix.lower() == ".json" else read_legacy)(file, _read(file))
    if not model.outputs:
        raise garbled(file, "it fetches no outputs")
    return model


def _read(file: Path) -> bytes:
    return read_bytes(file, MAX_GRAPH_BYTES)


def _graph_file(path: Path) -> Path:
    if not path.is_dir():
        prefixed = (Path(f"{path}{suffix}") for suffix in ("", ".json", ".pdmodel"))
        return next(filter(Path.is_file, prefixed), path)
    # Of one model in both formats, X.json is taken, which sorts first.
    graphs = {file.stem: file for file in sorted(path.iterdir(), reverse=True) if _is_graph(file)}
    if not graphs:
        raise ParseError(
            f"there is no Paddle model in {path}",
            help="its graph file is X.json, X.pdmodel or __model__.",
        )
    if len(graphs) > 1:
        names = ", ".join(sorted(file.name for file in graphs.values()))
        raise ParseError(f"{path} holds several models: {names}", help="name one of the files.")
    return next(iter(graphs.values()))


def _is_graph(file: Path) -> bool:
    if not file.is_file():
        return False
    if file.suffix.lower() == ".json":  # which may as well be a configuration
        return file.with_suffix(".pdiparams").exists() or b'"base_code"' in _read(file)
    return file.suffix.lower() == ".pdmodel" or file.name in ("__model__", "model")
