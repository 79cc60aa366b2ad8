"""A compiled graph, called on arrays. Each new set of sizes gets a kernel of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cinn_dialects.backends.signature import Signature
from cinn_dialects.display import as_html
from cinn_dialects.errors import ArgumentError
from cinn_dialects.runtime import arguments
from cinn_dialects.runtime.entry import Entry, Timing

# Each kernel holds a copy of the weights.
_KEPT_KERNELS = 8
_SHOWN_CALLS = 20


class Model:
    """Call it as you would a `Kernel`. Open dimensions are taken from the inputs."""

    def __init__(self, signature: Signature, build: Callable[[Mapping[str, int]], Entry]) -> None:
        self.signature = signature
        self._build = build
        self._entries: dict[tuple[int, ...], Entry] = {}
        self._lock = threading.Lock()
        self._latest = None if signature.sizes else self.specialize()

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(map(str, g)) for g in (self.signature.inputs, self.signature.outputs)
        )
        return f"<model {self.signature.name}({inputs}) -> ({outputs})>"

    def _repr_html_(self) -> str:
        lines = [repr(self)[1:-1]]
        if entry := self._latest:
            lines.append(f"# {len(entry.calls)} calls, in an arena of {entry.arena_bytes:,} bytes")
            lines += (
                f"{result} = {function}(...)" for function, result in entry.calls[:_SHOWN_CALLS]
            )
            lines += ["..."] * (len(entry.calls) > _SHOWN_CALLS)
        return as_html("\n".join(lines), "cinn")

    def specialize(self, /, **sizes: int) -> Entry:
        """The kernel for these values of the open dimensions, which is built if it is new."""
        if set(sizes) != set(self.signature.sizes):
            raise ArgumentError(
                f"{self.signature.name} needs the sizes {', '.join(self.signature.sizes)}"
            )
        key = tuple(arguments.as_size(name, sizes[name]) for name in self.signature.sizes)
        with self._lock:
            entry = self._entries.pop(key, None) or self._build(sizes)
            self._entries[key] = self._latest = entry
            if len(self._entries) > _KEPT_KERNELS:
                del self._entries[next(iter(self._entries))]
        return entry

    def _bound(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Entry, list[Any]]:
        values, sizes = arguments.bind(self.signature, args, named)
        inputs = list(map(arguments.as_input, self.signature.inputs, values))
        sizes = arguments.infer_sizes(self.signature, [array.shape for array in inputs], sizes)
        return self.specialize(**sizes), inputs

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        if not self.signature.sizes and self._latest:
            return self._latest.kernel(*args, out=out, **named)
        entry, inputs = self._bound(args, named)
        return entry.kernel(*inputs, out=out)

    def profile(self, /, *args: Any, **named: Any) -> list[Timing]:
        """The median time of each call that the model makes on these inputs, in their order."""
        entry, inputs = self._bound(args, named)
        return entry.profile(inputs)

    @property
    def latest(self) -> Entry:
        """The build that ran last, or the only one."""
        if self._latest is None:
            way_out = "call it first, or fix them with sizes=."
            raise ArgumentError(
                f"{self.signature.name} has open dimensions, and no build yet", help=way_out
            )
        return self._latest

    @property
    def source(self) -> str:
        return self.latest.kernel.source

    @property
    def schedule(self) -> str:
        """The functions that the graph became, with their schedules."""
        return self.latest.kernel.schedule

    @property
    def loops(self) -> str:
        return self.latest.kernel.loops

    @property
    def threads(self) -> int:
        return self.latest.kernel.threads

    @property
    def arena_bytes(self) -> int:
        """The one block of memory that holds all that lies between the inputs and the outputs."""
        return self.latest.arena_bytes

    @property
    def peak_bytes(self) -> int:
        """The most of that which is ever alive at once."""
        return self.latest.peak_bytes
