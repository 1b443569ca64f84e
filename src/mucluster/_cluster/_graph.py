"""The Jaccard neighbour graph and its micro-clusters, through scanpy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scanpy as sc
import torch
from anndata import AnnData
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._math._backend import Backend, host
from .._math._kmeans import group_means
from .._math._neighbors import jaccard, neighbors
from .._quiet import quiet_scanpy

_SMALLEST_LEAF = 5


@dataclass(frozen=True)
class Graph:
    """A cell's neighbours (itself first) with their distances, and the symmetric Jaccard weights."""

    positions: np.ndarray
    distances: np.ndarray
    connectivities: sparse.csr_matrix

    @property
    def n_neighbors(self) -> int:
        """The length of a cell's list, counting the cell itself as scanpy does."""
        return self.positions.shape[1]

    def distance_matrix(self) -> sparse.csr_matrix:
        """Return the distances in scanpy's layout, without the cell itself."""
        # A stored zero would be dropped by sparse operations, and identical cells would lose their edge.
        return _lists_to_csr(np.maximum(self.distances[:, 1:], np.finfo(np.float32).tiny), self.positions[:, 1:])


class Transformer:
    """The torch neighbour search, with the interface that scanpy expects of a `transformer`."""

    def __init__(self, n_neighbors: int, backend: Backend) -> None:
        self.n_neighbors, self.backend = n_neighbors, backend

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings that scanpy reads."""
        return {"n_neighbors": self.n_neighbors}

    def fit_transform(self, points: np.ndarray) -> sparse.csr_matrix:
        """Return each point's distances to its neighbours."""
        distances, positions = neighbors(self.backend.tensor(points), self.n_neighbors, self.backend)
        return _lists_to_csr(host(distances), host(positions))


def _lists_to_csr(values: np.ndarray, positions: np.ndarray) -> sparse.csr_matrix:
    n, k = positions.shape
    return sparse.csr_matrix((values.ravel(), positions.ravel(), np.arange(n + 1) * k), (n, n))


def build_graph(points: torch.Tensor, n_neighbors: int, backend: Backend, *, connect: bool = True) -> Graph:
    """Link each point to its neighbours, fewer of them in a small data set, and `connect` the parts that result."""
    n = len(points)
    k = min(n_neighbors, max(5, n // 8))
    with quiet_scanpy():
        # The class behind sc.pp.neighbors. Only here can scanpy 1.11 skip its own weights, which would be discarded.
        search = sc.Neighbors(AnnData(host(points)))
        search.compute_neighbors(k, n_pcs=0, transformer=Transformer(k, backend), method=None)
    positions, distances = search.distances.indices.reshape(n, k), search.distances.data.reshape(n, k)
    if connect:
        _bridge(points, positions, distances, backend)
    halves = _lists_to_csr(host(jaccard(backend.index(positions))[:, 1:] / 2), positions[:, 1:])
    halves.sort_indices()
    return Graph(positions, distances, halves + halves.T.tocsr())


def _bridge(points: torch.Tensor, positions: np.ndarray, distances: np.ndarray, backend: Backend) -> None:
    """Tie each separate part to the nearest earlier one, through the last neighbour of one of its points.

    muon's UMAP and scanpy's PAGA fail on a graph that falls into many parts.
    """
    n_parts, parts = connected_components(_lists_to_csr(distances, positions), connection="weak")
    if n_parts == 1:
        return
    means, sizes = group_means(points, groups := backend.index(parts), n_parts)
    members = groups.argsort(stable=True).split(sizes.tolist())
    for part in range(1, n_parts):
        other = int((means[:part] - means[part]).norm(dim=1).argmin())
        a = members[part][(points[members[part]] - means[other]).norm(dim=1).argmin()]
        gap, b = (points[members[other]] - points[a]).norm(dim=1).min(0)
        positions[int(a), -1], distances[int(a), -1] = int(members[other][b]), float(gap)


def micro_clusters(graph: Graph, resolution: float, flavor: str, backend: Backend) -> np.ndarray:
    """Find modularity communities. One of a handful of cells joins the community that it is most linked to."""
    weights = graph.connectivities
    scratch = AnnData(shape=(weights.shape[0], 0))
    with quiet_scanpy():
        sc.tl.leiden(
            scratch,
            resolution=resolution,
            adjacency=sparse.triu(weights, format="csr"),  # Each edge once: scanpy would add it twice.
            flavor=flavor,
            directed=False,
            n_iterations=2,
            random_state=int(backend.rng.integers(2**31 - 1)),
        )
    leaves = scratch.obs["leiden"].cat.codes.to_numpy().astype(np.int64)
    while (sizes := np.bincount(leaves)).size > 1 and sizes[small := sizes.argmin()] < _SMALLEST_LEAF:
        edges = weights[leaves == small]
        pull = np.bincount(leaves[edges.indices], edges.data, len(sizes))
        pull[small] = -1
        leaves[leaves == small] = pull.argmax()
        leaves[leaves > small] -= 1
    return leaves
