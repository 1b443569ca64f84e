from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._describe._depths import measure_cells
from .._describe._doublets import Doublets
from .._describe._expression import Expression
from .._describe._sums import Sums
from .._describe._verdicts import Judge, batch_mixing
from .._io._handler import DataHandler
from .._io._labelled import Labelled
from .._io._schema import write_note
from .._io._slots import check_free, check_writable, earlier_slots, label_slots
from .._io._write import write_column
from .._math._backend import Backend
from .._math._modes import computing
from .._quiet import LIBRARY_LOCK

_SUFFIX = "doublet_score"


def quality(
    data: MuData | AnnData,
    *,
    key: str | None = None,
    groupby: str | None = None,
    batch_key: str | None = None,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Check each cluster for doublets, damaged cells, stray antibody signal and batches.

    A cluster's confidence cannot show these: doublets are as distinct as any type.

    Parameters
    ----------
    data
        A clustered object, with its matrices.
    key
        The result to check, or any `obs` column of labels. It can be left out if the object holds one result.
    groupby
        An `obs` column of your own, such as one from :func:`annotate`, in place of the result's labels.
    batch_key
        An `obs` column of samples, by default the one that the fit was given. Only cells of one sample form doublets.
    device
        As in :func:`scunc`.
    rng
        The seed for the simulated doublets.
    overwrite
        Whether to replace a column of that name that mucluster did not write.

    Returns
    -------
    One row for each cluster. Measures are medians over its cells, and are left out where they do not apply.

    `n_cells`, `verdict`
        The verdict is `"ok"`, or what is wrong and why.
    `doublet_score`
        From 0 to 1. That of each cell is written to `obs[f"{key}_doublet_score"]`.
    `depth_{modality}`, `features_{modality}`, `mitochondrial_{modality}`
        Reads, detected features, and the share of the reads in genes named `MT-`.
    `background_{modality}`
        The reads of a cell's lowest antibodies, over those of its batch's median cell.
    `batch_mixing`
        1 if every batch gives the cluster the same share of its cells, and 0 if one batch gives them all.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4)
    >>> mc.tl.scunc(mdata)
    >>> list(mc.tl.quality(mdata)["verdict"])
    ['ok', 'ok', 'ok', 'ok']
    """
    backend = Backend.create(device, rng)
    with LIBRARY_LOCK:
        handler = DataHandler(data)
        cells = Labelled.read(handler, key, groupby, batch_key=batch_key)
        column = f"{cells.source}_{_SUFFIX}"
        check_writable(handler, column, copy=False, argument="key")
        if not overwrite:
            check_free(label_slots(handler, column), earlier_slots(handler, column), argument="key")

    views = cells.views
    first = next(iter(views.modalities))
    with computing(backend):
        measures = {name: measure_cells(modality, len(views)) for name, modality in views.modalities.items()}
        doublets = Doublets.find(views, measures.values(), backend)
        sums = {
            name: Sums.read(Expression.of(modality), cells.clusters, len(cells.names), views.batches)
            for name, modality in views.modalities.items()
            if name == first or "background" in measures[name]
        }

    with LIBRARY_LOCK:
        judge = Judge(cells.names, cells.clusters, views.batches, measures, sums)
        # Doublets have two cells' background, so that is no second fault.
        faults = [judge.poor() | judge.doublets(doublets), judge.one_batch(views.batch_names)]
        table = pd.DataFrame({"n_cells": np.bincount(cells.clusters)}, cells.names.rename("cluster"))
        table["verdict"] = ["; ".join(own[i] for own in faults if i in own) or "ok" for i in range(len(table))]
        table[_SUFFIX] = judge.medians(doublets.scores)
        for name, own in measures.items():
            for measure, values in own.items():
                is_relative = measure == "background"
                table[f"{measure}_{name}"] = judge.relative(name, measure) if is_relative else judge.medians(values)
        if len(views.batch_names) > 1:
            table["batch_mixing"] = batch_mixing(cells.clusters, views.batches)
        write_column(handler, column, cells.positions, doublets.scores, write_note("quality", cells.source))
        _log.info(
            f"found fault with {(table['verdict'] != 'ok').sum()} of {len(table)} clusters and added {column!r} (obs)"
        )
    return table
