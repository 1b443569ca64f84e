from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData
from scipy import stats

from .. import _log
from .._cluster._classify import Classifier
from .._cluster._evidence import confidence
from .._cluster._graph import build_graph
from .._io._cells import batch_codes, check_names_unique, obs_column, pair
from .._io._match import match_modalities
from .._io._plain import from_plain, to_plain
from .._io._stored import FORMAT_VERSION, clustered, find_result
from .._io._write import Slots, as_labels, check_writable, write
from .._math._backend import Backend, computing, host
from .._math._neighbors import nearest
from .._plnmfg._factors import Programme, embed
from .._prep._assay import scan
from .._prep._query import Match, Stored, familiarity, query_space
from .._prep._space import MIN_CELLS, Space
from .._scunc._settings import Settings
from .._scunc._train import Embedder

_VOTERS = 15
_VOTERS_PER_CLUSTER = 1000


def ingest(
    query: MuData | AnnData,
    reference: MuData | AnnData,
    *,
    key: str | None = None,
    obs: str | Sequence[str] = (),
    layer: str | Mapping[str, str] | None = None,
    batch_key: str | None = None,
    correct_batch: bool | None = None,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    key_added: str | None = None,
    copy: bool = False,
) -> MuData | AnnData | None:
    """Embed and label new cells with the model stored in a reference, without fitting again.

    Modalities and features are matched by name. The query may lack features and modalities, in all cells or in some.

    Parameters
    ----------
    query
        The new cells.
    reference
        An object that :func:`scunc` or :func:`plnmfg` was run on. It is not changed.
    key
        The result to map to. It can be left out if the reference holds one.
    obs
        Columns of the reference to carry over, by a vote of each cell's neighbours, or their mean for real numbers.
    layer
        The query's matrix to read, as in :func:`scunc`.
    batch_key
        A column of the query whose batches are aligned to the reference one by one.
    correct_batch
        Whether to align the query to the reference. None does so where it holds varied cells, and that brings them
        clearly closer. With False, a cell that has every modality gets the same result whatever cells come with it.
    device
        As in :func:`scunc`.
    rng
        As in :func:`scunc`.
    key_added
        The name of the result, by default `key`.
    copy
        Whether to return a changed copy of the query, and leave `query` as it is.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. With `key` for `key_added`, it sets in the query:

    `obs[key]`
        The reference's clusters; also in each modality's `obs`.
    `obs[f"{key}_confidence"]`
        From 0 to 1; low between clusters, and for cells unlike any in the reference.
    `obs[f"{key}_{column}"]`
        Each column that was carried over.
    `obsm[f"X_{key}"]`, `obsp[f"{key}_connectivities"]`, `obsp[f"{key}_distances"]`
        The cells in the reference's embedding, and their graph if there are 20 or more.
    """
    key, record = find_result(reference, key)
    key_added, model, backend = key if key_added is None else key_added, record["model"], Backend.create(device, rng)
    check_writable(query, key_added, copy=copy)
    check_names_unique(query)
    if "tree" in query.uns.get(key_added, {}):
        raise ValueError(f"The query has its own fit named {key_added!r}, which would be lost. Set `key_added`.")
    carried = {name: obs_column(reference, name, "obs") for name in ([obs] if isinstance(obs, str) else obs)}
    found = match_modalities(query, record, layer)
    cells, assays = pair(query, [choice for choice, _ in found.values()])
    names = query.obs_names[cells].to_numpy()
    batches = np.zeros(len(cells), int) if batch_key is None else batch_codes(query, batch_key, cells)
    with computing():
        matches = {name: Match(scan(a, names)[0], found[name][1]) for name, a in zip(found, assays, strict=True)}
        stored = [from_plain(Stored, model["modalities"][name]) for name in model["order"]]
        space, pool = query_space(
            stored, [matches.get(name) for name in model["order"]], batches, correct_batch, backend
        )
        embedding, decision = _embed(record, space, backend)
        classifier = from_plain(Classifier, model["classifier"])
        labels = classifier.predict(decision, backend)
        likeness, neighbors = familiarity(space.joint, pool)
        sure = confidence(classifier.support(decision, labels, backend), labels, model["pool_labels"], neighbors)
        columns = {"confidence": sure * likeness * space.present.any(1)}
        columns |= {name: _carry(column, reference, key, embedding, backend) for name, column in carried.items()}
        graph = build_graph(embedding, record["params"]["n_neighbors"], backend) if len(cells) >= MIN_CELLS else None
    used = {
        name: {"kind": m.assay.kind, "matrix": m.assay.source, "n_features_missing": (~m.available).sum()}
        for name, m in matches.items()
    }
    result = as_labels(model["numbers"][labels], record["n_clusters"]).remove_unused_categories()
    header = {"format_version": FORMAT_VERSION, "method": "ingest", "params": {"key": key, "batch_key": batch_key}}
    slots = Slots(cells, result, columns, host(embedding), graph, record=to_plain({**header, "modalities": used}))
    query = query.copy() if copy else query
    write(query, key_added, slots)
    for name in model["order"]:
        if name not in matches:
            _log.warning(f"the query has nothing that matches modality {name!r}: mapped without it")
    _log.info(f"mapped {len(cells)} cells to {key!r} and added {key_added!r} (obs) and 'X_{key_added}' (obsm)")
    return query if copy else None


def _embed(record: Mapping[str, Any], space: Space, backend: Backend) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the embedding, and the coordinates that the stored classifier takes."""
    model = record["model"]
    if record["method"] == "plnmfg":
        parts = [from_plain(Programme, model["programmes"][name]) for name in model["order"]]
        return embed(space, parts, backend), space.joint
    embedding = from_plain(Embedder, model["embedder"])(space, from_plain(Settings, record["params"]), backend)
    return embedding, embedding


def _carry(column: pd.Series, reference: MuData | AnnData, key: str, embedding: torch.Tensor, backend: Backend) -> Any:
    clusters = pd.factorize(reference.obs[key])[0]
    usable = column.notna().to_numpy() & clustered(reference, key)
    if not usable.any():
        raise ValueError(f"`obs`: column {column.name!r} has no value for any clustered cell of the reference.")
    groups = [np.flatnonzero(usable & (clusters == cluster)) for cluster in np.unique(clusters[usable])]
    voters = np.concatenate([cells[backend.sample(len(cells), _VOTERS_PER_CLUSTER)] for cells in groups])
    points = backend.tensor(np.asarray(reference.obsm[f"X_{key}"])[voters])
    found, values = host(nearest(embedding, points, min(_VOTERS, len(voters)))[1]), column.iloc[voters]
    if pd.api.types.is_float_dtype(values):
        return values.to_numpy(dtype=float)[found].mean(1)
    values = pd.Categorical(values)
    return pd.Categorical.from_codes(stats.mode(values.codes[found], axis=1).mode, dtype=values.dtype)
