"""The line between two sides in one modality's features. Each cell is placed on a line that was found without it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._math._backend import TINY
from ._divider import Term
from ._local import FEWEST_CELLS, Local

FOLDS = 3
"""Two thirds of the cells find nearly the line that all do."""

_NOISE = 2  # Squared standard errors. A smaller difference counts for nothing, and a larger one for that much less.
# The best features do not count. A type has more markers, and one alone may be on or off by a person's genotype.
_HELD_BACK = 1
_HELD_BACK_SPARSE = 2  # Genes come in such pairs, as the two light chains do.
_UNRELATED = 0.1  # The share of a component that may lie between the sides, if it is to count as variation within them.
_SHARPEST = 1e-4  # The variance within the sides, over their squared gap, for sides of identical cells.


@dataclass(frozen=True)
class Line:
    """What one modality says about two sides."""

    local: Local
    weights: np.ndarray
    """Of the scaled features, in log odds."""
    differences: np.ndarray
    """Between the sides, in the same features."""
    log_odds: np.ndarray
    """Of the second side, for each of the modality's cells."""
    gap: float
    """Between the sides' mean log odds."""

    @classmethod
    def fit(cls, local: Local, sides: np.ndarray, folds: np.ndarray) -> Line | None:
        """Find the line for the modality's cells. None if it tells nothing."""
        if min(sides.sum(), (~sides).sum()) < FEWEST_CELLS // 2:
            return None
        contrast = local.covariates.remove(sides.astype(np.float32))
        differences, weights = _directions(local, contrast, folds)
        is_counted = _without_best(differences, _HELD_BACK_SPARSE if local.is_sparse else _HELD_BACK)
        weights *= is_counted
        weights /= (weights * differences).sum(0) + TINY
        weights -= local.axes @ _drifts(local.scores, local.block @ weights, contrast)
        weights *= is_counted
        held_out = local.covariates.remove(local.block @ weights)[np.arange(len(folds)), folds]
        slope = float(held_out @ contrast / (contrast @ contrast + TINY))
        if slope <= 0:
            return None
        residuals = held_out - slope * contrast
        precision = slope / float(residuals.var() + _SHARPEST * slope**2)
        # Removing a batch's mean also took out its share of each side. That part is given back.
        log_odds = precision * (residuals + slope * (sides - 0.5))
        return cls(local, precision * weights.mean(1), differences.mean(1), log_odds, precision * slope)

    def term(self, sides: np.ndarray, shift: float, batch_names: np.ndarray) -> tuple[Term, np.ndarray]:
        """Return the rule that gives any cell such log odds, plus `shift`, and what it gives these cells."""
        local = self.local
        covariates = local.covariates
        means = np.asarray(local.block.mean(0)).ravel()
        projected = local.block @ self.weights - means @ self.weights
        # The cells have seen this line, so the sides lie further apart on it than the gap says. The middle is the same.
        contrast = covariates.remove(sides.astype(np.float32))
        seen_gap = projected @ contrast / (contrast @ contrast + TINY)
        coefficients = covariates.solver @ (seen_gap * (sides - 0.5) - projected)
        log_odds = projected + covariates.design @ coefficients + shift
        slope = coefficients[-1]
        offsets = coefficients[:-1] - slope * covariates.mean_depths + shift
        used = self.weights != 0
        gaps = (self.weights * self.differences)[used]
        term = Term(
            features=local.features[used],
            weights=(self.weights * local.scale)[used].astype(np.float32),
            means=(means / local.scale)[used].astype(np.float32),
            gaps=(gaps * self.gap / gaps.sum()).astype(np.float32),
            depth_slope=float(slope),
            offset=float(offsets[covariates.groups].mean()),
            batch_offsets=dict(zip(batch_names[covariates.batches], offsets.tolist(), strict=False)),
        )
        return term, log_odds


def _directions(local: Local, contrast: np.ndarray, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, features x folds, the differences between the sides outside each fold, and the weights that they give."""
    outside = contrast[:, None] * (folds[:, None] != np.arange(FOLDS))
    sizes = np.square(outside).sum(0) + np.float32(TINY)
    differences = local.block.T @ local.covariates.remove(outside) / sizes
    squares = np.square(differences)
    weights = differences * np.maximum(1 - _NOISE * local.variance / sizes / (squares + TINY), 0)
    return differences, weights


def _without_best(differences: np.ndarray, n: int) -> np.ndarray:
    """Mark, for each fold, all features but the `n` that differ most."""
    is_counted = np.ones(differences.shape, bool)
    np.put_along_axis(is_counted, np.argsort(np.abs(differences), axis=0)[-n:], False, axis=0)
    return is_counted


def _drifts(scores: np.ndarray, projected: np.ndarray, contrast: np.ndarray) -> np.ndarray:
    """Return, components x folds, how far what varies within the sides moves a cell along each line."""
    unit = contrast / (np.linalg.norm(contrast) + TINY)
    between = unit @ scores
    within = scores.T @ projected - np.outer(between, unit @ projected)
    is_unrelated = between**2 < _UNRELATED * len(scores)
    return within / len(scores) * is_unrelated[:, None]
