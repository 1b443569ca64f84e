"""Make micro-clusters respect the classes that a method puts cells in."""

from __future__ import annotations

import numpy as np

from ._leaves import leaf_means, nearest_leaves
from ._tree import SMALLEST_CLUSTER

_SMALLEST_PIECE = 10  # Cells. Fewer are strays from across a border, and not a group of their own.


def count_classes(groups: np.ndarray, classes: np.ndarray, n_groups: int, n_classes: int) -> np.ndarray:
    """Return the groups x classes table of the cells."""
    counts = np.zeros((n_groups, n_classes))
    np.add.at(counts, (groups, classes), 1)
    return counts


def split_by_class(points: np.ndarray, groups: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split groups into pieces of one class, which may be -1. Return each cell's piece, and each piece's class.

    The cells of a small piece go to the nearest piece of their class, unless it is the largest that the class has.
    """
    names, codes = np.unique(classes, return_inverse=True)
    sizes = count_classes(groups, codes, groups.max() + 1, len(names))
    is_largest = (sizes == sizes.max(0)) & (names >= 0)
    is_kept = (sizes >= _SMALLEST_PIECE) | (is_largest & (sizes >= SMALLEST_CLUSTER))
    is_kept.flat[sizes.argmax()] = True
    piece_codes = np.nonzero(is_kept)[1]
    pieces = (np.cumsum(is_kept) - 1).reshape(is_kept.shape)[groups, codes]

    is_placed = is_kept[groups, codes]
    means = leaf_means(points[is_placed], pieces[is_placed])
    has_piece = is_kept.any(0)[codes]
    strays = ~is_placed & has_piece
    pieces[strays] = nearest_leaves(points[strays], codes[strays], means, piece_codes)
    pieces[~has_piece] = nearest_leaves(points[~has_piece], np.zeros((~has_piece).sum()), means, np.zeros(len(means)))
    return pieces, names[piece_codes]
