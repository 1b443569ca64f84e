"""The test for a split. It reads where the cells lie on a line that was found without them, and how they overlap.

Two groups are types if there is a valley between them and they are separate: they hardly overlap in the graph or,
where there is none, the valley is deep or they lie far apart. They are graded states if they have a valley alone, or
are spread more evenly than one population is.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import stats
from scipy.special import expit, ndtri

from .._math._backend import TINY
from ._scores import Cluster, dip_p_value
from ._valley import valley

SplitKind = Literal["valley", "graded", "none"]

_LEVEL = 0.01  # The chance of a false valley at one place, if the population is as flat as one can be.
_SURE = 1e-6  # The smallest p-value that the dip's tables tell apart.
_DEEP = math.log(6)  # The valley between two equal Gaussians that are 5 standard deviations apart.
_APART = 4  # Standard deviations. A deep valley between nearer groups is the step between two counts.
_FAR = 8  # Standard deviations. A small type so far out stays one, even if cells in between fill its valley.
_TAIL = math.log(0.8)  # If the density falls further from the valley to a cluster's median, that cluster is a tail.
_FAR_TAIL = math.log(0.6)  # The same for a far cluster, which is wide. Even a power law falls to 0.4.
_FLAT = -0.8  # An excess kurtosis: two thirds of the way from a Gaussian to an even spread.
_FEWEST_FOR_KURTOSIS = 20  # As its test asks.

_OVERLAP = 0.05  # Between types. Chosen on the benchmarks' labelled sets.
_TAIL_PENALTY = 0.2  # A group that has no peak of its own may be a tail, and must overlap a little less.
_SMALL_PAIR = 240  # Cells. In fewer, a list of 20 neighbours is over a sixth of each side, and reaches across.
_NO_OVERLAP = 1e-4  # One weak edge in a cluster of a thousand cells.
_FORGIVEN = 0.5  # Of the counting noise. A cluster that was cut out of a larger one looks narrower than that noise.


@dataclass(frozen=True)
class Evidence:
    """What speaks for splitting two groups of cells."""

    significance: float
    """Of the valley or the dip, in standard errors."""
    required: float
    """The significance that counts, given how many lines were tried."""
    rise: float
    depth: float
    """See :class:`Valley` for both."""
    distance: float
    """Between the groups' means, in standard deviations within them."""
    overlap: float | None
    """The share of their links that join them, less what noise and crowding add. Inside a branch, there are none."""
    is_flat: bool

    @classmethod
    def measure(cls, left: np.ndarray, right: np.ndarray, overlap: float | None = None, n_tried: int = 1) -> Evidence:
        """Test two groups on the best of `n_tried` lines."""
        required = -float(ndtri(_LEVEL / n_tried))
        found = valley(left, right)
        significance = found.significance
        if significance < required:  # The valley is sought between the medians, and the dip anywhere.
            significance = max(significance, -float(ndtri(np.clip(dip_p_value(left, right), _SURE, 1 - _SURE))))
        return cls(significance, required, found.rise, found.depth, _distance(left, right), overlap, is_flat=False)

    @property
    def margin(self) -> float:
        """By how much the weaker of the two conditions for types is met. It is negative if either is not."""
        return min(self.significance - self.required, self._separation)

    @property
    def _separation(self) -> float:
        """The margin by which the groups are separate: in the graph, or else on the line."""
        if self.overlap is not None:
            return overlap_margin(self.overlap) + _TAIL_PENALTY * min(self.rise, 0)
        is_deep = min(self.depth - _DEEP, self.distance / _APART - 1)
        is_far = min(self.rise - _FAR_TAIL, self.distance / _FAR - 1)
        return max(is_deep, is_far)

    @property
    def score(self) -> float:
        """From 0 for two types to 1 for one population. It is a half where the test is just passed."""
        return float(expit(-self.margin))

    @property
    def kind(self) -> SplitKind:
        """What the two groups are."""
        if self.margin > 0:
            return "valley"
        has_valley = self.significance > self.required and self.rise > _TAIL
        return "graded" if has_valley or self.is_flat else "none"


def _distance(left: np.ndarray, right: np.ndarray) -> float:
    variance = (len(left) * float(left.var()) + len(right) * float(right.var())) / (len(left) + len(right))
    return float(right.mean() - left.mean()) / math.sqrt(variance + TINY)


def is_flat(left: np.ndarray, right: np.ndarray) -> bool:
    """Tell whether two groups are clearly spread more evenly than a Gaussian (Anscombe and Glynn 1983)."""
    places = np.concatenate([left, right]).astype(np.float64)
    squares = np.square(places - places.mean())
    if len(places) < _FEWEST_FOR_KURTOSIS or np.square(squares).mean() >= (3 + _FLAT) * squares.mean() ** 2:
        return False
    return bool(stats.kurtosistest(places, alternative="less").pvalue < _LEVEL)


def noise_share(a: Cluster, b: Cluster, noise: tuple[np.ndarray, np.ndarray], direction: np.ndarray) -> float:
    """Return the share of the clusters' variance along a `direction` that draws of their counting `noise` have."""
    of_noise = sum(float(np.square(draws @ direction).mean()) for draws in noise if len(draws))
    of_cells = sum(float(direction @ cluster.scatter @ direction) / len(cluster) for cluster in (a, b))
    return min(of_noise / (of_cells + TINY), 1)


def true_overlap(cut: float, n_cells: int, noise: float) -> float:
    """Return the overlap that more cells and deeper sequencing would leave of a normalised cut.

    The log of the overlap of two Gaussians is inversely proportional to their variance, of which `noise` is a share.
    """
    uncrowded = cut / max(1, _SMALL_PAIR / n_cells)
    return float(np.clip(uncrowded, _NO_OVERLAP, 1) ** (1 / (1 - _FORGIVEN * noise)))


def overlap_margin(overlap: float) -> float:
    """Return the log of how many times less two groups overlap than types may."""
    return math.log(_OVERLAP / overlap)
