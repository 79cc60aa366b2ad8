"""The arrays of `cinn run`: inputs from files or from a seed, and outputs to files."""

from __future__ import annotations

import io
import os
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from cinn_dialects.backends.signature import Signature
from cinn_dialects.cli.console import UsageError
from cinn_dialects.errors import ParseError, suggest
from cinn_dialects.random_inputs import Input
from cinn_dialects.runtime.arguments import as_input
from cinn_dialects.writing import is_same, write_files


def read_inputs(signature: Signature, words: Sequence[str]) -> dict[str, Input]:
    """Each word is NAME=FILE.npy, NAME=NUMBER, an .npz of named arrays, or an .npy.

    An .npy without a name is the input that it is named after, or else the first one left.
    """
    parameters = {each.name: each for each in signature.inputs}
    given: dict[str, Input] = {}
    unnamed = []
    for name, value, origin in (each for word in words for each in _entries(word, parameters)):
        if name is None:
            unnamed.append((value, origin))
        elif name in given:
            raise UsageError(f"the input {name} is given twice: {given[name].origin}, {origin}")
        elif name in parameters:
            given[name] = Input(as_input(parameters[name], value), origin)
        elif name in signature.sizes:
            raise UsageError(f"{name} is a size, not an input", help=f"write --size {name}=64.")
        elif not origin.endswith(".npz") or all(each.name != name for each in signature.outputs):
            way_out = suggest(name, parameters, "inputs")
            raise UsageError(f"{signature.name} has no input {name} ({origin})", help=way_out)
    left = [each for each in signature.inputs if each.name not in given]
    if len(unnamed) > len(left):
        raise UsageError(f"{signature.name} has no input left for {unnamed[len(left)][1]}")
    for parameter, (value, origin) in zip(left, unnamed):
        given[parameter.name] = Input(as_input(parameter, value), origin)
    return given


def _entries(word: str, names: Iterable[str]) -> Iterator[tuple[str | None, Any, str]]:
    name, equals, file = word.partition("=")
    is_named = bool(equals) and not os.path.exists(word)
    if is_named and not os.path.exists(file) and (number := _number(file)) is not None:
        yield name, number, "the command line"
        return
    arrays = _load(file := file if is_named else word)
    if isinstance(arrays, np.ndarray):
        stem = Path(file).stem
        yield name if is_named else stem if stem in names else None, arrays, file
    elif not is_named:
        yield from ((key, array, file) for key, array in arrays.items())
    elif name in arrays or len(arrays) == 1:
        yield name, arrays.get(name, next(iter(arrays.values()))), file
    else:
        raise UsageError(f"{file} has no array {name}", help=suggest(name, arrays, "arrays"))


def _number(text: str) -> bool | int | float | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return None


def _load(file: str) -> np.ndarray | dict[str, np.ndarray]:
    try:
        with open(file, "rb") as stream:
            if isinstance(loaded := np.load(stream, allow_pickle=False), np.ndarray):
                return loaded
            return dict(loaded)
    except OSError as error:
        raise ParseError(f"cannot read {file}: {error.strerror or error}") from None
    except MemoryError:
        raise
    except Exception:  # a damaged file fails in NumPy, zipfile, zlib or Python's tokenizer
        raise ParseError(
            f"{file} is not a whole .npy or .npz file of numbers",
            help="write it with np.save or np.savez. Pickled objects are never loaded.",
        ) from None


def check_destination(file: str, signature: Signature, sources: Iterable[str], force: bool) -> None:
    """Refuses, before anything runs, a place that cannot or must not take the outputs."""
    count, suffix = len(signature.outputs), Path(file).suffix
    if suffix not in (".npy", ".npz") or (suffix == ".npy" and count > 1):
        raise UsageError(
            f"cannot save {count} output{'s' * (count > 1)} as {file}",
            help="an .npy file holds one array, and an .npz file holds them all by name.",
        )
    if not Path(file).parent.is_dir():
        raise UsageError(f"cannot write {file}: there is no folder {Path(file).parent}")
    for source in sources if not force else ():
        if is_same(source, file):
            way_out = "choose another name, or add --force."
            raise UsageError(f"--save would overwrite the input {source}", help=way_out)


def save(file: str, outputs: Mapping[str, np.ndarray]) -> None:
    data = io.BytesIO()
    if Path(file).suffix == ".npy":
        np.save(data, next(iter(outputs.values())))
    else:
        # np.savez takes the names as keywords, so an output could not be called `file`.
        with zipfile.ZipFile(data, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    write_files({file: data.getvalue()})
