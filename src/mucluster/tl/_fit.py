"""The steps that both tools share: validate, read, compute, write, log."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from .. import _log
from .._checks import examples
from .._cluster._graph import build_graph
from .._cluster._hierarchy import Hierarchy, Placement
from .._cluster._settings import HierarchySettings
from .._cluster._tree import rank_by_size
from .._io._handler import Data, DataHandler
from .._io._read import read_views
from .._io._result import Options, Preset, Result, Usage, hash_names, hash_rows
from .._io._schema import write_result
from .._io._selection import Selection
from .._io._slots import check_free, check_writable, earlier_slots, free_levels, result_slots
from .._io._write import Slots, as_labels, spread_loadings, write
from .._math._backend import Backend, Seed, host
from .._math._modes import computing
from .._model._evidence import confidence, modality_shares
from .._model._model import Model
from .._plnmfg._embedder import PlnmfgEmbedder
from .._plnmfg._settings import PlnmfgSettings
from .._quiet import LIBRARY_LOCK
from .._screen._screening import Screening
from .._scunc._embedder import ScuncEmbedder
from .._scunc._settings import ScuncSettings
from .._space._views import Views

type MethodSettings = ScuncSettings | PlnmfgSettings

_CALLERS_FRAME = 4  # Above this module are the tool and its preset.


def cluster(
    data: Data,
    selection: Selection,
    method: MethodSettings,
    clustering: HierarchySettings,
    *,
    preset: Preset,
    device: str,
    rng: Seed,
    key: str,
    copy: bool,
    overwrite: bool,
    keep_empty: bool,
) -> Data | None:
    """Fit a model to the selected part of `data`, and store its result under `key`."""
    backend = Backend.create(device, rng)
    with LIBRARY_LOCK:
        handler = DataHandler(data)
        check_writable(handler, key, copy=copy)
        start = _log.info(f"running {'scunc' if isinstance(method, ScuncSettings) else 'plnmfg'} on {backend.device}")
        reading = read_views(handler, selection)
        levels = free_levels(handler, key)
        if not overwrite:
            check_free(result_slots(handler, key, [*levels, *_suffixes(reading.views)]), earlier_slots(handler, key))

    with computing(backend):
        screening = Screening.for_fit(
            reading.views, chosen=reading.chosen, optional=reading.optional, keep_empty=keep_empty
        )
        left_out = {**reading.left_out, **screening.left_out}
        with LIBRARY_LOCK:
            for name, reason in left_out.items():
                _log.warning(f"left out modality {name!r}: {reason}")
            log_set_aside(screening)
        views = screening.views
        model, placement = fit_model(views, method, clustering, backend)
        has_row = screening.rows >= 0
        rows = screening.rows[has_row]
        columns = [confidence(placement), *modality_shares(placement, backend).T]
        embedding = host(placement.embedding)
        leaves = placement.leaves
        points = placement.graph_points(backend)
        del placement  # The graph and the slots are the peak of memory, and need none of the cells' scores.
        graph = build_graph(points, clustering.n_neighbors, backend)
        del points

    options = Options(
        preset=preset,
        batch_key=selection.batch_key,
        neighbors_key=selection.neighbors_key,
        pseudo_labels=selection.pseudo_labels,
        fixed_weights=views.has_fixed_weights,
        seed=_storable_seed(rng),
        device=str(backend.device),
    )
    with LIBRARY_LOCK:
        result = Result(
            model=model,
            options=options,
            usage={name: Usage.of(modality) for name, modality in views.modalities.items()},
            left_out=left_out,
            set_aside=screening.set_aside,
            cell_hashes=hash_names(reading.views.cell_names[has_row]),
            embedding_hashes=hash_rows(embedding)[rows],
            leaves=leaves[rows],
        )
        loadings = {}
        if isinstance(model.embedder, PlnmfgEmbedder):
            loadings = spread_loadings(handler, views, model.space, model.embedder.factors.programmes)
            if not model.embedder.factors.converged:
                warnings.warn(_not_converged(model.embedder), ConvergenceWarning, stacklevel=_CALLERS_FRAME)
        cuts = model.hierarchy.cuts
        slots = Slots(
            positions=reading.positions,
            rows=screening.rows,
            labels=_labels(model.hierarchy, cuts.types, leaves, rows),
            levels={level: _labels(model.hierarchy, getattr(cuts, level), leaves, rows) for level in levels},
            columns=dict(zip(_suffixes(views), columns, strict=True)),
            embedding=embedding,
            graph=graph,
            loadings=loadings,
            record=write_result(result),
        )
        written = write(handler, key, slots, copy=copy)
        _log_usage(result)
        _log.info(
            "    finished",
            time=start,
            deep=f"found {result.n_clusters} clusters and added\n"
            f"    {key!r}, the types, with '{key}_coarse' and '{key}_fine' (obs)\n"
            f"    'X_{key}', the embedding (obsm), with its graph (obsp)\n"
            f"    {key!r}, the merge tree and the model (uns)",
        )
    return written


def fit_model(
    views: Views, method: MethodSettings, clustering: HierarchySettings, backend: Backend
) -> tuple[Model, Placement]:
    """Fit a model with a new embedder of the given method, and show its progress."""
    if isinstance(method, ScuncSettings):
        with _log.progress("scUNC", "epochs") as tick:
            return Model.fit(views, ScuncEmbedder(method, tick), clustering, backend)
    with _log.progress("PLNMFG", "iterations") as tick:
        return Model.fit(views, PlnmfgEmbedder(method, tick), clustering, backend)


def log_set_aside(screening: Screening) -> None:
    """Say how many cells were set aside, and why."""
    for reason, n_cells in screening.set_aside.items():
        _log.warning(f"set aside {n_cells} of {len(screening.rows)} barcodes: {reason}")


def _labels(hierarchy: Hierarchy, n_clusters: int, leaves: np.ndarray, rows: np.ndarray) -> pd.Categorical:
    """Cut the tree, and number the clusters by size. Each of the `rows` counts, so copies of a cell do too."""
    clusters = hierarchy.tree.cut(n_clusters)[leaves]
    return as_labels(rank_by_size(clusters[rows], n_clusters)[clusters])


def _suffixes(views: Views) -> list[str]:
    return ["confidence", *(f"weight_{name}" for name in views.modalities)]


def _storable_seed(rng: Seed) -> int | None:
    if isinstance(rng, int | np.integer) and rng <= np.iinfo(np.int64).max:
        return int(rng)
    return None


def _not_converged(embedder: PlnmfgEmbedder) -> str:
    *_, before, after = embedder.factors.objective
    advice = "Its objective was rising." if after > before else "Raise `max_iter` or `tol`."
    return f"PLNMFG did not converge in {embedder.settings.max_iter} iterations. {advice}"


def _log_usage(result: Result) -> None:
    space = result.model.space
    for fitted, weighting in zip(space.modalities, space.weightings, strict=True):
        usage = result.usage[fitted.name]
        _log.info(
            f"    {fitted.name!r}: {usage.kind} from {usage.place} ({usage.values}), transform "
            f"{fitted.reducer.normaliser.transform}, {len(fitted.chosen_features)} features, {usage.n_cells} cells, "
            f"weight {weighting.weight:.2f}"
        )
        for reason, names in usage.features_left_out.items():
            _log.info(f"        left out {len(names)} features ({reason}): {examples(names)}")
