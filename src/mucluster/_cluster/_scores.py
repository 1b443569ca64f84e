"""How likely two clusters are to be one population."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from diptest import dipstat, diptest
from scipy.linalg.lapack import dposv

from .._math._backend import TINY
from ._settings import MergeRule

_SCATTER_SAMPLE = 1000  # Estimates a variance to within 5%.
_REMOTE = 2.5  # Standard deviations of each cluster. Under 1% of a Gaussian lies further out on one side.
_SHRINKAGE = 0.3  # The direction is found on the cells that it is tested on, so it must not fit them too well.

# From the authors' code of scUNC.
_UNEQUAL = 3
_SMALLEST_BALANCED = 100

# The density between two clusters' medians, which are at 0 and 1.
_STEPS = np.linspace(0, 1, 11)
_INNER_STEPS = slice(2, -2)  # Next to a median, the density differs too little from that at the median.
_BANDWIDTH = 0.12  # About the distance between steps.
_MARGIN = 0.5  # Four bandwidths beyond each median.
_BINS = 200
_BIN_CENTRES = (np.arange(_BINS) + 0.5) / _BINS * (1 + 2 * _MARGIN) - _MARGIN
_KERNEL = np.exp(-0.5 * ((_BIN_CENTRES - _STEPS[:, None]) / _BANDWIDTH) ** 2)
_PSEUDOCOUNT = 0.5  # Jeffreys' prior for a count, which keeps an empty valley finite.

# The evidence is a weighted sum. Each term is 0 at its neutral value. All were chosen on the benchmarks' labelled sets.
_NEUTRAL_CUT = 0.07
_NEUTRAL_DIP = 0.5
_NEUTRAL_DEPTH = 0.6
_NEUTRAL_SHARE = 0.135
_NEUTRAL_SIZE = 150
_DIP_WEIGHT = 0.5
_DEPTH_WEIGHT = 0.5
_SHARE_WEIGHT = 0.375
_SIZE_WEIGHT = 0.15
# Bounds that keep one term from deciding alone.
_SMALLEST_CUT = 1e-4
_SMALLEST_DIP = 0.1
_DEPTH_RANGE = (-1, 4)
_CLEAR_VALLEY = 2  # Standard errors.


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
    def centre(self) -> np.ndarray:
        """The point nearest the mean."""
        return self.points[np.square(self.points - self.mean).sum(1).argmin()]

    @cached_property
    def scatter(self) -> np.ndarray:
        """The sum of outer products around the mean, estimated from a sample."""
        centred = self.points[:: len(self) // _SCATTER_SAMPLE + 1] - self.mean
        return (centred.T @ centred).astype(np.float64) * (len(self) / len(centred))


def central_points(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the point that is nearest each cluster's mean."""
    return np.array([Cluster(points[labels == label]).centre for label in range(labels.max() + 1)])


def are_remote(a: Cluster, b: Cluster) -> bool:
    """Tell whether two clusters are too far apart to overlap, along the line between their means."""
    gap = (a.mean - b.mean).astype(np.float64)
    spread_a = math.sqrt(abs(gap @ a.scatter @ gap) / len(a))
    spread_b = math.sqrt(abs(gap @ b.scatter @ gap) / len(b))
    return bool(gap @ gap > _REMOTE * (spread_a + spread_b))


def project(a: Cluster, b: Cluster, rule: MergeRule) -> tuple[np.ndarray, np.ndarray]:
    """Project two clusters on one line, with `a` on the left.

    The ``"dip"`` rule uses the line through the centres. The ``"evidence"`` rule uses Fisher's discriminant, with the
    covariance shrunk towards a sphere, the more so the fewer the points.
    """
    if rule == "dip":
        direction = b.centre - a.centre
    else:
        n_points = len(a) + len(b)
        n_columns = len(a.mean)
        covariance = (a.scatter + b.scatter) / n_points
        shrinkage = min(1, _SHRINKAGE + n_columns / n_points)
        sphere = np.eye(n_columns) * (np.trace(covariance) / n_columns + TINY)
        direction = dposv((1 - shrinkage) * covariance + shrinkage * sphere, b.mean - a.mean)[1]
    direction = (direction / (np.linalg.norm(direction) + TINY)).astype(a.points.dtype)
    return np.einsum("ij,j->i", a.points, direction), np.einsum("ij,j->i", b.points, direction)


