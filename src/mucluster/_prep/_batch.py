"""Correct batch effects between mutual nearest neighbours.

Only cells that have a counterpart in another batch say how far to move, so a type found in one batch alone is carried
along with the cells around it and is never pulled onto another type.
"""

from __future__ import annotations

import numpy as np
import torch

from .._math._backend import Backend
from .._math._kmeans import kmeans, spread_seeds
from .._math._neighbors import nearest

_SAMPLE = 2000
_NEIGHBORS = 15
_ROUNDS = 6
_REGIONS = 30
_CAUTION = 10  # A region moves on its own only once about this many of its cells have counterparts.


def correct_batches(scores: torch.Tensor, batches: np.ndarray, backend: Backend) -> torch.Tensor:
    """Align each batch in turn, largest first, to those aligned before it."""
    corrected = scores.clone()
    codes, sizes = np.unique(batches, return_counts=True)
    done = np.flatnonzero(batches == codes[sizes.argmax()])
    for code in codes[np.argsort(-sizes, kind="stable")][1:]:
        members = np.flatnonzero(batches == code)
        reference = corrected[backend.index(done[backend.sample(len(done), _SAMPLE)])]
        corrected[backend.index(members)] = align(scores[backend.index(members)], reference, backend)
        done = np.concatenate([done, members])
    return corrected


def align(points: torch.Tensor, reference: torch.Tensor, backend: Backend) -> torch.Tensor:
    """Move one batch onto a reference: first as a whole, then region by region."""
    sample = points[backend.index(backend.sample(len(points), _SAMPLE))]
    k = min(_NEIGHBORS, len(sample) // 4, len(reference) // 4)
    if k < 2:  # Too few cells to tell a batch effect from their types.
        return points
    centres, labels = kmeans(sample, spread_seeds(sample, min(_REGIONS, len(sample) // 40 + 1), backend), backend)
    width = float((sample - centres[labels]).square().sum(1).median()) / 4 + 1e-20
    membership = _membership(sample, centres, width)
    shifts = torch.zeros_like(centres)
    for step in range(_ROUNDS):
        moved = sample + membership @ shifts
        cells, gaps = _mutual_pairs(moved, reference, k, trim=step > 0)
        overall = gaps.mean(0)
        shifts += overall
        if step >= 2:
            votes = membership[cells]
            shifts += votes.T @ (gaps - overall) / (votes.sum(0)[:, None] + _CAUTION * k)
    return torch.cat([block + _membership(block, centres, width) @ shifts for block in points.split(2**16)])


def _membership(points: torch.Tensor, centres: torch.Tensor, width: float) -> torch.Tensor:
    return torch.softmax(-torch.cdist(points, centres).square() / width, 1)


def _mutual_pairs(
    points: torch.Tensor, reference: torch.Tensor, k: int, *, trim: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the point of each mutual pair, and the vector from it to its partner."""
    distances, forward = nearest(points, reference, k)
    reach = nearest(reference, points, k)[0][:, -1]
    mutual = distances <= reach[forward] * 1.0001 + 1e-6
    if trim:  # Two types that each lack a counterpart can be each other's nearest, but only from afar.
        mutual &= distances <= 2 * distances[mutual].median()
    cells, ranks = mutual.nonzero(as_tuple=True)
    return cells, reference[forward[cells, ranks]] - points[cells]
