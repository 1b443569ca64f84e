"""The steps that both tools share: validate, read, build the joint space, fit, describe, store and log."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from .. import _log
from .._cluster._classify import Classifier
from .._cluster._evidence import confidence, modality_shares
from .._cluster._graph import Graph, build_graph, micro_clusters
from .._cluster._merge import Merger, leaf_means, nearest_leaves
from .._cluster._tree import Tree, check_n_clusters, rank_by_size, split_until
from .._io._plain import to_plain
from .._io._read import Request, read_request
from .._io._sources import Data, tables
from .._io._stored import FORMAT_VERSION, hash_names
from .._io._write import Slots, as_labels, check_writable, write
from .._math._backend import Backend, computing, host
from .._prep._assay import examples
from .._prep._space import Space, build_space

_SELECTION = ("modalities", "layer", "use_rep", "mask_var", "mask_obs", "batch_key", "weights")
_POOL = 3000


@dataclass(frozen=True)
class Fitted:
    """What a method returns."""

    embedding: torch.Tensor
    decision: torch.Tensor
    """All cells in the space that the clusters were found in."""
    merger: Merger
    classifier: Classifier
    history: dict[str, list[float]]
    model: dict[str, Any]
    loadings: list[np.ndarray] = field(default_factory=list)


Method = Callable[[Space, Request, int | None, Backend], Fitted]


def run(name: str, data: Data, arguments: Mapping[str, Any], settings: Any, method: Method) -> Data | None:
    """Fit `method` and store its result. `arguments` are those of the tool."""
    key, copy, n_clusters = arguments["key_added"], arguments["copy"], arguments["n_clusters"]
    key = name if key is None else key
    backend = Backend.create(arguments["device"], arguments["rng"])
    start = _log.info(f"running {name} on {backend.device}")
    request = read_request(data, **{argument: arguments[argument] for argument in _SELECTION})
    check_writable(data, key, copy=copy)
    if n_clusters is not None:
        n_clusters = check_n_clusters(n_clusters, min(len(request.cells), settings.max_cells))
    with computing():
        space = build_space(
            request.assays, request.cell_names, request.batches, request.weights, settings.max_cells, backend
        )
        _log_inputs(request, space)
        if n_clusters is not None:
            check_n_clusters(n_clusters, len(space.core))
        fitted = method(space, request, n_clusters, backend)
        slots = _slots(request, space, fitted, settings, backend)
    stored = {
        argument: arguments[argument] for argument in ("preset", "batch_key", "pseudo_labels") if argument in arguments
    }
    seed = arguments["rng"] if isinstance(arguments["rng"], int | np.integer) and arguments["rng"] < 2**63 else None
    params = {**asdict(settings), **stored, "n_clusters": n_clusters, "rng": seed, "device": str(backend.device)}
    header = {"format_version": FORMAT_VERSION, "method": name, "params": params, "settings": settings}
    slots.record = to_plain({**header, **(slots.record or {})})
    slots.loadings = _loadings(data, request, space, fitted.loadings)
    data = data.copy() if copy else data
    write(data, key, slots)
    _log.info(
        "    finished",
        time=start,
        deep=f"found {len(slots.labels.categories)} clusters and added\n    {key!r}, the labels (obs)\n"
        f"    'X_{key}', the embedding (obsm), with its graph (obsp)\n    {key!r}, the merge tree and the model (uns)",
    )
    return data if copy else None


def find_leaves(
    points: torch.Tensor, n_clusters: int | None, settings: Any, backend: Backend
) -> tuple[Graph, np.ndarray]:
    """Return the graph of the core cells and its micro-clusters, of which there are at least `n_clusters`."""
    graph = build_graph(points, settings.n_neighbors, backend)
    leaves = micro_clusters(graph, settings.resolution, settings.flavor, backend)
    return graph, split_until(host(points), leaves, n_clusters or 1)


def _slots(request: Request, space: Space, fitted: Fitted, settings: Any, backend: Backend) -> Slots:
    """Place the cells outside the core, finish the tree, and describe every cell."""
    merger, points = fitted.merger, host(fitted.decision)
    n_clusters, owners = len(merger.clusters), np.searchsorted(merger.clusters, merger.owners)
    labels = fitted.classifier.predict(fitted.decision, backend)
    means = leaf_means(points[space.core], merger.leaves)
    leaves = nearest_leaves(points, labels, means, owners)
    leaves[space.core] = merger.leaves
    labels = owners[leaves]
    merger.merge(-np.inf, 1)
    history = np.array(merger.history).reshape(-1, 3)
    tree = Tree(leaves.astype(np.int32), history[:, :2].astype(np.int32), history[:, 2])

    graph = build_graph(fitted.embedding, settings.n_neighbors, backend)
    support = fitted.classifier.support(fitted.decision, labels, backend)
    shares = modality_shares(space, labels, backend, fixed=request.weights is not None)
    columns = {"confidence": confidence(support, labels, graph) * space.present.any(1)}
    columns |= {f"weight_{assay.name}": share for assay, share in zip(request.assays, shares.T, strict=True)}
    numbers = rank_by_size(labels)
    pool = space.core[backend.sample(len(space.core), _POOL)]
    record = {
        "n_clusters": n_clusters,
        "modalities": {assay.name: _describe(request, space, m) for m, assay in enumerate(request.assays)},
        "left_out": request.left_out,
        "history": fitted.history,
        "tree": {**to_plain(tree), "cells": hash_names(request.cell_names)},
        "model": {
            **fitted.model,
            "classifier": fitted.classifier,
            "numbers": numbers,
            "order": [assay.name for assay in request.assays],
            "modalities": {
                modality.assay.name: {
                    "feature_names": modality.assay.feature_names,
                    "columns": choice.columns,
                    "reducer": modality.reducer,
                    "weighting": modality.weighting,
                    "pool": host(modality.scores[backend.index(pool)]),
                }
                for modality, choice in zip(space.modalities, request.choices, strict=True)
            },
        },
    }
    graphs = {"connectivities": graph.connectivities, "distances": graph.distance_matrix()}
    result = as_labels(numbers[labels], n_clusters)
    return Slots(request.cells, result, columns, host(fitted.embedding), graphs, graph.n_neighbors, record=record)


def _describe(request: Request, space: Space, m: int) -> dict[str, Any]:
    modality = space.modalities[m]
    return {
        "kind": modality.assay.kind,
        "matrix": modality.assay.source,
        "values": modality.assay.encoding.form if modality.assay.kind != "generic" else "generic",
        "transform": modality.reducer.normaliser.transform,
        "n_cells": len(modality.assay.cells),
        "n_features": len(modality.reducer.normaliser.features),
        "weight": modality.weighting.weight,
        "features_left_out": request.choices[m].dropped,
    }


def _log_inputs(request: Request, space: Space) -> None:
    for name, reason in request.left_out.items():
        _log.warning(f"left out modality {name!r}: {reason}")
    for m, assay in enumerate(request.assays):
        used = _describe(request, space, m)
        _log.info(
            f"    {assay.name!r}: {used['kind']} from {used['matrix']} ({used['values']}), transform "
            f"{used['transform']}, {used['n_features']} features, {used['n_cells']} cells, weight {used['weight']:.2f}"
        )
        for reason, names in used["features_left_out"].items():
            _log.info(f"        left out {len(names)} features ({reason}): {examples(names)}")


def _loadings(data: Data, request: Request, space: Space, loadings: list[np.ndarray]) -> dict[str | None, np.ndarray]:
    """Spread each modality's loadings over its var, with zeros for the features that were not used."""
    by_owner: dict[str | None, np.ndarray] = {}
    for choice, modality, values in zip(request.choices, space.modalities, loadings, strict=False):
        if choice.assay.source.startswith("obsm"):
            continue
        adata, used = choice.source.adata, modality.reducer.normaliser.features
        rows = choice.columns[used]
        if choice.assay.source == "raw":
            position = dict(zip(adata.var_names, range(adata.n_vars), strict=True))
            rows = np.array([position.get(name, -1) for name in choice.assay.feature_names[used]])
        owner = choice.assay.name if tables(data) else None
        table = by_owner.setdefault(owner, np.zeros((adata.n_vars, values.shape[1]), np.float32))
        table[rows[rows >= 0]] = values[rows >= 0]
    return by_owner
