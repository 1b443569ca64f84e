"""Sort cells into the branches, which are the clusters of the joint space."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._linear import BLOCK_ROWS
from .._space._cells import JointCells
from ._classify import Classifier
from ._embedder import Embedder


@dataclass(frozen=True)
class Sorting:
    """Each cell's most likely branch."""

    points: torch.Tensor
    """The cells, in the coordinates in which clusters are formed."""
    branches: np.ndarray
    probability: np.ndarray


def sort_cells(
    classifier: Classifier, cells: JointCells, embedding: torch.Tensor, embedder: Embedder, backend: Backend
) -> Sorting:
    """Classify cells whose `embedding` is known."""
    points = embedding if embedder.holds_clusters else cells.joint
    branches = []
    probability = []
    for rows in np.array_split(np.arange(len(cells)), len(cells) // BLOCK_ROWS + 1):
        probabilities = classifier.probabilities(points[backend.index(rows)], backend)
        has_gap = ~cells.complete[rows]
        if has_gap.any():
            incomplete = cells.subset(rows[has_gap], backend)
            probabilities[backend.index(np.flatnonzero(has_gap))] = _averaged(classifier, incomplete, embedder, backend)
        best = probabilities.max(1)
        branches.append(host(best.indices))
        probability.append(host(best.values))
    return Sorting(points, np.concatenate(branches), np.concatenate(probability))


def _averaged(classifier: Classifier, cells: JointCells, embedder: Embedder, backend: Backend) -> torch.Tensor:
    """Average the probabilities over all stand-ins, so that no one of them decides a cell's label."""
    probabilities = []
    for filled in cells.with_each_stand_in(backend):
        points = embedder.transform(filled, backend) if embedder.holds_clusters else filled.joint
        probabilities.append(classifier.probabilities(points, backend))
    return torch.stack(probabilities).mean(0)
