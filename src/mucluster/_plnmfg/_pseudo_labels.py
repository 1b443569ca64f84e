"""The pseudo-labels Y: from k-means on one modality, and from the labels that the user gave some cells."""

from __future__ import annotations

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize

from .._math._backend import Backend, host
from .._math._kmeans import kmeans, one_hot, spread_seeds

_ONWARD = 0.8  # The chance that a walk takes another step. Its five steps reach about as far as a micro-cluster.
_STEPS = 20  # By then 99% of the walks have ended.
_REACHED = 1 / 4  # Of the share of cells that are labelled. Less lets a class spread into a type that has no labels.


def spread_classes(classes: np.ndarray, graph: sparse.csr_matrix) -> np.ndarray:
    """Give each cell without a class the one that random walks from it end at most often (Zhou et al. 2004).

    A cell stays at -1 if few of its walks end at a labelled cell, as in a type that the user has not labelled.
    """
    is_labelled = classes >= 0
    given = (classes[:, None] == np.arange(classes.max() + 1)).astype(np.float32)
    step = normalize(graph, "l1")
    ends = given
    for _ in range(_STEPS):
        ends = _ONWARD * (step @ ends) + (1 - _ONWARD) * given
    is_reached = ends.sum(1) >= _REACHED * is_labelled.mean()
    return np.where(is_labelled, classes, np.where(is_reached, ends.argmax(1), -1))


def pseudo_labels(points: torch.Tensor, n_clusters: int, classes: np.ndarray, backend: Backend) -> torch.Tensor:
    """Return Y (labels x cells). Its first rows are the classes, and the cells that have none get k-means labels."""
    labels = host(kmeans(points, spread_seeds(points, n_clusters, backend))[1])
    n_classes = int(classes.max()) + 1
    labels = np.where(classes >= 0, classes, n_classes + labels)
    return one_hot(backend.index(labels), int(labels.max()) + 1).T.contiguous()
