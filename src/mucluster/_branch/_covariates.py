"""Batch and depth, which must make no split."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._math._linear import Block, dense

_FEWEST_IN_BATCH = 5  # Cells. The mean of fewer says more about their types than about their batch.
_MOST_DENSE_GROUPS = 16  # Up to about this many, a dense product is quicker than a call to scipy.
_ROUNDING = 1e-6  # A variance of log depth. Below it, all cells are equally deep.


@dataclass(frozen=True)
class Covariates:
    """A least-squares fit of one mean for each batch, and one slope on log depth."""

    batches: np.ndarray
    """Those that have a mean of their own. The others share the last one."""
    groups: np.ndarray
    mean_depths: np.ndarray
    design: Block
    """Cells x terms: a 1 for the cell's group, and last its log depth less that group's mean."""
    solver: Block
    """Terms x cells: the pseudo-inverse of the design, whose columns are orthogonal."""

    @classmethod
    def of(cls, batches: np.ndarray, log_depths: np.ndarray) -> Covariates:
        """Prepare the fit for some cells."""
        own = np.flatnonzero(np.bincount(batches) >= _FEWEST_IN_BATCH)
        groups = np.where(np.isin(batches, own), np.searchsorted(own, batches), len(own))
        n_groups = len(own) + 1
        sizes = np.bincount(groups, minlength=n_groups).clip(min=1)
        mean_depths = np.bincount(groups, log_depths, n_groups) / sizes
        depths = log_depths - mean_depths[groups]
        spread = depths @ depths + _ROUNDING * len(depths)

        def with_terms(first: np.ndarray, last: np.ndarray) -> Block:
            values = np.column_stack([first, last]).astype(np.float32).ravel()
            columns = np.column_stack([groups, np.full_like(groups, n_groups)]).ravel()
            matrix = sparse.csr_matrix((values, columns, 2 * np.arange(len(groups) + 1)), (len(groups), n_groups + 1))
            return matrix if n_groups > _MOST_DENSE_GROUPS else dense(matrix)

        design = with_terms(np.ones(len(groups)), depths)
        return cls(own, groups, mean_depths, design, with_terms(1 / sizes[groups], depths / spread).T)

    def remove(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of one or several columns."""
        return values - self.design @ (self.solver @ values)
