from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._cluster._settings import check_n_clusters
from .._cluster._tree import Tree, rank_by_size, split_until
from .._io._handler import DataHandler
from .._io._schema import write_note
from .._io._slots import check_free, check_writable, earlier_slots, label_slots
from .._io._stored import StoredResult, is_record
from .._io._write import Slots, as_labels, write
from .._quiet import LIBRARY_LOCK


def cut(
    data: MuData | AnnData,
    n_clusters: int,
    *,
    key: str | None = None,
    key_added: str | None = None,
    copy: bool = False,
    overwrite: bool = False,
) -> MuData | AnnData | None:
    """Get another number of clusters from a stored merge tree, without fitting again.

    Cuts are nested. Beyond the tree's leaves, the largest clusters are split in the stored embedding.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on. Its cells may have been reordered, subset or renamed.
    n_clusters
        The exact number of clusters.
    key
        The result to cut. It can be left out if the object holds one, or one named `"scunc"`.
    key_added
        The name of the new labels, by default `f"{key}_{n_clusters}"`.
    copy
        Whether to return a changed copy, and leave `data` as it is.
    overwrite
        Whether to replace slots that mucluster did not write. An earlier result of the same name is always replaced.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. It sets `obs[key_added]`, also in each modality's `obs`, and
    notes in `uns[key_added]` which result was cut.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4)
    >>> mc.tl.scunc(mdata)
    >>> mc.tl.cut(mdata, 2)
    >>> mdata.obs["scunc_2"].nunique()
    2
    """
    with LIBRARY_LOCK:
        handler = DataHandler(data)
        stored = StoredResult.find(data, key)
        leaves = stored.leaves()
        positions = np.flatnonzero(leaves >= 0)
        check_n_clusters(n_clusters, len(positions))
        key_added = f"{stored.key}_{n_clusters}" if key_added is None else key_added
        check_writable(handler, key_added, copy=copy)
        if is_record(data.uns.get(key_added)):
            raise ValueError(f"`key_added` {key_added!r} names a fit, whose other slots describe its own labels.")

        clusters = _cut_occupied(stored.result.model.hierarchy.tree, leaves[positions], n_clusters)
        clusters = split_until(stored.embedding()[positions], clusters, n_clusters)
        labels = as_labels(rank_by_size(clusters, n_clusters)[clusters])
        if not overwrite and not _is_there(handler, key_added, positions, labels):
            check_free(label_slots(handler, key_added), earlier_slots(handler, key_added))
        slots = Slots(
            positions=positions, rows=np.arange(len(positions)), labels=labels, record=write_note("cut", stored.key)
        )
        written = write(handler, key_added, slots, copy=copy)
        _log.info(f"cut {stored.key!r} into {n_clusters} clusters and added {key_added!r} (obs)")
    return written


def _is_there(handler: DataHandler, key: str, positions: np.ndarray, labels: pd.Categorical) -> bool:
    """Tell whether the object has these very labels already, so that nothing would be lost."""
    column = handler.data.obs.get(key)
    if column is None or key in handler.data.uns or column.notna().sum() != len(positions):
        return False
    return np.array_equal(column.iloc[positions].astype(str), labels.astype(str))


def _cut_occupied(tree: Tree, leaves: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return each cell's cluster. In a subset some branches are empty, and the cut goes deeper to leave that many."""
    occupied = np.unique(leaves)
    for depth in range(n_clusters, tree.n_leaves):
        clusters = tree.cut(depth)
        if len(np.unique(clusters[occupied])) == n_clusters:
            return clusters[leaves]
    return leaves
