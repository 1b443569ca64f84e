"""Tell a table of measurements in mixed units from an embedding, whose scales mean something."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._math._backend import TINY, Backend
from .._math._sample import evenly
from ._normalise import Normaliser, clip_range
from ._reliability import reliability

_SAMPLE = 1000  # The reliability of pure noise is then about 0.002.
_UNEVEN = 4  # The widest column's spread over the median one. Below that, no column can drown the others.
_CLEAR_GAIN = 0.02  # In mean reliability: ten times that noise.
_CENTRED = 0.5  # A column's mean over its spread. Components are at 0, and sizes and rates mostly above 1.


def in_common_units(normaliser: Normaliser, values: np.ndarray) -> Normaliser:
    """Give each column a spread of 1 if the table is then better at predicting its own columns.

    Scaling up an embedding's small components adds noise, and makes it worse. If it makes no difference, columns that
    are centred, as components are, keep their scales.
    """
    low, high = clip_range(values, by_column=True)
    rows = np.clip(values[evenly(len(values), _SAMPLE)], low, high)
    spreads = rows.std(0)
    varies = spreads > 0
    if not varies.any() or spreads.max() < _UNEVEN * np.quantile(spreads[varies], 0.5, method="lower"):
        return normaliser
    rows = rows[:, varies]
    backend = Backend.create()
    gain = reliability(backend.tensor(rows / spreads[varies])).mean() - reliability(backend.tensor(rows)).mean()
    is_centred = np.median(np.abs(rows.mean(0)) / spreads[varies]) < _CENTRED
    if gain < (_CLEAR_GAIN if is_centred else -_CLEAR_GAIN):
        return normaliser
    spreads = np.where(varies, spreads, np.maximum(values.std(0), TINY))
    return replace(normaliser, scale=(1 / spreads).astype(np.float32), low=low, high=high)
