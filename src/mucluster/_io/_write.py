"""Write results into the user's object. Everything is computed first, so a failure leaves the object as it was."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from .. import _log
from .._cluster._graph import Graph
from .._plnmfg._embedder import Programmes
from .._space._joint import JointSpace
from .._space._views import Views
from ._handler import Data, DataHandler
from ._raw import var_positions
from ._slots import earlier_slots, label_slots, own_suffixes, result_slots


@dataclass(frozen=True, kw_only=True)
class Slots:
    """What is to be written for some cells."""

    positions: np.ndarray
    """Of the cells in the object's obs."""
    rows: np.ndarray
    """Of the cells in the values below. Copies of a cell share its row, and an empty droplet has -1."""
    labels: pd.Categorical
    levels: Mapping[str, pd.Categorical] = field(default_factory=dict)
    """More labels, by the suffix that follows the key."""
    columns: Mapping[str, np.ndarray | pd.Categorical] = field(default_factory=dict)
    """More obs columns, by the suffix that follows the key."""
    embedding: np.ndarray | None = None
    umap: np.ndarray | None = None
    graph: Graph | None = None
    loadings: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By modality, with a row for each feature of its AnnData."""
    record: Mapping[str, object]

    @property
    def suffixes(self) -> list[str]:
        """Those of all further columns."""
        return [*self.levels, *self.columns]


def as_labels(numbers: np.ndarray) -> pd.Categorical:
    """Make a categorical of strings from cluster numbers."""
    used, codes = np.unique(numbers, return_inverse=True)
    return pd.Categorical.from_codes(codes, pd.Index([str(number) for number in used], dtype=object))


def spread_loadings(
    handler: DataHandler, views: Views, space: JointSpace, programmes: Sequence[Programmes]
) -> dict[str, np.ndarray]:
    """Spread each modality's loadings over its var, with zeros for the features that were not used.

    Those of a generic table are in its own units.
    """
    tables: dict[str, np.ndarray] = {}
    for fitted, own in zip(space.modalities, programmes, strict=True):
        modality = views.modalities[fitted.name]
        if modality.place.startswith("obsm"):
            continue
        adata = handler.adata(fitted.name)
        rows = var_positions(adata, modality.place, modality.columns)[fitted.reducer.normaliser.features]
        if rows.max() < 0:
            _log.warning(f"no feature of {fitted.name!r}'s raw is in its var, so only tl.top_features has the loadings")
            continue
        zeros = np.zeros((adata.n_vars, own.loadings.shape[1]), np.float32)
        table = tables.setdefault(handler.owner(fitted.name), zeros)
        units = fitted.reducer.normaliser.scale[:, None] if fitted.kind == "generic" else 1
        table[rows[rows >= 0]] = (own.loadings / units)[rows >= 0]
    return tables


def write(handler: DataHandler, key: str, slots: Slots, *, copy: bool) -> Data | None:
    """Store a result under `key`, in place of an earlier one. With `copy`, store it in a copy and return that."""
    if copy:
        handler = DataHandler(handler.data.copy())
    data = handler.data
    rows = np.full(data.n_obs, -1)
    rows[slots.positions] = slots.rows
    graphs = _graphs(key, slots, rows)  # First, as they take the most memory to make.
    labels = {key: slots.labels} | {f"{key}_{suffix}": values for suffix, values in slots.levels.items()}
    own_labels = {}
    own_embeddings = {}
    for name, adata in handler.tables.items():
        own_rows = rows[data.obs_names.get_indexer(adata.obs_names)]
        own_labels[name] = {
            column: values.take(own_rows, allow_fill=True).remove_unused_categories()
            for column, values in labels.items()
        }
        own_embeddings[name] = {} if slots.embedding is None else {f"X_{key}": _take(slots.embedding, own_rows)}
    columns = {column: _take(values, rows) for column, values in labels.items()}
    columns |= {f"{key}_{suffix}": _take(values, rows) for suffix, values in slots.columns.items()}
    if "confidence" in slots.columns:
        columns[f"{key}_confidence"][slots.positions[slots.rows < 0]] = 0
    embeddings = {} if slots.embedding is None else {f"X_{key}": _take(slots.embedding, rows)}
    if slots.umap is not None:
        embeddings[f"X_{key}_umap"] = _take(slots.umap, rows)
    records = _records(key, slots, for_muon=bool(handler.tables))

    _forget(handler, key, slots)
    for name, adata in handler.tables.items():
        adata.obs = adata.obs.assign(**own_labels[name])
        adata.obsm.update(own_embeddings[name])
    for name, values in columns.items():
        data.obs[name] = values
    data.obsm.update(embeddings)
    data.obsp.update(graphs)
    for name, loadings in slots.loadings.items():
        handler.adata(name).varm[f"{key}_loadings"] = loadings
    data.uns.update(records)
    return data if copy else None


def revise(
    handler: DataHandler, key: str, columns: Mapping[str, pd.Series], record: Mapping[str, object], *, copy: bool
) -> Data | None:
    """Replace some columns of a fit, and its record. Its other slots stay, with what its record says of them."""
    if copy:
        handler = DataHandler(handler.data.copy())
    data = handler.data
    for name, values in columns.items():
        data.obs[name] = values
        if isinstance(values.dtype, pd.CategoricalDtype):
            _forget_colors(handler, name)
            for modality, adata in handler.tables.items():
                own = values.reindex(adata.obs_names).cat.remove_unused_categories()
                adata.obs = adata.obs.assign(**{name: own})
                if f"{modality}:{name}" in data.obs:  # The copy that mudata pulls up.
                    data.obs[f"{modality}:{name}"] = own.reindex(data.obs_names)
    old = data.uns[key]
    kept = {name: old[name] for name in ("connectivities_key", "distances_key") if name in old}
    own_params = record["params"]
    assert isinstance(own_params, Mapping)
    suffixes = np.array(own_suffixes(handler, key), dtype=object)
    data.uns[key] = {**record, **kept, "columns": suffixes, "params": {**old["params"], **own_params}}
    return data if copy else None


def write_column(
    handler: DataHandler, name: str, positions: np.ndarray, values: np.ndarray, note: Mapping[str, object]
) -> None:
    """Store a number for some cells, with a note that it is mucluster's."""
    data = handler.data
    column = pd.Series(values, data.obs_names[positions])
    for slot in label_slots(handler, name):
        slot.clear()
    data.obs[name] = column.reindex(data.obs_names)
    data.uns[name] = note


