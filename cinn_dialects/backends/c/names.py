"""Users' names as C identifiers: safe, distinct, and unchanged wherever they can be."""

from __future__ import annotations

import re

from cinn_dialects.dialects.scoping import Namer

_RESERVED = re.compile(
    r"auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if"
    r"|inline|int|long|register|restrict|return|short|signed|sizeof|static|struct|switch|typedef"
    r"|union|unsigned|void|volatile|while|asm|typeof|bool|true|false|linux|unix|defined|NULL"
    # An exported header is read by C++ too, and beside the usual standard headers.
    r"|class|new|delete|this|template|operator|namespace|public|private|protected|virtual|friend"
    r"|try|catch|throw|using|and|or|not|xor|export|explicit|mutable|nullptr|errno|EOF|I|complex"
    r"|compl|bitand|bitor|(and|or|xor|not)_eq|requires|concept|typeid|typename|decltype|noexcept"
    r"|(static|dynamic|const|reinterpret)_cast|const(expr|eval|init)|co_(await|yield|return)"
    r"|align(as|of)|static_assert|thread_local|typeof_unqual"
    r"|status|workspace|threads|weights|tick|own_workspace"
    # What stdint.h and OpenMP define, and our own types and helpers.
    r"|(U?INT|SIZE_|PTRDIFF_|WCHAR_|WINT_|SIG_|omp_|cinn_|CINN_|GOMP_).*|.*_t"
    r"|(.*_)?([fiu](8|16|32|64)|bool)(x\d+)?"
)


def identifier(name: str) -> str:
    text = re.sub(r"[^A-Za-z0-9_]", "_", name)[:60]
    text = text if text[0].isalpha() else f"x{text}"
    return f"x_{text}_" if _RESERVED.fullmatch(text) else text


class Identifiers:
    """One C scope for tensors, index variables and temporaries, whose names may coincide."""

    def __init__(self) -> None:
        self._namer = Namer()
        self._known: dict[tuple[str, str], str] = {}
        self._temporaries = 0

    def of(self, kind: str, name: str) -> str:
        if (kind, name) not in self._known:
            self._known[kind, name] = self._namer.fresh(identifier(name))
        return self._known[kind, name]

    def temporary(self) -> str:
        self._temporaries += 1
        return self._namer.fresh(f"t{self._temporaries}")
