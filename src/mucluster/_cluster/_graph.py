"""The Jaccard neighbour graph and its micro-clusters, through scanpy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scanpy as sc
import torch
from anndata import AnnData
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from .._math._backend import Backend, host
from .._math._kmeans import group_means
from .._math._linear import indicator, with_entries
from .._math._neighbors import jaccard, neighbors
from .._quiet import quiet_scanpy
from ._settings import Flavor

_CELLS_PER_NEIGHBOR = 8  # In a small data set, a list stays within a type of an eighth of the cells.
_FEWEST_NEIGHBORS = 5
_SMALLEST_LEAF = 5  # The dip test needs four values.
_JOINING_NEIGHBORS = 4  # Following all of them would take several times as long.
_LEIDEN_ITERATIONS = 2  # What scanpy recommends with igraph.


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
        distances = np.maximum(self.distances[:, 1:], np.finfo(np.float32).tiny)
        return _lists_to_csr(distances, self.positions[:, 1:])


@dataclass(frozen=True)
class _Transformer:
    """Neighbours that torch has found, with the interface that scanpy expects of a `transformer`."""

    distances: np.ndarray
    positions: np.ndarray

    def get_params(self, deep: bool = True) -> dict[str, int]:
        return {"n_neighbors": self.positions.shape[1]}

    def fit_transform(self, points: np.ndarray) -> sparse.csr_matrix:
        return _lists_to_csr(self.distances, self.positions)


def build_graph(points: torch.Tensor, n_neighbors: int, backend: Backend, *, connect: bool = True) -> Graph:
    """Link each point to its neighbours, fewer of them in a small data set, and `connect` the parts that result."""
    n = len(points)
    k = min(int(n_neighbors), max(_FEWEST_NEIGHBORS, n // _CELLS_PER_NEIGHBOR))
    distances, positions = neighbors(points, k, backend)
    if connect:
        _bridge(points, positions, distances, backend)
    weights = host(jaccard(positions)[:, 1:] / 2)
    transformer = _Transformer(host(distances), host(positions.int()))
    del positions
    with quiet_scanpy():
        # The class behind sc.pp.neighbors. Only here can scanpy 1.11 skip its own weights, which would be discarded.
        search = sc.Neighbors(AnnData(host(points[:, :1])))  # The other columns can stay on the device.
        search.compute_neighbors(k, n_pcs=0, transformer=transformer, method=None)
    lists = search.distances.indices.reshape(n, k)
    halves = _lists_to_csr(weights, lists[:, 1:])
    halves.sort_indices()
    return Graph(lists, search.distances.data.reshape(n, k), halves + halves.T.tocsr())


def contract(graph: sparse.csr_matrix, cells: np.ndarray) -> sparse.csr_matrix:
    """Return a graph of some cells, in which each also has the edges of the others that it is nearest to.

    Dropping the others would leave a sample of a tenth of the cells with a tenth of their neighbours.
    """
    if len(cells) == graph.shape[0]:
        return graph
    lengths = with_entries(graph, 1 / graph.data)
    nearest_cells = dijkstra(lengths, indices=cells, return_predecessors=True, min_only=True)[2]
    reached = nearest_cells >= 0
    member = indicator(np.searchsorted(cells, nearest_cells[reached]), len(cells))
    return without_loops(member.T @ graph[reached][:, reached] @ member)


def by_shared_neighbors(graph: sparse.csr_matrix) -> sparse.csr_matrix:
    """Multiply each edge by the Jaccard index of its cells' neighbours, which weakens the edges between clusters."""
    is_edge = with_entries(graph, np.ones_like(graph.data))
    lists = is_edge + sparse.identity(graph.shape[0], np.float32, "csr")
    shared = (lists @ lists).multiply(is_edge).tocoo()
    lengths = np.diff(lists.indptr)
    shared.data /= lengths[shared.row] + lengths[shared.col] - shared.data
    return sparse.csr_matrix(graph.multiply(shared))


def without_loops(graph: sparse.spmatrix) -> sparse.csr_matrix:
    """Drop the edges from a cell to itself, and those of weight zero."""
    graph = sparse.csr_matrix(graph - sparse.diags(graph.diagonal()), dtype=np.float32)
    graph.eliminate_zeros()
    return graph


