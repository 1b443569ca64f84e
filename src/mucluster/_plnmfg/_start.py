"""Starting values and pseudo-labels."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import normalize

from .._cluster._classes import count_classes
from .._cluster._tree import rank_by_size, split_until
from .._math._backend import Backend, host
from .._math._kmeans import kmeans, one_hot, spread_seeds
from .._math._linear import Operator
from ._data import Data
from ._updates import Laplacian

_OTHER_MEMBERSHIPS = 0.05  # What a cell starts with in all other clusters: a multiplicative update cannot move a zero.


def start_factors(
    points: np.ndarray, labels: np.ndarray, n_factors: int, backend: Backend, *, background: bool
) -> torch.Tensor:
    """Return a V with one factor for each cluster, and more for the largest ones. The `background` is in every cell."""
    n_groups = n_factors - background
    ranks = rank_by_size(labels, labels.max() + 1)
    groups = split_until(points, ranks[labels] % n_groups, n_groups)
    v = one_hot(backend.index(groups), n_groups).T
    return torch.cat([v, v.new_ones(int(background), len(points))])


def start_loadings(x: Data, v: torch.Tensor, *, background: bool) -> torch.Tensor:
    """Return each group's mean. The `background` takes the median of those, and leaves the groups their excess."""
    u = x.for_loadings(None, v) / v.sum(1, keepdim=True)
    if background:
        u[-1] = u[:-1].median(0).values
        u[:-1] -= u[-1]
    return u if x.signed else u.clamp(min=0)


def start_memberships(labels: np.ndarray, backend: Backend) -> torch.Tensor:
    """Return a G that is nearly the partition, with unit rows."""
    member = one_hot(backend.index(labels), int(labels.max()) + 1).T
    return normalize(member + _OTHER_MEMBERSHIPS * member.mean(1, keepdim=True), dim=1).contiguous()


def make_laplacian(graph: sparse.csr_matrix, n_clusters: int, backend: Backend) -> Laplacian:
    """Scale the graph so that its term, like the others, grows with the number of cells and not of clusters."""
    n_cells = graph.shape[0]
    graph = graph * np.float32(n_cells * n_cells / n_clusters / graph.sum())
    degrees = np.asarray(graph.sum(1)).ravel()
    return Laplacian(Operator(graph, backend), backend.tensor(degrees))


def pseudo_labels(points: torch.Tensor, n_clusters: int, classes: np.ndarray | None, backend: Backend) -> torch.Tensor:
    """Return Y (labels x cells) from k-means on one modality.

    A cell that the user gave a class keeps it. The others take the commonest class of their k-means cluster if at
    least half of that cluster's share of labelled cells has it.
    """
    labels = host(kmeans(points, spread_seeds(points, n_clusters, backend))[1])
    if classes is not None:
        counts = count_classes(labels, classes, n_clusters)
        expected = (classes >= 0).mean() * np.bincount(labels, minlength=n_clusters)
        new_classes = counts.shape[1] + np.arange(n_clusters)
        inherited = np.where(counts.max(1) >= expected / 2, counts.argmax(1), new_classes)
        labels = np.where(classes >= 0, classes, inherited[labels])
    labels = np.unique(labels, return_inverse=True)[1]
    return one_hot(backend.index(labels), int(labels.max()) + 1).T.contiguous()
