"""Weigh components and modalities by how much of them is structure and not noise."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from diptest import dipstat

from .._math._backend import Backend, host
from .._math._neighbors import nearest
from ._reduce import Reducer

_FOLDS = 4
_WIDEST_VIEW = 50
_CLEAR_DIP = 0.7  # dip * sqrt(n) that a flat distribution exceeds about once in a thousand samples


@dataclass(frozen=True)
class Weighting:
    """A fitted map from a modality's scores to its view: its columns of the joint space."""

    unit_length: bool
    """Whether cells are scaled to unit length first, which removes the effect of depth on sparse counts."""
    projection: np.ndarray
    weight: float

    def __call__(self, scores: torch.Tensor, backend: Backend) -> torch.Tensor:
        """Return the view."""
        return shape(scores, self.unit_length) @ backend.tensor(self.projection)


def shape(scores: torch.Tensor, unit_length: bool) -> torch.Tensor:
    """Scale each cell to unit length, if asked to."""
    return torch.nn.functional.normalize(scores, dim=1) if unit_length else scores


def _local_scale(points: torch.Tensor) -> float:
    """Return the median distance to the 20th neighbour: the size of the noise, whatever the number of columns."""
    distance = nearest(points[:: max(1, len(points) // 400)], points, min(21, len(points) // 2))[0][:, -1].median()
    return max(float(distance), 0.03 * float(points.var(0).sum().sqrt()), 1e-20)


def reliability(points: torch.Tensor, continuous: np.ndarray) -> torch.Tensor:
    """Return the share of each column's variance that is structure.

    This is the squared correlation of the column with its mean over neighbours found without it. A column that no
    other predicts, but that has two clear modes, gets one half, unless it is not `continuous` and has modes by nature.
    """
    n, d = points.shape
    points = points - points.mean(0)
    share = torch.zeros(d, dtype=points.dtype, device=points.device)
    for fold in range(min(_FOLDS, d) if d > 1 else 0):
        held = torch.arange(d, device=points.device) % _FOLDS == fold
        rest, target = points[:, ~held], points[:, held].contiguous()
        found = nearest(rest, rest, min(16, n // 2))[1]
        others = (found != torch.arange(n, device=points.device)[:, None]).to(points.dtype)
        predicted = torch.nn.functional.embedding_bag(found, target, mode="sum", per_sample_weights=others)
        share[held] = torch.cosine_similarity(predicted - predicted.mean(0), target, dim=0).clamp(min=0).square()
    for j in np.flatnonzero(host(share < 0.5) & continuous):
        if dipstat(host(points[:, j])) * math.sqrt(n) > _CLEAR_DIP:
            share[j] = 0.5
    return share


def fit_weightings(
    scores: list[torch.Tensor], reducers: list[Reducer], fixed: list[float] | None, backend: Backend
) -> list[Weighting]:
    """Fit each modality's weighting on a sample of cells. `fixed` weights replace the learned ones."""
    unit_length = [reducer.needs_unit_length for reducer in reducers]
    views = [shape(view, unit) for view, unit in zip(scores, unit_length, strict=True)]
    continuous = np.concatenate([reducer.continuous for reducer in reducers])
    shares = reliability(torch.cat([view / _local_scale(view) for view in views], 1), continuous)
    projections, learned = [], []
    for view, share in zip(views, shares.split([view.shape[1] for view in views]), strict=True):
        variances = view.var(0)
        learned.append(float((share @ variances / variances.sum().clamp(min=1e-30) + 1e-4) ** 1.5))
        projection = torch.diag((share + 1e-3) ** 0.25)
        if view.shape[1] > _WIDEST_VIEW:
            axes = torch.linalg.eigh(torch.cov((view @ projection).T)).eigenvectors
            projection = projection @ axes[:, -_WIDEST_VIEW:]
        projections.append(host(projection) / _local_scale(view @ projection))
    weights = np.array(fixed or learned) / sum(fixed or learned)
    return [
        Weighting(unit, projection * math.sqrt(weight), float(weight))
        for unit, projection, weight in zip(unit_length, projections, weights, strict=True)
    ]
