"""Sum a modality over the cells of each cluster, batch and panel, in one pass. All means follow from these sums."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .._math._linear import Block, dense, indicator, squared, with_entries
from ._background import background_limits
from ._expression import Expression


@dataclass(frozen=True)
class Moments:
    """Some sets of cells x features."""

    n_cells: np.ndarray
    """Those that were measured with the feature."""
    mean: np.ndarray
    variance: np.ndarray
    share: np.ndarray
    """Of the cells that are positive: above zero, or for an antibody above its background."""

    @classmethod
    def of(cls, n_cells: np.ndarray, means: list[np.ndarray]) -> Moments:
        """Take the means of the values, of their squares, and of being positive."""
        mean, mean_square, share = means
        variance = np.maximum(mean_square - mean**2, 0) * n_cells / np.maximum(n_cells - 1, 1)
        return cls(n_cells, mean, variance, share.clip(0, 1))

    def rows(self, positions: np.ndarray) -> Moments:
        """Return those of some of the sets."""
        return Moments(self.n_cells[positions], self.mean[positions], self.variance[positions], self.share[positions])


@dataclass(frozen=True)
class Sums:
    """The sums of each part: the cells that share a cluster, a batch and a panel."""

    expression: Expression
    n_clusters: int
    clusters: np.ndarray
    batches: np.ndarray
    panels: np.ndarray
    sizes: np.ndarray
    tables: list[sparse.csr_matrix]
    """Parts x features: the sums of the values, of their squares, and of being positive."""

    @classmethod
    def read(cls, expression: Expression, clusters: np.ndarray, n_clusters: int, batches: np.ndarray) -> Sums:
        """Read a modality, given each cell's cluster and batch."""
        cells = expression.modality.cells
        keys = (clusters[cells], batches[cells], expression.panels.of_cells)
        shape = [int(key.max()) + 1 for key in keys]
        numbers, own_parts, sizes = np.unique(
            np.ravel_multi_index(keys, shape), return_inverse=True, return_counts=True
        )
        parts = np.zeros(len(clusters), np.int64)
        parts[cells] = own_parts
        part_clusters, part_batches, part_panels = np.unravel_index(numbers, shape)
        limits = np.zeros((len(sizes), 1), np.float32)
        if expression.modality.kind == "adt":
            limits = background_limits(expression, batches)[part_batches]
        tables = [sparse.csr_matrix((len(sizes), len(expression.modality.feature_names)))] * 3
        for sums in expression.map(partial(_sum_block, parts, limits)):
            tables = [table + own for table, own in zip(tables, sums, strict=True)]
        return cls(expression, n_clusters, part_clusters, part_batches, part_panels, sizes, tables)

    def by_cluster(self) -> Moments:
        """Return the moments of each cluster, over all batches."""
        member = indicator(self.clusters, self.n_clusters).T
        by_panel = member.multiply(self.sizes) @ indicator(self.panels, len(self.expression.panels.features))
        n_cells = dense(by_panel) @ self.expression.panels.features
        return Moments.of(n_cells, [dense(member @ table) / np.maximum(n_cells, 1) for table in self.tables])


def _sum_block(parts: np.ndarray, limits: np.ndarray, values: Block, cells: np.ndarray) -> list[sparse.csr_matrix]:
    member = indicator(parts[cells], len(limits)).T.tocsr()
    if limits.any() or isinstance(values, np.ndarray):
        values = dense(values).astype(float)
        positive = (values > limits[parts[cells]]).astype(float)
    else:
        positive = with_entries(values, np.ones_like(values.data))
    return [sparse.csr_matrix(member @ own) for own in (values, squared(values), positive)]
