from __future__ import annotations

import numpy as np
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._cluster._tree import check_n_clusters, rank_by_size, split_until
from .._io._stored import find_result, read_tree
from .._io._write import Slots, as_labels, check_writable, write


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
    """
    key, record = find_result(data, key)
    tree, cells = read_tree(data, key, record)
    n_clusters = check_n_clusters(n_clusters, len(cells))
    key_added = f"{key}_{n_clusters}" if key_added is None else key_added
    check_writable(data, key_added, copy=copy)
    if key_added in data.uns and "format_version" in data.uns[key_added]:
        raise ValueError(f"`key_added` {key_added!r} names a fit, whose other slots describe its own labels.")
    # In a subset some branches are empty, and the cut has to go deeper to leave that many.
    occupied = np.unique(tree.leaves)
    depths = range(n_clusters, len(tree.merges) + 2)
    depth = next((k for k in depths if len(np.unique(tree.owners(k)[occupied])) == n_clusters), len(tree.merges) + 1)
    labels = split_until(np.asarray(data.obsm[f"X_{key}"])[cells], tree.owners(depth)[tree.leaves], n_clusters)
    data = data.copy() if copy else data
    write(data, key_added, Slots(cells, as_labels(rank_by_size(labels)[labels], n_clusters)))
    _log.info(f"cut {key!r} into {n_clusters} clusters and added {key_added!r} (obs)")
    return data if copy else None
