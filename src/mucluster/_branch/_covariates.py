"""Batch and depth, which must make no split."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._math._linear import indicator

_FEWEST_IN_BATCH = 5  # Cells. The mean of fewer says more about their types than about their batch.
_ROUNDING = 1e-6  # A variance of log depth. Below it, all cells are equally deep.


@dataclass(frozen=True)
class Covariates:
    """A least-squares fit of one mean for each batch, and one slope on log depth."""

    batches: np.ndarray
    """Those that have a mean of their own. The others share the last one."""
    groups: np.ndarray
    averaging: sparse.csr_matrix
    """Groups x cells."""
    mean_depths: np.ndarray
    depths: np.ndarray
    """Less their group's mean."""

    @classmethod
    def of(cls, batches: np.ndarray, log_depths: np.ndarray) -> Covariates:
        """Prepare the fit for some cells."""
        own = np.flatnonzero(np.bincount(batches) >= _FEWEST_IN_BATCH)
        groups = np.where(np.isin(batches, own), np.searchsorted(own, batches), len(own))
        sizes = np.bincount(groups, minlength=len(own) + 1).astype(np.float32)
        averaging = indicator(groups, len(sizes)).T.tocsr()
        averaging.data /= np.repeat(sizes, np.diff(averaging.indptr))
        mean_depths = averaging @ log_depths
        return cls(own, groups, averaging, mean_depths, log_depths - mean_depths[groups])

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's mean of the `values`, and their slope."""
        means = self.averaging @ values
        spread = self.depths @ self.depths + _ROUNDING * len(self.depths)
        return means, self.depths @ (values - means[self.groups]) / np.float32(spread)

    def remove(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of one or several columns."""
        means, slopes = self.fit(values)
        return values - means[self.groups] - np.multiply.outer(self.depths, slopes)
