"""Run the test for a split on any two sets of micro-clusters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._math._backend import TINY
from .._math._linear import indicator
from ._scores import Cluster, are_remote, dip_p_value, discriminant, project
from ._settings import MergeRule
from ._sparse import SparseFeatures
from ._split import Evidence, is_flat, noise_share, true_overlap
from ._tests import SplitTest
from ._tree import SMALLEST_CLUSTER

_TOUCHING = 0.003  # A normalised cut. At a sixteenth of what types may have, the graph alone speaks for two types.
_FEWEST_MEASURED = 5  # As in the smallest micro-cluster.


@dataclass(frozen=True)
class Measurements:
    """How the cells were measured."""

    noise_cells: np.ndarray
    """A sample of the cells."""
    noise: np.ndarray
    """A draw of the counting noise in each of their points."""
    own_values: Sequence[tuple[np.ndarray, np.ndarray]]
    """If some cells have stand-ins: sets of cells, with points that rest only on what those have measured."""
    joint: np.ndarray
    widths: Sequence[int]
    """The columns of `joint` that each modality has."""
    sparse_features: SparseFeatures


@dataclass(frozen=True)
class Part:
    """Some leaves."""

    leaves: np.ndarray
    cells: np.ndarray
    """A mask."""
    cluster: Cluster
    noise: np.ndarray
    links: np.ndarray
    """The weight of its edges to each leaf."""


class Tester:
    """Tests between the leaves of one partition, whose `points` are linked by `graph`."""

    def __init__(
        self,
        points: np.ndarray,
        graph: sparse.csr_matrix,
        leaves: np.ndarray,
        rule: MergeRule,
        measurements: Measurements,
    ) -> None:
        member = indicator(leaves, leaves.max() + 1)
        self.rule = rule
        self._points = points
        self._leaves = leaves
        self._measurements = measurements
        self._edges = (member.T @ (graph @ member)).toarray().astype(np.float64)

    def part(self, leaves: np.ndarray) -> Part:
        """Gather some leaves."""
        is_member = np.zeros(len(self._edges), bool)
        is_member[leaves] = True
        cells = is_member[self._leaves]
        noise = self._measurements.noise[cells[self._measurements.noise_cells]]
        return Part(leaves, cells, Cluster(self._points[cells]), noise, self._edges[leaves].sum(0))

    def cut(self, a: Part, b: Part) -> float:
        """Return the normalised cut: the shares of each side's edges that lead to the other, added."""
        between = a.links[b.leaves].sum()
        return float(between / (a.links.sum() + TINY) + between / (b.links.sum() + TINY))

    def are_remote(self, a: Part, b: Part) -> bool:
        """Tell whether two parts need no test, as they neither touch in the graph nor lie near each other."""
        return self.cut(a, b) < _TOUCHING and are_remote(a.cluster, b.cluster)

    def can_test(self, a: Part, b: Part) -> bool:
        """Tell whether both parts have enough cells to find a line without each."""
        return min(len(a.cluster), len(b.cluster)) >= SMALLEST_CLUSTER

    def dip_p_value(self, a: Part, b: Part) -> float:
        """Return the score of the paper's rule."""
        return dip_p_value(*project(a.cluster, b.cluster, "dip"))

    def evidence(self, a: Part, b: Part) -> Evidence:
        """Test a pair."""
        return self._evidence(a, b, *project(a.cluster, b.cluster, "evidence"))

    def test(self, a: Part, b: Part) -> SplitTest:
        """Test a pair, and keep all that describes the test."""
        left, right = project(a.cluster, b.cluster, self.rule)
        evidence = replace(self._evidence(a, b, left, right), is_flat=is_flat(left, right))
        score = dip_p_value(left, right) if self.rule == "dip" else evidence.score
        return SplitTest.of_places(left, right, evidence, score, self._shares(a, b))

    def _evidence(self, a: Part, b: Part, left: np.ndarray, right: np.ndarray) -> Evidence:
        """Test a pair on its line. A valley must also show in some values that cells have measured themselves.

        Cells that share stand-ins are alike in what they borrowed, which makes valleys where there are none.
        """
        is_joint = self._points is self._measurements.joint  # Only there is the noise known.
        direction = discriminant(a.cluster, b.cluster)
        noise = noise_share(a.cluster, b.cluster, (a.noise, b.noise), direction) if is_joint else 0
        overlap = true_overlap(self.cut(a, b), len(a.cluster) + len(b.cluster), noise)
        evidence = Evidence.measure(left, right, overlap)
        if evidence.significance < evidence.required:
            return evidence
        if is_joint and self._measurements.sparse_features.is_one_feature(b.cluster.mean - a.cluster.mean, direction):
            return replace(evidence, significance=0.0)
        measured = []
        for has, points in self._measurements.own_values:
            sides = [Cluster(points[has & part.cells]) for part in (a, b)]
            if min(map(len, sides)) >= _FEWEST_MEASURED:
                measured.append(Evidence.measure(*project(sides[0], sides[1], "evidence")).significance)
        return replace(evidence, significance=min(evidence.significance, max(measured, default=np.inf)))

    def _shares(self, a: Part, b: Part) -> np.ndarray:
        """Return each modality's share of the gap between two parts, along their discriminant in the joint space."""
        joint = self._measurements.joint
        left, right = (part.cluster if joint is self._points else Cluster(joint[part.cells]) for part in (a, b))
        by_column = discriminant(left, right) * (right.mean - left.mean)
        starts = np.cumsum([0, *self._measurements.widths[:-1]])
        shares = np.add.reduceat(by_column.astype(np.float64), starts).clip(min=TINY)
        return shares / shares.sum()
