"""What the reference's cells express in each region of a modality, for a query's markers to be checked against."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse

from .._math._backend import Backend, host
from .._math._kmeans import closest, kmeans, spread_seeds
from .._math._linear import Block, dense, indicator, squared
from .._space._cells import JointCells

_CELLS_PER_REGION = 30  # Gives a mean to a fifth of a standard deviation.
_MOST_REGIONS = 60  # Two for each component. They add 0.5 MB to a file.
_VARIANCE_FLOOR = 0.1  # Of a feature's variance in all cells, or one that is hardly ever seen would count most.
_N_MARKERS = 2  # One feature alone may be a fluke, or a variant that one person has.
_BLOCK = 1000  # Cells, whose neighbourhoods are dense.


@dataclass(frozen=True)
class Profiles:
    """The means and variances of the normalised features, regions x features."""

    centres: np.ndarray
    """In the modality's columns of the joint space."""
    sizes: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @classmethod
    def fit(cls, cells: JointCells, m: int, landmarks: np.ndarray, backend: Backend) -> Profiles | None:
        """Describe the landmarks that have all of modality `m`. None unless it holds genes."""
        fitted = cells.modalities[m]
        landmarks = landmarks[cells.panels[m].complete[landmarks]]
        if fitted.kind != "rna" or len(landmarks) < _CELLS_PER_REGION:
            return None
        points = cells.joint[backend.index(landmarks)].split(cells.widths, 1)[m]
        n_regions = min(_MOST_REGIONS, len(landmarks) // _CELLS_PER_REGION)
        centres, regions = map(host, kmeans(points, spread_seeds(points, n_regions, backend)))
        used, regions, sizes = np.unique(regions, return_inverse=True, return_counts=True)
        averaging = sparse.diags(1 / sizes) @ indicator(regions, len(used)).T
        means, variances = _moments(averaging, cells.features(m, landmarks, backend).observed)
        return cls(centres[used], sizes, means.astype(np.float16), variances.astype(np.float16))

    def contrast(
        self, values: Block, has: np.ndarray, points: torch.Tensor, averaging: sparse.csr_matrix, backend: Backend
    ) -> np.ndarray:
        """Return how far each cell's neighbourhood differs from its regions in its best markers. Chance gives about 1.

        `values` has the features in `has`, and the rows of `averaging` are the neighbourhoods.
        """
        regions = host(closest(points, backend.tensor(self.centres)))
        mixing = dense(averaging @ indicator(regions, len(self.sizes)))
        means = self.means[:, has].astype(np.float32)
        squares = self.variances[:, has] + means**2
        shares = (self.sizes / self.sizes.sum()).astype(np.float32)
        floor = _VARIANCE_FLOOR * np.mean(shares @ squares - (shares @ means) ** 2)
        effects = []
        for start in range(0, len(regions), _BLOCK):
            rows = slice(start, start + _BLOCK)
            own_means, own_variances = _moments(averaging[rows], values)
            expected = mixing[rows] @ means
            variances = (own_variances + mixing[rows] @ squares - expected**2) / 2
            contrasts = np.square(own_means - expected) / (np.abs(variances) + floor)
            effects.append(np.sqrt(np.partition(contrasts, -_N_MARKERS)[:, -_N_MARKERS:]).mean(1))
        error = np.sqrt(1 / averaging.getnnz(1) + mixing**2 @ (1 / self.sizes))
        return np.concatenate(effects) / (error * np.sqrt(2 * np.log(has.sum())))


def _moments(averaging: sparse.csr_matrix, values: Block) -> tuple[np.ndarray, np.ndarray]:
    means = dense(averaging @ values)
    squares = dense(averaging @ squared(values))
    return means, np.maximum(squares - means**2, 0)
