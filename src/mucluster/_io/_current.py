"""Carry a reference's columns over to a query, as they are now: the user may have renamed, merged or dropped cells."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import stats

from .._cluster._hierarchy import Placement
from .._math._backend import TINY, Backend, host
from .._math._neighbors import nearest
from .._math._sample import sample_by_group
from ._schema import is_note
from ._stored import StoredResult
from ._umap import place

_VOTERS = 15  # scanpy's default number of neighbours.
_VOTERS_PER_CLUSTER = 1000  # Bounds the search, and still holds a list of neighbours for 2% of a cluster.


class Reference:
    """The cells that a reference has now, with the model's leaf of each."""

    def __init__(self, stored: StoredResult, backend: Backend) -> None:
        self._stored = stored
        self._hierarchy = stored.result.model.hierarchy
        self._leaves = np.where(stored.column().notna(), stored.leaves(), -1)
        self._points = stored.embedding()
        self._backend = backend
        if self._leaves.max() < 0:
            raise ValueError(f"The reference has no cell left that is labelled in obs[{stored.key!r}].")

    def has(self, level: str) -> bool:
        """Tell whether the reference still has the labels that its fit wrote for a level."""
        stored = self._stored
        name = f"{stored.key}_{level}"
        is_own = level in stored.data.uns[stored.key].get("columns", ()) and name not in stored.data.uns
        return is_own and name in stored.data.obs

    def labels(self, placement: Placement, level: str = "types") -> pd.Categorical:
        """Give each cell the present label of its cluster at a level, and none if the cluster or its type is gone.

        In a cluster that the user has divided, the cell's neighbours there vote.
        """
        labels = pd.Categorical(self._stored.column("" if level == "types" else f"_{level}"))
        leaf_clusters = self._hierarchy.tree.cut(getattr(self._hierarchy.cuts, level))
        known = self._of_leaves(leaf_clusters, labels.codes >= 0)
        clusters = np.where(self._is_known(placement), leaf_clusters[placement.leaves], -1)
        codes = np.full(len(clusters), -1)
        for cluster in np.intersect1d(clusters, known[known >= 0]):
            cells = np.flatnonzero(clusters == cluster)
            present = np.unique(labels.codes[known == cluster])
            if len(present) == 1:
                codes[cells] = present[0]
                continue
            voters = self._voters(placement, cells, np.where(known == cluster, 0, -1))
            codes[cells] = stats.mode(labels.codes[voters], axis=1).mode
        return pd.Categorical.from_codes(codes, dtype=labels.dtype).remove_unused_categories()

    def carry(self, column: pd.Series, placement: Placement) -> tuple[np.ndarray | pd.Categorical, np.ndarray]:
        """Give each cell the commonest value, or the mean, among its neighbours; none if its type is gone.

        Also return how far the neighbours agree, from 0 to 1. The embedding does not tell apart the types of a branch
        that was split, so there only a cell's own type votes. For names that were given to the types, it always does.
        """
        hierarchy = self._hierarchy
        note = self._stored.data.uns.get(str(column.name))
        names_types = is_note(note) and note["method"] == "annotate" and note["params"]["key"] == self._stored.key
        types = self._of_leaves(hierarchy.leaf_clusters, column.notna().to_numpy() | names_types)
        if types.max() < 0:
            raise ValueError(f"`obs`: column {column.name!r} has no value for any clustered cell of the reference.")
        is_real = pd.api.types.is_float_dtype(column)
        categories = pd.Categorical([] if is_real else column)
        values = column.to_numpy(dtype=float, na_value=np.nan) if is_real else categories.codes

        voted = values[self._voters(placement, np.arange(len(placement.leaves)), types)]
        carried = _consensus(voted)
        was_split = np.isin(placement.branches, [divider.group for divider in hierarchy.dividers])
        was_split |= np.isin(placement.branches, placement.branches[placement.leaves >= len(hierarchy.leaf_groups)])
        agreement = _agreement(voted, carried, values[types >= 0])
        for own in np.intersect1d(placement.clusters[was_split | names_types], types):
            cells = np.flatnonzero((was_split | names_types) & (placement.clusters == own))
            own_votes = values[self._voters(placement, cells, np.where(types == own, 0, -1))]
            carried[cells] = _consensus(own_votes)
            within = placement.probability[cells] * _agreement(own_votes, carried[cells], values[types >= 0])
            among_all = _agreement(voted[cells], carried[cells], values[types >= 0])
            agreement[cells] = np.where(was_split[cells], within, among_all)
        carried[~self._is_known(placement)] = np.nan if is_real else -1
        result = carried if is_real else pd.Categorical.from_codes(carried, dtype=categories.dtype)
        return result, (agreement * pd.notna(result)).astype(np.float32)

    def umap(self, placement: Placement) -> np.ndarray | None:
        """Place each cell on the reference's UMAP, if it has one."""
        stored = self._stored
        slots = [name for name in (f"X_{stored.key}_umap", "X_umap") if name in stored.data.obsm]
        if not slots:
            return None
        types = self._of_leaves(self._hierarchy.leaf_clusters, np.ones(len(self._leaves), bool))
        coordinates = np.asarray(stored.data.obsm[slots[0]])
        return place(host(placement.embedding), placement.clusters, self._points, types, coordinates, self._backend)

    def _of_leaves(self, by_leaf: np.ndarray, keep: np.ndarray) -> np.ndarray:
        """Return the value of each reference cell's leaf, and -1 for the cells that have none or are not kept."""
        return np.where(keep & (self._leaves >= 0), by_leaf[self._leaves], -1)

    def _is_known(self, placement: Placement) -> np.ndarray:
        return np.isin(placement.clusters, self._hierarchy.leaf_clusters[self._leaves[self._leaves >= 0]])

    def _voters(self, placement: Placement, cells: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Return some cells' nearest cells of the reference, among a sample of each of its `groups`."""
        candidates = sample_by_group(groups, _VOTERS_PER_CLUSTER, self._backend)
        points = self._backend.tensor(self._points[candidates])
        queries = placement.embedding[self._backend.index(cells)]
        return candidates[host(nearest(queries, points, min(_VOTERS, len(candidates)))[1])]


def _consensus(votes: np.ndarray) -> np.ndarray:
    return votes.mean(1) if votes.dtype.kind == "f" else stats.mode(votes, axis=1).mode


def _agreement(votes: np.ndarray, carried: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the share of the votes for each carried label, or of all `values`' variance that the votes do not have."""
    if votes.dtype.kind == "f":
        return (1 - np.square(votes - carried[:, None]).mean(1) / (values.var() + TINY)).clip(min=0)
    return (votes == carried[:, None]).mean(1)
