"""The score of every pair of clusters."""

from __future__ import annotations

from itertools import combinations

import numpy as np

from ._split import true_overlap
from ._tester import Part, Tester

_CONFLICT = 3  # Scores lie between -1 and 1, so a pair with this taken off comes after all others.
_STATES = 0.6  # Graded pairs score between a half and this, so that each state is whole before it joins another.
_HOPELESS = 0.25  # A little more than types may overlap if all their spread is counting noise.


class PairScores:
    """The scores between the clusters of one partition, kept up to date as clusters are joined.

    It is built anew whenever cells have moved. A joined cluster goes by the lower of the two numbers.

    Parameters
    ----------
    tester
        Tests between the leaves.
    leaf_labels
        Each leaf's cluster.
    classes
        For each cluster, its class, or -1. Clusters of different classes are joined last.
    """

    def __init__(self, tester: Tester, leaf_labels: np.ndarray, classes: np.ndarray) -> None:
        n_clusters = len(classes)
        self._tester = tester
        self._classes = classes.copy()
        self._parts = {label: tester.part(np.flatnonzero(leaf_labels == label)) for label in range(n_clusters)}
        self._scores = np.full((n_clusters, n_clusters), -np.inf)
        for a, b in combinations(self._parts, 2):
            self._update(a, b)

    def best(self) -> tuple[int, int, float]:
        """Return the pair that is most likely to be one population, and its score."""
        a, b = sorted(map(int, np.unravel_index(self._scores.argmax(), self._scores.shape)))
        return a, b, float(self._scores[a, b])

    def join(self, a: int, b: int) -> None:
        """Let cluster `b` join `a`."""
        self._parts[a] = self._tester.part(np.union1d(self._parts[a].leaves, self._parts.pop(b).leaves))
        self._classes[a] = max(self._classes[a], self._classes[b])
        self._scores[b] = -np.inf
        self._scores[:, b] = -np.inf
        for other in self._parts.keys() - {a}:
            self._update(min(a, other), max(a, other))

    def matrix(self) -> np.ndarray:
        """Return the scores between the clusters that are left, from 0 to 1, with ones on the diagonal."""
        left = list(self._parts)
        scores = self._scores[np.ix_(left, left)].clip(min=0)
        np.fill_diagonal(scores, 1)
        return scores

    def _update(self, a: int, b: int) -> None:
        score = self._score(self._parts[a], self._parts[b]) - _CONFLICT * self._conflict(a, b)
        self._scores[a, b] = score
        self._scores[b, a] = score

    def _score(self, a: Part, b: Part) -> float:
        tester = self._tester
        if tester.are_remote(a, b):  # Below every tested pair, and ordered by distance.
            return 1 / (1 + float(np.linalg.norm(a.cluster.mean - b.cluster.mean))) - 1
        if tester.rule == "dip":
            return tester.dip_p_value(a, b)
        cut = tester.cut(a, b)
        is_hopeless = true_overlap(cut, len(a.cluster) + len(b.cluster), noise=0) >= _HOPELESS
        evidence = None if is_hopeless else tester.evidence(a, b)
        if evidence is not None and evidence.kind == "valley":
            return evidence.score
        # Pairs that fail merge in the order of their cut, so that pieces of a type join before any bridge does.
        closeness = cut / (cut + _HOPELESS)
        if evidence is not None and evidence.kind == "graded":
            return 1 / 2 + (_STATES - 1 / 2) * closeness
        return _STATES + (1 - _STATES) * closeness

    def _conflict(self, a: int, b: int) -> bool:
        both_known = min(self._classes[a], self._classes[b]) >= 0
        return bool(both_known and self._classes[a] != self._classes[b])
