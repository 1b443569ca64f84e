"""Find the clusters of the training cells: split finely, then merge, refine and reassign in turn."""

from __future__ import annotations

import math

import numpy as np
from scipy import sparse

from .._math._backend import Backend, host
from .._math._linear import indicator
from .._math._sample import sample_by_group
from .._space._cells import JointCells
from .._space._noise import counting_noise
from ._classes import leaf_classes, split_by_class
from ._classify import Classifier
from ._embedder import Clusters, Embedder
from ._graph import absorb_small, build_graph, by_shared_neighbors, micro_clusters
from ._leaves import move_cells
from ._pairs import Measurements, PairScores
from ._settings import HierarchySettings
from ._tree import Tree, split_until

_NOISE_SAMPLE = 40  # Cells of each micro-cluster. Those of a pair give the variance of the noise to a sixth.


class Search:
    """The state of the search. It starts by fitting the embedder, and finding micro-clusters in what that learned."""

    def __init__(
        self,
        cells: JointCells,
        graph: sparse.csr_matrix | None,
        embedder: Embedder,
        settings: HierarchySettings,
        backend: Backend,
    ) -> None:
        self._joint = host(cells.joint)
        self._embedder = embedder
        self._settings = settings
        self._backend = backend
        self.points = embedder.fit(cells, backend)
        if graph is None:
            graph = build_graph(self.points, settings.n_neighbors, backend, connect=False).connectivities
            self._overlap_graph = graph
        else:  # The overlap that types may have is one between Jaccard weights.
            self._overlap_graph = by_shared_neighbors(graph)
        self._graph = graph

        points = host(self.points)
        leaves = micro_clusters(graph, settings.resolution, settings.flavor, backend)
        leaves = absorb_small(leaves, graph, points)
        leaves = split_until(points, leaves, settings.n_clusters or 1)
        classes = np.full(len(cells), -1) if cells.views.classes is None else cells.views.classes
        self.leaves = split_by_class(points, leaves, classes)
        self._leaf_classes = leaf_classes(self.leaves, classes)
        sample = sample_by_group(self.leaves, _NOISE_SAMPLE if settings.merge_rule == "evidence" else 0, backend)
        self._measurements = Measurements(sample, counting_noise(cells, sample, backend), cells.own_values())
        self.tree = Tree.unmerged(len(self._leaf_classes))
        self._score_pairs()

    @property
    def leaf_labels(self) -> np.ndarray:
        """Each leaf's cluster."""
        return self.tree.cut(self.tree.n_roots)

    @property
    def labels(self) -> np.ndarray:
        """Each cell's cluster."""
        return self.leaf_labels[self.leaves]

    def run(self) -> None:
        """Merge, then refine, reassign and merge in turn, until `patience` such rounds bring no merge."""
        self._merge_similar()
        n_idle = 0
        while n_idle < self._settings.patience:
            refinement = self._embedder.refine(Clusters(self.labels, self.pairs.matrix(), self._graph))
            self.points = refinement.points
            self._move(self._reassigned() if refinement.labels is None else refinement.labels)
            n_idle = 0 if self._merge_similar() else n_idle + 1

    def complete_tree(self) -> Tree:
        """Merge on, down to one cluster. That ends the search."""
        self._merge(-math.inf, 1)
        return self.tree

    def _merge_similar(self) -> bool:
        """Merge the pairs that look like one population, or as many as `n_clusters` takes. Tell if there were any."""
        if self._settings.n_clusters is None:
            return self._merge(self._settings.merge_threshold, self._settings.min_clusters)
        return self._merge(-math.inf, self._settings.n_clusters)

    def _merge(self, threshold: float, fewest: int) -> bool:
        """Merge the best pair while its score reaches `threshold` and over `fewest` clusters remain. Tell if any."""
        before = self.tree.n_roots
        while self.tree.n_roots > fewest:
            a, b, score = self.pairs.best()
            if score < threshold:
                break
            self.pairs.join(a, b)
            self.tree = self.tree.with_merge(self._first_leaves[a], self._first_leaves[b], max(score, 0))
        return self.tree.n_roots < before

    def _reassigned(self) -> np.ndarray:
        """Return each cell's most likely cluster.

        The evidence rule reads the edges between clusters. A border that was drawn without the graph cuts many more of
        them than it must, and rare types would then be merged. So a cell does not leave most of its neighbours.
        """
        labels = self.labels
        classifier = Classifier.fit(self.points, labels, self._settings.assignment, self._backend)
        likeliest = classifier.predict(self.points, self._backend)
        if self._settings.merge_rule != "evidence":
            return likeliest
        links = (self._graph @ indicator(labels, self.tree.n_roots)).toarray()
        cells = np.arange(len(labels))
        return np.where(links[cells, likeliest] >= links[cells, labels], likeliest, labels)

    def _move(self, labels: np.ndarray) -> None:
        self.leaves = move_cells(host(self.points), self.leaves, self.leaf_labels, labels)
        self._score_pairs()

    def _score_pairs(self) -> None:
        rule = self._settings.merge_rule
        # Training tightens whatever it is shown, so the evidence rule looks for valleys in the untrained joint space.
        points = self._joint if rule == "evidence" else host(self.points)
        classes = np.full(self.tree.n_roots, -1)
        np.maximum.at(classes, self.leaf_labels, self._leaf_classes)
        self.pairs = PairScores(points, self._overlap_graph, self.labels, classes, rule, self._measurements)
        self._first_leaves = self.tree.roots
