"""How sure each cell's label is, and which modality says so."""

from __future__ import annotations

import numpy as np
import torch

from .._cluster._hierarchy import Placement
from .._math._backend import TINY, Backend, host
from .._math._kmeans import group_means
from .._math._linear import BLOCK_ROWS
from .._math._neighbors import nearest
from .._space._missing import find_patterns
from ._model import Landmarks
from ._novelty import novelty

_NEIGHBORS = 10  # Half the landmarks that the smallest cluster has.
_UNFAMILIAR = 2  # Times the usual distance between neighbours. A cell this far away has its confidence halved.
_STEEPNESS = 6  # A cell at the usual distance then keeps 98% of it.
_PRIOR_MARGIN = 0.05  # Of the mean margin. A cell on a border has none, and gets the modalities' overall weights.
_RIVAL_EXPONENT = 2  # A margin grows with the square of the distance, so each branch adds in proportion to its size.


def confidence(placement: Placement) -> np.ndarray:
    """Return each cell's chance of keeping its type with other reads. A cell in which nothing was measured gets 0."""
    return placement.probability * placement.cells.measured.any(1)


def likeness(placement: Placement, landmarks: Landmarks, backend: Backend, *, each_alone: bool) -> np.ndarray:
    """Return, from 1 to 0, how like a fitted cell each new one is. It multiplies their confidence.

    Cells are compared in what they have measured. A stand-in's values would make any cell look familiar. Unless
    `each_alone`, the markers that a cell shares with its neighbours count too.
    """
    cells = placement.cells
    k = min(_NEIGHBORS, len(landmarks.points) - 1)
    familiarity = np.zeros(len(cells), np.float32)
    for pattern in find_patterns(cells.panels):
        rows = pattern.cells
        part = backend.tensor(cells.measured_part(pattern))
        points = cells.joint[backend.index(rows)] @ part
        familiarity[rows] = _familiarity(points, backend.tensor(landmarks.points) @ part, k)
    if not each_alone:
        familiarity /= 1 + novelty(cells, landmarks.profiles, backend) ** _STEEPNESS
    return familiarity * cells.measured.any(1)


def _familiarity(points: torch.Tensor, landmarks: torch.Tensor, k: int) -> np.ndarray:
    """Return how much each point resembles the landmarks, from 0 to 1.

    A point's distance to its neighbours is compared with those neighbours' distances to theirs, and with the typical
    such distance, since outliers among the landmarks should not vouch for a stranger.
    """
    usual = nearest(landmarks, landmarks, k + 1)[0][:, 1:].mean(1)
    distances, neighbors = nearest(points, landmarks, k)
    expected = (usual[neighbors].mean(1) * usual.median()).sqrt()
    ratio = distances.mean(1) / (expected + TINY)
    return host(1 / (1 + (ratio / _UNFAMILIAR) ** _STEEPNESS))


def modality_shares(placement: Placement, backend: Backend) -> np.ndarray:
    """Return, for each cell, each modality's share of what keeps it in its type and out of the others.

    The splits inside its branch count too. A modality that the cell lacks has no share. With the user's weights, or one
    cluster, the shares are the weights.
    """
    cells = placement.cells
    shares = np.tile(cells.weights.astype(np.float32), (len(cells), 1))
    is_learned = not cells.views.has_fixed_weights
    if is_learned and np.ptp(placement.branches):
        margins = _margins(placement, backend)
        shares = margins + shares * (_PRIOR_MARGIN * margins.sum(1).mean() + TINY)
    is_empty = ~cells.measured.any(1, keepdims=True)
    shares *= cells.measured | is_empty
    shares /= shares.sum(1, keepdims=True)
    shares += placement.descent.shares * is_learned
    return shares / shares.sum(1, keepdims=True)


def _margins(placement: Placement, backend: Backend) -> np.ndarray:
    """Return, by modality, how much further each cell is from the other branches than from its own.

    Each other branch counts by its size, so that no handful of poor cells decides.
    """
    cells = placement.cells
    branches = backend.index(np.unique(placement.branches, return_inverse=True)[1])
    means, sizes = group_means(cells.joint, branches, int(branches.max()) + 1)
    distances = torch.cdist(means, means).clamp(min=TINY).fill_diagonal_(torch.inf)
    rivalry = (sizes.float().log() - _RIVAL_EXPONENT * distances.log()).softmax(1)
    # The weighted mean of |x - rival|^2 - |x - own|^2 is linear in x.
    constants = rivalry @ means.square() - means.square()
    slopes = 2 * (means - rivalry @ means)
    margins = []
    for points, own in zip(cells.joint.split(BLOCK_ROWS), branches.split(BLOCK_ROWS), strict=True):
        lead = constants[own] + slopes[own] * points
        by_modality = [columns.sum(1) for columns in lead.split(cells.widths, 1)]
        margins.append(torch.stack(by_modality, 1).clamp(min=0))
    return host(torch.cat(margins))
