"""Give each cell that lacks a modality stand-ins: similar cells that have it. This is hot-deck imputation.

A stand-in's values have the same noise as any other cell's, so cells cannot be told apart by what they lack, as they
can be when a gap is filled with a mean or a prediction. No random number is drawn, so mapping the fitted cells again
finds the same stand-ins.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from .._math._backend import TINY, Backend, host
from .._math._linear import BLOCK_ENTRIES
from .._math._neighbors import nearest
from .._math._sample import evenly

_NEIGHBORS = 15  # scanpy's default.

N_STAND_INS = (_NEIGHBORS + 1) // 2
"""The half of a cell's neighbours that agrees best with the rest. That passes over a stray one of another type."""

_FEWEST_CANDIDATES = 4 * _NEIGHBORS  # With fewer, a list of neighbours reaches across types.
_PREDICTION_WEIGHT = 5  # The predicted values span this many times the length of the measured ones, so they decide.
_RIDGE = 0.02  # Of the mean variance: it damps the components that hold little but noise.
_MIXING_SAMPLE = 2000
_FEWEST_FOR_MIXING = 6  # A share of fewer neighbours says nothing.
_UNMIXED = 0.15  # Of the share of candidates that a region would hold by chance: about one neighbour in 15.


def find_stand_ins(
    coordinates: Sequence[torch.Tensor],
    measured: np.ndarray,
    pool: Sequence[torch.Tensor],
    pool_measured: np.ndarray,
    backend: Backend,
) -> np.ndarray:
    """Return cells x modalities x stand-ins: rows of the pool, all equally likely. -1 where a cell has its own values.

    The coordinates are by modality. The pool's own gaps must have been filled. A cell that has nothing takes all its
    values from a typical cell.
    """
    stand_ins = np.full((*measured.shape, N_STAND_INS), -1, np.int32)
    for cells, own, target in _gaps(measured):
        candidates = pool_measured[:, target] & pool_measured[:, own].all(1)
        if candidates.sum() < _FEWEST_CANDIDATES:  # Then also those whose match rests on a stand-in of their own.
            candidates = pool_measured[:, target]
        queries = _side_by_side(coordinates, own, cells, backend)
        stand_ins[cells, target] = _match(queries, pool, np.flatnonzero(candidates), own, target, backend)
    empty = ~measured.any(1)
    if empty.any():
        joint = torch.cat(list(pool), 1)
        stand_ins[empty] = int((joint - joint.median(0).values).square().sum(1).argmin())
    return stand_ins


def complete_pool(pool: Sequence[torch.Tensor], measured: np.ndarray, backend: Backend) -> np.ndarray:
    """Return, for each cell of a pool and each modality, the row that it takes its values from: its own if it can.

    The modalities must be linked by shared cells, directly or through others.
    """
    sources = np.where(measured, np.arange(len(measured))[:, None], -1)
    gaps = list(_gaps(measured))
    # Where too few cells have the target and all that a group has, the group is matched on less. It is matched again
    # in the next round, when the other cells' gaps have been filled.
    for _ in pool:
        unsettled = []
        for cells, own, target in gaps:
            shared, candidates = _common_ground(sources >= 0, own, measured[:, target])
            if len(candidates):
                filled = [values[backend.index(rows)] for values, rows in zip(pool, sources.T, strict=True)]
                queries = _side_by_side(pool, shared, cells, backend)
                sources[cells, target] = _match(queries, filled, candidates, shared, target, backend)[:, 0]
            if len(shared) < len(own) or not len(candidates):
                unsettled.append((cells, own, target))
        gaps = unsettled
    return sources


