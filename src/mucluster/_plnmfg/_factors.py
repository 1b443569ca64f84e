"""The fitted loadings, and the factors of any cell."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend, host
from .._prep._space import Space
from ._solve import Factorisation
from ._updates import RIDGE, descend


@dataclass(frozen=True)
class Programme:
    """One modality's part of the fitted model."""

    loadings: np.ndarray
    """Features x factors, in the units of the normalised features."""
    weight: float
    """The factor on the squared error in those units."""
    threshold: float
    """``eta u / 2`` in those units, for a cell of depth 1."""


def programmes(fit: Factorisation) -> list[Programme]:
    """Scale the factors alike, so that distances between cells' factors are meaningful, and put the largest first."""
    weights = np.array(fit.weights) / sum(fit.weights)
    lengths = torch.stack([w * u.square().sum(1) for w, u in zip(weights.tolist(), fit.u, strict=True)]).sum(0).sqrt()
    order = (lengths * fit.v.norm(dim=1)).argsort(descending=True, stable=True)
    return [
        Programme(
            host((u / lengths.clamp(min=1e-20)[:, None])[order].T.contiguous()) / x.scale,
            float(weight * x.scale**2),
            x.unit_threshold / x.scale,
        )
        for x, u, weight in zip(fit.data, fit.u, weights, strict=True)
    ]


def embed(space: Space, parts: list[Programme], backend: Backend) -> torch.Tensor:
    """Return every cell's non-negative factors, given the loadings.

    A cell is represented by its component scores, so no matrix is read again, batches stay corrected, and a missing
    modality is filled.
    """
    k = parts[0].loadings.shape[1]
    gram = RIDGE * torch.eye(k, dtype=torch.float32, device=backend.device)
    cross = gram.new_zeros(k, len(space.joint))
    for modality, part in zip(space.modalities, parts, strict=True):
        u, axes, mean = map(backend.tensor, (part.loadings, modality.reducer.axes, modality.reducer.mean))
        gram += part.weight * u.T @ u
        cross.addmm_(u.T @ axes, modality.scores.T, alpha=part.weight).add_((part.weight * mean @ u)[:, None])
    # Overlapping programmes leave a cell's factors barely determined. A ridge makes similar cells choose alike.
    gram += 0.02 * torch.eye(k, dtype=torch.float32, device=backend.device)
    inverse = torch.linalg.inv(gram)
    blocks = cross.split(2**20 if cross.is_cuda else 2**13, 1)
    return torch.cat([descend((inverse @ b).clamp_(min=0), gram, b, sweeps=12).T for b in blocks]).contiguous()
