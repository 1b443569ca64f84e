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


def confidence(placement: Placement, neighbor_clusters: np.ndarray) -> np.ndarray:
    """Average the model's probability of each label with the share of the cell's neighbours that have it too.

    A cell in which nothing was measured gets 0.
    """
    agreement = (neighbor_clusters == placement.clusters[:, None]).mean(1, dtype=np.float32)
    return (placement.probability + agreement) / 2 * placement.cells.measured.any(1)


def mapping_confidence(placement: Placement, landmarks: Landmarks, backend: Backend, *, each_alone: bool) -> np.ndarray:
    """Return the confidence of new cells, which also falls as they become unlike any fitted cell.

    Cells are compared in what they have measured. A stand-in's values would make any cell look familiar. Unless
    `each_alone`, the markers that a cell shares with its neighbours count too.
    """
    cells = placement.cells
    k = min(_NEIGHBORS, len(landmarks.points) - 1)
    familiarity = np.zeros(len(cells), np.float32)
    neighbors = np.zeros((len(cells), k), np.int64)
    for pattern in find_patterns(cells.panels):
        rows = pattern.cells
        part = backend.tensor(cells.measured_part(pattern))
        points = cells.joint[backend.index(rows)] @ part
        familiarity[rows], neighbors[rows] = _familiarity(points, backend.tensor(landmarks.points) @ part, k)
    if not each_alone:
        familiarity /= 1 + novelty(cells, landmarks.profiles, backend) ** _STEEPNESS
    return confidence(placement, landmarks.clusters[neighbors]) * familiarity


def _familiarity(points: torch.Tensor, landmarks: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how much each point resembles the landmarks, from 0 to 1, and its neighbours among them.

    A point's distance to its neighbours is compared with those neighbours' distances to theirs, and with the typical
    such distance, since outliers among the landmarks should not vouch for a stranger.
    """
    usual = nearest(landmarks, landmarks, k + 1)[0][:, 1:].mean(1)
    distances, neighbors = nearest(points, landmarks, k)
    expected = (usual[neighbors].mean(1) * usual.median()).sqrt()
    ratio = distances.mean(1) / (expected + TINY)
    return host(1 / (1 + (ratio / _UNFAMILIAR) ** _STEEPNESS)), host(neighbors)


def modality_shares(placement: Placement, backend: Backend) -> np.ndarray:
    """Return, for each cell, each modality's share of what keeps it in its cluster and out of the next nearest.

    A modality that the cell lacks has no share. With the user's weights, or one cluster, the shares are the weights.
    """
    cells = placement.cells
    shares = np.tile(cells.weights.astype(np.float32), (len(cells), 1))
    if not cells.views.has_fixed_weights and np.ptp(placement.clusters):
        margins = _margins(placement, backend)
        shares = margins + shares * (_PRIOR_MARGIN * margins.sum(1).mean() + TINY)
    is_empty = ~cells.measured.any(1, keepdims=True)
    shares *= cells.measured | is_empty
    return shares / shares.sum(1, keepdims=True)


def _margins(placement: Placement, backend: Backend) -> np.ndarray:
    """Return, by modality, how much further each cell is from the nearest other cluster than from its own."""
    cells = placement.cells
    clusters = backend.index(placement.clusters)
    means = group_means(cells.joint, clusters, int(placement.clusters.max()) + 1)[0]
    margins = []
    for points, own in zip(cells.joint.split(BLOCK_ROWS), clusters.split(BLOCK_ROWS), strict=True):
        rival = torch.cdist(points, means).scatter_(1, own[:, None], torch.inf).argmin(1)
        lead = (points - means[rival]).square() - (points - means[own]).square()
        by_modality = [columns.sum(1) for columns in lead.split(cells.widths, 1)]
        margins.append(torch.stack(by_modality, 1).clamp(min=0))
    return host(torch.cat(margins))
