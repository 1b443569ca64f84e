"""The two losses of scUNC."""

from __future__ import annotations

import torch

from .._math._backend import TINY


def reconstruction_loss(x: torch.Tensor, reconstruction: torch.Tensor, column_weights: torch.Tensor) -> torch.Tensor:
    """Return the squared error, weighted by column, summed over modalities and averaged over cells (Eq. 10)."""
    return (x - reconstruction).square().mean(0) @ column_weights


def clustering_loss(
    embedding: torch.Tensor, centres: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor | None
) -> torch.Tensor:
    """Return ``(1 + sd(D)) / mean(D) * mean_j sum_i P[c_j, i] |z_j - mu_i|^2`` (Eq. 11).

    P is the matrix of `scores` with rows summing to 1 (Eq. 12), and D the distances between the centres mu (Eq. 13).
    Without `labels`, a cell's cluster c is that of its nearest centre.
    """
    gaps = torch.pdist(centres)
    if not gaps.any():
        return embedding.new_zeros(())
    squares = embedding.square().sum(1, keepdim=True) - 2 * embedding @ centres.T + centres.square().sum(1)
    shares = scores / scores.sum(1, keepdim=True)
    own_shares = shares[squares.argmin(1) if labels is None else labels]
    spread = (gaps.var(correction=0) + TINY).sqrt()  # The root has no gradient at zero.
    return (1 + spread) / gaps.mean() * (own_shares * squares).sum(1).mean()
