"""The converters. Importing a module enters its own in the table."""

from cinn_dialects.frontend.onnx.operators import (  # noqa: F401
    control,
    elementwise,
    images,
    indexing,
    layers,
    quantised,
    recurrent,
    reductions,
    shaping,
    signals,
)
from cinn_dialects.frontend.onnx.table import CONVERTERS

__all__ = ["CONVERTERS"]
