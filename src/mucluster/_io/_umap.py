"""A result's UMAP: through scanpy for a sample of the cells, with the others placed beside their neighbours."""

from __future__ import annotations

import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse

from .._cluster._graph import build_graph, contract, with_graph
from .._math._backend import TINY, Backend, host
from .._math._modes import computing
from .._math._neighbors import nearest
from .._math._sample import sample_by_group
from .._quiet import quiet_scanpy
from ._handler import Data
from ._stored import read_embedding

_MOST_CELLS = 15_000  # More dots only fill in the same shapes.
_FEWEST_PER_CLUSTER = 50  # Over two lists of neighbours, so that a rare cluster keeps its own place.
_NEIGHBORS = 20  # As in the graph of a fit. A subset that has kept under half of them needs a new graph.
_EPOCHS = 200  # UMAP's own choice for large data.
_JITTER = 1e-4  # What UMAP adds to its own start, to part identical cells.
_ANCHORS = 3  # More would draw the placed cells to the middle of their cluster.


def result_umap(data: Data, key: str) -> np.ndarray:
    """Return the UMAP of a result, which is computed once and kept in obsm. Cells that it does not cover are NaN."""
    if f"X_{key}_umap" in data.obsm:
        return np.asarray(data.obsm[f"X_{key}_umap"])
    points = read_embedding(data, key)
    labels = data.obs.get(key, pd.Series(0, data.obs_names))
    clusters = np.where(np.isfinite(points).all(1), pd.factorize(labels, use_na_sentinel=False)[0], -1)
    sizes = np.bincount(clusters[clusters >= 0])
    backend = Backend.create()
    sample = sample_by_group(clusters, np.maximum(sizes * _MOST_CELLS // sizes.sum(), _FEWEST_PER_CLUSTER), backend)
    coordinates = np.full((len(points), 2), np.nan, np.float32)
    with computing(backend):
        graph = data.obsp.get(f"{key}_connectivities")
        if graph is not None and graph.nnz >= sizes.sum() * _NEIGHBORS / 2:
            graph = contract(sparse.csr_matrix(graph), sample)
        else:
            graph = build_graph(backend.tensor(points[sample]), _NEIGHBORS, backend).connectivities
    coordinates[sample] = _lay_out(points[sample], graph, backend)
    others = np.setdiff1d(np.flatnonzero(clusters >= 0), sample)
    with computing(backend):
        coordinates[others] = place(points[others], clusters[others], points, clusters, coordinates, backend)
    data.obsm[f"X_{key}_umap"] = coordinates
    return coordinates


def place(
    points: np.ndarray,
    clusters: np.ndarray,
    known_points: np.ndarray,
    known_clusters: np.ndarray,
    coordinates: np.ndarray,
    backend: Backend,
) -> np.ndarray:
    """Put cells among the nearest known cells of their cluster that have `coordinates`, or of any if it has none."""
    placed = np.full((len(points), coordinates.shape[1]), np.nan, np.float32)
    is_known = (known_clusters >= 0) & np.isfinite(coordinates).all(1)
    for cluster in np.unique(clusters) if is_known.any() else ():
        is_own = is_known & (known_clusters == cluster)
        options = np.flatnonzero(is_own if is_own.any() else is_known)
        options = options[backend.sample(len(options), _MOST_CELLS)]
        queries = backend.tensor(points[clusters == cluster])
        found = nearest(queries, backend.tensor(known_points[options]), min(_ANCHORS, len(options)))
        distances, neighbors = map(host, found)
        anchors = coordinates[options[neighbors]]
        # An anchor on another island must not drag a cell into the gap between them.
        gaps = np.linalg.norm(anchors - anchors[:, :1], axis=2)
        weights = 1 / (distances.astype(float) ** 2 + TINY) * (gaps <= 2 * np.median(gaps[:, -1]))
        placed[clusters == cluster] = np.einsum("ij,ijk->ik", weights / weights.sum(1, keepdims=True), anchors)
    return placed


def _lay_out(points: np.ndarray, graph: sparse.csr_matrix, backend: Backend) -> np.ndarray:
    # A spectral start is slow, and arbitrary for clusters that do not touch. Principal components place them sensibly.
    centred = points - points.mean(0)
    components = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    start = np.pad(components, ((0, 0), (0, 1)))[:, :2]
    start = start + backend.rng.normal(0, _JITTER, start.shape)
    with quiet_scanpy():
        scratch = with_graph(points, graph.copy())
        sc.tl.umap(scratch, init_pos=start, maxiter=_EPOCHS)
    return scratch.obsm["X_umap"]