def _gaps(measured: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Yield each group of cells that have the same modalities, those modalities, and in turn each that they lack."""
    incomplete = measured.any(1) & ~measured.all(1)
    for pattern in np.unique(measured[incomplete], axis=0):
        cells = np.flatnonzero((measured == pattern).all(1))
        for target in np.flatnonzero(~pattern):
            yield cells, np.flatnonzero(pattern), int(target)


def _side_by_side(
    coordinates: Sequence[torch.Tensor], modalities: np.ndarray, cells: np.ndarray, backend: Backend
) -> torch.Tensor:
    rows = backend.index(cells)
    return torch.cat([coordinates[m][rows] for m in modalities], 1)


def _common_ground(filled: np.ndarray, own: np.ndarray, has_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return as many of the `own` modalities as enough candidates have too, and those candidates."""
    n_shared = filled[has_target][:, own].sum(0)
    shared = own[np.argsort(-n_shared, kind="stable")]
    while True:
        candidates = np.flatnonzero(has_target & filled[:, shared].all(1))
        if len(candidates) >= _FEWEST_CANDIDATES or len(shared) == 1:
            return shared, candidates
        shared = shared[:-1]


def _match(
    queries: torch.Tensor,
    pool: Sequence[torch.Tensor],
    candidates: np.ndarray,
    shared: np.ndarray,
    target: int,
    backend: Backend,
) -> np.ndarray:
    """Choose, for each query, some of the `candidates` that are near it in the `shared` modalities."""
    points = _side_by_side(pool, shared, candidates, backend)
    values = pool[target][backend.index(candidates)]
    metric = _predictive_metric(points, values, backend)
    k = min(_NEIGHBORS, len(candidates))
    neighbors = nearest(queries @ metric, points @ metric, k)[1]
    blocks = neighbors.split(BLOCK_ENTRIES // k**2)
    chosen = np.concatenate([_pick(block, values) for block in blocks])
    orphans = _without_counterpart(queries, points, backend)
    if orphans.any():  # Any choice is wrong for a type that the pool lacks. With one for all, at least it stays whole.
        chosen[orphans] = np.bincount(chosen[orphans].ravel()).argmax()
    return candidates[chosen]


def _pick(neighbors: torch.Tensor, values: torch.Tensor) -> np.ndarray:
    """Pick the half of each cell's neighbours that agrees best with the rest, in an order that favours none."""
    offers = values[neighbors]
    ranking = torch.cdist(offers, offers).sum(2).argsort(dim=1, stable=True)
    half = (neighbors.shape[1] + 1) // 2
    first = neighbors.sum(1, keepdim=True)  # As even as a random draw, and the same whenever the cell returns.
    ranks = (first + torch.arange(N_STAND_INS, device=first.device)) % half
    return host(neighbors.gather(1, ranking.gather(1, ranks)))


def _without_counterpart(queries: torch.Tensor, points: torch.Tensor, backend: Backend) -> np.ndarray:
    """Find the queries in regions that hold hardly any of `points`."""
    if len(queries) < _FEWEST_FOR_MIXING:
        return np.zeros(len(queries), bool)
    own = queries[backend.index(evenly(len(queries), _MIXING_SAMPLE))]
    theirs = points[backend.index(evenly(len(points), _MIXING_SAMPLE))]
    k = min(_NEIGHBORS, len(own))
    is_theirs = nearest(own, torch.cat([own, theirs]), k)[1] >= len(own)
    mixing = is_theirs.float().mean(1)
    local_mixing = mixing[nearest(queries, own, k)[1]].mean(1)
    by_chance = len(theirs) / (len(own) + len(theirs))
    return host(local_mixing < _UNMIXED * by_chance)


def _predictive_metric(points: torch.Tensor, values: torch.Tensor, backend: Backend) -> torch.Tensor:
    """Return a map that appends a ridge prediction of `values`, so that matches agree in what predicts them."""
    centred = points - points.mean(0)
    gram = centred.T @ centred
    identity = backend.identity(len(gram))
    ridge = _RIDGE * gram.diagonal().mean() + TINY
    slopes = torch.linalg.solve(gram + ridge * identity, centred.T @ values)
    stretch = _PREDICTION_WEIGHT * centred.norm() / ((centred @ slopes).norm() + TINY)
    return torch.cat([identity, stretch * slopes], 1)
