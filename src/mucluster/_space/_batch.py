"""Correct batch effects between mutual nearest neighbours (Haghverdi et al. 2018).

Only cells that have a counterpart in another batch say how far to move, so a type found in one batch alone is carried
along with the cells around it and is never pulled onto another type.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import TINY, Backend, host
from .._math._kmeans import kmeans, spread_seeds
from .._math._linear import BLOCK_ROWS
from .._math._neighbors import nearest

SAMPLE = 2000
"""The cells of each side that are paired: about 70 for each region."""

_NEIGHBORS = 15  # scanpy's default.
_CELLS_PER_NEIGHBOR = 4  # In a small batch, longer lists would reach across its types.
_ROUNDS = 6
_RIGID_ROUNDS = 2  # Pairs are too often wrong to move single regions until the batch as a whole is in place.
_MOST_REGIONS = 30  # About one for each type that the components can hold.
_CELLS_PER_REGION = 40
_SHARPNESS = 4  # A cell's squared distance to its region, over the kernel's width: only adjacent regions blend.
_CAUTION = 10  # A region moves on its own only once about this many of its cells have counterparts.
_FARTHEST_PAIR = 2  # Times the median distance within pairs.
_RELATIVE_ROUNDING = 1e-4  # The same distance, computed from either end.
_ABSOLUTE_ROUNDING = 1e-6

_SAME_BATCH = 4  # Squared gap between two means over its expectation: two standard errors, or more in many dimensions.


@dataclass(frozen=True)
class Correction:
    """A smooth shift of one batch. Each region has its own, and a cell gets a blend of those around it."""

    centres: np.ndarray
    """Regions x components. With no regions, nothing moves."""
    shifts: np.ndarray
    width: float

    @classmethod
    def none(cls, n_components: int) -> Correction:
        """Return the correction that moves nothing."""
        no_regions = np.zeros((0, n_components), np.float32)
        return cls(no_regions, no_regions, 1.0)

    @classmethod
    def fit(cls, points: torch.Tensor, reference: torch.Tensor, seen: torch.Tensor, backend: Backend) -> Correction:
        """Find what moves a batch onto a reference: first as a whole, then region by region.

        `seen` projects on the directions that both have measured. The batch moves in those alone.
        """
        sample = backend.sample_rows(points, SAMPLE)
        reference = reference @ seen
        k = _n_neighbors(sample, reference)
        if k < 2 or not seen.any():  # Too little to tell a batch effect from their types.
            return cls.none(points.shape[1])
        n_regions = min(_MOST_REGIONS, len(sample) // _CELLS_PER_REGION + 1)
        centres, regions = kmeans(sample, spread_seeds(sample, n_regions, backend))
        width = float((sample - centres[regions]).square().sum(1).median()) / _SHARPNESS + TINY
        membership = _membership(sample, centres, width)
        shifts = torch.zeros_like(centres)
        for step in range(_ROUNDS):
            cells, gaps = _mutual_pairs((sample + membership @ shifts) @ seen, reference, k, trim=step > 0)
            overall = gaps.mean(0)
            shifts += overall
            if step >= _RIGID_ROUNDS:
                votes = membership.index_select(0, cells)
                shifts += votes.T @ (gaps - overall) / (votes.sum(0)[:, None] + _CAUTION * k)
        return cls(host(centres), host(shifts), width)

    def __call__(self, points: torch.Tensor, backend: Backend) -> torch.Tensor:
        """Return the moved points."""
        if not len(self.centres):
            return points
        centres = backend.tensor(self.centres)
        shifts = backend.tensor(self.shifts)
        blocks = points.split(BLOCK_ROWS)
        return torch.cat([block + _membership(block, centres, self.width) @ shifts for block in blocks])


@dataclass(frozen=True)
class Batch:
    """One of the batches that a modality was fitted on."""

    n_cells: int
    mean: np.ndarray
    """Of its scores before the correction."""
    correction: Correction

    def could_hold(self, points: torch.Tensor, variance: float) -> bool:
        """Tell whether cells of the given total variance could be a sample of this batch.

        A name alone does not show that: unrelated samples are all called "0" and "1".
        """
        gap = host(points.mean(0)) - self.mean
        expected = variance * (1 / len(points) + 1 / self.n_cells)
        return bool(gap @ gap <= _SAME_BATCH * expected)


def counterparts(points: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """Return the positions of the points that are in a mutual pair, once for each pair."""
    return _mutual_pairs(points, reference, max(_n_neighbors(points, reference), 1), trim=True)[0]


def _n_neighbors(points: torch.Tensor, reference: torch.Tensor) -> int:
    return min(_NEIGHBORS, min(len(points), len(reference)) // _CELLS_PER_NEIGHBOR)


def _membership(points: torch.Tensor, centres: torch.Tensor, width: float) -> torch.Tensor:
    return torch.softmax(-torch.cdist(points, centres).square() / width, 1)


def _mutual_pairs(
    points: torch.Tensor, reference: torch.Tensor, k: int, *, trim: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the point of each mutual pair, and the vector from it to its partner."""
    distances, partners = nearest(points, reference, k)
    reach = nearest(reference, points, k)[0][:, -1]
    mutual = distances <= reach[partners] * (1 + _RELATIVE_ROUNDING) + _ABSOLUTE_ROUNDING
    if trim:  # Two types that each lack a counterpart can be each other's nearest, but only from afar.
        mutual &= distances <= _FARTHEST_PAIR * distances[mutual].median()
    cells, ranks = mutual.nonzero(as_tuple=True)
    return cells, reference.index_select(0, partners[cells, ranks]) - points.index_select(0, cells)
