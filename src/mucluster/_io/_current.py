"""Carry a reference's columns over to a query, as they are now: the user may have renamed, merged or dropped cells."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from scipy import stats

from .._cluster._hierarchy import Placement
from .._math._backend import Backend, host
from .._math._neighbors import nearest
from .._math._sample import sample_by_group
from ._stored import StoredResult

_VOTERS = 15  # scanpy's default number of neighbours.
_VOTERS_PER_CLUSTER = 1000  # Bounds the search, and still holds a list of neighbours for 2% of a cluster.


class Reference:
    """The cells that a reference has now, with the model's cluster of each."""

    def __init__(self, stored: StoredResult, backend: Backend) -> None:
        leaves = stored.leaves()
        self._labels = pd.Categorical(stored.column())
        self._points = stored.embedding()
        self._backend = backend
        is_labelled = (leaves >= 0) & (self._labels.codes >= 0)
        self._clusters = np.where(is_labelled, stored.result.model.hierarchy.leaf_clusters[leaves], -1)
        if not is_labelled.any():
            raise ValueError(f"The reference has no cell left that is labelled in obs[{stored.key!r}].")

    def labels(self, placement: Placement) -> pd.Categorical:
        """Give each cell its cluster's present label, and none if the cluster is gone.

        In a cluster that the user has divided, the cell's neighbours there vote.
        """
        codes = np.full(len(placement.clusters), -1)
        for cluster in np.intersect1d(placement.clusters, self._clusters):
            cells = np.flatnonzero(placement.clusters == cluster)
            own_codes = np.where(self._clusters == cluster, self._labels.codes, -1).astype(np.int64)
            present = np.unique(own_codes[own_codes >= 0])
            if len(present) == 1:
                codes[cells] = present[0]
                continue
            voters = self._voters(placement.embedding[self._backend.index(cells)], np.minimum(own_codes, 0))
            codes[cells] = stats.mode(own_codes[voters], axis=1).mode
        return pd.Categorical.from_codes(codes, dtype=self._labels.dtype).remove_unused_categories()

    def carry(self, column: pd.Series, placement: Placement) -> np.ndarray | pd.Categorical:
        """Give each cell the commonest value, or the mean, among its neighbours; none if its cluster is gone."""
        groups = np.where(column.notna().to_numpy(), self._clusters, -1)
        if groups.max() < 0:
            raise ValueError(f"`obs`: column {column.name!r} has no value for any clustered cell of the reference.")
        voters = self._voters(placement.embedding, groups)
        is_known = np.isin(placement.clusters, self._clusters)
        if pd.api.types.is_float_dtype(column):
            return np.where(is_known, column.to_numpy(dtype=float, na_value=np.nan)[voters].mean(1), np.nan)
        values = pd.Categorical(column)
        commonest = stats.mode(values.codes[voters], axis=1).mode
        return pd.Categorical.from_codes(np.where(is_known, commonest, -1), dtype=values.dtype)

    def _voters(self, embedding: torch.Tensor, groups: np.ndarray) -> np.ndarray:
        """Return each cell's nearest cells of the reference, among a sample of each of the `groups`."""
        candidates = sample_by_group(groups, _VOTERS_PER_CLUSTER, self._backend)
        points = self._backend.tensor(self._points[candidates])
        return candidates[host(nearest(embedding, points, min(_VOTERS, len(candidates)))[1])]
