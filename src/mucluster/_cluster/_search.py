"""Find the clusters of the training cells: split finely, then merge, refine and reassign in turn."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from .._math._backend import Backend, host
from .._math._linear import indicator
from .._math._sample import sample_by_group
from .._space._cells import JointCells
from .._space._noise import counting_noise
from ._classes import split_by_class
from ._classify import Classifier, Replicates
from ._embedder import Clusters, Embedder, cluster_points
from ._graph import absorb_small, build_graph, by_shared_neighbors, micro_clusters
from ._leaves import leaf_means, move_cells
from ._lineages import Link, link_types
from ._pairs import PairScores
from ._settings import HierarchySettings
from ._sparse import SparseFeatures
from ._tester import Measurements, Tester
from ._tree import Tree, split_until

_NOISE_SAMPLE = 40  # Cells of each micro-cluster. Those of a pair give the variance of the noise to a sixth.
_PACE = 0.8  # The share of the clusters that a round leaves. Mixed ones then lose their cells before they bridge types.
_OVERLAP_NEIGHBORS = 20  # What types may overlap is set for lists of this length, whatever Leiden is given.


class Search:
    """The state of the search. It starts by fitting the embedder, and finding micro-clusters in what that learned."""

    tree: Tree

    def __init__(
        self,
        cells: JointCells,
        graph: sparse.csr_matrix | None,
        embedder: Embedder,
        settings: HierarchySettings,
        backend: Backend,
    ) -> None:
        self.joint = host(cells.joint)
        self.points = embedder.fit(cells, backend)
        self._cells = cells
        self._embedder = embedder
        self._settings = settings
        self._backend = backend
        self._graph, self._overlap_graph = self._graphs(graph)
        self._aim: int | None = None

        points = host(self.points)
        leaves = micro_clusters(self._graph, settings.resolution, settings.flavor, backend)
        leaves = absorb_small(leaves, self._graph, points)
        self._start(leaves, np.full(leaves.max() + 1, -1))

    @property
    def leaf_labels(self) -> np.ndarray:
        """Each leaf's cluster."""
        return self.tree.cut(self.tree.n_roots)

    @property
    def labels(self) -> np.ndarray:
        """Each cell's cluster."""
        return self.leaf_labels[self.leaves]

    def aim_at(self, n_clusters: int) -> None:
        """Take merges back, or join the most similar types, until there are so many clusters. They then stay."""
        self._aim = n_clusters
        self._fewest = n_clusters
        if n_clusters >= self.tree.n_roots:
            self._undo_merges(n_clusters)
        elif self._settings.merge_rule == "dip":
            self._merge(-math.inf, n_clusters)
        else:
            first_leaves = self.tree.roots
            for link in self.links()[: self.tree.n_roots - n_clusters]:
                self.tree = self.tree.with_merge(first_leaves[link.a], first_leaves[link.b], 0)
        self._score_pairs()

    def run(self) -> None:
        """Refine, reassign and merge in turn, until `patience` such rounds bring no merge."""
        n_idle = 0
        while n_idle < self._settings.patience:
            was_settled = self._is_settled
            has_merged = self._round()
            n_idle = n_idle + 1 if was_settled and not has_merged else 0

    def settle(self) -> None:
        """Do the same only for as long as pairs are waiting to merge."""
        while not self._is_settled:
            self._round()

    def links(self) -> list[Link]:
        """Return the order in which the present clusters join, as types."""
        labels = self.labels
        centres = leaf_means(self.joint, labels)
        return link_types(centres, np.bincount(labels), self._classes(), self._cells.widths, self._cells.weights)

    def replicates(self) -> Replicates:
        """Return a sample of the cells as they are, and as other reads of them might be."""
        sample = self.measurements.noise_cells
        leaves = self.leaves[sample]
        # Each takes the noise of another cell of its leaf. Two draws differ by the noise of both.
        order = np.argsort(leaves, kind="stable")
        noise = np.empty_like(self.measurements.noise)
        noise[order] = math.sqrt(2) * self.measurements.noise[np.roll(order, 1)]
        cells = self._cells.subset(sample, self._backend)
        again = [replace(cells, joint=cells.joint + sign * self._backend.tensor(noise)) for sign in (1, -1)]
        points = [cluster_points(self._embedder, own, self._backend) for own in again]
        weights = np.bincount(self.leaves)[leaves] / np.bincount(leaves)[leaves]
        is_counted = [columns.any() for columns in np.split(noise, np.cumsum(cells.widths)[:-1], axis=1)]
        counted_share = float(cells.weights @ is_counted) * self._embedder.uses_learned_weights
        return Replicates(self.points[self._backend.index(sample)], points, weights, counted_share)

    def tester(self, leaves: np.ndarray) -> Tester:
        """Return the tests between the parts of a partition."""
        rule = self._settings.merge_rule
        # Training tightens whatever it is shown, so the evidence rule looks for valleys in the untrained joint space.
        points = self.joint if rule == "evidence" else host(self.points)
        return Tester(points, self._overlap_graph, leaves, rule, self.measurements)

    def _start(self, leaves: np.ndarray, leaf_classes: np.ndarray) -> None:
        """Take these micro-clusters, or more if more clusters are asked for, and merge the first of them."""
        cells = self._cells
        settings = self._settings
        self.leaves = split_until(host(self.points), leaves, settings.n_clusters or 1)
        self._leaf_classes = leaf_classes[leaves[np.unique(self.leaves, return_index=True)[1]]]
        sample = sample_by_group(self.leaves, _NOISE_SAMPLE, self._backend)
        noise = counting_noise(cells, sample, self._backend)
        self.measurements = Measurements(
            sample, noise, cells.own_values(), self.joint, cells.widths, SparseFeatures.of(cells)
        )
        self.tree = Tree.unmerged(len(self._leaf_classes))
        self._fewest = settings.min_clusters if settings.n_clusters is None else 1
        self._score_pairs()
        self._merge_some()

    def _start_again(self, classes: np.ndarray) -> None:
        """Split the micro-clusters by class, and merge them anew."""
        self._start(*split_by_class(host(self.points), self.leaves, classes))
        self.settle()
        if self._aim is not None:
            self.aim_at(self._aim)

    def _graphs(self, given: sparse.csr_matrix | None) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        """Return the graph in which micro-clusters are found, and the Jaccard graph in which they overlap."""
        if given is not None:
            return given, by_shared_neighbors(given)
        lengths = (self._settings.n_neighbors, _OVERLAP_NEIGHBORS)
        graphs = {k: build_graph(self.points, k, self._backend, connect=False).connectivities for k in set(lengths)}
        return graphs[lengths[0]], graphs[lengths[1]]

    def _undo_merges(self, n_clusters: int) -> None:
        """Take back the merges whose sides have the most significant valleys, from the top of each cluster."""
        tree = self.tree
        tester = self.tester(self.leaves)

        @cache
        def significance(step: int) -> float:
            a, b = (tester.part(np.flatnonzero(side)) for side in tree.members[tree.children[step]])
            return tester.evidence(a, b).significance

        is_kept = np.ones(len(tree.merges), bool)
        for _ in range(n_clusters - tree.n_roots):
            tops = np.setdiff1d(np.flatnonzero(is_kept), tree.children[is_kept] - tree.n_leaves).tolist()
            is_kept[max(tops, key=significance) if self._settings.merge_rule == "evidence" else tops[-1]] = False
        self.tree = tree.keep_merges(is_kept)

    @property
    def _is_settled(self) -> bool:
        return self.tree.n_roots <= self._fewest or self.pairs.best()[2] < self._settings.merge_threshold

    def _round(self) -> bool:
        """Let the embedder learn from the clusters, move the cells, and merge. Tell if any pair merged."""
        follow_nearest = self._settings.assignment == "nearest"
        clusters = Clusters(self.labels, self.pairs.matrix(), self._graph, self._is_settled, follow_nearest)
        refinement = self._embedder.refine(clusters)
        self.points = refinement.points
        self._move(self._reassigned() if refinement.labels is None else refinement.labels)
        if refinement.classes is not None:
            self._start_again(refinement.classes)
        return self._merge_some()

    def _merge_some(self) -> bool:
        """Merge one round's pairs. The paper's rule sets no limit."""
        n_left = int(_PACE * self.tree.n_roots) if self._settings.merge_rule == "evidence" else 1
        return self._merge(self._settings.merge_threshold, max(n_left, self._fewest))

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
        links = (self._overlap_graph @ indicator(labels, self.tree.n_roots)).toarray()
        cells = np.arange(len(labels))
        return np.where(links[cells, likeliest] >= links[cells, labels], likeliest, labels)

    def _move(self, labels: np.ndarray) -> None:
        self.leaves = move_cells(host(self.points), self.leaves, self.leaf_labels, labels)
        self._score_pairs()

    def _score_pairs(self) -> None:
        self.pairs = PairScores(self.tester(self.leaves), self.leaf_labels, self._classes())
        self._first_leaves = self.tree.roots

    def _classes(self) -> np.ndarray:
        """Return each cluster's class, or -1."""
        classes = np.full(self.tree.n_roots, -1)
        np.maximum.at(classes, self.leaf_labels, self._leaf_classes)
        return classes
