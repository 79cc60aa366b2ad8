"""A lit configuration for our tests and for those of plugins. A whole `lit.cfg` is:

    from cinn_dialects.testing import configure
    configure(config, __file__)

It needs lit and filecheck, which the `test` extra installs.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import sysconfig
from difflib import get_close_matches
from pathlib import Path
from typing import Any

# The version that xDSL's syntax is checked against.
MLIR_VERSION = 22
SUFFIXES = (".cinn", ".mlir", ".test")

_MLIR_TOOLS = ("mlir-opt", "mlir-runner")
_PASSED_ON = ("PYTHONPATH", "CC", "CINN_CACHE_DIR", "HOME")
_LIT_KEYWORDS = ("RUN", "REQUIRES", "UNSUPPORTED", "XFAIL", "DEFINE", "REDEFINE", "COM")
_CHECK_SUFFIX = re.compile(r"(-(NEXT|SAME|NOT|DAG|LABEL|EMPTY|COUNT-\d+))?(\{LITERAL\})?")
_DIRECTIVE = re.compile(r"(?://|#)\s*([A-Za-z][\w{}-]*)(\s*:)?")


def configure(config: Any, file: str, name: str = "cinn") -> None:
    """Sets up lit for the `.cinn`, `.mlir` and `.test` files beside and below `file`.

    RUN lines can use `cinn-opt`, `cinn`, `xdsl-opt`, `filecheck` and `%python`. With
    `REQUIRES: mlir` they can use `mlir-opt` and `mlir-runner` too.
    """
    from lit.formats import ShTest

    folder = Path(file).resolve().parent
    config.name = name
    config.test_format = ShTest()
    config.suffixes = list(SUFFIXES)
    config.excludes = ["Inputs", "build"]
    config.test_source_root = str(folder)
    config.test_exec_root = str(folder / "build" / "lit")
    environment = config.environment
    environment.update({key: os.environ[key] for key in _PASSED_ON if key in os.environ})
    # What the user has tuned must not change what a test sees.
    environment["CINN_TUNING_DB"] = str(folder / "build" / "lit" / "tuning.db")
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])
    config.substitutions.append(("%python", shlex.quote(sys.executable)))
    commands = {"FileCheck": "filecheck"}
    if tools := mlir_tools():
        config.available_features.add("mlir")
        commands |= tools
    for command, path in commands.items():
        config.substitutions.append((rf"(?<![\w./-]){command}(?![\w./-])", shlex.quote(path)))


def mlir_tools() -> dict[str, str]:
    """The paths of `mlir-opt` and `mlir-runner` by those names, or nothing if either is absent."""
    for suffix in (f"-{MLIR_VERSION}", ""):
        found = {tool: path for tool in _MLIR_TOOLS if (path := shutil.which(tool + suffix))}
        if len(found) == len(_MLIR_TOOLS):
            return found
    return {}


def directive_mistakes(text: str) -> list[str]:
    """The lines of a lit test that look like checks, but that lit and FileCheck would skip."""
    prefixes = _prefixes_in_use(text)
    mistakes = []
    for number, line in enumerate(text.splitlines(), 1):
        if (match := _DIRECTIVE.search(line)) and (
            mistake := _mistake(match[1], match[2], prefixes)
        ):
            mistakes.append(f"line {number}: {mistake}")
    return mistakes


def _prefixes_in_use(text: str) -> set[str]:
    script = "\n".join(re.findall(r"RUN:(.*)", text)).replace("\\\n", " ")
    prefixes: set[str] = set()
    for arguments in re.findall(r"\b(?:filecheck|FileCheck) ([^|\n]*)", script):
        named = re.findall(r"-check-prefix(?:es)?[= ](\S+)", arguments)
        prefixes.update(",".join(named or ["CHECK"]).split(","))
    return prefixes


def _mistake(word: str, colon: str | None, prefixes: set[str]) -> str | None:
    def is_check(word: str, prefixes: set[str]) -> bool:
        return any(word.startswith(p) and _CHECK_SUFFIX.fullmatch(word, len(p)) for p in prefixes)

    if word in _LIT_KEYWORDS or is_check(word, prefixes):
        return None if colon == ":" else f"{word} needs a colon right after it"
    if not colon or word in ("NOTE", "TODO"):
        return None
    if not word.isupper():
        return f"{word} must be in capitals" if is_check(word.upper(), prefixes) else None
    if is_check(word, {word.partition("-")[0]}) and "_" not in word:
        close = get_close_matches(word, [*prefixes, *_LIT_KEYWORDS], n=1, cutoff=0.75)
        return f"no RUN line uses the prefix of {word}" + "".join(f"; is it {c}?" for c in close)
    return f"{word} is not a FileCheck directive"
