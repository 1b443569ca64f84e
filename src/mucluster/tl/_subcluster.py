from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._checks import check_count, examples
from .._cluster._subcluster import divide_type
from .._cluster._tree import rank_by_size
from .._io._handler import DataHandler
from .._io._result import hash_names, hash_rows
from .._io._schema import write_result
from .._io._slots import check_writable, own_suffixes
from .._io._stored import StoredResult, read_as_fitted
from .._io._write import revise
from .._math._backend import Backend
from .._math._modes import computing
from .._model._evidence import confidence
from .._quiet import LIBRARY_LOCK


def subcluster(
    data: MuData | AnnData,
    cluster: str | int,
    n_clusters: int | None = None,
    *,
    key: str | None = None,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> MuData | AnnData | None:
    """Divide one cluster, and make the parts types of the result: in its labels, its tree and its model.

    The cluster's graded states come first. Beyond those, the largest part is split with features of its own, whether or
    not the data support that: :func:`splits` shows the evidence.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on, with its matrices.
    cluster
        A label in `obs[key]`. `"4"` becomes `"4.0"`, `"4.1"`, ... from the largest part down.
    n_clusters
        The number of parts. By default, the cluster's states, or two if it has none.
    key
        The result to change. It can be left out if the object holds one.
    device
        As in :func:`scunc`.
    rng
        As in :func:`scunc`.
    copy
        Whether to return a changed copy, and leave `data` as it is.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. The cluster's cells get new labels, also in each modality's `obs`,
    and a new confidence. The fine level stays nested in them. :func:`ingest` and :func:`cut` then know the parts.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=3)
    >>> mc.tl.scunc(mdata)
    >>> mc.tl.subcluster(mdata, "1")
    >>> list(mdata.obs["scunc"].cat.categories)
    ['0', '1.0', '1.1', '2']
    """
    if n_clusters is not None:
        check_count("n_clusters", n_clusters, above=1)
    backend = Backend.create(device, rng)
    with LIBRARY_LOCK:
        handler = DataHandler(data)
        stored = StoredResult.find(data, key)
        check_writable(handler, stored.key, copy=copy, argument="key")
        model = stored.result.model
        labels = stored.column().astype("category").cat.remove_unused_categories().cat.rename_categories(str)
        leaves = stored.leaves()
        is_member = (labels == str(cluster)).to_numpy() & (leaves >= 0)
        _check_members(
            str(cluster), labels, is_member, np.where(leaves >= 0, model.hierarchy.leaf_clusters[leaves], -1)
        )
        reading = read_as_fitted(stored, handler)

    read = reading.positions
    with computing(backend):
        cells = model.space.transform(reading.views, backend)
        hierarchy, new_leaves = divide_type(model.hierarchy, cells, leaves[read], is_member[read], n_clusters, backend)
        leaves[read] = new_leaves
        types, parts = np.unique(hierarchy.leaf_clusters[leaves[is_member]], return_inverse=True)
        if len(types) < (n_clusters or 2):
            raise ValueError(
                f"Cluster {str(cluster)!r} has too few cells, or too like ones, for {n_clusters or 2} parts."
            )
        certainty = np.zeros(data.n_obs, np.float32)
        certainty[read] = confidence(hierarchy.place(cells, model.embedder, backend))

    with LIBRARY_LOCK:
        key = stored.key
        columns = {key: _with_parts(labels, str(cluster), is_member, rank_by_size(parts, len(types))[parts])}
        suffixes = [suffix for suffix in own_suffixes(handler, key) if f"{key}_{suffix}" in data.obs]
        if "confidence" in suffixes:
            columns[f"{key}_confidence"] = stored.column("_confidence").mask(is_member, certainty)
        if "fine" in suffixes:
            new_states = np.where(is_member, leaves - model.hierarchy.tree.n_leaves, -1)
            columns[f"{key}_fine"] = _with_new_states(stored.column("_fine"), new_states)
        is_fitted = leaves >= 0
        result = replace(
            stored.result,
            model=replace(model, hierarchy=hierarchy),
            cell_hashes=hash_names(data.obs_names.to_numpy()[is_fitted]),
            embedding_hashes=hash_rows(stored.embedding()[is_fitted]),
            leaves=leaves[is_fitted],
        )
        written = revise(handler, key, columns, write_result(result), copy=copy)
        _log.info(f"divided cluster {str(cluster)!r} of {key!r} into {len(types)}")
    return written


def _check_members(cluster: str, labels: pd.Series, is_member: np.ndarray, types: np.ndarray) -> None:
    if not is_member.any():
        raise KeyError(f"There is no cluster {cluster!r}. They are {examples(labels.cat.categories, 12)}.")
    shares_type = np.isin(types, types[is_member]) & ~is_member & labels.notna().to_numpy()
    if np.ptp(types[is_member]) or shares_type.any():
        raise ValueError(
            f"{cluster!r} is no longer one cluster of the fit: obs[{labels.name!r}] was merged or divided by hand."
        )


def _with_parts(labels: pd.Series, cluster: str, is_member: np.ndarray, parts: np.ndarray) -> pd.Series:
    """Put the parts in the cluster's place among the categories."""
    names = [f"{cluster}.{part}" for part in range(parts.max() + 1)]
    old = list(labels.cat.categories)
    if set(names).intersection(old):
        raise ValueError(f"The parts would be named {examples(names)}, which other clusters are. Rename those.")
    place = old.index(cluster)
    divided = labels.cat.set_categories(pd.Index([*old[:place], *names, *old[place + 1 :]], object))
    divided[is_member] = np.array(names, object)[parts]
    return divided


def _with_new_states(states: pd.Series, new_leaves: np.ndarray) -> pd.Series:
    """Give the cells of each new leaf, counted from 0, the next free number at the fine level."""
    states = states.astype("category").cat.rename_categories(str)
    first = max((int(name) for name in states.cat.categories if name.isdigit()), default=-1) + 1
    names = [str(first + leaf) for leaf in range(new_leaves.max() + 1)]
    states = states.cat.add_categories(names)
    states[new_leaves >= 0] = np.array(names, object)[new_leaves[new_leaves >= 0]]
    return states.cat.remove_unused_categories()
