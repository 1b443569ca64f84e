from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._checks import check_modality_names, examples
from .._io._handler import DataHandler
from .._io._match import read_query
from .._io._selection import Names
from .._io._stored import StoredResult, read_as_fitted
from .._math._backend import Backend
from .._math._modes import computing
from .._math._sample import sample_with_rare
from .._model._readout import Readout
from .._quiet import LIBRARY_LOCK
from .._screen._screening import Screening
from .._scunc._translator import Translator
from .._space._cells import JointCells
from .._space._fitted import FittedModality
from .._space._views import MIN_CELLS

_LARGEST_TABLE = 2**31  # Values, which take 8 GiB.


def predict(
    data: MuData | AnnData,
    modality: str,
    features: str | Sequence[str] | None = None,
    *,
    reference: MuData | AnnData | None = None,
    key: str | None = None,
    layer: Names | None = None,
    batch_key: str | None = None,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Return a modality's expected normalised values, also for the cells that lack it.

    scUNC's network is trained, on the fitted cells that have the modality, to give it from the components of the
    others. A cell that has the modality gets its values with less noise. No object is changed.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on, or new cells if `reference` is given.
    modality
        The one to predict.
    features
        The features to return, by default those that the fit used. Any gene can be named.
    reference
        The fitted object. It must still have its matrices.
    key
        The result to use. It can be left out if the fitted object holds one.
    layer
        With `reference`, as in :func:`ingest`.
    batch_key
        With `reference`, as in :func:`ingest`.
    device
        As in :func:`scunc`.
    rng
        As in :func:`scunc`.

    Returns
    -------
    Cells x features, in the :doc:`units that the fit normalises to </inputs>` and without batch effects. A cell that
    would get no label is NaN.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, missing={"adt": 0.5})
    >>> mc.tl.scunc(mdata)
    >>> mc.tl.predict(mdata, "adt").shape
    (600, 30)
    """
    if reference is None and (layer is not None or batch_key is not None):
        raise ValueError("`layer` and `batch_key` describe new cells, so they need a `reference`.")
    backend = Backend.create(device, rng)
    with LIBRARY_LOCK:
        stored = StoredResult.find(data if reference is None else reference, key)
        model = stored.result.model
        check_modality_names("modality", [modality], model.space.names)
        target = model.space.names.index(modality)
        columns = _find_features(model.space.modalities[target], features, data.n_obs)
        reading = read_as_fitted(stored, DataHandler(stored.data))
        covered = np.flatnonzero(stored.covered()[reading.positions])
        query = None if reference is None else read_query(DataHandler(data), stored.result, layer, batch_key)

    with computing(backend):
        cells = model.space.transform(reading.views.subset(covered), backend)
        teaching = _teaching_cells(cells, target, model.settings.max_cells, backend)
        translator = Translator(teaching, target, backend)
        readout = Readout.fit(teaching, target, columns.to_numpy(), translator.lessons())
        rows = np.full(data.n_obs, -1)
        if query is None:
            rows[reading.positions[covered]] = np.arange(len(cells))
        else:
            screening = Screening.for_query(query.views, model.space.modalities, keep_empty=False)
            cells = model.space.transform(screening.views, backend)
            rows[query.positions] = screening.rows
        values = np.concatenate([readout(layer) for layer in translator.last_layers(cells)])[rows]

    values[(rows < 0) | ~cells.measured[rows].any(1)] = np.nan
    return pd.DataFrame(values, data.obs_names.copy(), columns.index, copy=False)


def _find_features(fitted: FittedModality, features: str | Sequence[str] | None, n_cells: int) -> pd.Series:
    """Return, by name, the positions of the wanted features among those that can be normalised."""
    wide = fitted.with_all_genes()
    positions = pd.Series(np.arange(len(wide.chosen_features)), wide.chosen_features)
    if features is None:
        wanted = positions[np.isin(wide.reducer.normaliser.features, fitted.reducer.normaliser.features)]
    else:
        names = [features] if isinstance(features, str) else list(features)
        unknown = [name for name in names if name not in positions.index]
        if unknown:
            raise KeyError(f"`features`: the fit of {fitted.name!r} has no {examples(unknown)}.")
        wanted = positions.loc[names]
    if wanted.empty:
        raise ValueError("`features` is empty.")
    if n_cells * len(wanted) > _LARGEST_TABLE:
        raise ValueError(f"{n_cells} cells x {len(wanted)} features would take over 8 GiB. Name fewer in `features`.")
    return wanted


def _teaching_cells(cells: JointCells, target: int, most: int, backend: Backend) -> JointCells:
    """Draw from the cells that have the `target`, the rare ones included."""
    has = np.flatnonzero(cells.measured[:, target])
    if len(has) < MIN_CELLS:
        raise ValueError(
            f"The fitted object has {cells.modalities[target].name!r} in {len(has)} cells, "
            f"and learning to predict it needs at least {MIN_CELLS}."
        )
    return cells.subset(has[sample_with_rare(cells.joint[backend.index(has)], most, backend)], backend)
