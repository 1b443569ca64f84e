"""Find what a query has that the reference does not.

A type that the reference lacks has markers that no component looks at, so its scores resemble those of a known type.
One cell is too noisy to show them, but noise is not shared with a cell's neighbours in the query.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import normalize

from .._math._backend import TINY, Backend, host
from .._math._linear import Block, Operator, column_moments, principal_axes
from .._math._neighbors import nearest
from .._math._sample import evenly
from .._space._align import VARIED
from .._space._cells import JointCells
from .._space._views import MIN_CELLS, Modality
from ._profiles import Profiles

_SAMPLE = 5000  # Cells of each batch: a list of neighbours for a type of 0.3%.
_NEIGHBORS = 30  # Their mean is known to a fifth of a standard deviation.
_N_AXES = 20  # Of the query's own, in which neighbours are found, so that an unknown type's cells find each other.
_CELLS_PER_NEIGHBOR = 4  # In a small batch, longer lists would reach across its types.
_FAMILIAR = 0.25  # Of a batch: the cells that its effect is measured on. Up to three quarters may be of unknown types.
# What counts as new. Each lies between what held-out cells of known types, and types that were left out, give.
_NEW_CONTRAST = 1.8  # Over that of the more familiar cells. Known types are at 1.1, or 1.3 in another batch.
_CHANCE = 0.8  # The contrast of cells that are like the reference's.
_NEW_RESIDUAL = 0.85  # Over the length of the scores. Known types are at 0.3, or 0.55, and other lineages above 1.4.

_FEATURES_PER_COMPONENT = 2  # With fewer, the components hold nearly all that there is.


def novelty(cells: JointCells, profiles: Mapping[str, Profiles], backend: Backend) -> np.ndarray:
    """Return how new each cell is, in the modality in which it is newest. At 1 it is as likely new as known."""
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
                found = _of_batch(cells, m, part, available, own, profiles.get(fitted.name), backend)
                ratios[own] = np.maximum(ratios[own], found)
    return ratios


def _of_batch(
    cells: JointCells,
    m: int,
    part: Modality,
    available: np.ndarray,
    own: np.ndarray,
    profiles: Profiles | None,
    backend: Backend,
) -> np.ndarray:
    """Judge some cells of one batch and panel. Those outside a sample take the result of their nearest one."""
    reducer = cells.modalities[m].reducer
    has = available[reducer.normaliser.features]
    sample = own[evenly(len(own), _SAMPLE)]
    rows = backend.index(sample)
    points = cells.joint[rows]
    values = reducer.normaliser.restricted(available)(part.read(sample))[0]
    # What all cells of several types have in common is a batch effect. In one type, it may as well be its markers.
    is_varied = float(cells.raw_scores[m][rows].var(0).sum()) > VARIED * reducer.variances.sum()
    is_batch = bool(is_varied or cells.was_moved[sample, m].any())
    basis = np.linalg.qr(reducer.axes[has])[0]
    ratios = _residual_lengths(values, reducer.mean[has], basis, _averaging(points), is_batch) / _NEW_RESIDUAL
    if profiles is not None:
        averaging = _averaging(_own_coordinates(values, backend))
        contrasts = profiles.contrast(values, has, points.split(cells.widths, 1)[m], averaging, backend)
        usual = max(np.quantile(contrasts, _FAMILIAR) * is_batch, _CHANCE)
        ratios = np.maximum(ratios, contrasts / usual / _NEW_CONTRAST)
    if len(sample) == len(own):
        return ratios
    return ratios[host(nearest(cells.joint[backend.index(own)], points, 1)[1][:, 0])]


def _own_coordinates(values: Block, backend: Backend) -> torch.Tensor:
    mean = column_moments(values)[0]
    axes = principal_axes(values, mean, _N_AXES, Backend(backend.device, np.random.default_rng(0)))[0]
    return normalize(Operator(values, backend) @ axes - backend.tensor(mean) @ axes, dim=1)


def _averaging(points: torch.Tensor) -> sparse.csr_matrix:
    """Return the matrix that averages over each point's neighbours."""
    k = min(_NEIGHBORS, len(points) // _CELLS_PER_NEIGHBOR)
    neighbors = host(nearest(points, points, k + 1)[1][:, 1:])
    weights = np.full(neighbors.size, 1 / k, np.float32)
    return sparse.csr_matrix((weights, neighbors.ravel(), np.arange(len(points) + 1) * k), (len(points),) * 2)


def _residual_lengths(
    values: Block, mean: np.ndarray, basis: np.ndarray, averaging: sparse.csr_matrix, is_batch: bool
) -> np.ndarray:
    """Return the length of what each cell shares with its neighbours outside a basis, over its length inside."""
    products = np.asarray(sparse.csr_matrix(values).multiply(averaging @ values).sum(1)).ravel()
    projected = values @ basis

    def shared(centre: np.ndarray) -> np.ndarray:
        """Return the product of each cell's residual with its neighbours' mean one. Sparse values stay sparse."""
        along = values @ centre
        scores = projected - centre @ basis
        return products - along - averaging @ along + centre @ centre - (scores * (averaging @ scores)).sum(1)

    outside = shared(mean)
    if is_batch:
        is_familiar = outside <= np.quantile(outside, _FAMILIAR)
        outside = shared((is_familiar / is_familiar.sum()).astype(np.float32) @ values)
    return np.sqrt(outside.clip(min=0) / (np.square(projected - mean @ basis).sum(1) + TINY))
