"""Trained PaddleOCR models, which are too large to commit, against Paddle's outputs.

`CINN_TEST_MODELS` names a folder with one folder for each model: its Paddle files, the same model
as `model.onnx`, and an `io.npz` that holds `in:x` and `out:0`.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import cinn_dialects as cinn

FOLDER = os.environ.get("CINN_TEST_MODELS")
MODELS = sorted(file.parent for file in Path(FOLDER).glob("*/io.npz")) if FOLDER else []

pytestmark = pytest.mark.skipif(not FOLDER, reason="CINN_TEST_MODELS is not set")


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected.astype(float)) / np.linalg.norm(expected)


def test_there_are_models():
    assert MODELS, f"{FOLDER} has no folder with an io.npz"


@pytest.mark.parametrize(("file", "backend"), [("", "c"), ("model.onnx", "numpy")])
@pytest.mark.parametrize("folder", MODELS, ids=lambda folder: folder.name)
def test_a_model_gives_what_paddle_gave(folder, file, backend):
    x, expected = map(np.load(folder / "io.npz").get, ("in:x", "out:0"))
    result = cinn.build(cinn.load(folder / file), backend)(x)
    assert relative_error(result, expected) < 1e-4
    if expected.ndim == 2:  # a saturated softmax hides errors, which its logarithm shows
        assert relative_error(np.log(result), np.log(expected)) < 1e-4
