"""Complete a sample of rows that have different panels, so that one set of components can be fitted to it."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse, stats
from torch.nn.functional import normalize

from .._math._backend import Backend, host
from .._math._kmeans import closest, kmeans, spread_seeds
from .._math._linear import Block, Operator, column_moments, dense, principal_axes
from ._normalise import Normaliser
from ._panels import Panels
from ._views import Modality

_N_AXES = 10  # They hold the lineages and the large types, which shape the components most.
_FEWEST_SHARED = 5  # Values that are not zero, in a typical cell. Fewer say too little about its type.
_MOST_REGIONS = 30  # About one for each type that the components can hold.
_CELLS_PER_REGION = 40  # Enough to offer every depth.


def read_completed(modality: Modality, cells: np.ndarray, backend: Backend) -> Block:
    """Read some cells, and copy what each one lacks from a similar cell that has it, of about its rank in depth.

    Copied from any cell, those features would not follow the types, and the components would tell the panels apart.
    """
    sample = modality.read(cells)
    if modality.panels is None:
        return sample
    panels = modality.panels.keep_cells(modality.rows_of(cells))
    if panels.complete.all():
        return sample
    values = sparse.csr_matrix(sample)
    depths = np.asarray(values.sum(1)).ravel()
    ranks = np.zeros(len(cells))
    for rows, _ in panels.groups():
        ranks[rows] = (stats.rankdata(depths[rows]) - backend.rng.random(len(rows))) / len(rows)
    points = _shared_points(sample, modality, panels, backend)

    completed = values
    for has, features in panels.blocks():
        if has.all() or not has.any():
            continue
        regions = np.zeros(len(cells), np.int64) if points is None else _find_regions(points, has, backend)
        lacking, chosen = _pair_by_rank(ranks, has, regions)
        copying = sparse.csr_matrix((np.ones(len(lacking), np.float32), (lacking, chosen)), (len(cells), len(cells)))
        completed = completed + copying @ values @ sparse.diags(features.astype(np.float32))
    completed.sort_indices()
    return dense(completed) if isinstance(sample, np.ndarray) else completed


def _shared_points(sample: Block, modality: Modality, panels: Panels, backend: Backend) -> torch.Tensor | None:
    """Return the cells on the leading axes of the features that all of them have. None if those are too few."""
    block = sample[:, np.flatnonzero(panels.n_cells == len(panels.of_cells))]
    if np.median(sparse.csr_matrix(block).getnnz(1)) < _FEWEST_SHARED:
        return None
    values = Normaliser.fit(block, modality.kind, modality.encoding)(block)[0]
    mean = column_moments(values)[0]
    axes = principal_axes(values, mean, _N_AXES, backend)[0]
    points = Operator(values, backend) @ axes
    for rows, _ in panels.groups():  # Each panel is another sample, with a batch effect of its own.
        own = backend.index(rows)
        points[own] -= points[own].mean(0)
    return normalize(points, dim=1)


def _find_regions(points: torch.Tensor, has: np.ndarray, backend: Backend) -> np.ndarray:
    """Divide the cells that are marked into regions, and give each other cell the nearest of those."""
    sources = points[backend.index(np.flatnonzero(has))]
    n_regions = min(_MOST_REGIONS, len(sources) // _CELLS_PER_REGION + 1)
    centres, own = kmeans(sources, spread_seeds(sources, n_regions, backend))
    in_use, own = own.unique(return_inverse=True)
    regions = host(closest(points, centres[in_use]))
    regions[has] = host(own)
    return regions


def _pair_by_rank(ranks: np.ndarray, has: np.ndarray, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells that are not marked, and for each a marked one of the same rank in its region.

    That uses the sources evenly. Nearest neighbours would not, and the cells that shared one would form a cluster.
    """
    order = np.argsort(ranks)
    lacking = []
    chosen = []
    for region in np.unique(regions[~has]):
        members = order[regions[order] == region]
        sources = members[has[members]]
        lacking.append(members[~has[members]])
        places = (np.arange(len(lacking[-1])) + 0.5) / len(lacking[-1])
        chosen.append(sources[(places * len(sources)).astype(int)])
    return np.concatenate(lacking), np.concatenate(chosen)
