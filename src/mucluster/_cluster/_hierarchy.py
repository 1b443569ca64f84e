"""The fitted clusters: a tree of micro-clusters, a cut of it, and the rule that puts any cell in a leaf."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse

from .._math._backend import Backend, host
from .._math._kmeans import closest
from .._math._linear import BLOCK_ROWS
from .._space._cells import JointCells
from ._classify import Classifier
from ._embedder import Embedder
from ._leaves import find_exemplars, leaf_means, nearest_leaves
from ._pairs import PairTest
from ._search import Search
from ._settings import HierarchySettings
from ._tree import SMALLEST_CLUSTER, Tree

_SAME_POINT = 1e-4  # Of a point's length: above the rounding of float32, and far below the distance between cells.


@dataclass(frozen=True)
class Placement:
    """Where some cells belong."""

    cells: JointCells
    embedding: torch.Tensor
    leaves: np.ndarray
    clusters: np.ndarray
    """Numbered as in the tree's cut."""
    probability: np.ndarray
    """Of each cell's most likely cluster."""


@dataclass(frozen=True)
class Hierarchy:
    """The result of the one clustering procedure. Clusters are numbered as in the tree's cut."""

    tree: Tree
    classifier: Classifier
    leaf_centres: np.ndarray
    exemplars: np.ndarray
    """Points that are held in a leaf which the classifier would all but empty. Usually there are none."""
    exemplar_leaves: np.ndarray
    tests: Sequence[PairTest]
    """The last test of each pair of clusters that touch."""

    @classmethod
    def fit(
        cls,
        cells: JointCells,
        graph: sparse.csr_matrix | None,
        embedder: Embedder,
        settings: HierarchySettings,
        backend: Backend,
    ) -> Hierarchy:
        """Find the clusters of the training cells, and fit the embedder along the way. The graph may be the user's."""
        search = Search(cells, graph, embedder, settings, backend)
        search.run()
        points = host(search.points)
        classifier = Classifier.fit(search.points, search.labels, settings.assignment, backend)
        tests = search.pairs.tests()
        hierarchy = cls(
            tree=search.complete_tree(),
            classifier=classifier,
            leaf_centres=leaf_means(points, search.leaves),
            exemplars=points[:0],
            exemplar_leaves=search.leaves[:0],
            tests=tests,
        )
        clusters = hierarchy._classify(cells, search.points, embedder, backend)[0]
        return hierarchy._with_exemplars(search.points, clusters, search.leaves, backend)

    @property
    def n_clusters(self) -> int:
        """The number of clusters at the cut."""
        return len(self.classifier.centres)

    @property
    def leaf_clusters(self) -> np.ndarray:
        """Each leaf's cluster."""
        return self.tree.cut(self.n_clusters)

    def place(self, cells: JointCells, embedder: Embedder, backend: Backend) -> Placement:
        """Embed cells, and put each in the nearest leaf of its most likely cluster."""
        embedding = embedder.transform(cells, backend)
        points = embedding if embedder.holds_clusters else cells.joint
        clusters, probability = self._classify(cells, points, embedder, backend)
        leaves = self._find_leaves(points, clusters, backend)
        return Placement(cells, embedding, leaves, self.leaf_clusters[leaves], probability)

    def _classify(
        self, cells: JointCells, points: torch.Tensor, embedder: Embedder, backend: Backend
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's most likely cluster, and the probability of that."""
        clusters = []
        probability = []
        for rows in np.array_split(np.arange(len(cells)), len(cells) // BLOCK_ROWS + 1):
            probabilities = self.classifier.probabilities(points[backend.index(rows)], backend)
            has_gap = ~cells.complete[rows]
            if has_gap.any():
                incomplete = cells.subset(rows[has_gap], backend)
                probabilities[backend.index(np.flatnonzero(has_gap))] = self._averaged(incomplete, embedder, backend)
            best = probabilities.max(1)
            clusters.append(host(best.indices))
            probability.append(host(best.values))
        return np.concatenate(clusters), np.concatenate(probability)

    def _averaged(self, cells: JointCells, embedder: Embedder, backend: Backend) -> torch.Tensor:
        """Average the probabilities over all stand-ins, so that no one of them decides a cell's label."""
        probabilities = []
        for filled in cells.with_each_stand_in(backend):
            points = embedder.transform(filled, backend) if embedder.holds_clusters else filled.joint
            probabilities.append(self.classifier.probabilities(points, backend))
        return torch.stack(probabilities).mean(0)

    def _find_leaves(self, points: torch.Tensor, clusters: np.ndarray, backend: Backend) -> np.ndarray:
        leaves = nearest_leaves(host(points), clusters, self.leaf_centres, self.leaf_clusters)
        if len(self.exemplars):
            exemplars = backend.tensor(self.exemplars)
            found = closest(points, exemplars)
            is_exemplar = (points - exemplars[found]).norm(dim=1) <= _SAME_POINT * points.norm(dim=1)
            leaves[host(is_exemplar)] = self.exemplar_leaves[host(found[is_exemplar])]
        return leaves

    def _with_exemplars(
        self, points: torch.Tensor, clusters: np.ndarray, leaves: np.ndarray, backend: Backend
    ) -> Hierarchy:
        """Hold the most central cells of each leaf that would be too small, so that every cut has its clusters."""
        hierarchy = self
        is_held = np.zeros(self.tree.n_leaves, bool)
        while True:  # Holding a cell takes it from another leaf, which may then be too small in turn.
            sizes = np.bincount(hierarchy._find_leaves(points, clusters, backend), minlength=self.tree.n_leaves)
            too_small = (sizes < SMALLEST_CLUSTER) & ~is_held
            if not too_small.any():
                return hierarchy
            is_held |= too_small
            held = find_exemplars(host(points), leaves) & is_held[leaves]
            hierarchy = replace(self, exemplars=host(points)[held], exemplar_leaves=leaves[held])
