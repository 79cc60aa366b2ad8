"""Imports ONNX models, through the `onnx` package."""

from cinn_dialects.frontend.importing import needing_extra

with needing_extra("onnx", "reading an ONNX model"):
    from cinn_dialects.frontend.onnx.importer import load_onnx

__all__ = ["load_onnx"]
