"""A compiled graph, called on arrays. It picks the build that serves each call's shapes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any

from cinn_dialects.backends.signature import Signature
from cinn_dialects.dialects.index import Index
from cinn_dialects.display import as_html
from cinn_dialects.errors import ArgumentError, CinnError
from cinn_dialects.runtime import arguments
from cinn_dialects.runtime.entry import Entry, Timing
from cinn_dialects.runtime.exportable import Exportable

# Each kernel holds a copy of the weights.
_KEPT_KERNELS = 8
_REMEMBERED_SHAPES = 4096
_SHOWN_CALLS = 20


class Model(Exportable):
    """Call it as you would a `Kernel`. Open dimensions are taken from the inputs."""

    def __init__(
        self,
        signature: Signature,
        build: Callable[[Mapping[str, int]], Entry],
        assumed: Callable[[], Collection[Index]],
        dynamic: bool | None,
    ) -> None:
        """`assumed` gives what must be at least 0 for a build with open sizes to be right."""
        self.signature = signature
        self._build, self._assumed, self._dynamic = build, cache(assumed), dynamic
        self._entries: dict[tuple[int, ...], Entry] = {}
        # The build that served each tuple of input shapes.
        self._served: dict[tuple[Any, ...], Entry] = {}
        self._lock = threading.RLock()
        self._general = build({}) if dynamic and signature.sizes else None
        self._latest = self._general if signature.sizes else self.specialize()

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
            self._served.clear()
        return entry

    def _entry_for(self, sizes: dict[str, int]) -> Entry:
        """The first shapes get a build of their own, and all later ones share a second."""
        is_known = tuple(sizes[name] for name in self.signature.sizes) in self._entries
        is_first = not self._entries and not self._general
        if is_known or is_first or self._dynamic is False:
            return self.specialize(**sizes)
        # With other sizes an axis may broadcast, or else their own build names what is wrong.
        if any(each.evaluate(sizes) < 0 for each in self._assumed()):
            return self.specialize(**sizes)
        try:
            self._general = self._general or self._build({})
        except CinnError:  # some operator needs a size to be a constant
            self._dynamic = False
            return self.specialize(**sizes)
        return self._general

    def _bound(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[Entry, Any, Any]:
        """The build for a call, its inputs, and the sizes that the build must be told."""
        values, given = arguments.bind(self.signature, args, named)
        inputs = list(map(arguments.as_input, self.signature.inputs, values))
        shapes = [array.shape for array in inputs]
        if not (entry := self._served.get(key := (*shapes, *given.items()))):
            with self._lock:
                entry = self._entry_for(arguments.infer_sizes(self.signature, shapes, given))
                if len(self._served) >= _REMEMBERED_SHAPES:
                    self._served.clear()
                self._served[key] = entry
        self._latest = entry
        return entry, inputs, given if entry is self._general else {}

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        if not self.signature.sizes and self._latest:
            return self._latest.kernel(*args, out=out, **named)
        entry, inputs, sizes = self._bound(args, named)
        return entry.kernel(*inputs, out=out, **sizes)

    def profile(self, /, *args: Any, **named: Any) -> list[Timing]:
        """The median time of each call that the model makes on these inputs, in their order."""
        entry, inputs, sizes = self._bound(args, named)
        return entry.profile(inputs, sizes)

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
