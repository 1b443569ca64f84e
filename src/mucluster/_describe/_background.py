"""The level up to which an antibody's signal is background. Every cell has some reads of every antibody."""

from __future__ import annotations

import math

import numpy as np

from .._math._backend import TINY
from .._math._linear import dense
from .._math._sample import evenly
from ._expression import Expression

_SPREADS = 3  # Standard deviations of the background: a normal one passes them in one cell of 700.
_TWOFOLD = math.log(2)  # A background of mostly zeros has no spread, and a single read must not count as signal.
_TWO_MODES = 2  # Ashman's D, above which two Gaussians make two modes.
_N_QUANTILES = 200  # They stand in for the cells.
_STEPS = 30
_FEWEST_CELLS = 100  # Of a batch that gets a background of its own.
_MOST_CELLS = 2000  # Ten for each quantile.


def background_limits(expression: Expression, batches: np.ndarray) -> np.ndarray:
    """Return the limits, batches x antibodies, given each cell's batch.

    A batch in which an antibody has one mode, which may be signal, takes the limit of all batches together.
    """
    modality = expression.modality
    n_features = len(modality.feature_names)
    values = dense(expression.read(np.arange(n_features)))
    least_margin = _TWOFOLD * expression.normaliser.is_logarithmic
    limits = np.zeros((batches.max() + 1, n_features), np.float32)
    for rows, columns in expression.panels.blocks():
        if not rows.any():
            continue
        measured = values[np.ix_(rows, columns)]
        own_batches = batches[modality.cells[rows]]
        overall = _limits(measured, least_margin)[0]
        limits[:, columns] = overall
        for batch in np.flatnonzero(np.bincount(own_batches) >= _FEWEST_CELLS):
            own, has_two_modes = _limits(measured[own_batches == batch], least_margin)
            limits[batch, columns] = np.where(has_two_modes, own, overall)
    return limits


def _limits(values: np.ndarray, least_margin: float) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's limit, and whether it has two modes. The lower one, or the only one, is background."""
    ordered = np.sort(values[evenly(len(values), _MOST_CELLS)], axis=0)
    quantiles = ordered[evenly(len(ordered), _N_QUANTILES)].astype(float)
    means, spreads = _two_gaussians(quantiles)
    has_two_modes = means[1] - means[0] > _TWO_MODES * np.sqrt(np.square(spreads).mean(0))
    median, upper = np.quantile(quantiles, [0.5, 0.84], axis=0)
    level = np.where(has_two_modes, means[0], median)
    spread = np.where(has_two_modes, spreads[0], upper - median)
    limits = level + np.maximum(_SPREADS * spread, least_margin)
    # Where the modes are close, a limit that no background passes would cut through the signal.
    border = (means[0] * spreads[1] + means[1] * spreads[0]) / spreads.sum(0)
    return np.where(has_two_modes, np.minimum(limits, np.maximum(border, level + least_margin)), limits), has_two_modes


def _two_gaussians(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a mixture to each column by expectation and maximisation. Return the means and spreads, the lower first."""
    is_high = values > (values[0] + values[-1]) / 2
    members = np.stack([~is_high, is_high]).astype(float)
    for _ in range(_STEPS):
        sizes = members.sum(1, keepdims=True) + TINY
        means = (members * values).sum(1, keepdims=True) / sizes
        squares = np.square(values - means)
        variances = (members * squares).sum(1, keepdims=True) / sizes
        variances += values.var(0) / _N_QUANTILES + TINY  # No component may shrink onto tied values.
        members = sizes / np.sqrt(variances) * np.exp(-squares / variances / 2)
        members /= members.sum(0) + TINY
    order = np.argsort(means[:, 0], axis=0)
    return np.take_along_axis(means[:, 0], order, 0), np.take_along_axis(np.sqrt(variances[:, 0]), order, 0)
