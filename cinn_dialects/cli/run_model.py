"""`cinn run` on a model: its open dimensions, its arena, and the time of each kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from cinn_dialects.backends.signature import Signature
from cinn_dialects.cli.run import Run, duration, figure, say
from cinn_dialects.cli.settings import valid_places
from cinn_dialects.dialects import mir
from cinn_dialects.dialects.places import BF16
from cinn_dialects.lang.expr import counted
from cinn_dialects.lowering import declared_signature
from cinn_dialects.runtime.entry import Timing
from cinn_dialects.runtime.model import Model
from cinn_dialects.weight_files import weights_in

# The default for an open dimension that is an image's side, and for one that is no batch either.
_SIDE, _OTHER = 224, 32


def _bytes(count: int) -> str:
    scale, unit = next(
        pair for pair in ((1e6, "MB"), (1e3, "kB"), (1, "B")) if max(count, 1) >= pair[0]
    )
    return f"{figure(count / scale)} {unit}"


def profile_lines(timings: Sequence[Timing]) -> Iterator[str]:
    """The slowest first. Calls of one function, which are identical kernels, are summed."""
    calls: dict[str, list[Timing]] = {}
    for timing in timings:
        calls.setdefault(timing.function, []).append(timing)
    totals = {name: sum(each.seconds for each in alike) for name, alike in calls.items()}
    whole, width = sum(totals.values()) or 1, max(map(len, ["kernel", *calls]))
    yield f"{'time':>9} {'share':>6} {'calls':>5}  {'kernel':{width}}  writes"
    for name in sorted(calls, key=totals.__getitem__, reverse=True):
        first, *others = calls[name]
        numbers = f"{duration(totals[name]):>9} {totals[name] / whole:6.1%} {len(calls[name]):5}"
        yield f"{numbers}  {name:{width}}  {first.result}{', ...' * bool(others)}"


class ModelRun(Run):
    KIND = "model"

    def _survey(self) -> Signature:
        self.plain = self.program
        return declared_signature(self.program.function)

    def _default_sizes(self, known: dict[str, int]) -> dict[str, int]:
        graph = self.program.function
        usual = graph.usual_sizes(_SIDE, _OTHER) if isinstance(graph, mir.GraphOp) else {}
        return {name: known.get(name, usual.get(name, _OTHER)) for name in self.signature.sizes}

    def _integer_limits(self) -> dict[str, int]:
        # 0 and 1 suit indices and masks alike.
        return {each.name: 2 for each in self.signature.inputs if each.dtype.kind == "int"}

    def _fixed_sizes(self) -> dict[str, int]:
        return self.sizes

    def _may_fail_on_data(self) -> bool:
        return True

    def _usual_tolerance(self) -> float:
        """In a lower precision the error is the user's choice, so it is only reported."""
        instructs = getattr(self.program.function, "instructs", ())
        quantises = any(
            op.op_type == "cast" and op.attrs["dtype"] in ("u8", "i8") for op in instructs
        )
        narrows = any(place.precision == BF16 for place in valid_places(self.args) or ())
        return math.inf if quantises or narrows else 1e-3

    def _report_work(self, kernel: Any, seconds: float, moved: int) -> None:
        model: Model = kernel
        calls = model.latest.calls
        distinct = len({function for function, _ in calls})
        say("kernels", f"{counted(len(calls), 'call')} of {counted(distinct, 'distinct kernel')}")
        weights = [
            op.array.nbytes for _, op in weights_in(self.program.module) if op.array is not None
        ]
        say("weights", f"{_bytes(sum(weights))} in {counted(len(weights), 'tensor')}")
        say("arena", f"{_bytes(model.arena_bytes)} (at most {_bytes(model.peak_bytes)} are live)")
        if self.args.profile:
            for number, line in enumerate(profile_lines(model.profile(*self.arrays))):
                say("" if number else "profile", line)
