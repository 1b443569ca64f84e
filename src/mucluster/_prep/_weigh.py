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
    # In a few dimensions, or among identical cells, neighbours are close however noisy the values are.
    return max(float(distance) * max(1, 8 / points.shape[1]), 0.03 * float(points.var(0).sum().sqrt()), 1e-20)


def _predictability(target: torch.Tensor, rest: torch.Tensor) -> torch.Tensor:
    """Return the squared correlation of each column of `target` with its mean over the neighbours in `rest`."""
    target = (target - target.mean(0)).contiguous()
    found = nearest(rest, rest, min(16, len(rest) // 2))[1]
    others = (found != torch.arange(len(rest), device=rest.device)[:, None]).to(rest.dtype)
    predicted = torch.nn.functional.embedding_bag(found, target, mode="sum", per_sample_weights=others)
    return torch.cosine_similarity(predicted - predicted.mean(0), target, dim=0).clamp(min=0).square()


def reliability(points: torch.Tensor) -> torch.Tensor:
    """Return the share of each column's variance that is structure: what neighbours found without it predict."""
    d = points.shape[1]
    share = points.new_zeros(d)
    for fold in range(min(_FOLDS, d) if d > 1 else 0):
        held = torch.arange(d, device=points.device) % _FOLDS == fold
        share[held] = _predictability(points[:, held], points[:, ~held])
    return share


def _has_modes(view: torch.Tensor, continuous: np.ndarray) -> torch.Tensor:
    """Tell which columns clearly have several modes, apart from those that are discrete by nature."""
    dips = np.array([dipstat(column, sort_x=False) for column in np.sort(host(view).T.astype(float))])
    return torch.from_numpy((dips * math.sqrt(len(view)) > _CLEAR_DIP) & continuous).to(view.device)


def fit_weightings(
    scores: list[torch.Tensor], reducers: list[Reducer], fixed: list[float] | None, backend: Backend
) -> list[Weighting]:
    """Fit each modality's weighting on a sample of cells. `fixed` weights replace the learned ones."""
    views = [shape(view, reducer.needs_unit_length) for view, reducer in zip(scores, reducers, strict=True)]
    even = [view / _local_scale(view) for view in views]
    shares = reliability(torch.cat(even, 1)).split([view.shape[1] for view in views])
    projections, learned, indispensable = [], [], []
    for m, (view, share) in enumerate(zip(views, shares, strict=True)):
        # Modes are structure even if nothing predicts them. If no other modality does, only this one sees those types.
        modes, others = _has_modes(view, reducers[m].continuous), even[:m] + even[m + 1 :]
        share, variances = torch.maximum(share, modes.to(share.dtype) / 2), view.var(0)
        if others and modes.any() and _predictability(view[:, modes], torch.cat(others, 1)).min() < 0.1:
            indispensable.append(m)
        learned.append(float((share @ variances / variances.sum().clamp(min=1e-30) + 1e-4) ** 1.5))
        projection = torch.diag((share + 1e-3) ** 0.25)
        if view.shape[1] > _WIDEST_VIEW:
            axes = torch.linalg.eigh(torch.cov((view @ projection).T)).eigenvectors
            projection = projection @ axes[:, -_WIDEST_VIEW:]
        projections.append(host(projection) / _local_scale(view @ projection))
    learned = [max(learned) if m in indispensable else weight for m, weight in enumerate(learned)]
    weights = np.array(fixed or learned) / sum(fixed or learned)
    return [
        Weighting(reducer.needs_unit_length, projection * math.sqrt(weight), float(weight))
        for reducer, projection, weight in zip(reducers, projections, weights, strict=True)
    ]
