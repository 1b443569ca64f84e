"""The complete merge tree, which gives any number of clusters."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

_CELLS_PER_CLUSTER = 3


@dataclass(frozen=True)
class Tree:
    """Micro-clusters, and the order in which they merge down to one cluster."""

    leaves: np.ndarray
    """Each cell's micro-cluster."""
    merges: np.ndarray
    """One row ``(a, b)`` for each merge, in order: the cluster numbered b joins the one numbered a."""
    scores: np.ndarray
    """The score of each merge."""

    def owners(self, n_clusters: int) -> np.ndarray:
        """Return each leaf's cluster, numbered from 0, at a cut with at most `n_clusters`."""
        owners = np.arange(len(self.merges) + 1)
        for a, b in self.merges[: max(len(owners) - n_clusters, 0)]:
            owners[owners == b] = a
        return np.unique(owners, return_inverse=True)[1]


def check_n_clusters(n_clusters: object, n_cells: int) -> int:
    """Refuse a number of clusters that the cells cannot give."""
    most = n_cells // _CELLS_PER_CLUSTER
    if isinstance(n_clusters, bool) or not isinstance(n_clusters, int | np.integer) or not 1 <= n_clusters <= most:
        raise ValueError(
            f"`n_clusters` must be a whole number from 1 to {most} for {n_cells} cells, not {n_clusters!r}."
        )
    return int(n_clusters)


def split_until(points: np.ndarray, labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Split the largest cluster across its longest axis until there are at least `n_clusters`, of 2 cells or more."""
    labels = np.unique(labels, return_inverse=True)[1]
    for new in range(labels.max() + 1, n_clusters):
        members = np.flatnonzero(labels == np.bincount(labels).argmax())
        centred = points[members] - points[members].mean(0)
        place = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
        middle = np.clip((place < 0).sum(), 2, len(members) - 2)
        labels[members[np.argsort(place, kind="stable")[middle:]]] = new
    return labels


def rank_by_size(labels: np.ndarray) -> np.ndarray:
    """Return the new number of each cluster when the largest comes first."""
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
