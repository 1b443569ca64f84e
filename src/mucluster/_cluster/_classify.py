"""Assign cells to clusters from their coordinates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._kmeans import group_means

ASSIGNMENTS = ("student", "nearest")
_DEGREES = 5


@dataclass(frozen=True)
class Classifier:
    """A mixture of Student-t distributions that share one shape, each with its own centre, spread and prior."""

    whitening: np.ndarray
    centres: np.ndarray
    """In whitened coordinates."""
    spreads: np.ndarray
    log_priors: np.ndarray

    @classmethod
    def fit(cls, points: torch.Tensor, labels: np.ndarray, backend: Backend) -> Classifier:
        """Estimate the mixture from a partition."""
        (n, d), groups = points.shape, backend.index(labels)
        means, sizes = group_means(points, groups, int(labels.max()) + 1)
        residuals = points - means[groups]
        variances, axes = torch.linalg.eigh((residuals.T @ residuals / n).double())
        floor = (0.1 + d / n) * variances.mean() + 1e-6 * points.var(0).mean() + 1e-30
        whitening = (axes / (variances + floor).sqrt()).float()
        squares = (residuals @ whitening).square().mean(1, keepdim=True)
        spreads = group_means(squares, groups, len(means))[0].flatten() + 0.02 * squares.mean() + 1e-6
        return cls(host(whitening), host(means @ whitening), host(spreads), host((sizes / n).log()))

    @classmethod
    def nearest(cls, centres: np.ndarray) -> Classifier:
        """Make the classifier that picks the nearest centre."""
        ones = np.ones(len(centres), np.float32)
        return cls(np.eye(centres.shape[1], dtype=np.float32), centres, ones, ones * 0)

    def log_odds(self, points: torch.Tensor, backend: Backend) -> torch.Tensor:
        """Return the log of prior times density, up to a constant, for each point and cluster."""
        whitening, centres, spreads, priors = map(
            backend.tensor, (self.whitening, self.centres, self.spreads, self.log_priors)
        )
        d = points.shape[1]
        squares = torch.cdist(points @ whitening, centres).square_().div_(spreads * _DEGREES)
        return squares.log1p_().mul_(-(_DEGREES + d) / 2).add_(priors - d / 2 * spreads.log())

    def predict(self, points: torch.Tensor, backend: Backend) -> np.ndarray:
        """Return each point's most likely cluster."""
        return np.concatenate([host(self.log_odds(block, backend).argmax(1)) for block in points.split(2**15)])

    def support(self, points: torch.Tensor, labels: np.ndarray, backend: Backend) -> np.ndarray:
        """Return the probability of each point's label, tempered: the model's own is near 1 almost everywhere."""
        blocks = zip(points.split(2**15), backend.index(labels)[:, None].split(2**15), strict=True)
        return np.concatenate(
            [host((self.log_odds(block, backend) / 3).softmax(1).gather(1, own)).ravel() for block, own in blocks]
        )
