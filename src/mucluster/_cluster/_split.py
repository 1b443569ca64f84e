"""The test for a split: two clusters are two types if there is a valley between them, and they hardly overlap."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtri

from .._math._backend import TINY
from ._scores import Cluster, dip_p_value, discriminant, project, valley

_SIGNIFICANT = 2  # Standard errors: one side of the usual 5%.
_SURE = 1e-6  # The smallest p-value that the dip's tables tell apart.
_OVERLAP = 0.05  # Between types. Chosen on the benchmarks' labelled sets.
_SMALL_DATA = 1000  # Cells. Below that, a list of 20 neighbours is over a fifth of one type in ten.
_NO_OVERLAP = 1e-4  # One weak edge in a cluster of a thousand cells.
_FORGIVEN = 0.5  # Of the counting noise. A cluster that was cut out of a larger one looks narrower than that noise.

LARGEST_OVERLAP = _OVERLAP ** (1 - _FORGIVEN)
"""Clusters that overlap more are one type, however much of that is noise."""


def crowding(n_cells: int) -> float:
    """Return how many times more the types of a small data set overlap, since lists of neighbours reach across them."""
    return max(1, _SMALL_DATA / n_cells)


def valley_evidence(a: Cluster, b: Cluster) -> float:
    """Return by how many standard errors the valley, or else the dip, passes significance."""
    left, right = project(a, b, "evidence")
    depth, error = valley(left, right)
    significance = depth / error
    if significance < _SIGNIFICANT:  # The valley is sought between the medians, and the dip anywhere.
        significance = max(significance, -float(ndtri(np.clip(dip_p_value(left, right), _SURE, 1 - _SURE))))
    return significance - _SIGNIFICANT


def noise_share(a: Cluster, b: Cluster, noise: tuple[np.ndarray, np.ndarray]) -> float:
    """Return the share of the clusters' variance along their discriminant that draws of their counting `noise` have."""
    direction = discriminant(a, b)
    of_noise = sum(float(np.square(draws @ direction).mean()) for draws in noise if len(draws))
    of_cells = sum(float(direction @ cluster.scatter @ direction) / len(cluster) for cluster in (a, b))
    return min(of_noise / (of_cells + TINY), 1)


def overlap_evidence(overlap: float, noise: float) -> float:
    """Return the log of how many times less two clusters overlap than types may, given the share of counting `noise`.

    The log of the overlap of two Gaussians is inversely proportional to their variance. So this is the overlap that
    deeper sequencing would leave.
    """
    return math.log(_OVERLAP) - math.log(max(overlap, _NO_OVERLAP)) / (1 - _FORGIVEN * noise)
