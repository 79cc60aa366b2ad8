"""Learns which candidates are quick. Labels are relative to each task's default, so tasks share.

It starts from the features' own guess at the time, so it ranks well from the first round on. The
trees learn where that guess is wrong.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from importlib import import_module
from math import log
from typing import Any

import numpy as np

from cinn_dialects.frontend.importing import needing_extra
from cinn_dialects.tuning_db import Record

_FEWEST_ROWS, _MOST_ROWS = 12, 3000
# The guess tells hopeless candidates well. One that it finds this much slower wins as often as any.
_BLIND_SPOT, _TRUST_IN_A_GAIN = 0.15, 0.7
# A failure counts as this many times the default's time, and nothing counts as more.
_WORST_RATIO = 3.0
_TREES = 60
# It learns a low quantile: what matters is how quick a candidate may be, not how quick on average.
_SETTINGS = {
    **{"objective": "quantile", "alpha": 0.25, "learning_rate": 0.15},
    **{"num_leaves": 15, "max_bin": 63},
    **{"min_data_in_leaf": 2, "min_data_in_bin": 1, "feature_fraction": 0.7},
    **{"num_threads": 1, "deterministic": True, "force_col_wise": True, "verbosity": -1},
}


def _guess(features: np.ndarray) -> np.ndarray:
    """A row has a candidate's own figures, and then how they differ from the default's."""
    guess = features[:, features.shape[1] // 2] * log(2)
    return guess.clip(-0.3, 0) * _TRUST_IN_A_GAIN + (guess - _BLIND_SPOT).clip(0, 1)


class CostModel:
    """Functions and plans have features of different lengths, and so trees of their own."""

    def __init__(self, seed: int) -> None:
        with needing_extra("tune", "the cost model"):
            self._lightgbm, self._seed = import_module("lightgbm"), seed
        self._rows: dict[int, list[tuple[list[float], float]]] = defaultdict(list)
        self._fitted: dict[int, tuple[int, Any]] = {}

    def learn(self, record: Record) -> None:
        ratio = _WORST_RATIO if record.failure else min(record.ratio, _WORST_RATIO)
        self._rows[len(record.features)].append((record.features, log(ratio)))

    def predict(self, features: Sequence[list[float]]) -> list[float]:
        """The logarithm of each one's time over its default's."""
        if not features:
            return []
        guess = _guess(wanted := np.array(features))
        if len(rows := self._rows[width := len(features[0])]) < _FEWEST_ROWS:
            return list(guess)
        seen, trees = self._fitted.get(width, (0, None))
        if len(rows) > 1.03 * seen:
            x, y = map(np.array, zip(*rows[-_MOST_ROWS:]))
            settings = _SETTINGS | {"seed": self._seed % (1 << 31)}
            data = self._lightgbm.Dataset(x, y, init_score=_guess(x), params=settings)
            self._fitted[width] = len(rows), (trees := self._lightgbm.train(settings, data, _TREES))
        return list(guess + trees.predict(wanted, num_threads=1))
