"""Starting values, and the graph."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import normalize

from .._cluster._tree import rank_by_size, split_until
from .._math._backend import Backend, host
from .._math._kmeans import kmeans, one_hot, spread_seeds
from .._math._linear import Operator, with_entries
from ._data import Data
from ._updates import Laplacian

_OTHER_MEMBERSHIPS = 0.05  # What a cell starts with in all other clusters: a multiplicative update cannot move a zero.
_KMEANS_RUNS = 10  # As in scikit-learn.
_KMEANS_STEPS = 100  # As in the authors' code.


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


def make_laplacian(graph: sparse.csr_matrix, n_clusters: int, backend: Backend, *, binary: bool) -> Laplacian:
    """Give each edge a weight of 1, or scale the graph so that its term grows with the cells and not the clusters."""
    n_cells = graph.shape[0]
    weights = np.ones_like(graph.data) if binary else graph.data * np.float32(n_cells**2 / n_clusters / graph.sum())
    graph = with_entries(graph, weights)
    degrees = np.asarray(graph.sum(1)).ravel()
    return Laplacian(Operator(graph, backend), backend.tensor(degrees))


def kmeans_partition(points: torch.Tensor, n_clusters: int, backend: Backend) -> np.ndarray:
    """Return the tightest partition of several runs of k-means."""
    runs = [kmeans(points, spread_seeds(points, n_clusters, backend), _KMEANS_STEPS) for _ in range(_KMEANS_RUNS)]
    errors = [float((points - centres[labels]).square().sum()) for centres, labels in runs]
    return np.unique(host(runs[np.argmin(errors)][1]), return_inverse=True)[1]
