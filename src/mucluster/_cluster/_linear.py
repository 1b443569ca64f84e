"""The joint space itself as an embedder. The benchmarks measure against it what the two methods add."""

from __future__ import annotations

import torch

from .._math._backend import Backend
from .._space._cells import JointCells
from ._embedder import Clusters, Refinement


class LinearEmbedder:
    """Learns nothing."""

    @property
    def uses_learned_weights(self) -> bool:
        """Always."""
        return True

    @property
    def holds_clusters(self) -> bool:
        """Never, as it has no space of its own."""
        return False

    def fit(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Return the cells as they are."""
        self._points = cells.joint
        return self._points

    def refine(self, clusters: Clusters) -> Refinement:
        """Return them again."""
        return Refinement(self._points)

    def transform(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Return any cells as they are."""
        return cells.joint
