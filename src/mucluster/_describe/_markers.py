"""Rank a modality's features by how specific they are to each cluster."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special, stats

from .._cluster._tree import SMALLEST_CLUSTER
from .._math._backend import TINY
from ._contrast import Contrast
from ._expression import Expression
from ._ranks import RankedFeature
from ._sums import Moments, Sums

Test = Literal["t-test", "t-test_overestim_var", "wilcoxon"]
Direction = Literal["up", "down"]

_SIGNIFICANCE = 0.05
_LEAST_POSITIVE = 0.25  # Of the cells on an antibody's higher side. Doublets and sticky cells are fewer.
_PSEUDOMEAN = 1e-9  # As in scanpy's fold changes.


@dataclass(frozen=True, kw_only=True)
class Search:
    """What is asked for, and each cell's cluster and batch."""

    direction: Direction
    test: Test
    n_features: int
    clusters: np.ndarray
    batches: np.ndarray

    def markers(self, sums: Sums, contrast: Contrast) -> pd.DataFrame:
        """Return each cluster's best features. Each is tested among the cells that were measured with it."""
        expression = sums.expression
        panels = expression.panels
        blocks = [np.flatnonzero(columns) for _, columns in panels.blocks()]
        table = pd.concat([self._candidates(sums, contrast, features) for features in blocks])
        table = table.sort_values(["cluster", "specificity"], ascending=[True, False], kind="stable")
        table = table.groupby("cluster").head(self.n_features).reset_index(drop=True)
        table["auc"], z = self._by_ranks(sums, contrast, table)
        if self.test == "wilcoxon":
            table["score"] = z
            table["p_adjusted"] = _adjusted(2 * special.ndtr(-np.abs(z)), table["cluster"], panels.features.shape[1])
        table = table[table["p_adjusted"] < _SIGNIFICANCE]
        return table.assign(
            rank=table.groupby("cluster").cumcount() + 1, feature=expression.modality.feature_names[table["feature"]]
        )

    def _candidates(self, sums: Sums, contrast: Contrast, features: np.ndarray) -> pd.DataFrame:
        """Return the most specific of the significant ones among some features, which the same cells have."""
        expression = sums.expression
        has = expression.panels.features
        inside, outside = contrast.moments(sums, has[:, features[0]], features)
        high, low = (inside, outside) if self.direction == "up" else (outside, inside)
        scores = specificity(high, low, expression)
        t, degrees = welch(inside, outside, as_if_equal_sizes=self.test == "t-test_overestim_var")
        is_large_enough = np.minimum(inside.n_cells, outside.n_cells).round() >= SMALLEST_CLUSTER
        # The normal tail is lighter than any t's, and far quicker to rule most features out with.
        is_promising = np.abs(t) > -special.ndtri(_SIGNIFICANCE / 2)
        clusters, columns = np.nonzero(is_large_enough & is_promising)
        chosen = (clusters, columns)
        p_values = 2 * special.stdtr(degrees[chosen], -np.abs(t[chosen]))
        table = pd.DataFrame(
            {
                "cluster": clusters,
                "feature": features[columns],
                "specificity": scores[chosen],
                "score": t[chosen],
                "log2_fold_change": _fold_change(inside.mean[chosen], outside.mean[chosen], sums),
                "p_adjusted": _adjusted(p_values, clusters, has.shape[1]),
                "share_in": inside.share[chosen],
                "share_out": outside.share[chosen],
            }
        )
        is_marker = (high.mean > low.mean)[chosen] & (table["specificity"] > 0)
        return table[is_marker & ((table["p_adjusted"] < _SIGNIFICANCE) | (self.test == "wilcoxon"))]

    def _by_ranks(self, sums: Sums, contrast: Contrast, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Read the table's features again. Return each row's area under the ROC curve, and its rank-sum z."""
        expression = sums.expression
        cells = expression.modality.cells
        clusters = self.clusters[cells]
        batches = self.batches[cells] * contrast.within_batches
        features, columns = np.unique(table["feature"], return_inverse=True)
        values = expression.read(features)
        values = values if isinstance(values, np.ndarray) else values.tocsc()
        panels = expression.panels
        results = np.zeros((len(table), 2))
        for column, feature in enumerate(features):
            if isinstance(values, np.ndarray):
                rows = np.flatnonzero(panels.features[panels.of_cells, feature])
                own = values[rows, column]
            else:
                stretch = slice(*values.indptr[column : column + 2])
                rows = values.indices[stretch]
                own = values.data[stretch]
            sizes = np.zeros((sums.n_clusters, batches.max() + 1))
            n_measured = sums.sizes * panels.features[sums.panels, feature]
            np.add.at(sizes, (sums.clusters, sums.batches * contrast.within_batches), n_measured)
            ranked = RankedFeature(own, clusters[rows], batches[rows], sizes)
            for row in np.flatnonzero(columns == column):
                results[row] = ranked.compare(contrast.sides(table["cluster"].iat[row]))
        return results[:, 0], results[:, 1]


def specificity(high: Moments, low: Moments, expression: Expression) -> np.ndarray:
    """Return a score from 0 to 1, which is 1 for a feature that all cells of one side have, and none of the other."""
    if expression.modality.kind == "adt":
        return _contrast(high.share, low.share) ** 2 * np.sqrt(high.share) * (high.share >= _LEAST_POSITIVE)
    if expression.normaliser.is_sparse:
        # The low side is given one more positive cell, since a few cells lack many features by chance.
        one_more = high.mean / (high.share * low.n_cells + TINY)
        return _contrast(high.mean, low.mean + one_more) ** 2 * np.sqrt(high.share)
    # Other values have no "off". This is twice the area under the ROC curve of two Gaussians, less one.
    return special.erf((high.mean - low.mean) / np.sqrt(2 * (high.variance + low.variance) + TINY))


def _contrast(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return np.maximum(high - low, 0) / (high + low + TINY)


def welch(inside: Moments, outside: Moments, *, as_if_equal_sizes: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return Welch's t, and its degrees of freedom."""
    n_inside = np.maximum(inside.n_cells, SMALLEST_CLUSTER)
    n_outside = n_inside if as_if_equal_sizes else np.maximum(outside.n_cells, SMALLEST_CLUSTER)
    first = inside.variance / n_inside + TINY
    second = outside.variance / n_outside + TINY
    degrees = (first + second) ** 2 / (first**2 / (n_inside - 1) + second**2 / (n_outside - 1))
    return (inside.mean - outside.mean) / np.sqrt(first + second), degrees


def _adjusted(p_values: np.ndarray, clusters: np.ndarray, n_tests: int) -> np.ndarray:
    """Apply Benjamini and Hochberg's correction in each cluster. The tests that are not listed count as p = 1."""
    adjusted = np.ones(len(p_values))
    for rows in pd.Series(p_values).groupby(np.asarray(clusters)).indices.values():
        adjusted[rows] = stats.false_discovery_control(p_values[rows]) * n_tests / len(rows)
    return adjusted.clip(max=1)


def _fold_change(inside: np.ndarray, outside: np.ndarray, sums: Sums) -> np.ndarray:
    if sums.expression.is_signed:
        return np.full(len(inside), np.nan)
    if sums.expression.normaliser.transform != "none":
        inside = np.expm1(inside)
        outside = np.expm1(outside)
    return np.log2((inside.clip(min=0) + _PSEUDOMEAN) / (outside.clip(min=0) + _PSEUDOMEAN))
