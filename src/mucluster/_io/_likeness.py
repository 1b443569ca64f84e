"""Tell whether a matrix of counts is the one that another matrix was made from, and not a part of it or a stranger."""

from __future__ import annotations

import numpy as np

from .._math._backend import TINY

_TELLING_ZEROS = 0.3  # The share of undetected values from which their pattern identifies a matrix.
_SAME_PATTERN = 0.98  # No normalisation changes the pattern. Rounding, or a probe without a zero, changes a little.
_RELATED = 0.1  # Twice the standard error of one correlation in a probe. Denoised values may keep little more.


def likeness(counts: np.ndarray, values: np.ndarray) -> float:
    """Score counts against any transform of them, from 0 for another measurement to 1. Both are cells x features.

    Normalising and scaling keep a feature's zeros at its lowest value, so the two must detect the same entries. Where
    hardly any are zero, they must be correlated.
    """
    detected = values > values.min(0)
    if detected.mean() <= 1 - _TELLING_ZEROS:
        counted = counts > counts.min(0)
        overlap = (detected & counted).sum() / max(int((detected | counted).sum()), 1)
        return float(overlap) if overlap >= _SAME_PATTERN else 0.0
    correlation = max(_correlation(each, values) for each in (np.log1p(counts), _log_shares(counts), counts))
    return correlation if correlation >= _RELATED else 0.0


def _log_shares(counts: np.ndarray) -> np.ndarray:
    totals = np.maximum(counts.sum(1, keepdims=True), 1)
    return np.log1p(counts / totals * np.median(totals))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the mean correlation of the features that vary in both."""
    a = a - a.mean(0, dtype=np.float64)
    b = b - b.mean(0, dtype=np.float64)
    lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0)
    correlations = (a * b).sum(0) / (lengths + TINY)
    return float(correlations.sum() / max(np.count_nonzero(lengths), 1))
