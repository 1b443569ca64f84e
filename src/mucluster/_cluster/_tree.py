"""The merge tree, which gives any number of clusters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

SMALLEST_CLUSTER = 2
"""scanpy's tests for markers fail on a cluster of one cell."""


@dataclass(frozen=True)
class Cuts:
    """The number of clusters at three cuts of a tree."""

    coarse: int
    types: int
    fine: int


@dataclass(frozen=True)
class Tree:
    """The order in which micro-clusters, the leaves, merge. A cluster goes by the number of its first leaf."""

    n_leaves: int
    merges: np.ndarray
    """One row ``(a, b)`` for each merge so far, in order: the cluster numbered b joins the one numbered a."""
    scores: np.ndarray
    """The score of each merge."""

    @classmethod
    def unmerged(cls, n_leaves: int) -> Tree:
        """Start with each leaf on its own."""
        return cls(n_leaves, np.zeros((0, 2), np.int64), np.zeros(0))

    @cached_property
    def children(self) -> np.ndarray:
        """The two nodes that each merge joins. The leaves are the first nodes, and each merge makes the next."""
        nodes = np.arange(self.n_leaves)
        children = np.zeros_like(self.merges)
        for step, (a, b) in enumerate(self.merges):
            children[step] = nodes[[a, b]]
            nodes[a] = self.n_leaves + step
        return children

    @cached_property
    def members(self) -> np.ndarray:
        """Nodes x leaves: which leaves each node holds."""
        members = np.eye(self.n_leaves + len(self.merges), self.n_leaves, dtype=bool)
        for step, (a, b) in enumerate(self.children):
            members[self.n_leaves + step] = members[a] | members[b]
        return members

    def node_of(self, leaves: np.ndarray) -> int:
        """Return the lowest node that holds all the given leaves."""
        return int(self.members[:, leaves].all(1).argmax())

    def top_of(self, leaf: int) -> int:
        """Return the highest node that holds a leaf."""
        steps = np.flatnonzero(self.merges[:, 0] == self._owners(len(self.merges))[leaf])
        return int(self.n_leaves + steps[-1] if len(steps) else leaf)

    @property
    def n_roots(self) -> int:
        """The number of clusters that are left after all merges."""
        return self.n_leaves - len(self.merges)

    @property
    def roots(self) -> np.ndarray:
        """The first leaf of each of those clusters."""
        return np.setdiff1d(np.arange(self.n_leaves), self.merges[:, 1])

    def with_merge(self, a: int, b: int, score: float) -> Tree:
        """Merge the clusters that hold two leaves."""
        owners = self._owners(len(self.merges))
        return Tree(self.n_leaves, np.vstack([self.merges, np.sort(owners[[a, b]])]), np.append(self.scores, score))

    def keep_merges(self, steps: np.ndarray) -> Tree:
        """Keep some merges, given as a mask or in a new order. Each must still come after those below it."""
        return Tree(self.n_leaves, self.merges[steps], self.scores[steps])

    def cut(self, n_clusters: int) -> np.ndarray:
        """Return each leaf's cluster, numbered from 0, when at most `n_clusters` are left."""
        return np.unique(self._owners(max(self.n_leaves - n_clusters, 0)), return_inverse=True)[1]

    def _owners(self, n_merges: int) -> np.ndarray:
        """Return the first leaf of each leaf's cluster, after so many merges."""
        owners = np.arange(self.n_leaves)
        owners[self.merges[:n_merges, 1]] = self.merges[:n_merges, 0]
        while (owners != owners[owners]).any():
            owners = owners[owners]
        return owners


def split_until(points: np.ndarray, labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Split the largest cluster across its longest axis until there are at least `n_clusters`."""
    labels = np.unique(labels, return_inverse=True)[1]
    for new in range(labels.max() + 1, n_clusters):
        members = np.flatnonzero(labels == np.bincount(labels).argmax())
        centred = points[members] - points[members].mean(0)
        longest_axis = np.linalg.eigh(centred.T @ centred)[1][:, -1]
        places = centred @ longest_axis
        n_staying = np.clip((places < 0).sum(), SMALLEST_CLUSTER, len(members) - SMALLEST_CLUSTER)
        leaving = np.argsort(places, kind="stable")[n_staying:]
        labels[members[leaving]] = new
    return labels


def rank_by_size(labels: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return the new number of each cluster when the largest comes first."""
    sizes = np.bincount(labels, minlength=n_clusters)
    return np.argsort(np.argsort(-sizes, kind="stable"))
