"""How sure each cell's label is, and which modality says so."""

from __future__ import annotations

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._kmeans import group_means
from .._prep._space import Space


def confidence(support: np.ndarray, labels: np.ndarray, known: np.ndarray, neighbors: np.ndarray) -> np.ndarray:
    """Average two witnesses of a label: the model's probability, and the share of neighbours that have it too.

    `neighbors` are positions in the `known` labels.
    """
    agreement = (known.astype(np.int32)[neighbors] == labels[:, None]).mean(1, dtype=np.float32)
    return (support + agreement) / 2


def modality_shares(space: Space, labels: np.ndarray, backend: Backend, *, fixed: bool) -> np.ndarray:
    """Return, for each cell, each modality's share of what keeps it in its cluster and out of the next nearest.

    A modality that the cell lacks has no share. With `fixed` weights, or one cluster, the shares are the weights.
    """
    weights = np.array([modality.weighting.weight for modality in space.modalities], np.float32)
    shares = np.tile(weights, (len(labels), 1))
    if not fixed and labels.any():
        groups = backend.index(labels)
        means = group_means(space.joint, groups, int(labels.max()) + 1)[0]
        margins = []
        for points, own in zip(space.joint.split(2**15), groups.split(2**15), strict=True):
            rival = torch.cdist(points, means).scatter_(1, own[:, None], torch.inf).argmin(1)
            lead = (points - means[rival]).square() - (points - means[own]).square()
            margins.append(torch.stack([part.sum(1) for part in lead.split(space.widths, 1)], 1).clamp(min=0))
        margin = host(torch.cat(margins))
        shares = margin + shares * (0.05 * margin.sum(1).mean() + 1e-20)
    shares *= space.present | ~space.present.any(1, keepdims=True)
    return shares / shares.sum(1, keepdims=True)
