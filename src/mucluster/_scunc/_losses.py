"""The two losses of scUNC."""

from __future__ import annotations

from dataclasses import dataclass

import torch


def reconstruction_loss(x: torch.Tensor, reconstruction: torch.Tensor, column_weights: torch.Tensor) -> torch.Tensor:
    """Return the squared error, weighted by column, summed over modalities and averaged over cells (Eq. 10)."""
    return (x - reconstruction).square().mean(0) @ column_weights


@dataclass(frozen=True)
class ClusteringLoss:
    """``(1 + sd(D)) / mean(D) * mean_j sum_i P[c_j, i] |z_j - mu_i|^2`` (Eq. 11).

    P is the score matrix with rows summing to 1 (Eq. 12), and D the distances between the centres mu (Eq. 13). Since
    each row of P sums to 1, the inner sum is the squared distance to one target per cluster, plus a constant.
    """

    targets: torch.Tensor
    constants: torch.Tensor
    factor: float
    labels: torch.Tensor

    @classmethod
    def create(cls, centres: torch.Tensor, scores: torch.Tensor, labels: torch.Tensor) -> ClusteringLoss:
        """Prepare the loss for the given centres, the scores between their clusters, and each cell's cluster."""
        shares = scores / scores.sum(1, keepdim=True)
        targets = shares @ centres
        constants = (shares * (targets[:, None] - centres).square().sum(2)).sum(1)
        gaps = torch.pdist(centres)
        factor = float((1 + gaps.std(correction=0)) / gaps.mean()) if gaps.any() else 0.0
        return cls(targets, constants, factor, labels)

    def __call__(self, embedding: torch.Tensor, cells: torch.Tensor) -> torch.Tensor:
        """Return the loss for the embedding of some cells."""
        labels = self.labels[cells]
        return self.factor * ((embedding - self.targets[labels]).square().sum(1) + self.constants[labels]).mean()
