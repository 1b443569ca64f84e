"""The score of every pair of clusters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import expit

from .._math._backend import TINY
from .._math._linear import indicator
from ._scores import Cluster, are_remote, dip_p_value, project
from ._settings import MergeRule
from ._split import LARGEST_OVERLAP, crowding, noise_share, overlap_evidence, valley_evidence

N_BINS = 40
"""Of the histogram that is kept of each test."""

_TOUCHING = 0.003  # A normalised cut. At a sixteenth of what types may have, the graph alone speaks for two types.
_FEWEST_MEASURED = 5  # As in the smallest micro-cluster.
_CONFLICT = 3  # Scores lie between -1 and 1, so a pair with this taken off comes after all others.


@dataclass(frozen=True)
class PairTest:
    """The test of two clusters, as it was run."""

    a: int
    b: int
    score: float
    span: tuple[float, float]
    """The ends of the histogram, on the line between the clusters."""
    counts: np.ndarray
    """2 x bins: the tested cells of `a` and of `b`."""


@dataclass(frozen=True)
class Measurements:
    """How well the cells were measured."""

    noise_cells: np.ndarray
    """A sample of the cells."""
    noise: np.ndarray
    """A draw of the counting noise in each of their points."""
    own_values: Sequence[tuple[np.ndarray, np.ndarray]]
    """If some cells have stand-ins: sets of cells, with points that rest only on what those have measured."""


def histogram(left: np.ndarray, right: np.ndarray) -> tuple[tuple[float, float], np.ndarray]:
    """Return the span of two projected clusters, and the counts of each in the same bins."""
    edges = np.histogram_bin_edges(np.concatenate([left, right]).astype(np.float64), N_BINS)
    return (edges[0], edges[-1]), np.array([np.histogram(side, edges)[0] for side in (left, right)])


class PairScores:
    """The scores between the clusters of one partition, kept up to date as clusters are joined.

    It is built anew whenever cells have moved. A joined cluster goes by the lower of the two numbers.

    Parameters
    ----------
    points
        The coordinates in which pairs are tested.
    graph
        Their graph.
    labels
        Each cell's cluster.
    classes
        For each cluster, a class that the user gave it, or -1. Clusters of different classes are joined last.
    rule
        How pairs are scored.
    measurements
        What else the evidence rule needs of the cells.
    """

    def __init__(
        self,
        points: np.ndarray,
        graph: sparse.csr_matrix,
        labels: np.ndarray,
        classes: np.ndarray,
        rule: MergeRule,
        measurements: Measurements,
    ) -> None:
        n_clusters = len(classes)
        member = indicator(labels, n_clusters)
        self._rule = rule
        self._classes = classes.copy()
        self._labels = labels.copy()
        self._points = points
        self._measurements = measurements
        self._clusters = {label: Cluster(points[labels == label]) for label in range(n_clusters)}
        self._edges = (member.T @ (graph @ member)).toarray().astype(np.float64)
        self._volumes = self._edges.sum(1) + TINY
        self._scores = np.full((n_clusters, n_clusters), -np.inf)
        for a, b in combinations(self._clusters, 2):
            self._update(a, b)

    def best(self) -> tuple[int, int, float]:
        """Return the pair that is most likely to be one population, and its score."""
        a, b = sorted(map(int, np.unravel_index(self._scores.argmax(), self._scores.shape)))
        return a, b, float(self._scores[a, b])

    def join(self, a: int, b: int) -> None:
        """Let cluster `b` join `a`."""
        self._labels[self._labels == b] = a
        self._clusters[a] = Cluster(self._points[self._labels == a])
        del self._clusters[b]
        self._classes[a] = max(self._classes[a], self._classes[b])
        self._volumes[a] += self._volumes[b]
        self._edges[a] += self._edges[b]
        self._edges[:, a] += self._edges[:, b]
        self._scores[b] = -np.inf
        self._scores[:, b] = -np.inf
        for other in self._clusters.keys() - {a}:
            self._update(min(a, other), max(a, other))

    def matrix(self) -> np.ndarray:
        """Return the scores between the clusters that are left, from 0 to 1, with ones on the diagonal."""
        left = list(self._clusters)
        scores = self._scores[np.ix_(left, left)].clip(min=0)
        np.fill_diagonal(scores, 1)
        return scores

    def tests(self) -> list[PairTest]:
        """Return the tests of the clusters that are left, which are numbered from 0. Remote pairs have none."""
        tests = []
        for (i, a), (j, b) in combinations(enumerate(self._clusters), 2):
            if self._is_remote(a, b):
                continue
            span, counts = histogram(*project(self._clusters[a], self._clusters[b], self._rule))
            score = self._scores[a, b] + _CONFLICT * self._conflict(a, b)
            tests.append(PairTest(i, j, float(score), span, counts))
        return tests

    def _update(self, a: int, b: int) -> None:
        score = self._score(a, b) - _CONFLICT * self._conflict(a, b)
        self._scores[a, b] = score
        self._scores[b, a] = score

    def _score(self, a: int, b: int) -> float:
        if self._is_remote(a, b):  # Below every tested pair, and ordered by distance.
            distance = float(np.linalg.norm(self._clusters[a].mean - self._clusters[b].mean))
            return 1 / (1 + distance) - 1
        if self._rule == "dip":
            return dip_p_value(*project(self._clusters[a], self._clusters[b], "dip"))
        return float(expit(-self._evidence(a, b)))

    def _evidence(self, a: int, b: int) -> float:
        """Return the weaker of the two kinds of evidence for a split. It is positive if the pair passes both."""
        overlap = self._cut(a, b) / crowding(len(self._labels))
        if overlap < LARGEST_OVERLAP:
            noise = noise_share(self._clusters[a], self._clusters[b], (self._noise_of(a), self._noise_of(b)))
            evidence = overlap_evidence(overlap, noise)
            if evidence > 0:
                evidence = min(evidence, self._valley(a, b))
            if evidence > 0:
                return evidence
        # Pairs that fail merge in the order of their overlap, so that pieces of a type join before any bridge does.
        return min(overlap_evidence(overlap, 0), -overlap)

    def _noise_of(self, label: int) -> np.ndarray:
        return self._measurements.noise[self._labels[self._measurements.noise_cells] == label]

    def _valley(self, a: int, b: int) -> float:
        """Return the evidence for a valley, which must also show in some values that cells have measured themselves.

        Cells that share stand-ins are alike in what they borrowed, which makes valleys where there are none.
        """
        measured = []
        for has, points in self._measurements.own_values:
            sides = [Cluster(points[has & (self._labels == label)]) for label in (a, b)]
            if min(map(len, sides)) >= _FEWEST_MEASURED:
                measured.append(valley_evidence(*sides))
        return min(valley_evidence(self._clusters[a], self._clusters[b]), max(measured, default=np.inf))

    def _cut(self, a: int, b: int) -> float:
        return float(self._edges[a, b] / self._volumes[a] + self._edges[a, b] / self._volumes[b])

    def _is_remote(self, a: int, b: int) -> bool:
        return self._cut(a, b) < _TOUCHING and are_remote(self._clusters[a], self._clusters[b])

    def _conflict(self, a: int, b: int) -> bool:
        both_known = min(self._classes[a], self._classes[b]) >= 0
        return bool(both_known and self._classes[a] != self._classes[b])
