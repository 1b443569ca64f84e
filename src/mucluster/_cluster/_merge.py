"""Merge micro-clusters, best pair first, and record the order."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import expit

from ._scores import Cloud, are_remote, dip_p_value, project, separation

RULES = ("evidence", "dip")
_TOUCHING = 0.003  # A remote pair with a smaller normalised cut is not worth a test.
_ANCHORS = 2


class Merger:
    """The state of the merging. Micro-clusters are the leaves, and a cluster goes by the number of one of its leaves.

    Parameters
    ----------
    points
        The coordinates in which pairs are scored.
    weights
        Their graph.
    leaves
        Each cell's micro-cluster.
    rule
        How pairs are scored: one of `RULES`.
    guides
        For each leaf, a class that the user gave it, or -1. Leaves of different classes merge last.
    """

    def __init__(
        self,
        points: np.ndarray,
        weights: sparse.csr_matrix,
        leaves: np.ndarray,
        rule: str,
        guides: np.ndarray | None = None,
    ) -> None:
        self.leaves, self.rule = leaves.copy(), rule
        n_leaves = int(leaves.max()) + 1
        member = sparse.csr_matrix((np.ones(len(leaves)), leaves, np.arange(len(leaves) + 1)))
        self._edges = (member.T @ (weights @ member)).toarray()
        self._volumes = self._edges.sum(1)
        np.fill_diagonal(self._edges, 0)
        self._guides = np.full(n_leaves, -1) if guides is None else guides.copy()
        self.owners = np.arange(n_leaves)
        """Each leaf's cluster."""
        self.history: list[tuple[int, int, float]] = []
        self.rescore(points)

    @property
    def clusters(self) -> np.ndarray:
        """The clusters that are left."""
        return np.unique(self.owners)

    @property
    def labels(self) -> np.ndarray:
        """Each cell's position in `clusters`."""
        return np.searchsorted(self.clusters, self.owners)[self.leaves]

    def score_matrix(self) -> np.ndarray:
        """Return the scores between clusters, with ones on the diagonal."""
        scores = self._scores[np.ix_(self.clusters, self.clusters)].clip(min=0)
        np.fill_diagonal(scores, 1)
        return scores

    def centres(self, points: np.ndarray) -> np.ndarray:
        """Return the one of `points` that is nearest each cluster's mean."""
        labels = self.labels
        return np.array([Cloud(points[labels == label]).centre for label in range(len(self.clusters))])

    def rescore(self, points: np.ndarray) -> None:
        """Score every pair of clusters at the cells' new coordinates."""
        self._points = points
        owner = self.owners[self.leaves]
        self._clouds = {cluster: Cloud(points[owner == cluster]) for cluster in self.clusters}
        self._scores = np.full(self._edges.shape, -np.inf)
        for i, cluster in enumerate(clusters := self.clusters):
            self._score_against(cluster, clusters[:i])

    def merge(self, threshold: float, fewest: int) -> int:
        """Merge the best pair while its score reaches `threshold` and over `fewest` clusters remain. Count them."""
        before = len(self.history)
        while len(self._clouds) > fewest:
            a, b = sorted(map(int, np.unravel_index(self._scores.argmax(), self._scores.shape)))
            if self._scores[a, b] < threshold:
                break
            self.history.append((a, b, max(float(self._scores[a, b]), 0.0)))
            self.owners[self.owners == b] = a
            self._edges[a] += self._edges[b]
            self._edges[:, a] += self._edges[:, b]
            self._volumes[a] += self._volumes[b]
            self._guides[a] = self._guides[[a, b]].max()
            self._clouds[a] = Cloud(np.concatenate([self._clouds[a].points, self._clouds.pop(b).points]))
            self._scores[b] = self._scores[:, b] = -np.inf
            self._score_against(a, (clusters := self.clusters)[clusters != a])
        return len(self.history) - before

    def move(self, labels: np.ndarray) -> None:
        """Move cells to other clusters. Each leaf keeps its two most central cells, so no cluster can vanish."""
        means = leaf_means(self._points, self.leaves)
        order = np.lexsort((np.square(self._points - means[self.leaves]).sum(1), self.leaves))
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order)) - np.searchsorted(self.leaves[order], self.leaves[order])
        moving = (labels != self.labels) & (rank >= _ANCHORS)
        leaf_labels = np.searchsorted(self.clusters, self.owners)
        self.leaves[moving] = nearest_leaves(self._points[moving], labels[moving], means, leaf_labels)

    def _cuts(self, cluster: int) -> np.ndarray:
        return self._edges[cluster] * (1 / self._volumes[cluster] + 1 / self._volumes)

    def _score_against(self, a: int, others: np.ndarray) -> None:
        cuts, cloud = self._cuts(a), self._clouds[a]
        for b in others:
            if cuts[b] < _TOUCHING and are_remote(cloud, self._clouds[b]):  # Below every score, ordered by distance.
                score = 1 / (1 + float(np.linalg.norm(cloud.mean - self._clouds[b].mean))) - 1
            elif self.rule == "dip":
                score = dip_p_value(*project(cloud, self._clouds[b], self.rule))
            else:
                share = (self._volumes[a] + self._volumes[b]) / self._volumes[self.clusters].sum()
                score = expit(-separation(*project(cloud, self._clouds[b], self.rule), cuts[b], share))
            conflict = min(self._guides[a], self._guides[b]) >= 0 and self._guides[a] != self._guides[b]
            self._scores[a, b] = self._scores[b, a] = score - 3 * conflict


def leaf_means(points: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Return each leaf's mean point."""
    member = sparse.csr_matrix((np.ones(len(leaves), points.dtype), leaves, np.arange(len(leaves) + 1)))
    return member.T @ points / np.bincount(leaves)[:, None].astype(points.dtype)


def nearest_leaves(points: np.ndarray, labels: np.ndarray, means: np.ndarray, leaf_labels: np.ndarray) -> np.ndarray:
    """Return, for each point, the nearest of the leaves that belong to its cluster."""
    leaves = np.empty(len(points), np.int64)
    for label in np.unique(labels):
        options, own = np.flatnonzero(leaf_labels == label), labels == label
        leaves[own] = options[(np.square(means[options]).sum(1) - 2 * points[own] @ means[options].T).argmin(1)]
    return leaves
