"""Measures of agreement between two labelings.

Two Series are aligned by their index. Cells that lack either label are left out.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn import metrics


def _codes(truth: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(truth, pd.Series) and isinstance(labels, pd.Series):
        truth, labels = truth.align(labels, join="inner")
    a = pd.factorize(pd.Series(truth))[0]
    b = pd.factorize(pd.Series(labels))[0]
    if len(a) != len(b):
        raise ValueError(f"The labelings have different lengths: {len(a)} and {len(b)}.")
    known = (a >= 0) & (b >= 0)
    if not known.any():
        raise ValueError("No cell has both labels.")
    return a[known], b[known]


def _table(truth: ArrayLike, labels: ArrayLike) -> np.ndarray:
    return metrics.cluster.contingency_matrix(*_codes(truth, labels))


def ari(truth: ArrayLike, labels: ArrayLike) -> float:
    """Return the adjusted Rand index: 1 for the same partition, about 0 for a random one."""
    return float(metrics.adjusted_rand_score(*_codes(truth, labels)))


def nmi(truth: ArrayLike, labels: ArrayLike) -> float:
    """Return the mutual information over the mean of the two entropies."""
    return float(metrics.normalized_mutual_info_score(*_codes(truth, labels)))


def ami(truth: ArrayLike, labels: ArrayLike) -> float:
    """Return the mutual information, adjusted for chance."""
    return float(metrics.adjusted_mutual_info_score(*_codes(truth, labels)))


def purity(truth: ArrayLike, labels: ArrayLike) -> float:
    """Return the share of cells that have their cluster's commonest true label."""
    table = _table(truth, labels)
    return float(table.max(0).sum() / table.sum())


def accuracy(truth: ArrayLike, labels: ArrayLike) -> float:
    """Return the share of cells that are right under the best one-to-one matching of clusters to true labels."""
    table = _table(truth, labels)
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / table.sum())


def type_f1(truth: ArrayLike, labels: ArrayLike, *, min_cells: int = 20) -> float:
    """Return each true type's best F1 with any cluster, averaged over the types of at least `min_cells` cells.

    Unlike the other measures, it counts a rare type as much as a common one.
    """
    table = _table(truth, labels)
    sizes = table.sum(1)
    if sizes.max() < min_cells:
        raise ValueError(f"No type has {min_cells} cells. Lower `min_cells`.")
    f1 = 2 * table / (sizes[:, None] + table.sum(0))
    return float(f1.max(1)[sizes >= min_cells].mean())
