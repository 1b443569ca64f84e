"""How well one feature tells a cluster from other cells, by the ranks of its values within each batch."""

from __future__ import annotations

import numpy as np

from .._math._backend import TINY


class RankedFeature:
    """One feature, in the order of batch and value. It may leave out the zeros, if no value is negative.

    `sizes` counts, clusters x batches, all cells that were measured with it.
    """

    def __init__(self, values: np.ndarray, clusters: np.ndarray, batches: np.ndarray, sizes: np.ndarray) -> None:
        keys = values + batches * (2 * float(np.abs(values).max(initial=0)) + 1)
        order = np.argsort(keys)
        self._ties = np.cumsum(np.diff(keys[order], prepend=-np.inf) > 0) - 1
        self._clusters = clusters[order]
        self._batches = batches[order]
        self._sizes = sizes

    def compare(self, sides: np.ndarray) -> tuple[float, float]:
        """Return the area under the ROC curve, and the rank-sum test's z, for the clusters of side 1 over side 0."""
        is_inside = sides[self._clusters] == 1
        is_outside = sides[self._clusters] == 0
        n_inside = self._sizes[sides == 1].sum(0)
        n_outside = self._sizes[sides == 0].sum(0)
        listed_inside = np.bincount(self._batches, is_inside, len(n_inside))
        listed_outside = np.bincount(self._batches, is_outside, len(n_inside))

        tied_outside = np.bincount(self._ties, is_outside)
        beaten = np.cumsum(tied_outside) - tied_outside / 2
        in_earlier_batches = np.cumsum(listed_outside) - listed_outside
        wins = beaten[self._ties[is_inside]].sum() - listed_inside @ in_earlier_batches
        wins += (listed_inside + (n_inside - listed_inside) / 2) @ (n_outside - listed_outside)

        pairs = n_inside * n_outside
        variance = pairs @ (n_inside + n_outside + 1) / 12
        return float(wins / max(pairs.sum(), 1)), float((wins - pairs.sum() / 2) / np.sqrt(variance + TINY))
