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
    groups = [
        (np.flatnonzero((present == pattern).all(1)), np.flatnonzero(pattern), int(target))
        for pattern in np.unique(present[~empty & ~present.all(1)], axis=0)
        for target in np.flatnonzero(~pattern)
    ]
    # Where too few cells have the target and all that a group has, the group is matched on less. It is matched again
    # in the next round, when the donors' own gaps have been filled.
    for _ in views:
        again = []
        for cells, own, target in groups:
            shared, pool = _common_ground(donors >= 0, own, present[:, target])
            if len(pool):
                donors[cells, target] = _match(views, donors, cells, shared, pool, target, backend)
            if len(shared) < len(own) or not len(pool):
                again.append((cells, own, target))
        groups = again
    if empty.any():
        known = np.flatnonzero(~empty)
        joint = _gather(views, donors, known, np.arange(len(views)), backend)
        donors[empty] = donors[known[int((joint - joint.median(0).values).square().sum(1).argmin())]]
    return donors


def _gather(
    views: list[torch.Tensor], donors: np.ndarray, cells: np.ndarray, modalities: np.ndarray, backend: Backend
) -> torch.Tensor:
    return torch.cat([views[m][backend.index(donors[cells, m])] for m in modalities], 1)


def _common_ground(filled: np.ndarray, own: np.ndarray, has_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return as many of the `own` modalities as enough possible donors have too, and those donors."""
    shared = own[np.argsort(-filled[has_target][:, own].sum(0), kind="stable")]
    while len(pool := np.flatnonzero(has_target & filled[:, shared].all(1))) < 4 * _NEIGHBORS and len(shared) > 1:
        shared = shared[:-1]
    return shared, pool


def _match(
    views: list[torch.Tensor],
    donors: np.ndarray,
    cells: np.ndarray,
    shared: np.ndarray,
    pool: np.ndarray,
    target: int,
    backend: Backend,
) -> np.ndarray:
    """Choose, for each of `cells`, a donor of `target` from the `pool` that is near it in the `shared` modalities."""
    pool = pool[backend.sample(len(pool), _POOL)]
    k = min(_NEIGHBORS, len(pool))
    queries, points = (_gather(views, donors, rows, shared, backend) for rows in (cells, pool))
    values = views[target][backend.index(pool)]
    orphans = _without_counterpart(queries, points, backend)
    stretch = _predictive_metric(points, values)
    queries, points, chosen = queries @ stretch, points @ stretch, []
    for found in nearest(queries, points, k)[1].split(2**14):
        # One of the half that agrees best with the rest: a stray neighbour of another type does not donate.
        offers = values[found]
        ranking = torch.cdist(offers, offers).sum(2).argsort(dim=1, stable=True)
        rank = backend.index(backend.rng.integers((k + 1) // 2, size=(len(found), 1)))
        chosen.append(host(found.gather(1, ranking.gather(1, rank))).ravel())
    donated = np.concatenate(chosen)
    if orphans.any():  # Any donor is wrong for a type that the pool lacks. With one for all, at least it stays whole.
        donated[orphans] = np.bincount(donated[orphans]).argmax()
    return pool[donated]


def _without_counterpart(queries: torch.Tensor, points: torch.Tensor, backend: Backend) -> np.ndarray:
    """Find the queries in regions that hold hardly any of `points`."""
    own, theirs = (x[backend.index(backend.sample(len(x), 2000))] for x in (queries, points))
    k = min(_NEIGHBORS, len(own))
    mixing = (nearest(own, torch.cat([own, theirs]), k)[1] >= len(own)).float().mean(1)
    return host(mixing[nearest(queries, own, k)[1]].mean(1) < 0.15 * len(theirs) / (len(own) + len(theirs))) & (k > 5)


def _predictive_metric(points: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return a map that appends a ridge prediction of `values`, so that matches agree in what predicts them."""
    centred = points - points.mean(0)
    gram, identity = centred.T @ centred, torch.eye(points.shape[1], dtype=points.dtype, device=points.device)
    slopes = torch.linalg.solve(gram + (0.02 * gram.diagonal().mean() + 1e-12) * identity, centred.T @ values)
    return torch.cat(
        [identity, slopes * (_PREDICTION_WEIGHT * centred.norm() / ((centred @ slopes).norm() + 1e-12))], 1
    )
