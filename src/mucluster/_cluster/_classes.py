"""Make micro-clusters respect the labels that the user gave some cells."""

from __future__ import annotations

import numpy as np

from ._leaves import leaf_means, nearest_leaves

_QUORUM = 3  # Labelled cells. One or two may simply be wrong.
_RIVAL_SHARE = 0.2  # Of a leaf's labelled cells: more than the errors of a usual annotation.


def count_classes(groups: np.ndarray, classes: np.ndarray, n_groups: int, n_classes: int = 1) -> np.ndarray:
    """Return the groups x classes table of the cells that have a class, with at least `n_classes` columns."""
    labelled = classes >= 0
    counts = np.zeros((n_groups, max(classes.max() + 1, n_classes)))
    np.add.at(counts, (groups[labelled], classes[labelled]), 1)
    return counts


def split_by_class(points: np.ndarray, leaves: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Split the leaves that hold several classes. An unlabelled cell goes with the class that it is nearest to."""
    leaves = leaves.copy()
    for leaf, counts in enumerate(count_classes(leaves, classes, leaves.max() + 1)):
        rivals = np.flatnonzero(counts >= max(_QUORUM, _RIVAL_SHARE * counts.sum()))
        if len(rivals) < 2:
            continue
        members = np.flatnonzero(leaves == leaf)
        labelled = np.isin(classes[members], rivals)
        given = np.searchsorted(rivals, classes[members[labelled]])
        means = leaf_means(points[members[labelled]], given)
        parts = nearest_leaves(points[members], np.zeros(len(members)), means, np.zeros(len(means)))
        parts[labelled] = given
        leaves[members] = np.where(parts == 0, leaf, leaves.max() + parts)
    return leaves


def leaf_classes(leaves: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each leaf's class, or -1 if too few of its cells have one."""
    counts = count_classes(leaves, classes, leaves.max() + 1)
    return np.where(counts.max(1) >= _QUORUM, counts.argmax(1), -1)