def with_graph(points: np.ndarray, graph: sparse.csr_matrix) -> AnnData:
    """Return a scratch object that has a graph where every version of scanpy looks for one by default."""
    record = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {"method": "jaccard", "use_rep": "X"},
    }
    return AnnData(points, obsp={"connectivities": graph}, uns={"neighbors": record})


def micro_clusters(graph: sparse.csr_matrix, resolution: float, flavor: Flavor, backend: Backend) -> np.ndarray:
    """Find modularity communities."""
    with quiet_scanpy():
        edges = sparse.triu(graph, format="csr")  # Each once: scanpy would add it twice.
        scratch = with_graph(np.zeros((graph.shape[0], 0), np.float32), edges)
        sc.tl.leiden(
            scratch,
            resolution=resolution,
            flavor=flavor,
            directed=False,
            n_iterations=_LEIDEN_ITERATIONS,
            random_state=int(backend.rng.integers(np.iinfo(np.int32).max)),
        )
        return scratch.obs["leiden"].cat.codes.to_numpy().astype(np.int64)


def absorb_small(leaves: np.ndarray, graph: sparse.csr_matrix, points: np.ndarray) -> np.ndarray:
    """Join each community of a handful of cells to the one that it is most linked to, or else to the nearest."""
    leaves = leaves.copy()
    sizes = np.bincount(leaves)
    while len(sizes) > 1 and sizes.min() < _SMALLEST_LEAF:
        small = sizes.argmin()
        members = leaves == small
        edges = graph[members]
        pull = np.bincount(leaves[edges.indices], edges.data, len(sizes))
        pull[small] = 0
        if pull.any():
            leaves[members] = pull.argmax()
        else:
            distances = np.square(points - points[members].mean(0)).sum(1)
            leaves[members] = leaves[np.where(members, np.inf, distances).argmin()]
        leaves[leaves > small] -= 1
        sizes = np.bincount(leaves)
    return leaves


def _lists_to_csr(values: np.ndarray, positions: np.ndarray) -> sparse.csr_matrix:
    n, k = positions.shape
    return sparse.csr_matrix((values.ravel(), positions.ravel(), np.arange(n + 1) * k), (n, n))


def _bridge(points: torch.Tensor, positions: torch.Tensor, distances: torch.Tensor, backend: Backend) -> None:
    """Tie each separate part to the nearest earlier one, through the last neighbour of one of its points.

    muon's UMAP and scanpy's PAGA fail on a graph that falls into many parts.
    """
    n_parts, parts = _find_parts(positions)
    if n_parts == 1:
        return
    groups = backend.index(parts)
    means, sizes = group_means(points, groups, n_parts)
    members = groups.argsort(stable=True).split(sizes.tolist())
    for part in range(1, n_parts):
        other = int((means[:part] - means[part]).norm(dim=1).argmin())
        to_other = points.index_select(0, members[part]).sub_(means[other]).norm(dim=1)
        start = int(members[part][to_other.argmin()])
        gap, end = points.index_select(0, members[other]).sub_(points[start]).norm(dim=1).min(0)
        positions[start, -1] = members[other][end]
        distances[start, -1] = gap


def _find_parts(positions: torch.Tensor) -> tuple[int, np.ndarray]:
    """Return the number of connected parts, and each point's. The first few neighbours already join nearly all."""
    first = host(positions[:, :_JOINING_NEIGHBORS])
    n_pieces, pieces = connected_components(_lists_to_csr(np.ones(first.shape), first), directed=False)
    own = torch.from_numpy(pieces).to(positions.device)
    reached = own.index_select(0, positions.flatten()).view_as(positions)
    cells, ranks = (reached != own[:, None]).nonzero(as_tuple=True)
    ends = (host(own[cells]), host(reached[cells, ranks]))
    links = sparse.coo_matrix((np.ones(len(cells)), ends), (n_pieces, n_pieces))
    n_parts, parts = connected_components(links, directed=False)
    return n_parts, parts[pieces]
