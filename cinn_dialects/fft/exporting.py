"""A plan as standalone C."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from cinn_dialects.bundles.bundle import Folder, lowering_for, write_bundle
from cinn_dialects.bundles.interface import Contract
from cinn_dialects.dialects.dtypes import F64
from cinn_dialects.dialects.fft import BATCH, COLUMNS, PlanOp
from cinn_dialects.fft.engines import Ends
from cinn_dialects.fft.transform import Factors
from cinn_dialects.passes.fft.writer import FACTORS
from cinn_dialects.program import Program
from cinn_dialects.target import Target

_FORWARD = Ends(False, False, 1.0)
_SIDES = {"c2c": ("complex", "complex"), "r2c": ("real", "complex"), "c2r": ("complex", "real")}


def export_tree(
    program: Program,
    folder: Folder,
    ends: Ends = _FORWARD,
    *,
    target: Target | str | None = None,
    name: str | None = None,
    **options: Any,
) -> list[Path]:
    """A program with an `fft.plan`, which by itself is a forward transform with no scale."""
    plan = program.function
    assert isinstance(plan, PlanOp)
    source, sink = _SIDES[plan.root["kind"]]
    direction = "n inverse" if ends.conjugate_input or ends.conjugate_output else " forward"
    lengths = " x ".join(map(str, plan.root.lengths))
    notes = [
        f"Each row of y is a{direction} transform of {lengths} points, times {ends.scale:g}.",
        f"x is {source} and y is {sink}. A complex number is its real and its imaginary part.",
        *["Of a real signal's spectrum, the last axis has only the first half, as in NumPy."]
        * (source != sink),
        *[f"Each point is {COLUMNS} numbers, which are transformed apart."]
        * (COLUMNS in plan.sizes.data),
    ]
    factors = Factors(plan.dtype is F64, *ends).array
    contract = Contract(notes, {FACTORS: factors}, usual={BATCH: 1, COLUMNS: 4})
    return write_bundle(lowering_for(program, target, options), folder, name, contract)
