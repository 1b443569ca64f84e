from __future__ import annotations

import numpy as np
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._cluster._settings import check_n_clusters
from .._cluster._tree import Tree, rank_by_size, split_until
from .._io._handler import DataHandler
from .._io._stored import StoredResult, is_record
from .._io._write import Slots, as_labels, check_writable, write
from .._quiet import LIBRARY_LOCK


def cut(
    data: MuData | AnnData, n_clusters: int, *, key: str | None = None, key_added: str | None = None, copy: bool = False
) -> MuData | AnnData | None:
    """Get another number of clusters from a stored merge tree, without fitting again.

    Cuts are nested. Beyond the tree's leaves, the largest clusters are split in the stored embedding.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on. Its cells may have been reordered or subset since.
    n_clusters
        The exact number of clusters.
    key
        The result to cut. It can be left out if the object holds one, or one named `"scunc"`.
    key_added
        The name of the new labels, by default `f"{key}_{n_clusters}"`.
    copy
        Whether to return a changed copy, and leave `data` as it is.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. It sets `obs[key_added]`, also in each modality's `obs`.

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

        labels = _cut_occupied(stored.result.model.hierarchy.tree, leaves[positions], n_clusters)
        labels = split_until(stored.embedding()[positions], labels, n_clusters)
        slots = Slots(positions=positions, labels=as_labels(rank_by_size(labels, n_clusters)[labels]))
        written = write(handler, key_added, slots, copy=copy)
        _log.info(f"cut {stored.key!r} into {n_clusters} clusters and added {key_added!r} (obs)")
    return written


def _cut_occupied(tree: Tree, leaves: np.ndarray, n_clusters: int) -> np.ndarray:
    """Return each cell's cluster. In a subset some branches are empty, and the cut goes deeper to leave that many."""
    occupied = np.unique(leaves)
    for depth in range(n_clusters, tree.n_leaves):
        clusters = tree.cut(depth)
        if len(np.unique(clusters[occupied])) == n_clusters:
            return clusters[leaves]
    return leaves
