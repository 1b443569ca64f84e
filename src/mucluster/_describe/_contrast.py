"""Compare each cluster with other cells, batch by batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from .._math._backend import TINY
from .._math._linear import dense, indicator
from ._sums import Moments, Sums

_LEAST_PRECISION = 0.1  # Of that across batches. With less, the reference is a few strays, as in sorted samples.


@dataclass(frozen=True)
class Contrast:
    """Each cluster and what it is compared with: one other cluster, or with -1 all of them. Itself means nothing.

    With `within_batches`, only cells of one batch are compared. A batch then weighs by the precision of its
    difference, as in Mantel and Haenszel's test.
    """

    references: np.ndarray
    within_batches: bool

    @classmethod
    def by_batch(cls, references: np.ndarray, clusters: np.ndarray, batches: np.ndarray) -> list[Contrast]:
        """Compare within batches, apart from the clusters that hardly share one with their reference."""
        sizes = dense(indicator(clusters, len(references)).T @ indicator(batches, batches.max() + 1)).astype(float)
        contrast = cls(references, within_batches=True)
        within = contrast._precisions(sizes).sum(1)
        across = contrast._precisions(sizes.sum(1, keepdims=True)).sum(1)
        is_apart = within < _LEAST_PRECISION * across
        if not is_apart.any():
            return [contrast]
        themselves = np.arange(len(references))
        return [
            cls(np.where(is_apart, themselves, references), within_batches=True),
            cls(np.where(is_apart, references, themselves), within_batches=False),
        ]

    def moments(self, sums: Sums, panels: np.ndarray, features: np.ndarray) -> tuple[Moments, Moments]:
        """Return the moments inside and outside each cluster, for some features and the `panels` that have them."""
        batches = sums.batches * self.within_batches
        is_used = panels[sums.panels]
        n_inside = np.zeros((sums.n_clusters, batches.max() + 1))
        np.add.at(n_inside, (sums.clusters, batches), sums.sizes * is_used)
        is_rest = self.references[:, None] < 0
        n_outside = self._outside(n_inside)
        weights = self._precisions(n_inside)
        weights /= weights.sum(1, keepdims=True) + TINY
        per_inside = weights / np.maximum(n_inside, 1)
        per_outside = weights / np.maximum(n_outside, 1)

        clusters = np.arange(sums.n_clusters)[:, None]
        is_own = (clusters == sums.clusters) & is_used
        is_named = (self.references[:, None] == sums.clusters) & is_used
        of_inside = sparse.csr_matrix(per_inside[:, batches] * is_own)
        # The rest is a batch's total less the cluster's own part, which keeps these weights sparse.
        of_outside = sparse.csr_matrix(per_outside[:, batches] * np.where(is_rest, -1 * is_own, is_named))
        of_batches = indicator(batches, n_inside.shape[1]).T.multiply(is_used).tocsr()
        tables = [table[:, features] for table in sums.tables]
        inside = [dense(of_inside @ table) for table in tables]
        outside = [dense(of_outside @ table) + per_outside * is_rest @ dense(of_batches @ table) for table in tables]
        return Moments.of(_effective(weights, per_inside), inside), Moments.of(
            _effective(weights, per_outside), outside
        )

    def sides(self, cluster: int) -> np.ndarray:
        """Return, for each cluster: 1 if it is the given one, 0 if that is compared with it, and otherwise -1."""
        reference = self.references[cluster]
        sides = np.where((reference < 0) | (np.arange(len(self.references)) == reference), 0, -1)
        sides[cluster] = 1
        return sides

    def _outside(self, sizes: np.ndarray) -> np.ndarray:
        """Return the sizes of the references, given those of the clusters in each batch."""
        outside = np.where(self.references[:, None] < 0, sizes.sum(0) - sizes, sizes[self.references])
        outside[self.references == np.arange(len(sizes))] = 0
        return outside

    def _precisions(self, sizes: np.ndarray) -> np.ndarray:
        outside = self._outside(sizes)
        return sizes * outside / np.maximum(sizes + outside, 1)


def cluster_distances(modalities: Sequence[Moments]) -> np.ndarray:
    """Return squared distances between the clusters' means, with the modalities counting alike. Infinite for itself."""
    n_clusters = len(modalities[0].mean)
    totals = np.zeros((n_clusters, n_clusters))
    n_shared = np.zeros((n_clusters, n_clusters))
    for moments in modalities:
        has = moments.n_cells.max(1) > 1
        shared = (moments.n_cells[has] > 0).all(0)
        means = moments.mean[:, shared]
        # The noise of a small cluster's mean would make it remote from all.
        noise = (moments.variance / np.maximum(moments.n_cells, 1))[:, shared].sum(1)
        squares = np.maximum(cdist(means, means, "sqeuclidean") - noise - noise[:, None], 0)
        is_pair = np.outer(has, has)
        totals += is_pair * squares / (squares[is_pair].sum() / max(is_pair.sum(), 1) + TINY)
        n_shared += is_pair
    distances = np.divide(totals, n_shared, out=np.full_like(totals, np.inf), where=n_shared > 0)
    np.fill_diagonal(distances, np.inf)
    return distances


def _effective(weights: np.ndarray, per_cell: np.ndarray) -> np.ndarray:
    """Return the number of cells whose plain mean is as precise as each weighted one."""
    squares = (weights * per_cell).sum(1, keepdims=True)
    return np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)
