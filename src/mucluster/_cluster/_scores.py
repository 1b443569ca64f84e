"""Measure the gap between two clusters: a line through them, and the dip along it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from diptest import diptest
from scipy.linalg.lapack import dposv

from .._math._backend import TINY
from ._settings import MergeRule

_SCATTER_SAMPLE = 1000  # Estimates a variance to within 5%.
_REMOTE = 2.5  # Standard deviations of each cluster. Under 1% of a Gaussian lies further out on one side.
_SHRINKAGE = 0.3  # Towards a sphere. Micro-clusters are cut out of their types, which distorts their shapes.
_FOLDS = 3  # Two thirds of the cells find nearly the direction that all do.

# From the authors' code of scUNC.
_UNEQUAL = 3
_SMALLEST_BALANCED = 100


@dataclass(frozen=True)
class Cluster:
    """A cluster's points, with the statistics that each of its pairs needs."""

    points: np.ndarray

    def __len__(self) -> int:
        return len(self.points)

    @cached_property
    def mean(self) -> np.ndarray:
        """The mean point."""
        return self.points.mean(0)

    @cached_property
    def centre(self) -> int:
        """The position of the point that is nearest the mean."""
        return int(np.square(self.points - self.mean).sum(1).argmin())

    @cached_property
    def scatter(self) -> np.ndarray:
        """The sum of outer products around the mean, estimated from a sample."""
        centred = self.points[:: len(self) // _SCATTER_SAMPLE + 1] - self.mean
        return (centred.T @ centred).astype(np.float64) * (len(self) / len(centred))

    @cached_property
    def folds(self) -> list[tuple[np.ndarray, Cluster]]:
        """For each fold, its points, and the cluster without them."""
        folds = np.arange(len(self)) % _FOLDS
        return [(self.points[folds == fold], Cluster(self.points[folds != fold])) for fold in range(_FOLDS)]


def central_cells(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the position of the point that is nearest each cluster's mean."""
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    return np.array([rows[Cluster(points[rows]).centre] for rows in members])


def are_remote(a: Cluster, b: Cluster) -> bool:
    """Tell whether two clusters are too far apart to overlap, along the line between their means."""
    gap = (a.mean - b.mean).astype(np.float64)
    spread_a = math.sqrt(abs(gap @ a.scatter @ gap) / len(a))
    spread_b = math.sqrt(abs(gap @ b.scatter @ gap) / len(b))
    return bool(gap @ gap > _REMOTE * (spread_a + spread_b))


def discriminant(a: Cluster, b: Cluster) -> np.ndarray:
    """Return Fisher's direction, with the covariance shrunk towards a sphere, the more so the fewer the points.

    It is scaled so that the means are 1 apart.
    """
    n_points = len(a) + len(b)
    n_columns = len(a.mean)
    covariance = (a.scatter + b.scatter) / n_points
    shrinkage = min(1, _SHRINKAGE + n_columns / n_points)
    sphere = np.eye(n_columns) * (np.trace(covariance) / n_columns + TINY)
    gap = b.mean - a.mean
    direction = dposv((1 - shrinkage) * covariance + shrinkage * sphere, gap)[1]
    return (direction / (direction @ gap + TINY)).astype(a.points.dtype)


def project(a: Cluster, b: Cluster, rule: MergeRule) -> tuple[np.ndarray, np.ndarray]:
    """Project two clusters on one line, with `a` on the left.

    The ``"dip"`` rule uses the line through the centres. The ``"evidence"`` rule uses the discriminant, found for each
    point without it. Among many columns, a direction that has seen the points opens a valley in any population.
    """
    if rule == "dip":
        direction = b.points[b.centre] - a.points[a.centre]
        direction = direction / (np.linalg.norm(direction) + TINY)
        return np.einsum("ij,j->i", a.points, direction), np.einsum("ij,j->i", b.points, direction)
    left = []
    right = []
    for (own_a, rest_a), (own_b, rest_b) in zip(a.folds, b.folds, strict=True):
        direction = discriminant(rest_a, rest_b)
        start = rest_a.mean @ direction
        left.append(np.einsum("ij,j->i", own_a, direction) - start)
        right.append(np.einsum("ij,j->i", own_b, direction) - start)
    return np.concatenate(left), np.concatenate(right)


def dip_p_value(left: np.ndarray, right: np.ndarray) -> float:
    """Return the paper's score: the lowest p-value of the dip test (Hartigan and Hartigan 1985)."""
    return min(float(diptest(sample, sort_x=False)[1]) for sample in _dip_samples(left, right))


def _dip_samples(left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """Return the sorted samples to test: both clusters and, if their sizes are very unequal, a balanced pair too.

    A small mode hardly shows beside a large one, so the large cluster is cut to its nearest points.
    """
    samples = [np.sort(np.concatenate([left, right]))]
    small = left if len(left) < len(right) else -right
    large = right if len(left) < len(right) else -left
    if len(large) > _UNEQUAL * len(small):
        n_nearest = max(_UNEQUAL * len(small), _SMALLEST_BALANCED - len(small))
        samples.append(np.sort(np.concatenate([small, np.sort(large)[:n_nearest]])))
    return samples
