"""Match cells with others that are like them in what both have measured."""

from __future__ import annotations

import math

import numpy as np
import torch

from .._math._backend import TINY, Backend, host
from .._math._linear import BLOCK_ENTRIES
from .._math._neighbors import nearest
from .._math._sample import evenly

_NEIGHBORS = 15  # scanpy's default.

_TYPICAL = 0.85  # Of the neighbours. That passes over two of another type, and narrows the spread of the rest little.

N_STAND_INS = 8
"""Each costs a pass through the model. The mean of so many is steady."""

FEWEST_CANDIDATES = 4 * _NEIGHBORS
"""With fewer, a list of neighbours reaches across types."""

_PREDICTION_WEIGHT = 5  # The predicted values span this many times the length of the measured ones, so they decide.
_RIDGE = 0.02  # Of the mean variance: it damps the components that hold little but noise.
_MIXING_SAMPLE = 2000
_FEWEST_FOR_MIXING = 6  # A share of fewer neighbours says nothing.
_UNMIXED = 0.15  # Of the share of candidates that a region would hold by chance: about one neighbour in 15.


def match(queries: torch.Tensor, points: torch.Tensor, values: torch.Tensor, backend: Backend) -> np.ndarray:
    """Choose, for each query, some of the `points` that are near it, above all in what predicts their `values`."""
    metric = _predictive_metric(points, values, backend)
    k = min(_NEIGHBORS, len(points))
    neighbors = nearest(queries @ metric, points @ metric, k)[1]
    blocks = neighbors.split(BLOCK_ENTRIES // k**2)
    chosen = np.concatenate([_pick(block, values) for block in blocks])
    orphans = _without_counterpart(queries, points, backend)
    if orphans.any():  # Any choice is wrong for a type that the pool lacks. With one for all, at least it stays whole.
        chosen[orphans] = np.bincount(chosen[orphans].ravel()).argmax()
    return chosen


def _pick(neighbors: torch.Tensor, values: torch.Tensor) -> np.ndarray:
    """Pick among each cell's neighbours in an order that favours none, apart from those that agree least."""
    offers = values[neighbors]
    ranking = torch.cdist(offers, offers).sum(2).argsort(dim=1, stable=True)
    n_typical = math.ceil(_TYPICAL * neighbors.shape[1])
    first = neighbors.sum(1, keepdim=True)  # As even as a random draw, and the same whenever the cell returns.
    ranks = (first + torch.arange(N_STAND_INS, device=first.device)) % n_typical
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
