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
    skews = np.abs(np.einsum("ij,ij->j", skewed * skewed, skewed))
    lines = np.vstack([scores.T, skewed.T[np.argsort(-skews)[:_N_SKEWED]]])
    proposals = []
    for places, cuts in zip(lines, _cuts(lines).tolist(), strict=True):
        options = [places > cut for cut in sorted(set(cuts))]
        options = [sides for sides in options if FEWEST_CELLS <= np.count_nonzero(sides) <= len(sides) - FEWEST_CELLS]
        found = [Proposal(sides, valley(places[~sides], places[sides]).significance) for sides in options]
        proposals += sorted(found, key=lambda proposal: -proposal.promise)[:1]
    return proposals


def _cuts(lines: np.ndarray) -> np.ndarray:
    """Return two cuts of each row: that of least variance (Otsu 1979), and the likeliest for two unequal Gaussians."""
    n_cells = lines.shape[1]
    ordered = np.sort(lines).astype(np.float64, order="C")
    allowed = slice(FEWEST_CELLS - 1, n_cells - FEWEST_CELLS)
    n_below = np.arange(1, n_cells + 1)[allowed]
    sums = ordered.cumsum(1)
    below = sums[:, allowed]
    total = np.square(ordered).sum(1, keepdims=True)
    within = total - below**2 / n_below - (sums[:, -1:] - below) ** 2 / (n_cells - n_below)
    share = n_below / n_cells
    likelihood = share * np.log(share) + (1 - share) * np.log1p(-share) - np.log(within.clip(min=TINY)) / 2
    return np.take_along_axis(ordered[:, allowed], np.column_stack([within.argmin(1), likelihood.argmax(1)]), 1)
