"""A split that was found inside a branch, as a rule for any cell."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Term:
    """One modality's part of the log odds: ``(normalised - means) @ weights + depth_slope * log depth + offset``."""

    features: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    gaps: np.ndarray
    """What each feature adds to the gap between the sides' log odds."""
    depth_slope: float
    offset: float
    batch_offsets: Mapping[str, float]
    """In its place, for the batches that were fitted."""

    def intercepts(self, has: np.ndarray, log_depths: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return what is added to ``normalised @ weights`` for cells that have only some of the features."""
        own = has[self.features]
        return self.share(has) * (self.depth_slope * log_depths + offsets) - self.weights[own] @ self.means[own]

    def share(self, has: np.ndarray) -> float:
        """Return the share of the gap that some of the features make."""
        return float(self.gaps[has[self.features]].sum() / self.gaps.sum())


@dataclass(frozen=True)
class Divider:
    """The cells of a group whose log odds are positive leave it, and form a new group."""

    group: int
    prior: float
    """The log odds of a cell that has none of the features."""
    terms: Mapping[int, Term]
    """By the position of their modality."""


@dataclass(frozen=True)
class Subdivision:
    """A split that the user asked for. The cells of some leaves whose log odds are positive form a new leaf."""

    leaves: np.ndarray
    divider: Divider


def branches_of_groups(dividers: Sequence[Divider], n_branches: int) -> np.ndarray:
    """Return the branch of each group. The branches are the first groups, and each divider makes the next."""
    branches = list(range(n_branches))
    for divider in dividers:
        branches.append(branches[divider.group])
    return np.array(branches)
