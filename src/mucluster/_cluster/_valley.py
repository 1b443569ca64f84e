"""Measure the valley between two groups of cells on a line."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

# The groups' medians are at 0 and 1. Next to a median, the density differs too little from that at the median.
_STEPS = np.array([0, *np.linspace(0.2, 0.8, 13), 1])
_INNER = slice(1, -1)
_MARGIN = 0.5  # Four bandwidths beyond each median.
_BINS = 200
_BIN_CENTRES = (np.arange(_BINS) + 0.5) / _BINS * (1 + 2 * _MARGIN) - _MARGIN
_WIDE = np.exp(-0.5 * ((_BIN_CENTRES - _STEPS[:, None]) / 0.12) ** 2)  # Half the spread of groups that just part.
_NARROW = _WIDE**9  # A third as wide. With the wide kernel, a large group spills over the valley beside a small one.
_PSEUDOCOUNT = 0.5  # Jeffreys' prior for a count, which keeps an empty valley finite.
_MOST_UNEQUAL = 1.0  # Added to a depth. With more, a large group would vouch for a few outliers that have no peak.


@dataclass(frozen=True)
class Valley:
    """The lowest density between two groups."""

    significance: float
    """In standard errors."""
    rise: float
    """The log of the density at the lower of the two medians, over that in the valley."""
    depth: float
    """The same for the geometric mean of both medians' densities, so that it hardly depends on the groups' sizes."""
    place: float


def valley(left: np.ndarray, right: np.ndarray) -> Valley:
    """Measure the valley between the groups' medians.

    It is there if the log density falls below the straight line between its values at the medians. One hump, be it
    Gaussian, flat or skewed, has a concave log density, which never does. A small type on the shoulder of a large one
    makes no second mode for the dip to find, but it does make such a valley.
    """
    start = _median(left)
    stop = _median(right)
    if stop <= start:
        return Valley(0.0, 0.0, 0.0, start)
    places = (np.concatenate([left, right]) - start) / (stop - start)
    bins = (places + _MARGIN) * _BINS / (1 + 2 * _MARGIN)
    counts = np.bincount(bins[(bins >= 0) & (bins < _BINS)].astype(int), minlength=_BINS)
    wide = _WIDE @ counts + _PSEUDOCOUNT
    line = wide[0] ** (1 - _STEPS) * wide[-1] ** _STEPS
    # The root of a count has a variance of a quarter. Smoothing with a Gaussian of height 1 divides that by root 2.
    variance = (1 + line * ((1 - _STEPS) ** 2 / wide[0] + _STEPS**2 / wide[-1])) / (4 * math.sqrt(2))
    significance = ((np.sqrt(line) - np.sqrt(wide)) / np.sqrt(variance))[_INNER].max()
    # The narrow kernel holds few cells, so its rise counts less a standard error.
    rise, place = max(_lowest(wide, 0), _lowest(_NARROW @ counts + _PSEUDOCOUNT, 1))
    depth = rise + min(abs(math.log(wide[0] / wide[-1])) / 2, _MOST_UNEQUAL)
    return Valley(float(significance), rise, depth, start + place * (stop - start))


def _median(places: np.ndarray) -> float:
    """Return the median. numpy's own takes several times as long as sorting, and a fit asks for thousands."""
    if not len(places):
        return math.nan
    ordered = np.sort(places)
    return float(ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def _lowest(density: np.ndarray, n_errors: float) -> tuple[float, float]:
    """Return the rise from the lowest step, less so many standard errors, and its place."""
    step = density[_INNER].argmin() + 1
    peak = min(density[0], density[-1])
    error = math.sqrt((1 / peak + 1 / density[step]) / math.sqrt(2))
    return math.log(peak / density[step]) - n_errors * error, float(_STEPS[step])
