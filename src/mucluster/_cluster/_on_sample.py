"""Let a method learn from a sample of the cells in which clusters are sought."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._neighbors import nearest
from .._math._sample import sample_with_rare
from .._space._cells import JointCells
from ._embedder import Clusters, Embedder, Refinement, cluster_points
from ._graph import contract


class OnSample:
    """An embedder that is given all cells, and shows the method `size` of them, plus rare groups."""

    def __init__(self, method: Embedder, size: int) -> None:
        self._method = method
        self._size = size
        self.uses_learned_weights = method.uses_learned_weights
        self.holds_clusters = method.holds_clusters

    def fit(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Fit the method on the sample, and return all cells."""
        self._cells = cells
        self._backend = backend
        self._rows = sample_with_rare(cells.joint, self._size, backend)
        self._method.fit(cells.subset(self._rows, backend), backend)
        return cluster_points(self._method, cells, backend)

    def refine(self, clusters: Clusters) -> Refinement:
        """Show the method the clusters that the sample has. Other cells keep their cluster, and take a class nearby."""
        rows = self._rows
        present, labels = np.unique(clusters.labels[rows], return_inverse=True)
        scores = clusters.scores[np.ix_(present, present)]
        shown = replace(clusters, labels=labels, scores=scores, graph=contract(clusters.graph, rows))
        learned = self._method.refine(shown)

        refinement = Refinement(cluster_points(self._method, self._cells, self._backend))
        if learned.labels is not None:
            labels = clusters.labels.copy()
            labels[rows] = present[learned.labels]
            refinement = replace(refinement, labels=labels)
        if learned.classes is not None:
            stand_ins = host(nearest(refinement.points, learned.points, 1)[1][:, 0])
            refinement = replace(refinement, classes=learned.classes[stand_ins])
        return refinement

    def transform(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Embed any cells."""
        return self._method.transform(cells, backend)
