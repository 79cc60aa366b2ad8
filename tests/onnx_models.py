"""Small ONNX models from text, for the importer's tests."""

import numpy as np
import onnx

import cinn_dialects as cinn


def model_of(graph, opset=21):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]> g {graph}'
    )


def loaded(folder, model, opset=21):
    file = folder / "model.onnx"
    model = model_of(model, opset) if isinstance(model, str) else model
    file.write_bytes(model.SerializeToString())
    return cinn.load(file)


def f32(*values):
    return np.array(values, np.float32)
