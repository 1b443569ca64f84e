"""Turn a fitted method into the slots of a result."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from .._cluster._classify import Classifier
from .._cluster._evidence import confidence, modality_shares
from .._cluster._graph import build_graph
from .._cluster._merge import Merger, leaf_means, nearest_leaves
from .._cluster._tree import Tree, rank_by_size
from .._io._choose import find_features
from .._io._plain import to_plain
from .._io._read import Request
from .._io._sources import Data, tables
from .._io._stored import hash_names
from .._io._write import Slots, as_labels
from .._math._backend import Backend, host
from .._prep._space import Space

_POOL = 3000
_POOL_PER_CLUSTER = 20


@dataclass(frozen=True)
class Fitted:
    """What a method returns."""

    embedding: torch.Tensor
    decision: torch.Tensor
    """All cells in the space that the classifier works in."""
    merger: Merger
    classifier: Classifier
    history: dict[str, list[float]]
    model: dict[str, Any]
    loadings: list[np.ndarray] = field(default_factory=list)


def make_slots(data: Data, request: Request, space: Space, fitted: Fitted, n_neighbors: int, backend: Backend) -> Slots:
    """Label and describe every cell, and gather the model."""
    n_clusters = len(fitted.merger.clusters)
    tree = _grow_tree(space, fitted, backend)
    labels = tree.owners(n_clusters)[tree.leaves]
    graph = build_graph(fitted.embedding, n_neighbors, backend)
    support = fitted.classifier.support(fitted.decision, labels, backend)
    shares = modality_shares(space, labels, backend, fixed=request.weights is not None)
    columns = {"confidence": confidence(support, labels, labels, graph.positions[:, 1:]) * space.present.any(1)}
    columns |= {f"weight_{assay.name}": share for assay, share in zip(request.assays, shares.T, strict=True)}
    numbers = rank_by_size(labels)
    record = {
        "n_clusters": n_clusters,
        "modalities": describe(request, space),
        "left_out": request.left_out,
        "history": fitted.history,
        "tree": {**to_plain(tree), "cells": hash_names(request.cell_names)},
        "model": {
            **fitted.model,
            "classifier": fitted.classifier,
            "numbers": numbers,
            "order": [assay.name for assay in request.assays],
            **_stored_space(space, labels, backend),
        },
    }
    loadings = _spread_loadings(data, request, space, fitted.loadings)
    result = as_labels(numbers[labels], n_clusters)
    return Slots(request.cells, result, columns, host(fitted.embedding), graph, loadings, record)


def _grow_tree(space: Space, fitted: Fitted, backend: Backend) -> Tree:
    """Give the cells outside the core their leaves, and merge on down to one cluster."""
    merger, points = fitted.merger, host(fitted.decision)
    labels = fitted.classifier.predict(fitted.decision, backend)
    means = leaf_means(points[space.core], merger.leaves)
    leaves = nearest_leaves(points, labels, means, np.searchsorted(merger.clusters, merger.owners))
    leaves[space.core] = merger.leaves
    merger.merge(-np.inf, 1)
    history = np.array(merger.history).reshape(-1, 3)
    return Tree(leaves.astype(np.int32), history[:, :2].astype(np.int32), history[:, 2])


def describe(request: Request, space: Space) -> dict[str, dict[str, Any]]:
    """Say what each modality used."""
    return {
        modality.assay.name: {
            "kind": modality.assay.kind,
            "matrix": modality.assay.source,
            "values": modality.assay.encoding.form if modality.assay.kind != "generic" else "generic",
            "transform": modality.reducer.normaliser.transform,
            "n_cells": len(modality.assay.cells),
            "n_features": len(modality.reducer.normaliser.features),
            "weight": modality.weighting.weight,
            "features_left_out": choice.dropped,
        }
        for modality, choice in zip(space.modalities, request.choices, strict=True)
    }


def _stored_space(space: Space, labels: np.ndarray, backend: Backend) -> dict[str, Any]:
    """Gather each modality's maps, and a pool of cells from every cluster for new cells to be compared with."""
    groups = [space.core[labels[space.core] == label] for label in range(labels.max() + 1)]
    picks = [cells[backend.sample(len(cells), _POOL_PER_CLUSTER)] for cells in groups]
    pool = np.union1d(space.core[backend.sample(len(space.core), _POOL)], np.concatenate(picks))
    modalities = {
        modality.assay.name: {
            "feature_names": modality.assay.feature_names,
            "mask": modality.assay.mask,
            "reducer": modality.reducer,
            "weighting": modality.weighting,
            "pool": host(modality.scores[backend.index(pool)]),
        }
        for modality in space.modalities
    }
    return {"modalities": modalities, "pool_labels": labels[pool]}


def _spread_loadings(
    data: Data, request: Request, space: Space, loadings: list[np.ndarray]
) -> dict[str | None, np.ndarray]:
    """Spread each modality's loadings over its var, with zeros for the features that were not used."""
    by_owner: dict[str | None, np.ndarray] = {}
    for choice, modality, values in zip(request.choices, space.modalities, loadings, strict=False):
        if choice.assay.source.startswith("obsm"):
            continue
        adata, used = choice.source.adata, modality.reducer.normaliser.features
        rows = choice.columns[used]
        if choice.assay.source == "raw":
            rows = find_features(adata.var_names, choice.assay.feature_names)[used]
        owner = choice.assay.name if tables(data) else None
        table = by_owner.setdefault(owner, np.zeros((adata.n_vars, values.shape[1]), np.float32))
        table[rows[rows >= 0]] = values[rows >= 0]
    return by_owner
