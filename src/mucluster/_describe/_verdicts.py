"""Say what is wrong with a cluster. It is judged against similar cells, since depth and the like differ by type."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from .._math._backend import TINY
from ._contrast import cluster_distances
from ._depths import mitochondrial_genes
from ._doublets import Doublets
from ._markers import specificity, welch
from ._sums import Moments, Sums

_DOUBLET_SCORE = 0.6  # Such cells are one and a half times as common among the pairs as among the real cells.
_OF_OTHERS = 1 / 3  # A rare type of large cells is like pairs too, but mostly like those that hold one of its own.
_SUMMED = math.sqrt(1 / 2)  # Of the parents' summed depth: between one cell's and two cells', on a log scale.
_LARGER = 2  # Times a cluster's size, for another to stand for what is normal.
_RAISED = 1.5  # Between one cell's background and two cells'. The same factor marks a raised mitochondrial share.
_STICKY = 3  # Times the usual background: more than a second cell brings.
_DAMAGED = 0.1  # A mitochondrial share below this passes most studies' filters.
_FEWER_FEATURES = 2 / 3
_SHALLOW = 1 / 4  # Of the depth. Sister types differ less, even along the maturation of red cells.
_OWN_FEATURE = 0.3  # Specificity: that of a feature which is six times as high, and seen in a third of the cells.
_SURE = 4  # Standard errors, which one feature of 30,000 passes by chance.
_FEWEST_OWN = 2
_CLOSE = 1 / 6  # Of the mean squared distance between clusters. A type midway between two lies at a quarter.
_ONE_BATCH = 0.98  # Of a cluster, if all batches were of one size. A classifier puts a few strays in any cluster.
_BY_CHANCE = 1e-3


@dataclass(frozen=True)
class Judge:
    """All that is known of some labelled cells."""

    names: pd.Index
    clusters: np.ndarray
    batches: np.ndarray
    measures: Mapping[str, pd.DataFrame]
    """By modality, from :func:`measure_cells`."""
    sums: Mapping[str, Sums]
    """Of the first modality, and of antibodies."""

    def relative(self, modality: str, measure: str) -> np.ndarray:
        """Return each cluster's median of a measure, over that of the cells' batches. NaN where it does not apply."""
        values = self.measures[modality].get(measure, pd.Series(np.nan, range(len(self.clusters))))
        if measure == "background":
            values = values + 1  # It is zero in most cells of a clean panel.
        return self.medians(values / (values.groupby(self.batches).transform("median") + TINY))

    def medians(self, values: pd.Series | np.ndarray) -> np.ndarray:
        """Return each cluster's median."""
        return pd.Series(values).groupby(self.clusters).median().to_numpy()

    def doublets(self, found: Doublets) -> dict[int, str]:
        """Find the clusters that look like two others added, and have the reads of two cells."""
        is_suspect = self.medians(found.scores) >= _DOUBLET_SCORE
        depths = np.array([self.relative(name, "depth") for name in self.measures])
        parents = np.sort(np.append(self.clusters, -1)[found.parents], axis=1)
        are_two_types = (parents[:, 0] >= 0) & (parents[:, 0] != parents[:, 1]) & ~is_suspect[parents].any(1)
        verdicts = {}
        for cluster in np.flatnonzero(is_suspect).tolist():
            is_own = self.clusters == cluster
            pairs, counts = np.unique(parents[is_own & are_two_types], axis=0, return_counts=True)
            if counts.sum() < _OF_OTHERS * is_own.sum():
                continue
            a, b = pairs[counts.argmax()]
            shares = depths[:, cluster] / (depths[:, a] + depths[:, b])
            shares = shares[np.isfinite(shares)]
            if len(shares) and np.log(shares).mean() >= math.log(_SUMMED):
                verdicts[cluster] = f"doublets of {self.names[a]} and {self.names[b]}"
        return verdicts

    def poor(self) -> dict[int, str]:
        """Find the clusters of damaged cells, and those that only stray antibody signal sets apart."""
        first, sums = next(iter(self.sums.items()))
        moments = sums.by_cluster()
        sizes = np.bincount(self.clusters)
        distances = np.where(sizes >= _LARGER * sizes[:, None], cluster_distances([moments]), np.inf)
        has_twin = np.isfinite(distances).any(1)
        twins = np.where(has_twin, distances.argmin(1), sizes.argmax())
        is_alike = has_twin & (_count_own_features(sums, moments, sizes, twins) < _FEWEST_OWN)

        depth, features, mitochondrial = (self.relative(first, name) for name in ("depth", "features", "mitochondrial"))
        share = self.medians(self.measures[first].get("mitochondrial", np.zeros(len(self.clusters))))
        is_damaged = (share >= _DAMAGED) & (mitochondrial >= _RAISED * np.maximum(mitochondrial[twins], 1))
        is_damaged &= features <= _FEWER_FEATURES * features[twins]
        verdicts = {}
        for cluster in np.flatnonzero(is_alike & (depth <= _SHALLOW * depth[twins])).tolist():
            twin = twins[cluster]
            verdicts[cluster] = (
                f"low quality: like {self.names[twin]}, at {depth[cluster] / depth[twin]:.0%} of its depth"
            )
        for cluster in np.flatnonzero(is_damaged).tolist():
            verdicts[cluster] = f"low quality: {share[cluster]:.0%} mitochondrial reads, and few genes"
        is_alike &= distances.min(1) < _CLOSE
        for name in self.sums:
            verdicts = self._stray(name, twins, is_alike & (name != first)) | verdicts
        return verdicts

    def one_batch(self, batch_names: np.ndarray) -> dict[int, str]:
        """Find the clusters that nearly all come from one batch, beyond chance."""
        counts = pd.crosstab(self.clusters, self.batches)
        shares = counts / counts.sum()
        top = shares.idxmax(axis=1)
        expected = (counts.sum() / len(self.clusters))[top].to_numpy()
        sizes = counts.sum(axis=1).to_numpy()
        is_pure = (shares.max(axis=1) >= _ONE_BATCH * shares.sum(axis=1)).to_numpy(copy=True)
        is_pure &= expected**sizes < _BY_CHANCE
        return {cluster: f"one batch only: {batch_names[top[cluster]]}" for cluster in np.flatnonzero(is_pure).tolist()}

    def _stray(self, name: str, twins: np.ndarray, is_alike: np.ndarray) -> dict[int, str]:
        """Find what a cell without RNA, such as a granulocyte, adds to its droplet: antibodies, and background."""
        background = self.relative(name, "background")
        is_sticky = background >= _STICKY * np.maximum(background[twins], 1)
        verdicts = {
            cluster: f"low quality: {background[cluster]:.0f} times the antibody background"
            for cluster in np.flatnonzero(is_sticky).tolist()
        }
        shares = self.sums[name].by_cluster().share
        antibodies = self.sums[name].expression.modality.feature_names
        for cluster in np.flatnonzero(is_alike & ~is_sticky & (background >= _RAISED * background[twins])).tolist():
            twin = twins[cluster]
            gained = ", ".join(map(str, antibodies[shares[cluster] - shares[twin] > 1 / 2][:3]))
            if gained:
                verdicts[cluster] = f"stray antibody signal: {gained} on cells like {self.names[twin]}"
        return verdicts


def _count_own_features(sums: Sums, moments: Moments, sizes: np.ndarray, twins: np.ndarray) -> np.ndarray:
    """Count the features that each cluster has clearly more of than any cluster that is much larger."""
    largest_first = np.argsort(-sizes)
    last_larger = np.maximum((sizes >= _LARGER * sizes[:, None]).sum(1) - 1, 0)
    highest = replace(
        moments.rows(twins),
        mean=np.maximum.accumulate(moments.mean[largest_first])[last_larger],
        share=np.maximum.accumulate(moments.share[largest_first])[last_larger],
    )
    is_own = (specificity(moments, highest, sums.expression) >= _OWN_FEATURE) & (welch(moments, highest)[0] > _SURE)
    return (is_own & ~mitochondrial_genes(sums.expression.modality)).sum(1)


def batch_mixing(clusters: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Return each cluster's entropy over the batches, as if those were of one size: 1 if even, and 0 for one batch."""
    shares = pd.crosstab(clusters, batches, normalize="columns").to_numpy()
    return stats.entropy(shares, axis=1, base=shares.shape[1])
