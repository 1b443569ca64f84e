"""Propose splits: cut each of a branch's components in two."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._cluster._valley import valley
from .._math._backend import TINY
from ._components import rotate
from ._local import FEWEST_CELLS

_N_SKEWED = 3  # Most are among the components already.


@dataclass(frozen=True)
class Proposal:
    """Two sides, and how significant the valley between them looks."""

    sides: np.ndarray
    promise: float


def propose(scores: np.ndarray) -> list[Proposal]:
    """Return the best cut of each component, and of the most skewed directions among them.

    A type that has a fifth of the cells gives the tails of a Gaussian, so only its skew finds it.
    """
    skewed = scores @ rotate(scores, "skew")
    skews = np.abs((skewed * skewed * skewed).mean(0))
    proposals = []
    for places in (*scores.T, *skewed.T[np.argsort(-skews)[:_N_SKEWED]]):
        options = [places > cut for cut in _cuts(places)]
        options = [sides for sides in options if min(sides.sum(), (~sides).sum()) >= FEWEST_CELLS]
        found = [Proposal(sides, valley(places[~sides], places[sides]).significance) for sides in options]
        proposals += sorted(found, key=lambda proposal: -proposal.promise)[:1]
    return proposals


def _cuts(places: np.ndarray) -> np.ndarray:
    """Return the cut that leaves the least variance (Otsu 1979), and the likeliest for two Gaussians of any sizes."""
    ordered = np.sort(places).astype(np.float64)
    n_below = np.arange(FEWEST_CELLS, len(ordered) - FEWEST_CELLS + 1)
    sums = ordered.cumsum()
    below = sums[n_below - 1]
    within = ordered @ ordered - below**2 / n_below - (sums[-1] - below) ** 2 / (len(ordered) - n_below)
    share = n_below / len(ordered)
    likelihood = share * np.log(share) + (1 - share) * np.log1p(-share) - np.log(within.clip(min=TINY)) / 2
    return np.unique(ordered[n_below[[within.argmin(), likelihood.argmax()]] - 1])