def _take(values: np.ndarray | pd.Categorical, rows: np.ndarray) -> np.ndarray | pd.Categorical:
    return pd.api.extensions.take(values, rows, allow_fill=True)


def _graphs(key: str, slots: Slots, rows: np.ndarray) -> dict[str, sparse.csr_matrix]:
    """Return the entries of obsp, given each cell's row."""
    if slots.graph is None:
        return {}
    has_row = slots.rows >= 0
    originals = slots.positions[has_row][np.unique(slots.rows[has_row], return_index=True)[1]]
    connectivities = _reindex(slots.graph.connectivities, originals, rows)
    if len(originals) < has_row.sum():  # A copy has its original's neighbours, and they must have it too.
        connectivities = connectivities.maximum(connectivities.T)
    distances = _reindex(slots.graph.distance_matrix(), originals, rows)
    return {f"{key}_connectivities": connectivities, f"{key}_distances": distances}


def _records(key: str, slots: Slots, *, for_muon: bool) -> dict[str, object]:
    """Return the entries of uns: the result's record, which is also scanpy's record of its graph, and muon's."""
    record = {**slots.record, "columns": np.array(slots.suffixes, dtype=object)}
    if slots.graph is None:
        return {key: record}
    keys = {"connectivities_key": f"{key}_connectivities", "distances_key": f"{key}_distances"}
    graph_params = {"n_neighbors": slots.graph.n_neighbors, "method": "jaccard", "metric": "euclidean"}
    own_params = record["params"]
    assert isinstance(own_params, Mapping)
    # scanpy reads `use_rep` as a string and muon as a mapping, so each gets a record of the same graph.
    records: dict[str, object] = {
        key: record | keys | {"params": {**graph_params, **own_params, "use_rep": f"X_{key}"}}
    }
    if for_muon:
        records[f"{key}_muon"] = {**keys, "params": {**graph_params, "use_rep": {}, "n_pcs": {}}}
    return records


def _forget(handler: DataHandler, key: str, slots: Slots) -> None:
    """Remove what an earlier result under this key left behind, and whatever the new one takes the place of."""
    is_result = slots.embedding is not None
    wanted = result_slots(handler, key, slots.suffixes) if is_result else label_slots(handler, key)
    for slot in (*earlier_slots(handler, key), *wanted):
        slot.clear()
    for column in (key, *(f"{key}_{suffix}" for suffix in slots.levels)):
        _forget_colors(handler, column)


def _forget_colors(handler: DataHandler, column: str) -> None:
    for name, adata in handler.tables.items():
        handler.data.uns.pop(f"{name}:{column}_colors", None)
        adata.uns.pop(f"{column}_colors", None)
    handler.data.uns.pop(f"{column}_colors", None)


def _reindex(graph: sparse.csr_matrix, positions: np.ndarray, rows: np.ndarray) -> sparse.csr_matrix:
    """Move a graph of the clustered cells to the object's order. The other cells have no edges."""
    offsets = np.append(graph.indptr, graph.indptr[-1])  # One more row, empty, for the others to take.
    columns = positions.astype(graph.indices.dtype)[graph.indices]
    moved = sparse.csr_matrix((graph.data, columns, offsets), (len(positions) + 1, len(rows)))[rows]
    moved.sort_indices()
    return moved
