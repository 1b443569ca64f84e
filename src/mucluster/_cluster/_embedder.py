"""What the clustering procedure asks of a method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from scipy import sparse

from .._math._backend import Backend
from .._space._cells import JointCells


@dataclass(frozen=True)
class Clusters:
    """The present clusters of the training cells."""

    labels: np.ndarray
    scores: np.ndarray
    """Clusters x clusters: how likely each pair is to be one population. The diagonal is 1."""
    graph: sparse.csr_matrix
    are_settled: bool
    """Whether no pair is waiting to merge."""
    follow_nearest: bool
    """Whether cells go to their nearest centre, which a method may then let them do while it learns."""


@dataclass(frozen=True)
class Refinement:
    """What a method made of some clusters."""

    points: torch.Tensor
    """The training cells, in the coordinates in which clusters are formed."""
    labels: np.ndarray | None = None
    """The cluster that the method gives each cell, if it has memberships of its own."""
    classes: np.ndarray | None = None
    """If it has divided the cells anew: each one's class, or -1. Clusters are formed again, and keep classes apart."""


class Embedder(Protocol):
    """A method that learns to represent cells, and learns more from their clusters."""

    @property
    def uses_learned_weights(self) -> bool:
        """Whether the method follows the modality weights that the joint space learns. If not, they are equal."""

    @property
    def holds_clusters(self) -> bool:
        """Whether clusters are formed in the method's embedding. If not, they are formed in the joint space."""

    def fit(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Learn from the training cells alone. Return them in the coordinates in which clusters are formed."""

    def refine(self, clusters: Clusters) -> Refinement:
        """Go on learning from the same cells, given their clusters."""

    def transform(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Embed any cells. A cell's result depends on no other cell."""


def cluster_points(embedder: Embedder, cells: JointCells, backend: Backend) -> torch.Tensor:
    """Return any cells in the coordinates in which clusters are formed."""
    return embedder.transform(cells, backend) if embedder.holds_clusters else cells.joint
