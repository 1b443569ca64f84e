"""How likely two clusters are to be one population."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from diptest import dipstat, diptest
from scipy.linalg.lapack import dposv

_STEPS = np.linspace(0, 1, 11)
_BINS = 200


@dataclass(frozen=True)
class Cloud:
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
        """The sum of outer products around the mean, estimated from at most a thousand points."""
        centred = self.points[:: len(self) // 1000 + 1] - self.mean
        return (centred.T @ centred).astype(np.float64) * (len(self) / len(centred))


def are_remote(a: Cloud, b: Cloud) -> bool:
    """Tell whether the means are over five standard deviations apart, along the line between them."""
    gap = (a.mean - b.mean).astype(np.float64)
    spreads = math.sqrt(abs(gap @ a.scatter @ gap) / len(a)) + math.sqrt(abs(gap @ b.scatter @ gap) / len(b))
    return bool(gap @ gap > 2.5 * spreads)


def project(a: Cloud, b: Cloud, rule: str) -> tuple[np.ndarray, np.ndarray]:
    """Project two clusters on one line, with `a` on the left.

    The ``"dip"`` rule uses the line through the centres. The ``"evidence"`` rule uses Fisher's discriminant, with the
    covariance shrunk towards a sphere, the more so the fewer the points.
    """
    if rule == "dip":
        direction = b.centre - a.centre
    else:
        n, d = len(a) + len(b), len(a.mean)
        covariance, shrinkage = (a.scatter + b.scatter) / n, min(1, 0.3 + d / n)
        sphere = np.eye(d) * (np.trace(covariance) / d + 1e-12)
        direction = dposv((1 - shrinkage) * covariance + shrinkage * sphere, b.mean - a.mean)[1]
    direction = (direction / (np.linalg.norm(direction) + 1e-30)).astype(a.points.dtype)
    return np.einsum("ij,j->i", a.points, direction), np.einsum("ij,j->i", b.points, direction)


def dip_samples(left: np.ndarray, right: np.ndarray) -> list[np.ndarray]:
    """Return the sorted samples to test: both clusters and, if one is over 3 times the other, a balanced pair too.

    A small mode hardly shows beside a large one. So the large cluster is cut to its nearest points: 3 times as many
    as the small cluster has, and enough for 100 in all.
    """
    samples = [np.sort(np.concatenate([left, right]))]
    small, large = (left, right) if len(left) < len(right) else (-right, -left)
    if len(large) > 3 * len(small):
        samples.append(np.sort(np.concatenate([small, np.sort(large)[: max(3 * len(small), 100 - len(small))]])))
    return samples


def dip_p_value(left: np.ndarray, right: np.ndarray) -> float:
    """Return the paper's score: the lowest p-value of Hartigan's dip test."""
    return min(float(diptest(sample, sort_x=False)[1]) for sample in dip_samples(left, right))


def dip_size(left: np.ndarray, right: np.ndarray) -> float:
    """Return the largest ``dip * sqrt(n)``. About 0.53 is p = 0.05, and it keeps growing where p has reached 0."""
    return max(dipstat(sample, sort_x=False) * math.sqrt(len(sample)) for sample in dip_samples(left, right))


def valley(left: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Return how far the log density sags between the clusters' medians, and the standard error of that.

    One hump, be it Gaussian, flat or skewed, has a concave log density, which never sags below a chord. A small type
    on the shoulder of a large one makes no second mode for the dip to find, but it does make a sag.
    """
    start, stop = np.median(left), np.median(right)
    if stop <= start:
        return -1.0, 1.0
    places = (np.concatenate([left, right]) - start) / (stop - start)
    counts = np.bincount(np.clip((places + 0.5) * _BINS / 2 + 1, 0, _BINS + 1).astype(int), minlength=_BINS + 2)
    density = _KERNEL @ counts[1:-1] + 0.5
    sag = (1 - _STEPS) * math.log(density[0]) + _STEPS * math.log(density[-1]) - np.log(density)
    error = np.sqrt((1 / density + (1 - _STEPS) ** 2 / density[0] + _STEPS**2 / density[-1]) / math.sqrt(2))
    deepest = 2 + (sag - error)[2:-2].argmax()
    return float(sag[deepest]), float(error[deepest])


_KERNEL = np.exp(-0.5 * (((np.arange(_BINS) + 0.5) * 2 / _BINS - 0.5 - _STEPS[:, None]) / 0.12) ** 2)


def separation(left: np.ndarray, right: np.ndarray, cut: float, share: float) -> float:
    """Add up the evidence that two clusters are two types. It is positive if they are.

    No witness is enough alone. The dip misses small and overlapping types, and the graph splits any large, smooth
    cloud. So they vote, and a pair whose density does not sag beyond doubt is one population whatever the vote.

    Parameters
    ----------
    left, right
        The clusters, projected.
    cut
        Their normalised cut: the weight of the edges between them, as a share of each one's edges, summed.
    share
        Their share of all the edges.
    """
    sag, error = valley(left, right)
    graph = math.log(0.07 / max(cut, 1e-4))
    dip = math.log(max(dip_size(left, right), 0.1) / 0.5)
    depth = min(max(sag - error, -1), 4) - 0.6
    size = 0.375 * math.log(share / 0.135) + 0.15 * math.log(min(len(left), len(right)) / 150)
    return min(graph + dip / 2 + depth / 2 + size, sag / error - 2)
