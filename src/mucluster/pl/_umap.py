"""A UMAP of an embedding, through scanpy."""

from __future__ import annotations

import numpy as np
import scanpy as sc
from anndata import AnnData

from .._cluster._graph import build_graph
from .._math._backend import Backend
from .._math._modes import computing
from .._quiet import quiet_scanpy

_NEIGHBORS = 20  # As in the graph of a fit.
_EPOCHS = 200  # UMAP's own choice for large data.
_JITTER = 1e-4  # What UMAP adds to its own start, to part identical cells.


def umap(points: np.ndarray) -> np.ndarray:
    """Return a UMAP of the rows that are finite, and NaN for the others."""
    finite = np.isfinite(points).all(1)
    backend = Backend.create()
    with computing(backend):
        graph = build_graph(backend.tensor(points[finite]), _NEIGHBORS, backend)
    # A spectral start is slow, and arbitrary for clusters that do not touch. Principal components place them sensibly.
    centred = points[finite] - points[finite].mean(0)
    components = centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1]
    start = np.pad(components, ((0, 0), (0, 1)))[:, :2]
    start = start + backend.rng.normal(0, _JITTER, start.shape)
    record = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {"method": "jaccard", "use_rep": "X"},
    }
    with quiet_scanpy():
        scratch = AnnData(points[finite], obsp={"connectivities": graph.connectivities}, uns={"neighbors": record})
        sc.tl.umap(scratch, init_pos=start, maxiter=_EPOCHS)
    coordinates = np.full((len(points), 2), np.nan, np.float32)
    coordinates[finite] = scratch.obsm["X_umap"]
    return coordinates
