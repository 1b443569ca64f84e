"""Assign cells to clusters from their coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._math._backend import TINY, Backend, host
from .._math._kmeans import group_means
from .._math._linear import BLOCK_ROWS
from ._scores import central_cells
from ._settings import Assignment

_DEGREES = 5  # Heavy tails, so that a wide cluster does not take every outlier. The fewest with a finite kurtosis.
_SHRINKAGE = 0.1  # Of the mean variance, added in every direction; more where cells are few.
_SPREAD_FLOOR = 0.02  # Of the mean spread, for a cluster of a few cells that happen to be alike.
_ROUNDING = 1e-6  # Of float32, for clusters of identical cells.
_TEMPERATURES = np.geomspace(0.5, 32, 25)  # Steps of a fifth, which move no probability by more than 0.04.

USUAL_TEMPERATURE = 3.0
"""For values that are not counts. Coordinates are not independent, so the mixture alone is sure almost everywhere."""


@dataclass(frozen=True)
class Replicates:
    """A sample of points, and the same again with other counting noise."""

    points: torch.Tensor
    again: Sequence[torch.Tensor]
    weights: np.ndarray
    """The number of cells that each stands for."""
    counted_share: float
    """Of the modalities' weight: the part whose noise is known."""


@dataclass(frozen=True)
class Classifier:
    """A mixture of Student-t distributions that share one shape, each with its own centre, spread and prior."""

    whitening: np.ndarray
    centres: np.ndarray
    """In whitened coordinates."""
    spreads: np.ndarray
    log_priors: np.ndarray
    temperature: float = USUAL_TEMPERATURE

    @classmethod
    def fit(cls, points: torch.Tensor, labels: np.ndarray, assignment: Assignment, backend: Backend) -> Classifier:
        """Estimate the mixture from a partition. With ``"nearest"``, it picks the nearest central cell."""
        n_points, n_columns = points.shape
        n_clusters = int(labels.max()) + 1
        if assignment == "nearest":
            return cls(
                whitening=np.eye(n_columns, dtype=np.float32),
                centres=host(points)[central_cells(host(points), labels)],
                spreads=np.ones(n_clusters, np.float32),
                log_priors=np.zeros(n_clusters, np.float32),
            )
        groups = backend.index(labels)
        means, sizes = group_means(points, groups, n_clusters)
        residuals = points - means[groups]
        variances, axes = torch.linalg.eigh((residuals.T @ residuals / n_points).double())
        floor = (_SHRINKAGE + n_columns / n_points) * variances.mean() + _ROUNDING * points.var(0).mean() + TINY
        whitening = (axes / (variances + floor).sqrt()).float()
        squares = (residuals @ whitening).square().mean(1, keepdim=True)
        spreads = group_means(squares, groups, n_clusters)[0].flatten()
        spreads += _SPREAD_FLOOR * squares.mean() + _ROUNDING
        priors = sizes.float() / n_points
        return cls(host(whitening), host(means @ whitening), host(spreads), host(priors.log()))

    @property
    def n_clusters(self) -> int:
        """The number of components."""
        return len(self.centres)

    def calibrated(self, replicates: Replicates, backend: Backend) -> Classifier:
        """Choose the temperature at which a point's probability is its chance of keeping its cluster."""
        log_odds = self.log_odds(replicates.points, backend)
        best = log_odds.max(1, keepdim=True)
        clusters = host(best.indices).ravel()
        kept = np.mean([self.predict(points, backend) == clusters for points in replicates.again], axis=0)
        errors = []
        for temperature in _TEMPERATURES.tolist():
            probability = 1 / host(((log_odds - best.values) / temperature).exp().sum(1))
            errors.append(replicates.weights @ (probability - kept) ** 2)
        uncounted = USUAL_TEMPERATURE * (1 - replicates.counted_share)
        return replace(self, temperature=max(float(_TEMPERATURES[np.argmin(errors)]), uncounted))

    def within(self, cluster: int, centres: np.ndarray) -> Classifier:
        """Return the mixture of equal parts of one cluster, which have its shape and their own `centres`."""
        spreads = np.full(len(centres), self.spreads[cluster])
        return replace(self, centres=centres @ self.whitening, spreads=spreads, log_priors=np.zeros_like(spreads))

    def log_odds(self, points: torch.Tensor, backend: Backend) -> torch.Tensor:
        """Return the log of prior times density, up to a constant, for each point and cluster."""
        n_columns = points.shape[1]
        spreads = backend.tensor(self.spreads)
        heights = backend.tensor(self.log_priors) - n_columns / 2 * spreads.log()
        distances = torch.cdist(points @ backend.tensor(self.whitening), backend.tensor(self.centres))
        tails = distances.square_().div_(spreads * _DEGREES).log1p_()
        return tails.mul_(-(_DEGREES + n_columns) / 2).add_(heights)

    def predict(self, points: torch.Tensor, backend: Backend) -> np.ndarray:
        """Return each point's most likely cluster."""
        return np.concatenate([host(self.log_odds(block, backend).argmax(1)) for block in points.split(BLOCK_ROWS)])

    def probabilities(self, points: torch.Tensor, backend: Backend) -> torch.Tensor:
        """Return the softened probability of each cluster for each point."""
        return (self.log_odds(points, backend) / self.temperature).softmax(1)