def dip_p_value(left: np.ndarray, right: np.ndarray) -> float:
    """Return the paper's score: the lowest p-value of the dip test (Hartigan and Hartigan 1985)."""
    return min(float(diptest(sample, sort_x=False)[1]) for sample in _dip_samples(left, right))


def valley(left: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Return the depth of the valley between the clusters' medians, and the standard error of that.

    The depth is how far the log density falls below the straight line between its values at the medians. One hump, be
    it Gaussian, flat or skewed, has a concave log density, which never does. A small type on the shoulder of a large
    one makes no second mode for the dip to find, but it does make such a valley.
    """
    start = np.median(left)
    stop = np.median(right)
    if stop <= start:
        return -1.0, 1.0
    places = (np.concatenate([left, right]) - start) / (stop - start)
    bins = (places + _MARGIN) * _BINS / (1 + 2 * _MARGIN)
    counts = np.bincount(bins[(bins >= 0) & (bins < _BINS)].astype(int), minlength=_BINS)
    density = _KERNEL @ counts + _PSEUDOCOUNT
    line = (1 - _STEPS) * math.log(density[0]) + _STEPS * math.log(density[-1])
    depth = (line - np.log(density))[_INNER_STEPS]
    # A count that is smoothed with a Gaussian of height 1 has a variance of its mean over the root of 2.
    variance = (1 / density + (1 - _STEPS) ** 2 / density[0] + _STEPS**2 / density[-1]) / math.sqrt(2)
    error = np.sqrt(variance)[_INNER_STEPS]
    deepest = (depth - error).argmax()
    return float(depth[deepest]), float(error[deepest])


def valley_margin(left: np.ndarray, right: np.ndarray) -> float:
    """Return by how many standard errors the valley is deeper than it must be to count."""
    depth, error = valley(left, right)
    return depth / error - _CLEAR_VALLEY


def separation(left: np.ndarray, right: np.ndarray, cut: float, share: float) -> float:
    """Add up the evidence that two clusters are two types. It is positive if they are.

    No measure is enough alone. The dip misses small and overlapping types, and the graph splits any large, smooth
    population. So they are summed, and a pair without a clear valley is one population whatever the sum.

    Parameters
    ----------
    left, right
        The clusters, projected.
    cut
        Their normalised cut: the weight of the edges between them, as a share of each one's edges, summed.
    share
        Their share of all the edges.
    """
    depth, error = valley(left, right)
    lowest, highest = _DEPTH_RANGE
    sure_depth = min(max(depth - error, lowest), highest)
    evidence = math.log(_NEUTRAL_CUT / max(cut, _SMALLEST_CUT))
    evidence += _DIP_WEIGHT * math.log(max(_dip_size(left, right), _SMALLEST_DIP) / _NEUTRAL_DIP)
    evidence += _DEPTH_WEIGHT * (sure_depth - _NEUTRAL_DEPTH)
    evidence += _SHARE_WEIGHT * math.log(share / _NEUTRAL_SHARE)
    evidence += _SIZE_WEIGHT * math.log(min(len(left), len(right)) / _NEUTRAL_SIZE)
    return min(evidence, depth / error - _CLEAR_VALLEY)


def _dip_size(left: np.ndarray, right: np.ndarray) -> float:
    """Return the largest ``dip * sqrt(n)``. About 0.53 is p = 0.05, and it keeps growing where p has reached 0."""
    return max(dipstat(sample, sort_x=False) * math.sqrt(len(sample)) for sample in _dip_samples(left, right))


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
