"""Measure how much of a column is structure: what the other columns know about it."""

from __future__ import annotations

import math

import numpy as np
import torch
from diptest import dipstat
from torch.nn.functional import embedding_bag

from .._math._backend import Backend, host
from .._math._neighbors import nearest

_FOLDS = 4  # Three quarters of the components still find nearly the same neighbours.
_PREDICTORS = 15  # scanpy's default number of neighbours.
_CLEAR_DIP = 0.7  # dip * sqrt(n) that a flat distribution exceeds about once in a thousand samples.

RELIABILITY_OF_MODES = 0.5
"""Two humps that make a clear dip hold at least half the variance between them."""


def reliability(points: torch.Tensor) -> torch.Tensor:
    """Return the share of each column's variance that is structure: what neighbours found without it predict."""
    n_columns = points.shape[1]
    shares = points.new_zeros(n_columns)
    if n_columns == 1:
        return shares
    folds = torch.arange(n_columns, device=points.device) % _FOLDS
    for fold in range(min(_FOLDS, n_columns)):
        held_out = folds == fold
        shares[held_out] = predictability(points[:, held_out], points[:, ~held_out])
    return shares


def predictability(target: torch.Tensor, rest: torch.Tensor) -> torch.Tensor:
    """Return the squared correlation of each column of `target` with its mean over the neighbours in `rest`."""
    target = (target - target.mean(0)).contiguous()
    neighbors = nearest(rest, rest, min(_PREDICTORS + 1, len(rest) // 2))[1]
    is_other = neighbors != torch.arange(len(rest), device=rest.device)[:, None]
    predicted = embedding_bag(neighbors, target, mode="sum", per_sample_weights=is_other.float())
    correlation = torch.cosine_similarity(predicted - predicted.mean(0), target, dim=0)
    return correlation.clamp(min=0).square()


def has_modes(sample: torch.Tensor, continuous: np.ndarray, backend: Backend) -> torch.Tensor:
    """Tell which columns clearly have several modes, apart from those that are discrete by nature."""
    columns = np.sort(host(sample).T.astype(float))
    dips = np.array([dipstat(column, sort_x=False) for column in columns])
    is_clear = dips * math.sqrt(len(sample)) > _CLEAR_DIP
    return backend.index(is_clear & continuous).bool()
