"""Find what a query has that the reference's components cannot hold.

A type that the reference lacks has markers that no component looks at, so its scores resemble those of a known type.
What the components leave out is mostly counting noise, but noise is not shared with a cell's neighbours.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from .._math._backend import TINY, Backend, host
from .._math._linear import Block
from .._math._neighbors import nearest
from .._math._sample import evenly
from .._space._align import VARIED
from .._space._cells import JointCells
from .._space._views import MIN_CELLS, Modality

_SAMPLE = 5000  # Cells of each batch: a list of neighbours for a type of 0.3%.
_NEIGHBORS = 15  # scanpy's default.
_CELLS_PER_NEIGHBOR = 4  # In a small batch, longer lists would reach across its types.
_FAMILIAR = 0.25  # Of a batch: the cells that its effect is measured on. Up to three quarters may be of unknown types.
_FEATURES_PER_COMPONENT = 2  # With fewer, the components hold nearly all that there is.


def novelty(cells: JointCells, backend: Backend) -> np.ndarray:
    """Return, for each cell, what it shares with its neighbours outside the components, over what it has in them.

    Both are squared lengths. The modality in which the ratio is highest counts.
    """
    ratios = np.zeros(len(cells), np.float32)
    has_genes = np.any(cells.measured[:, [fitted.kind == "rna" for fitted in cells.modalities]], axis=1)
    for m, fitted in enumerate(cells.modalities):
        for part, available in fitted.by_panel(cells.views):
            n_features = available[fitted.reducer.normaliser.features].sum()
            if n_features < _FEATURES_PER_COMPONENT * fitted.reducer.axes.shape[1]:
                continue
            judged = np.sort(part.cells)
            if fitted.kind == "atac":  # Its components miss much of any cell, so genes judge better.
                judged = judged[~has_genes[judged]]
            batches = cells.views.batches[judged]
            for batch in np.flatnonzero(np.bincount(batches) >= MIN_CELLS):
                own = judged[batches == batch]
                ratios[own] = np.maximum(ratios[own], _of_batch(cells, m, part, available, own, backend))
    return ratios


def _of_batch(
    cells: JointCells, m: int, part: Modality, available: np.ndarray, own: np.ndarray, backend: Backend
) -> np.ndarray:
    """Return the ratios of some cells of one batch and panel. Those outside a sample take their nearest one's."""
    reducer = cells.modalities[m].reducer
    has = available[reducer.normaliser.features]
    sample = own[evenly(len(own), _SAMPLE)]
    rows = backend.index(sample)
    points = cells.joint[rows]
    k = min(_NEIGHBORS, len(sample) // _CELLS_PER_NEIGHBOR)
    neighbors = host(nearest(points, points, k + 1)[1][:, 1:])
    values = reducer.normaliser.restricted(available)(part.read(sample))[0]
    residuals = _Residuals(values, np.linalg.qr(reducer.axes[has])[0], neighbors)
    outside = residuals.shared(reducer.mean[has])
    # What all cells of several types have in common is a batch effect. In one type, it may as well be its markers.
    is_varied = float(cells.raw_scores[m][rows].var(0).sum()) > VARIED * reducer.variances.sum()
    if is_varied or cells.was_moved[sample, m].any():
        is_familiar = outside <= np.quantile(outside, _FAMILIAR)
        outside = residuals.shared((is_familiar / is_familiar.sum()).astype(np.float32) @ values)
    ratios = outside / (np.square(residuals.scores(reducer.mean[has])).sum(1) + TINY)
    if len(sample) == len(own):
        return ratios
    return ratios[host(nearest(cells.joint[backend.index(own)], points, 1)[1][:, 0])]


class _Residuals:
    """What an orthonormal `basis` leaves of some `values`. Only its products are formed, so sparse stays sparse."""

    def __init__(self, values: Block, basis: np.ndarray, neighbors: np.ndarray) -> None:
        n_cells, k = neighbors.shape
        weights = np.full(neighbors.size, 1 / k, np.float32)
        self._averaging = sparse.csr_matrix((weights, neighbors.ravel(), np.arange(n_cells + 1) * k), (n_cells,) * 2)
        self._values = values
        self._basis = basis
        self._products = np.asarray(sparse.csr_matrix(values).multiply(self._averaging @ values).sum(1)).ravel()

    def scores(self, centre: np.ndarray) -> np.ndarray:
        """Return the part that the basis holds."""
        return self._values @ self._basis - centre @ self._basis

    def shared(self, centre: np.ndarray) -> np.ndarray:
        """Return the product of each cell's residual with the mean of its neighbours'."""
        along = self._values @ centre
        whole = self._products - along - self._averaging @ along + centre @ centre
        scores = self.scores(centre)
        return whole - (scores * (self._averaging @ scores)).sum(1)
