"""Starting values and pseudo-labels."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse

from .._cluster._merge import leaf_means, nearest_leaves
from .._cluster._tree import rank_by_size, split_until
from .._math._backend import Backend, host
from .._math._kmeans import kmeans, one_hot, spread_seeds
from .._math._linear import Operator
from ._updates import Laplacian

_QUORUM = 3


def start_factors(points: np.ndarray, labels: np.ndarray, n_factors: int, backend: Backend) -> torch.Tensor:
    """Return a V with one factor for each cluster, and more for the largest ones."""
    groups = split_until(points, rank_by_size(labels)[labels] % n_factors, n_factors)
    return one_hot(backend.index(groups), n_factors).T.contiguous()


def start_memberships(labels: np.ndarray, backend: Backend) -> torch.Tensor:
    """Return a G that is the partition, with unit rows. No entry is zero: a multiplicative update could not move it."""
    member = one_hot(backend.index(labels), int(labels.max()) + 1).T
    return torch.nn.functional.normalize(member + 0.05 * member.mean(1, keepdim=True), dim=1).contiguous()


def make_laplacian(weights: sparse.csr_matrix, n_clusters: int, backend: Backend) -> Laplacian:
    """Scale the graph so that its term, like the others, grows with the number of cells and not of clusters."""
    n = weights.shape[0]
    weights = weights * np.float32(n * n / n_clusters / weights.sum())
    return Laplacian(Operator(weights, backend), backend.tensor(np.asarray(weights.sum(1)).ravel()))


def pseudo_labels(view: torch.Tensor, n_clusters: int, classes: np.ndarray | None, backend: Backend) -> torch.Tensor:
    """Return Y (labels x cells) from k-means on one modality.

    A cell that the user gave a class keeps it. The others take the commonest class of their k-means cluster if at
    least half of that cluster's share of labelled cells has it.
    """
    labels = host(kmeans(view, spread_seeds(view, n_clusters, backend), backend)[1])
    if classes is not None:
        votes = _votes(labels, classes, n_clusters)
        agreed = votes.max(1) >= 0.5 * (classes >= 0).mean() * np.bincount(labels, minlength=n_clusters)
        inherited = np.where(agreed, votes.argmax(1), votes.shape[1] + np.arange(n_clusters))
        labels = np.where(classes >= 0, classes, inherited[labels])
    labels = np.unique(labels, return_inverse=True)[1]
    return one_hot(backend.index(labels), int(labels.max()) + 1).T.contiguous()


def guide_leaves(points: np.ndarray, leaves: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the micro-clusters that hold several of the user's classes. Return them, with each one's class or -1."""
    leaves, n_leaves = leaves.copy(), int(leaves.max()) + 1
    for leaf, votes in enumerate(_votes(leaves, classes, n_leaves)):
        rivals = np.flatnonzero(votes >= max(_QUORUM, 0.2 * votes.sum()))
        if len(rivals) > 1:
            members = np.flatnonzero(leaves == leaf)
            known = np.isin(classes[members], rivals)
            given = np.searchsorted(rivals, classes[members[known]])
            means = leaf_means(points[members[known]], given)
            parts = nearest_leaves(points[members], np.zeros(len(members)), means, np.zeros(len(means)))
            parts[known] = given
            leaves[members] = np.where(parts == 0, leaf, n_leaves + parts - 1)
            n_leaves += len(rivals) - 1
    votes = _votes(leaves, classes, n_leaves)
    return leaves, np.where(votes.max(1) >= _QUORUM, votes.argmax(1), -1)


def _votes(groups: np.ndarray, classes: np.ndarray, n_groups: int) -> np.ndarray:
    votes = np.zeros((n_groups, max(classes.max(), 0) + 1))
    np.add.at(votes, (groups[classes >= 0], classes[classes >= 0]), 1)
    return votes
