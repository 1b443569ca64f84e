"""Weigh components and modalities by how much of them is structure and not noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import normalize

from .._math._backend import TINY, Backend, host
from .._math._neighbors import nearest
from .._math._sample import sample_with_rare
from ._reduce import Reducer
from ._reliability import RELIABILITY_OF_MODES, has_modes, predictability, reliability

_SAMPLE = 2000  # The squared correlation of pure noise is then about 0.001.
_RARE_SEARCH = 200_000  # The most cells among which rare groups are looked for.
_WIDEST = 50  # Columns of one modality in the joint space; scanpy's default number of components.

_UNPREDICTED = 0.1  # A squared correlation.

# The two exponents were chosen on the labelled sets of the benchmarks. The floors keep a scale above zero.
_COMPONENT_EXPONENT = 0.25
_COMPONENT_FLOOR = 1e-3
_MODALITY_EXPONENT = 1.5
_MODALITY_FLOOR = 1e-4

_SCALE_QUERIES = 400
_SCALE_NEIGHBOR = 20  # The length of a cell's list in the graph.
_FEW_DIMENSIONS = 8  # Below this, neighbours are close however noisy the values are.
_LEAST_SCALE = 0.03  # Of the whole spread, for data that holds identical cells.


@dataclass(frozen=True)
class Weighting:
    """A fitted map from a modality's scores to its columns of the joint space."""

    unit_length: bool
    """Whether cells are scaled to unit length first, which removes the effect of depth on sparse counts."""
    projection: np.ndarray
    weight: float

    @property
    def width(self) -> int:
        """The number of columns."""
        return self.projection.shape[1]

    def __call__(self, scores: torch.Tensor, backend: Backend) -> torch.Tensor:
        """Return the coordinates."""
        return _without_depth(scores, self.unit_length) @ backend.tensor(self.projection)


def join(weightings: Sequence[Weighting], scores: Sequence[torch.Tensor], backend: Backend) -> torch.Tensor:
    """Return the joint space: all modalities' coordinates side by side."""
    return torch.cat([weighting(values, backend) for weighting, values in zip(weightings, scores, strict=True)], 1)


def fit_weightings(
    scores: Sequence[torch.Tensor],
    reducers: Sequence[Reducer],
    cells: np.ndarray,
    coverage: np.ndarray,
    fixed: Sequence[float] | None,
    backend: Backend,
) -> list[Weighting]:
    """Fit each modality's weighting on a sample of `cells`. `fixed` weights replace the learned ones.

    `coverage` is the share of all cells that have each modality. What the others borrow says nothing new about them.
    """
    samples = _draw(scores, reducers, cells, backend)
    even = [sample / _local_scale(sample) for sample in samples]
    reliabilities = reliability(torch.cat(even, 1)).split([sample.shape[1] for sample in samples])
    projections = []
    learned = np.zeros(len(samples))
    indispensable = np.zeros(len(samples), bool)
    for m, sample in enumerate(samples):
        # Modes are structure even if nothing predicts them. If no other modality does, only this one sees those types.
        modes = has_modes(sample, reducers[m].continuous, backend)
        reliable = torch.maximum(reliabilities[m], RELIABILITY_OF_MODES * modes.float())
        others = even[:m] + even[m + 1 :]
        if others and modes.any():
            indispensable[m] = bool(predictability(sample[:, modes], torch.cat(others, 1)).min() < _UNPREDICTED)
        variances = sample.var(0)
        # The columns of a table repeat each other, as length and area do, so only other modalities can vouch for it.
        vouched = reliable
        if others and reducers[m].is_table:
            vouched = predictability(sample, torch.cat(others, 1)).maximum(RELIABILITY_OF_MODES * modes.float())
        reliable_share = float(vouched @ variances / variances.sum().clamp(min=TINY))
        learned[m] = (reliable_share + _MODALITY_FLOOR) ** _MODALITY_EXPONENT
        projections.append(_projection(sample, reliable))
    learned[indispensable] = learned.max()
    weights = learned * coverage if fixed is None else np.array(fixed)
    weights = weights / weights.sum()
    return [
        Weighting(reducer.needs_unit_length, projection * math.sqrt(weight), float(weight))
        for reducer, projection, weight in zip(reducers, projections, weights, strict=True)
    ]


def _draw(
    scores: Sequence[torch.Tensor], reducers: Sequence[Reducer], cells: np.ndarray, backend: Backend
) -> list[torch.Tensor]:
    """Draw a sample that has the rare cells, or their components would pass for noise."""
    rows = backend.index(cells[backend.sample(len(cells), _RARE_SEARCH)])
    candidates = [
        _without_depth(values[rows], reducer.needs_unit_length)
        for values, reducer in zip(scores, reducers, strict=True)
    ]
    rough = torch.cat([values / values.norm(dim=1).mean() for values in candidates], 1)
    chosen = backend.index(sample_with_rare(rough, _SAMPLE, backend))
    return [values[chosen] for values in candidates]


def _without_depth(scores: torch.Tensor, unit_length: bool) -> torch.Tensor:
    return normalize(scores, dim=1) if unit_length else scores


def _projection(sample: torch.Tensor, reliable: torch.Tensor) -> np.ndarray:
    """Scale each component by its reliability, and the whole so that neighbours are a distance of 1 apart."""
    projection = torch.diag((reliable + _COMPONENT_FLOOR) ** _COMPONENT_EXPONENT)
    if sample.shape[1] > _WIDEST:
        axes = torch.linalg.eigh(torch.cov((sample @ projection).T)).eigenvectors
        projection = projection @ axes[:, -_WIDEST:]
    return host(projection) / _local_scale(sample @ projection)


def _local_scale(points: torch.Tensor) -> float:
    """Return the usual distance to a near neighbour: the size of the noise, whatever the number of columns."""
    queries = points[:: max(1, len(points) // _SCALE_QUERIES)]
    k = min(_SCALE_NEIGHBOR + 1, len(points) // 2)
    distance = float(nearest(queries, points, k)[0][:, -1].median())
    distance *= max(1, _FEW_DIMENSIONS / points.shape[1])
    spread = float(points.var(0).sum().sqrt())
    return max(distance, _LEAST_SCALE * spread, TINY)
