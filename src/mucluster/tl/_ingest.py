from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._cluster._graph import build_graph
from .._io._current import Reference
from .._io._handler import DataHandler
from .._io._match import read_query
from .._io._schema import write_mapping
from .._io._selection import Names
from .._io._slots import check_free, check_writable, earlier_slots, free_levels, result_slots
from .._io._stored import StoredResult
from .._io._write import Slots, write
from .._math._backend import Backend, host
from .._math._modes import computing
from .._model._evidence import confidence, likeness
from .._quiet import LIBRARY_LOCK
from .._screen._screening import Screening
from .._space._views import MIN_CELLS
from ._fit import log_set_aside


def ingest(
    query: MuData | AnnData,
    reference: MuData | AnnData,
    *,
    key: str | None = None,
    obs: str | Sequence[str] = (),
    min_confidence: float = 0.0,
    layer: Names | None = None,
    keep_empty: bool = False,
    batch_key: str | None = None,
    correct_batch: bool | None = None,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    key_added: str | None = None,
    copy: bool = False,
    overwrite: bool = False,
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
    min_confidence
        A cell gets no label, or no carried value, where its confidence is below this. 0.25 leaves out most cells of a
        type that the reference lacks. More also leaves out known types that differ by donor, and cells on a border,
        which keep their lineage.
    layer
        The query's matrix to read, as in :func:`scunc`.
    keep_empty
        As in :func:`scunc`.
    batch_key
        A column of the query whose batches are aligned to the reference one by one. None takes the reference's own
        column if the query has it, with only batches that the reference has too.
    correct_batch
        Whether to align the query to the reference. With None, a batch of the reference gets the correction that was
        fitted for it, and a new one is aligned if it holds varied cells and that brings them clearly closer. With
        False, a cell that has every modality gets the same result whatever cells come with it.
    device
        As in :func:`scunc`.
    rng
        As in :func:`scunc`.
    key_added
        The name of the result, by default `key`.
    copy
        Whether to return a changed copy of the query, and leave `query` as it is.
    overwrite
        Whether to replace slots that mucluster did not write. An earlier result of the same name is always replaced.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. With `key` for `key_added`, it sets in the query:

    `obs[key]`
        The reference's labels as they are now, renamed or merged; also in each modality's `obs`. A cell of a cluster
        that was dropped from the reference gets none, with a confidence of 0.
    `obs[f"{key}_coarse"]`, `obs[f"{key}_fine"]`
        The reference's other levels, in the same way.
    `obs[f"{key}_confidence"]`
        From 0 to 1; low between clusters, and for cells unlike any in the reference.
    `obs[f"{key}_{column}"]`
        Each column that was carried over.
    `obs[f"{key}_{column}_confidence"]`
        How far the cell's neighbours agree on that column; also low for cells unlike any in the reference.
    `obsm[f"X_{key}_umap"]`
        The cells on the reference's UMAP, if it has one from :func:`mucluster.pl.embedding` or in `X_umap`.
    `obsm[f"X_{key}"]`, `obsp[f"{key}_connectivities"]`, `obsp[f"{key}_distances"]`
        The cells in the reference's embedding, and their graph if there are 20 or more.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(1000, n_types=4)
    >>> reference = mc.tl.scunc(mdata[:600], copy=True)
    >>> query = mc.tl.ingest(mdata[600:], reference, obs="cell_type", copy=True)
    >>> mc.metrics.accuracy(query.obs["cell_type"], query.obs["scunc_cell_type"])
    1.0
    """
    if not isinstance(min_confidence, int | float | np.number) or not 0 <= min_confidence <= 1:
        raise ValueError(f"`min_confidence` must be from 0 to 1, not {min_confidence!r}.")
    backend = Backend.create(device, rng)
    with LIBRARY_LOCK:
        stored = StoredResult.find(reference, key)
        key_added = stored.key if key_added is None else key_added
        handler = DataHandler(query)
        check_writable(handler, key_added, copy=copy)
        if "tree" in query.uns.get(key_added, {}):
            raise ValueError(f"The query has its own fit named {key_added!r}, which would be lost. Set `key_added`.")
        names = [obs] if isinstance(obs, str) else obs
        confidences = ["confidence", *(f"{name}_confidence" for name in names)]
        taken = [name for name in names if name in confidences]
        if taken:
            raise ValueError(f"`obs`: {taken[0]!r} would replace the mapping's own {key_added}_{taken[0]}. Rename it.")
        current = Reference(stored, backend)
        levels = [level for level in free_levels(handler, key_added) if current.has(level) and level not in names]
        if not overwrite:
            wanted = result_slots(handler, key_added, [*levels, *confidences, *names])
            check_free(wanted, earlier_slots(handler, key_added))
        carried = {name: DataHandler(reference).obs_column(name, "obs") for name in names}
        reading = read_query(handler, stored.result, layer, batch_key)

    model = stored.result.model
    with computing(backend):
        screening = Screening.for_query(reading.views, model.space.modalities, keep_empty=keep_empty)
        views = screening.views
        placement = model.apply(views, backend, align=correct_batch)
        familiarity = likeness(placement, model.landmarks, backend, each_alone=correct_batch is False)
        graph = None
        if len(views) >= MIN_CELLS:
            graph = build_graph(placement.graph_points(backend), model.settings.n_neighbors, backend)
        with LIBRARY_LOCK:
            labels = current.labels(placement)
            certainty = confidence(placement) * familiarity * (labels.codes >= 0)
            labels = _without(labels, certainty < min_confidence)
            level_labels = {}
            for level in levels:
                is_doubtful = (familiarity if level == "coarse" else certainty) < min_confidence
                level_labels[level] = _without(current.labels(placement, level), is_doubtful)
            columns = {"confidence": certainty}
            for name, column in carried.items():
                values, agreement = current.carry(column, placement)
                columns[name] = _without(values, agreement * familiarity < min_confidence)
                columns[f"{name}_confidence"] = agreement * familiarity
            umap = current.umap(placement)

    with LIBRARY_LOCK:
        slots = Slots(
            positions=reading.positions,
            rows=screening.rows,
            labels=labels,
            levels=level_labels,
            columns=columns,
            embedding=host(placement.embedding),
            umap=umap,
            graph=graph,
            record=write_mapping(stored.key, batch_key, model.space, screening),
        )
        written = write(handler, key_added, slots, copy=copy)
        for name, reason in {**reading.left_out, **screening.left_out}.items():
            _log.warning(f"mapped without modality {name!r}: {reason}")
        log_set_aside(screening)
        _log.info(f"mapped {len(views)} cells to {stored.key!r} and added {key_added!r} (obs), 'X_{key_added}' (obsm)")
    return written


def _without(values: np.ndarray | pd.Categorical, is_doubtful: np.ndarray) -> np.ndarray | pd.Categorical:
    """Make some cells' values missing."""
    return pd.api.extensions.take(values, np.where(is_doubtful, -1, np.arange(len(values))), allow_fill=True)
