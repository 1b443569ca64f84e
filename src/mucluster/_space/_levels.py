"""Estimate a cell's depth in a whole panel from the part of it that the cell has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_N_FACTORS = 20  # More than the lineages and states that a panel of antibodies tells apart.
_LOG_NOISE = 0.1  # The variance of a log count within a type: about a third either way.


@dataclass(frozen=True)
class Levels:
    """What each column usually adds to a cell's depth."""

    means: np.ndarray
    """The mean count, the mean log count, or the chance to be open."""
    factors: np.ndarray
    """Columns x factors: how log counts vary together. Other values have none."""

    @classmethod
    def of_means(cls, means: np.ndarray) -> Levels:
        """Describe columns that are simply added up."""
        return cls(means.astype(np.float32), np.zeros((len(means), 0), np.float32))

    @classmethod
    def of_logs(cls, logs: np.ndarray) -> Levels:
        """Describe the log counts of a sample."""
        variances, axes = np.linalg.eigh(np.cov(logs.T))
        factors = (axes * np.sqrt(variances.clip(min=0)))[:, -_N_FACTORS:]
        return cls(logs.mean(0), factors.astype(np.float32))

    def keep(self, available: np.ndarray) -> Levels:
        """Narrow to some columns."""
        return Levels(self.means[available], self.factors[available])

    def mean_log(self, available: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the weights and the offset that give the mean log count of all columns from the `available` ones.

        The others are predicted. Taken at their usual level, they would shift each type by its own amount.
        """
        own = self.factors[available].astype(float)
        to_factors = np.linalg.solve(own.T @ own + _LOG_NOISE * np.eye(own.shape[1]), own.T)
        weights = (1 + self.factors[~available].sum(0) @ to_factors) / len(available)
        return weights.astype(np.float32), float(self.means.mean() - weights @ self.means[available])
