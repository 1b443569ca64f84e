"""What is kept of each test for a split."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ._split import Evidence

N_BINS = 40
"""Of the histogram that is kept of each test."""


@dataclass(frozen=True)
class SplitTest:
    """The test of two groups of cells, as it was run."""

    evidence: Evidence
    score: float
    """By the merge rule."""
    shares: np.ndarray
    """Of each modality in the gap between the groups."""
    span: tuple[float, float]
    """The ends of the histogram, on the line between the groups."""
    counts: np.ndarray
    """2 x bins: the tested cells of each group."""

    @classmethod
    def of_places(
        cls, left: np.ndarray, right: np.ndarray, evidence: Evidence, score: float, shares: np.ndarray
    ) -> SplitTest:
        """Keep a test of cells that lie at the given places on a line."""
        return cls(evidence, score, shares, *histogram(left, right))

    def mirrored(self) -> SplitTest:
        """Swap the groups."""
        low, high = self.span
        return replace(self, span=(-high, -low), counts=self.counts[::-1, ::-1])


@dataclass(frozen=True)
class NodeTest:
    """A test between two nodes of the tree."""

    a: int
    b: int
    test: SplitTest


def find_test(tests: Sequence[NodeTest], members: np.ndarray, left: np.ndarray, right: np.ndarray) -> SplitTest | None:
    """Return the test that came nearest to joining two sets of leaves, given as masks, with `left` first.

    That is the weakest of the tests between their parts or, if there is none, the one that parted them both.
    """
    both_ways = [*tests, *(NodeTest(each.b, each.a, each.test.mirrored()) for each in tests)]
    is_inside = [~np.any(members & ~side, axis=1) for side in (left, right)]
    holds = [np.all(members[:, side], axis=1) for side in (left, right)]
    for fits_left, fits_right in (is_inside, holds):
        found = [each.test for each in both_ways if fits_left[each.a] and fits_right[each.b]]
        if found:
            return max(found, key=lambda test: test.score)
    return None


def histogram(left: np.ndarray, right: np.ndarray) -> tuple[tuple[float, float], np.ndarray]:
    """Return the span of two projected clusters, and the counts of each in the same bins."""
    edges = np.histogram_bin_edges(np.concatenate([left, right]).astype(np.float64), N_BINS)
    return (edges[0], edges[-1]), np.array([np.histogram(side, edges)[0] for side in (left, right)])
