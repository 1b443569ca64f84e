"""The steps that both tools share: validate, read, build the joint space, fit, store and log."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from .. import _log
from .._cluster._graph import Graph, build_graph, micro_clusters
from .._cluster._tree import check_n_clusters, split_until
from .._io._plain import to_plain
from .._io._read import Request, read_request
from .._io._sources import Data
from .._io._stored import FORMAT_VERSION
from .._io._write import Slots, check_writable, write
from .._math._backend import Backend, computing, host
from .._prep._assay import examples
from .._prep._space import Space, build_space
from ._result import Fitted, describe, make_slots

_SELECTION = ("modalities", "layer", "use_rep", "mask_var", "mask_obs", "batch_key", "weights", "pseudo_labels")

Method = Callable[[Any, Space, Request, int | None, Backend], Fitted]


def run(name: str, data: Data, arguments: Mapping[str, Any], settings: Any, method: Method) -> Data | None:
    """Fit `method` and store its result. `arguments` are those of the tool."""
    key, copy, seed = (
        name if arguments["key_added"] is None else arguments["key_added"],
        arguments["copy"],
        arguments["rng"],
    )
    backend = Backend.create(arguments["device"], seed)
    check_writable(data, key, copy=copy)
    start = _log.info(f"running {name} on {backend.device}")
    slots = compute(data, arguments, settings, method, backend)
    params = {
        **asdict(settings),
        **{argument: arguments.get(argument) for argument in ("preset", "n_clusters", "batch_key", "pseudo_labels")},
        "fixed_weights": arguments["weights"] is not None,
        "rng": seed if isinstance(seed, int | np.integer) and seed < 2**63 else None,
        "device": str(backend.device),
    }
    slots.record = to_plain({"format_version": FORMAT_VERSION, "method": name, "params": params, **slots.record})
    data = data.copy() if copy else data
    write(data, key, slots)
    _log.info(
        "    finished",
        time=start,
        deep=f"found {len(slots.labels.categories)} clusters and added\n    {key!r}, the labels (obs)\n"
        f"    'X_{key}', the embedding (obsm), with its graph (obsp)\n    {key!r}, the merge tree and the model (uns)",
    )
    return data if copy else None


def compute(data: Data, arguments: Mapping[str, Any], settings: Any, method: Method, backend: Backend) -> Slots:
    """Fit `method` without changing `data`."""
    request = read_request(data, **{argument: arguments.get(argument) for argument in _SELECTION})
    if (n_clusters := arguments["n_clusters"]) is not None:
        n_clusters = check_n_clusters(n_clusters, min(len(request.cells), settings.max_cells))
    with computing():
        space = build_space(
            request.assays, request.cell_names, request.batches, request.weights, settings.max_cells, backend
        )
        _log_inputs(request, space)
        if n_clusters is not None:  # Empty cells do not count.
            check_n_clusters(n_clusters, len(space.core))
        fitted = method(settings, space, request, n_clusters, backend)
        return make_slots(data, request, space, fitted, settings.n_neighbors, backend)


def find_leaves(
    points: torch.Tensor, n_clusters: int | None, settings: Any, backend: Backend
) -> tuple[Graph, np.ndarray]:
    """Return the graph of the core cells and its micro-clusters, of which there are at least `n_clusters`."""
    graph = build_graph(points, settings.n_neighbors, backend, connect=False)
    leaves = micro_clusters(graph, settings.resolution, settings.flavor, backend)
    return graph, split_until(host(points), leaves, n_clusters or 1)


def _log_inputs(request: Request, space: Space) -> None:
    for name, reason in request.left_out.items():
        _log.warning(f"left out modality {name!r}: {reason}")
    for name, used in describe(request, space).items():
        _log.info(
            f"    {name!r}: {used['kind']} from {used['matrix']} ({used['values']}), transform "
            f"{used['transform']}, {used['n_features']} features, {used['n_cells']} cells, weight {used['weight']:.2f}"
        )
        for reason, names in used["features_left_out"].items():
            _log.info(f"        left out {len(names)} features ({reason}): {examples(names)}")
