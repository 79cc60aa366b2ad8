"""The short way through a kernel call, written out for one signature.

A small kernel runs in less time than a Python loop over its arguments takes, so the checks of the
usual call are straight-line code. Any other call goes the long way, which explains what is wrong.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from cinn_dialects.backends.signature import MISALIGNED
from cinn_dialects.runtime.native import ffi, workspace

_TEMPLATE = """
def make(entry, threads, prepare, long_way, fills_directly, failure, {dtypes}):
    recent = (None,) * {fields}

    def call({parameters}/, *more, out=None, **named):
        nonlocal recent
        if more or named or {unusual}:
            return long_way((*(x for x in ({inputs}) if x is not MISSING), *more), named, out)
        {shapes}{allocators}sizes, scratch_bytes, known = recent
        if {other_shapes}:
            known = prepare(({new_shapes}), {{}})
            recent = latest = {new_shapes}*known.allocators, known.sizes, known.workspace, known
            {shapes}{allocators}sizes, scratch_bytes, known = latest
        if out is None:
            {allocate}
        elif {single} and fills_directly(out, 0, known, ({inputs})):
            y0 = out
        else:
            return long_way(({inputs}), named, out)
        scratch = at_least(scratch_bytes) if scratch_bytes else NULL
        try:
            status = entry({pointers}{sizes}scratch, threads)
        except ValueError:  # an array is not contiguous
            status = MISALIGNED
        if not status:
            return {results}
        if status == MISALIGNED:
            return long_way(({inputs}), named, out)
        raise failure(status, known)

    return call
"""


@cache
def maker_for(inputs: int, results: tuple[int, ...], sized: bool) -> Callable[..., Any]:
    """The code holds only counts: nothing that a user named."""

    def each(form: str, count: int = inputs) -> str:
        return "".join(form.replace("#", str(number)) for number in range(count))

    outputs = max(results) + 1
    source = _TEMPLATE.format(
        dtypes=each("d#, "),
        parameters=each("x#=MISSING, "),
        unusual=each("type(x#) is not ndarray or x#.dtype is not d# or ").removesuffix(" or "),
        fields=inputs + outputs + 3,
        shapes=each("s#, "),
        new_shapes=each("x#.shape, "),
        other_shapes=each("x#.shape != s# or ").removesuffix(" or "),
        allocators=each("a#, ", outputs),
        allocate=each("y# = a#(); ", outputs),
        single=len(results) == 1,
        inputs=each("x#, "),
        pointers=each("pointer(x#), ") + each("pointer(y#), ", outputs),
        sizes="*sizes, " if sized else "",
        results=", ".join(f"y{number}" for number in results),
    )
    names: dict[str, Any] = {"ndarray": np.ndarray, "pointer": ffi.from_buffer, "NULL": ffi.NULL}
    names |= {"at_least": workspace.at_least, "MISSING": object(), "MISALIGNED": MISALIGNED}
    exec(compile(source, "<cinn call>", "exec"), names)
    return names["make"]
