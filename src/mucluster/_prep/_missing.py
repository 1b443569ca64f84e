"""Give each cell that lacks a modality a donor: a similar cell that has it.

A donor's values have the same noise as any other cell's, so cells cannot be told apart by what they lack, as they can
be when a gap is filled with a mean or a prediction.
"""

from __future__ import annotations

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._neighbors import nearest

_POOL = 20_000
_NEIGHBORS = 15
_PREDICTION_WEIGHT = 5


def find_donors(views: list[torch.Tensor], present: np.ndarray, backend: Backend) -> np.ndarray:
    """Return, for each cell and modality, the cell whose values stand in: itself where it is `present`.

    Modalities must be linked by shared cells, directly or through others. Rows of `views` that are not present are
    ignored. A cell that has nothing takes all its values from a typical cell.
    """
    donors = np.where(present, np.arange(len(present))[:, None], -1)
    empty = ~present.any(1)
    for _ in views:  # A modality linked only through another is reached in a later round.
        for target in range(len(views)):
            lacking = np.flatnonzero((donors[:, target] < 0) & ~empty)
            patterns, which = np.unique(donors[lacking] >= 0, axis=0, return_inverse=True)
            for i, pattern in enumerate(patterns):
                cells = lacking[which.ravel() == i]
                donors[cells, target] = _match(views, present, donors, cells, pattern, target, backend)
    if empty.any():
        known = np.flatnonzero(~empty)
        joint = _gather(views, donors, known, np.arange(len(views)), backend)
        donors[empty] = donors[known[int((joint - joint.median(0).values).square().sum(1).argmin())]]
    return donors


def _gather(
    views: list[torch.Tensor], donors: np.ndarray, cells: np.ndarray, modalities: np.ndarray, backend: Backend
) -> torch.Tensor:
    return torch.cat([views[m][backend.index(donors[cells, m])] for m in modalities], 1)


def _match(
    views: list[torch.Tensor],
    present: np.ndarray,
    donors: np.ndarray,
    cells: np.ndarray,
    known: np.ndarray,
    target: int,
    backend: Backend,
) -> np.ndarray | int:
    """Choose donors of `target` for cells that have the `known` modalities, or -1 if no cell links them yet."""
    shared = np.flatnonzero(known & present[present[:, target]].any(0))
    while len(shared) and not (pool := np.flatnonzero(present[:, target] & present[:, shared].all(1))).size:
        shared = shared[:-1]
    if not len(shared):
        return -1
    pool = pool[backend.sample(len(pool), _POOL)]
    k = min(_NEIGHBORS, len(pool))
    queries, points = (_gather(views, donors, rows, shared, backend) for rows in (cells, pool))
    values = views[target][backend.index(pool)]
    stretch = _predictive_metric(points, values)
    queries, points, chosen = queries @ stretch, points @ stretch, []
    for found in nearest(queries, points, k)[1].split(2**14):
        # One of the half that agrees best with the rest: a stray neighbour of another type does not donate.
        offers = values[found]
        ranking = torch.cdist(offers, offers).sum(2).argsort(dim=1, stable=True)
        rank = backend.index(backend.rng.integers((k + 1) // 2, size=(len(found), 1)))
        chosen.append(host(found.gather(1, ranking.gather(1, rank))).ravel())
    return pool[np.concatenate(chosen)]


def _predictive_metric(points: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return a map that appends a ridge prediction of `values`, so that matches agree in what predicts them."""
    centred = points - points.mean(0)
    gram, identity = centred.T @ centred, torch.eye(points.shape[1], dtype=points.dtype, device=points.device)
    slopes = torch.linalg.solve(gram + (0.02 * gram.diagonal().mean() + 1e-12) * identity, centred.T @ values)
    return torch.cat(
        [identity, slopes * (_PREDICTION_WEIGHT * centred.norm() / ((centred @ slopes).norm() + 1e-12))], 1
    )
