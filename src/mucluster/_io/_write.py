"""Write results into the user's object. Everything is computed first, so a failure leaves the object as it was."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from mudata import MuData
from scipy import sparse

from .._cluster._graph import Graph
from ._sources import Data, list_sources, tables


@dataclass
class Slots:
    """A result, with one row for each of `cells`."""

    cells: np.ndarray
    """Positions in the object's obs."""
    labels: pd.Categorical
    columns: dict[str, Any] = field(default_factory=dict)
    """More obs columns, by the suffix that follows the key."""
    embedding: np.ndarray | None = None
    graph: Graph | None = None
    loadings: dict[str | None, np.ndarray] = field(default_factory=dict)
    """By modality; None for an AnnData."""
    record: dict[str, Any] = field(default_factory=dict)


def as_labels(numbers: np.ndarray, n_clusters: int) -> pd.Categorical:
    """Make a categorical of strings from cluster numbers."""
    return pd.Categorical.from_codes(numbers, pd.Index([str(i) for i in range(n_clusters)], dtype=object))


def check_writable(data: Data, key: object, *, copy: bool) -> None:
    """Refuse, before any work is done, a key or an object that the result could not be written to."""
    list_sources(data)
    if not isinstance(key, str) or not key.strip(".") or "/" in key or key == "_index":
        raise ValueError(f"`key_added` must be a non-empty string without '/', not {key!r}.")
    if key in tables(data):
        raise ValueError(f"`key_added` {key!r} is the name of a modality. Choose another.")
    if data.is_view and not copy:
        raise ValueError(
            "This object is a view of another, and writing to it would detach it. Pass `copy=True`, call `.copy()` "
            "first, or pass the whole object with `mask_obs`."
        )
    if copy and data.isbacked:
        raise ValueError("A backed object cannot be copied. Pass `copy=False`.")


def write(data: Data, key: str, slots: Slots) -> None:
    """Store a result under `key`, in place of an earlier one."""
    n, cells = data.n_obs, slots.cells
    row = np.full(n, -1)
    row[cells] = np.arange(len(cells))
    labels = slots.labels.take(row, allow_fill=True)
    columns = {f"{key}_{name}": pd.api.extensions.take(x, row, allow_fill=True) for name, x in slots.columns.items()}
    embedding = None if slots.embedding is None else pd.api.extensions.take(slots.embedding, row, allow_fill=True)
    graphs = {}
    if slots.graph is not None:
        graphs[f"{key}_connectivities"] = _reindex(slots.graph.connectivities, cells, row)
        graphs[f"{key}_distances"] = _reindex(slots.graph.distance_matrix(), cells, row)
    own = {
        name: labels.take(data.obs_names.get_indexer(a.obs_names), allow_fill=True) for name, a in tables(data).items()
    }

    _forget(data, key)
    for name, adata in tables(data).items():
        adata.obs = adata.obs.assign(**{key: own[name].remove_unused_categories()})
        adata.uns.pop(f"{key}_colors", None)
        adata.varm.pop(f"{key}_loadings", None)
    for name, values in {key: labels, **columns}.items():
        data.obs[name] = values
    if embedding is not None:
        data.obsm[f"X_{key}"] = embedding
    data.obsp.update(graphs)
    for owner, loadings in slots.loadings.items():
        (data if owner is None else data.mod[owner]).varm[f"{key}_loadings"] = loadings
    if slots.record:
        data.uns[key] = {**slots.record, "columns": np.array(list(slots.columns), dtype=object)}
    if slots.graph is not None:
        # scanpy reads `use_rep` as a string and muon as a mapping, so each gets a record of the same graph.
        keys = {"connectivities_key": f"{key}_connectivities", "distances_key": f"{key}_distances"}
        params = {"n_neighbors": slots.graph.n_neighbors, "method": "umap", "metric": "euclidean"}
        data.uns[key] |= {**keys, "params": {**params, **data.uns[key]["params"], "use_rep": f"X_{key}"}}
        if isinstance(data, MuData):
            data.uns[f"{key}_muon"] = {**keys, "params": {**params, "use_rep": {}, "n_pcs": {}}}


def _forget(data: Data, key: str) -> None:
    """Remove what an earlier result under this key left behind."""
    earlier = data.uns.get(key)
    names = [*tables(data)]
    stale = [f"{name}:{key}" for name in names]
    if isinstance(earlier, dict) and "format_version" in earlier:
        stale += [
            f"{prefix}{key}_{suffix}" for suffix in earlier["columns"] for prefix in ("", *(f"{n}:" for n in names))
        ]
        for slot, pattern in (
            (data.uns, "{}(_muon)?"),
            (data.obsm, "X_{}(_umap)?"),
            (data.obsp, "{}_(connectivities|distances)"),
            (data.varm, "{}_loadings"),
        ):
            for name in [name for name in slot if re.fullmatch(pattern.format(re.escape(key)), name)]:
                del slot[name]
    for owner in (data, *tables(data).values()):
        if owner.obs.columns.isin(stale).any():
            owner.obs = owner.obs.drop(columns=stale, errors="ignore")
    for name in (key, *(f"{name}:{key}" for name in names)):
        data.uns.pop(f"{name}_colors", None)


def _reindex(graph: sparse.csr_matrix, cells: np.ndarray, row: np.ndarray) -> sparse.csr_matrix:
    """Move a graph of the clustered cells to the object's order. The other cells have no edges."""
    indptr = np.append(graph.indptr, graph.indptr[-1])  # One more row, empty, for the others to take.
    columns = cells.astype(graph.indices.dtype)[graph.indices]
    moved = sparse.csr_matrix((graph.data, columns, indptr), (len(cells) + 1, len(row)))[row]
    moved.sort_indices()
    return moved
