"""The fitted clusters: a tree, three cuts of it, and the rule that puts any cell in a leaf.

A classifier gives a cell its branch. The splits inside that branch give its group, and the nearest of the group's
leaves is its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._branch._descend import Descent, descend, subdivide
from .._branch._divide import divide
from .._branch._divider import Divider, Subdivision, branches_of_groups
from .._math._backend import Backend, host
from .._math._kmeans import closest, group_means
from .._space._cells import JointCells
from ._assemble import assemble, share_leaves
from ._classify import Classifier
from ._embedder import Embedder, cluster_points
from ._graph import contract
from ._leaves import find_exemplars, leaf_means, nearest_leaves
from ._on_sample import OnSample
from ._search import Search
from ._settings import HierarchySettings
from ._tests import NodeTest
from ._tree import SMALLEST_CLUSTER, Cuts, Tree
from ._trunk import Sorting, sort_cells

_SAME_POINT = 1e-4  # Of a point's length: above the rounding of float32, and far below the distance between cells.


@dataclass(frozen=True)
class Placement:
    """Where some cells belong."""

    cells: JointCells
    embedding: torch.Tensor
    branches: np.ndarray
    descent: Descent
    leaves: np.ndarray
    clusters: np.ndarray
    """The types, numbered as in the tree's cut."""
    probability: np.ndarray
    """Of each cell's type."""

    def graph_points(self, backend: Backend) -> torch.Tensor:
        """Return the embedding, with a column for each turn inside a branch, so that a graph shows those types too."""
        turns = self.descent.turns
        if not turns.size:
            return self.embedding
        branches = backend.index(self.branches)
        centres = group_means(self.embedding, branches, int(self.branches.max()) + 1)[0]
        radius = (self.embedding - centres[branches]).norm(dim=1).median()
        return torch.cat([self.embedding, radius * backend.tensor(turns)], 1)


