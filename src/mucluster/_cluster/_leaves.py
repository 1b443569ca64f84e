"""Place points in leaves."""

from __future__ import annotations

import numpy as np

from .._math._linear import indicator
from ._tree import SMALLEST_CLUSTER


def leaf_means(points: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Return each leaf's mean point."""
    sizes = np.bincount(leaves).astype(points.dtype)
    return indicator(leaves, len(sizes)).T @ points / sizes[:, None]


def nearest_leaves(points: np.ndarray, labels: np.ndarray, means: np.ndarray, leaf_labels: np.ndarray) -> np.ndarray:
    """Return, for each point, the nearest of the leaves that belong to its cluster."""
    leaves = np.empty(len(points), np.int64)
    for label in np.unique(labels):
        members = labels == label
        options = np.flatnonzero(leaf_labels == label)
        distances = np.square(means[options]).sum(1) - 2 * points[members] @ means[options].T
        leaves[members] = options[distances.argmin(1)]
    return leaves


def find_exemplars(points: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Tell which points are the most central of their leaf. If those stay in it, no cluster can become too small."""
    distances = np.square(points - leaf_means(points, leaves)[leaves]).sum(1)
    order = np.lexsort((distances, leaves))
    starts = np.searchsorted(leaves[order], leaves[order])
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - starts
    return ranks < SMALLEST_CLUSTER


def move_cells(points: np.ndarray, leaves: np.ndarray, leaf_labels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the leaves after the cells, apart from the exemplars, have moved to the clusters in `labels`."""
    moving = (labels != leaf_labels[leaves]) & ~find_exemplars(points, leaves)
    moved = leaves.copy()
    moved[moving] = nearest_leaves(points[moving], labels[moving], leaf_means(points, leaves), leaf_labels)
    return moved
