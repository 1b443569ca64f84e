from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._checks import check_count
from .._io._handler import DataHandler
from .._io._splits import Split, find_splits, leaf_names
from .._io._stored import StoredResult, read_as_fitted
from .._math._backend import TINY, Backend
from .._math._linear import dense, indicator, squared
from .._math._sample import sample_by_group
from .._space._normalise import read_normalised

_CELLS_PER_LEAF = 150  # A leaf's mean is then known to a twelfth of a standard deviation.
_VARIANCE_FLOOR = 0.5  # Of a modality's mean variance, or a feature that is hardly ever seen would differ most.
_EVIDENCE = ("kind", "significance", "depth", "distance", "overlap", "score")


def splits(
    data: MuData | AnnData, n_features: int = 3, *, key: str | None = None, groupby: str | None = None
) -> pd.DataFrame:
    """List the splits of the tree, from its top down to the fine level, with what decided each.

    A split between groups of types shows the weakest test between a type of one side and a type of the other.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on.
    n_features
        The number of features to name for each side. With 0, no matrix is read.
    key
        The result to describe. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.

    Returns
    -------
    One row for each split. Its index is the number of clusters that :func:`cut` gives with it and all above it.

    `level`
        `"coarse"`, `"types"` or `"fine"`: the first level at which the sides are apart.
    `left`, `right`, `n_left`, `n_right`
        The labels on each side, which are those of the fine level for a fine split, and their cells.
    `found_in`
        `"joint space"`, or `"branch"` if it took the features and components of one cluster.
    `kind`
        `"valley"` for types, `"graded"` for states, and `"none"` if only your arguments keep the sides apart.
    `significance`, `depth`, `distance`, `overlap`, `score`
        The test, as :doc:`/pipeline` describes it. A split in a branch has no overlap.
    `share_{modality}`
        Each modality's share of the gap between the sides.
    `features_left`, `features_right`
        The features that are most raised on each side, in standard deviations.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4)
    >>> mc.tl.scunc(mdata)
    >>> list(mc.tl.splits(mdata)["kind"])
    ['valley', 'valley', 'valley']
    """
    check_count("n_features", n_features, above=None)
    stored = StoredResult.with_labels(data, key, groupby)
    leaves = stored.leaves()
    sizes = np.bincount(leaves[leaves >= 0], minlength=stored.result.model.hierarchy.tree.n_leaves)
    types = leaf_names(stored, leaves)
    states = leaf_names(stored, leaves, "_fine").fillna(types)
    profiles = _read_profiles(stored, leaves, sizes) if n_features else []
    modalities = stored.result.model.space.names

    rows = {}
    for n_clusters, split in enumerate(find_splits(stored), 2):
        n_left, n_right = split.sides @ sizes
        if not n_left or not n_right:  # The object is a subset.
            continue
        names = states if split.level == "fine" else types
        left, right = (", ".join(map(str, names[side].dropna().unique())) for side in split.sides)
        features_left, features_right = _top_features(profiles, split.sides, n_features)
        rows[n_clusters] = [
            *(split.level, left, right, n_left, n_right, "branch" if split.is_in_branch else "joint space"),
            *_evidence(split, len(modalities)),
            *(features_left, features_right),
        ]
    columns = ["level", "left", "right", "n_left", "n_right", "found_in", *_EVIDENCE]
    columns += [*(f"share_{name}" for name in modalities), "features_left", "features_right"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), int, name="n_clusters"), columns)


def _evidence(split: Split, n_modalities: int) -> list[object]:
    if split.test is None:
        return [np.nan] * (len(_EVIDENCE) + n_modalities)
    evidence = split.test.evidence
    overlap = np.nan if evidence.overlap is None else evidence.overlap
    return [
        evidence.kind,
        evidence.significance,
        evidence.depth,
        evidence.distance,
        overlap,
        split.test.score,
        *split.test.shares,
    ]


@dataclass(frozen=True)
class _Profiles:
    """Leaves x features of one modality: sums over the cells that were measured with each."""

    names: np.ndarray
    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    def effects(self, sides: np.ndarray) -> np.ndarray:
        """Return how much higher each feature is on the right, in standard deviations."""
        counts = sides @ self.counts
        means = sides @ self.sums / (counts + TINY)
        variances = (sides @ self.squares / (counts + TINY) - means**2).mean(0).clip(min=0)
        spreads = np.sqrt(variances + _VARIANCE_FLOOR * variances.mean() + TINY)
        return (means[1] - means[0]) / spreads * counts.all(0)


def _read_profiles(stored: StoredResult, leaves: np.ndarray, sizes: np.ndarray) -> list[_Profiles]:
    """Read a sample of each leaf, whose cells stand for all of it."""
    reading = read_as_fitted(stored, DataHandler(stored.data))
    own_leaves = leaves[reading.positions]
    sample = sample_by_group(own_leaves, _CELLS_PER_LEAF, Backend.create())
    member = indicator(own_leaves[sample], len(sizes)).T.tocsr()
    member = member.multiply((sizes / np.maximum(member.getnnz(1), 1))[:, None]).tocsr()
    profiles = []
    for fitted in stored.result.model.space.modalities:
        wide = fitted.with_all_genes()
        values = read_normalised(wide.by_panel(reading.views), wide.reducer.normaliser, sample)[0]
        panels = wide.panels(reading.views).keep_cells(sample)
        counts = dense(member @ indicator(panels.of_cells, len(panels.features))) @ panels.features
        profiles.append(
            _Profiles(wide.chosen_features, counts, dense(member @ values), dense(member @ squared(values)))
        )
    return profiles


def _top_features(profiles: list[_Profiles], sides: np.ndarray, n_features: int) -> tuple[str, str]:
    if not profiles:
        return "", ""
    effects = pd.concat([pd.Series(own.effects(sides), own.names) for own in profiles])
    left = effects[effects < 0].nsmallest(n_features)
    right = effects[effects > 0].nlargest(n_features)
    return ", ".join(map(str, left.index)), ", ".join(map(str, right.index))