@dataclass(frozen=True)
class Hierarchy:
    """The result of the one clustering procedure. Clusters are numbered as in the tree's cuts."""

    tree: Tree
    cuts: Cuts
    classifier: Classifier
    dividers: Sequence[Divider]
    leaf_groups: np.ndarray
    leaf_centres: np.ndarray
    exemplars: np.ndarray
    """Points that are held in a leaf which the classifier would all but empty. Usually there are none."""
    exemplar_leaves: np.ndarray
    tests: Sequence[NodeTest]
    subdivisions: Sequence[Subdivision] = ()
    """Each adds a leaf to the tree, after those that have a group and a centre."""

    @classmethod
    def fit(
        cls, cells: JointCells, training: np.ndarray, embedder: Embedder, settings: HierarchySettings, backend: Backend
    ) -> tuple[Hierarchy, Placement]:
        """Find branches in the `training` cells, fitting the embedder along the way, and look into them with all cells.

        Also return what :meth:`place` gives for these cells.
        """
        graph = None if cells.views.graph is None else contract(cells.views.graph, training)
        is_all_shown = settings.max_cells >= min(len(training), settings.n_searched)
        learner = embedder if is_all_shown else OnSample(embedder, settings.max_cells)
        search = Search(cells.subset(training, backend), graph, learner, settings, backend)
        looks_again = settings.look_again and settings.merge_rule == "evidence" and graph is None
        if settings.n_clusters is not None:
            search.settle()
            # A number that is asked for is made up of the splits that hold, before any that do not.
            n_missing = max(settings.n_clusters - search.tree.n_roots, 0)
            n_inside = _count_inside(search, cells, embedder, settings, backend) if looks_again and n_missing else 0
            search.aim_at(settings.n_clusters - min(n_inside, n_missing))
            looks_again = n_inside > 0
        search.run()

        classifier = Classifier.fit(search.points, search.labels, settings.assignment, backend)
        classifier = classifier.calibrated(search.replicates(), backend)
        embedding = embedder.transform(cells, backend)
        sorting = sort_cells(classifier, cells, embedding, embedder, backend)
        n_branches = classifier.n_clusters
        divisions = []
        if looks_again:
            divisions = divide(cells, sorting.branches, n_branches, settings.merge_threshold, backend)
        dividers = [division.divider for division in divisions]
        descent = descend(dividers, cells, sorting.branches, n_branches, align=None)

        group_branches = branches_of_groups(dividers, n_branches)
        groups = descent.groups[training]
        leaf_groups = share_leaves(search, groups, group_branches)
        has_left = (groups != leaf_groups[search.leaves]) & (group_branches[groups] == search.labels)
        tree, cuts, tests = assemble(search, divisions, leaf_groups, has_left, settings)
        group_centres = host(group_means(sorting.points, backend.index(descent.groups), len(group_branches))[0])
        new_centres = group_centres[leaf_groups[search.tree.n_leaves :]]
        points = host(search.points)
        hierarchy = cls(
            tree=tree,
            cuts=cuts,
            classifier=classifier,
            dividers=dividers,
            leaf_groups=leaf_groups,
            leaf_centres=np.vstack([leaf_means(points, search.leaves), new_centres]),
            exemplars=points[:0],
            exemplar_leaves=search.leaves[:0],
            tests=tests,
        )
        hierarchy = hierarchy._with_exemplars(search.points, groups, search.leaves, backend)
        return hierarchy, hierarchy._placement(cells, embedding, sorting, descent, None, backend)

    @property
    def n_clusters(self) -> int:
        """The number of types."""
        return self.cuts.types

    @property
    def leaf_clusters(self) -> np.ndarray:
        """Each leaf's type."""
        return self.tree.cut(self.n_clusters)

    @property
    def leaf_branches(self) -> np.ndarray:
        """The branch of each leaf that has a group."""
        return branches_of_groups(self.dividers, self.classifier.n_clusters)[self.leaf_groups]

    def place(self, cells: JointCells, embedder: Embedder, backend: Backend, *, align: bool | None = None) -> Placement:
        """Embed cells, and put each in a leaf. For `align`, see :meth:`Model.apply`."""
        embedding = embedder.transform(cells, backend)
        sorting = sort_cells(self.classifier, cells, embedding, embedder, backend)
        descent = descend(self.dividers, cells, sorting.branches, self.classifier.n_clusters, align=align)
        return self._placement(cells, embedding, sorting, descent, align, backend)

    def _placement(
        self,
        cells: JointCells,
        embedding: torch.Tensor,
        sorting: Sorting,
        descent: Descent,
        align: bool | None,
        backend: Backend,
    ) -> Placement:
        leaves = self._find_leaves(sorting.points, descent.groups, backend)
        probability = sorting.probability * descent.probability * self._within_group(sorting.points, leaves, backend)
        for new_leaf, subdivision in enumerate(self.subdivisions, len(self.leaf_groups)):
            is_leaving, certainty = subdivide(subdivision, cells, leaves, align=align)
            leaves[is_leaving] = new_leaf
            probability *= certainty
        return Placement(
            cells=cells,
            embedding=embedding,
            branches=sorting.branches,
            descent=descent,
            leaves=leaves,
            clusters=self.leaf_clusters[leaves],
            probability=probability,
        )

    def _within_group(self, points: torch.Tensor, leaves: np.ndarray, backend: Backend) -> np.ndarray:
        """Return the probability of each point's type among those of its group. Most groups are one type."""
        types = self.leaf_clusters[: len(self.leaf_groups)]
        probability = np.ones(len(points), np.float32)
        for group, branch in dict(zip(self.leaf_groups, self.leaf_branches, strict=True)).items():
            is_option = self.leaf_groups == group
            rows = np.flatnonzero(is_option[leaves])
            if np.ptp(types[is_option]) and len(rows):
                parts = self.classifier.within(branch, self.leaf_centres[is_option])
                shares = host(parts.probabilities(points[backend.index(rows)], backend))
                probability[rows] = (shares * (types[leaves[rows], None] == types[is_option])).sum(1).clip(max=1)
        return probability

    def _find_leaves(self, points: torch.Tensor, groups: np.ndarray, backend: Backend) -> np.ndarray:
        leaves = nearest_leaves(host(points), groups, self.leaf_centres, self.leaf_groups)
        if len(self.exemplars):
            exemplars = backend.tensor(self.exemplars)
            found = closest(points, exemplars)
            is_exemplar = (points - exemplars[found]).norm(dim=1) <= _SAME_POINT * points.norm(dim=1)
            leaves[host(is_exemplar)] = self.exemplar_leaves[host(found[is_exemplar])]
        return leaves

    def _with_exemplars(
        self, points: torch.Tensor, groups: np.ndarray, leaves: np.ndarray, backend: Backend
    ) -> Hierarchy:
        """Hold the most central cells of each leaf that would be too small, so that every cut has its clusters."""
        hierarchy = self
        is_held = np.zeros(self.tree.n_leaves, bool)
        while True:  # Holding a cell takes it from another leaf, which may then be too small in turn.
            sizes = np.bincount(hierarchy._find_leaves(points, groups, backend), minlength=self.tree.n_leaves)
            too_small = (sizes < SMALLEST_CLUSTER) & ~is_held
            if not too_small.any():
                return hierarchy
            is_held |= too_small
            held = find_exemplars(host(points), leaves) & is_held[leaves]
            hierarchy = replace(self, exemplars=host(points)[held], exemplar_leaves=leaves[held])


def _count_inside(
    search: Search, cells: JointCells, embedder: Embedder, settings: HierarchySettings, backend: Backend
) -> int:
    """Count the splits that hold inside the present clusters."""
    classifier = Classifier.fit(search.points, search.labels, settings.assignment, backend)
    points = cluster_points(embedder, cells, backend)
    branches = sort_cells(classifier, cells, points, embedder, backend).branches
    return len(divide(cells, branches, classifier.n_clusters, settings.merge_threshold, backend))
