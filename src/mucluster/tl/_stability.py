from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._checks import check_count
from .._io._handler import DataHandler
from .._io._read import read_views
from .._io._stored import StoredResult
from .._math._backend import Backend
from .._math._modes import computing
from .._plnmfg._embedder import PlnmfgEmbedder
from .._quiet import LIBRARY_LOCK
from .._screen._screening import Screening
from .._scunc._embedder import ScuncEmbedder
from ._fit import fit_model


def stability(
    data: MuData | AnnData,
    *,
    key: str | None = None,
    groupby: str | None = None,
    n_runs: int = 5,
    fraction: float = 0.8,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Measure how well each cluster repeats when the fit is run again, with other seeds, on subsamples.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on. It is not changed.
    key
        The result to repeat, with its own parameters. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    n_runs
        The number of new fits.
    fraction
        The share of the cells in each. With 1, only the seed changes.
    device
        As in :func:`scunc`.
    rng
        The seed for the subsamples and the fits.

    Returns
    -------
    One row for each cluster, with `n_cells` and the mean and the lowest, over the runs, of its Jaccard index with the
    best-matching new cluster: `jaccard` and `jaccard_min`. 1 means that it came back exactly. Around 0.5, it is
    often split or merged.
    """
    check_count("n_runs", n_runs)
    if not 0 < fraction <= 1:
        raise ValueError(f"`fraction` must be above 0 and at most 1, not {fraction!r}.")
    backend = Backend.create(device, rng)
    with LIBRARY_LOCK:
        stored = StoredResult.with_labels(data, key, groupby)
        labels = stored.column().astype("category").where(stored.covered())
        selection = replace(stored.result.selection(), mask_obs=labels.notna().to_numpy())
        reading = read_views(DataHandler(data), selection)

    model = stored.result.model
    assert isinstance(model.embedder, ScuncEmbedder | PlnmfgEmbedder)
    runs = []
    with computing(backend), _log.progress("stability", "fits") as tick:
        screening = Screening.for_fit(reading.views, chosen=reading.chosen, optional=(), keep_empty=True)
        views = screening.views
        positions = reading.positions[np.unique(screening.rows, return_index=True)[1]]
        for _ in range(n_runs):
            cells = backend.sample(len(views), round(fraction * len(views)))
            placement = fit_model(views.subset(cells), model.embedder.settings, model.settings, backend)[1]
            runs.append((positions[cells], placement.clusters))
            tick()

    with LIBRARY_LOCK:
        indices = pd.concat([_best_jaccard(labels.iloc[rows], new) for rows, new in runs], axis=1)
        sizes = labels.value_counts(sort=False)
        columns = {"n_cells": sizes, "jaccard": indices.mean(axis=1), "jaccard_min": indices.min(axis=1)}
        return pd.DataFrame(columns, index=sizes.index[sizes > 0]).rename_axis("cluster")


def _best_jaccard(labels: pd.Series, new_labels: np.ndarray) -> pd.Series:
    """Return each cluster's Jaccard index with the new cluster that matches it best."""
    shared = pd.crosstab(labels.to_numpy(), new_labels)
    union = shared.sum(axis=1).to_numpy()[:, None] + shared.sum().to_numpy() - shared
    return (shared / union).max(axis=1)
