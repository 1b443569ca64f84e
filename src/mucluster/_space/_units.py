"""Tell a table of measurements in mixed units from an embedding, whose scales mean something."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._math._backend import TINY, Backend, host
from .._math._sample import evenly
from ._normalise import Normaliser, clip_range
from ._reliability import RELIABILITY_OF_MODES, has_modes, reliability

_SAMPLE = 1000  # The reliability of pure noise is then about 0.002.
_UNEVEN = 4  # The widest column's spread over the median one. Below that, no column can drown the others.
_CLEAR_GAIN = 0.02  # In mean reliability: ten times that noise.
_LEAST_VARIANCE = 0.05  # Keeps a column that only another modality predicts.
_CENTRED = 0.5  # A column's mean over its spread. Components are at 0, and sizes and rates mostly above 1.


def in_common_units(normaliser: Normaliser, values: np.ndarray) -> Normaliser:
    """Standardise the columns if they then predict each other better, and give each its reliable share as its variance.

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
    standardised = backend.tensor(rows / spreads[varies])
    reliable = reliability(standardised)
    gain = reliable.mean() - reliability(backend.tensor(rows)).mean()
    is_centred = np.median(np.abs(rows.mean(0)) / spreads[varies]) < _CENTRED
    if gain < (_CLEAR_GAIN if is_centred else -_CLEAR_GAIN):
        return normaliser
    modes = has_modes(standardised, np.ones(varies.sum(), bool), backend)
    variances = np.full(len(spreads), _LEAST_VARIANCE)
    variances[varies] = host(reliable.maximum(RELIABILITY_OF_MODES * modes.float()).clamp(min=_LEAST_VARIANCE))
    spreads = np.where(varies, spreads, np.maximum(values.std(0), TINY))
    return replace(normaliser, scale=(np.sqrt(variances) / spreads).astype(np.float32), low=low, high=high)
