from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .. import _log
from .._describe._expression import Expression
from .._io._handler import DataHandler
from .._io._raw import var_positions
from .._io._read import read_views
from .._io._schema import is_note, write_note
from .._io._selection import Modalities, Names, Selection
from .._io._slots import Slot, check_free, check_writable, layer_slots
from .._math._linear import Block, dense, indicator
from .._screen._screening import as_measured
from .._space._views import Modality


def normalize(
    data: MuData | AnnData,
    *,
    modalities: Modalities | None = None,
    layer: Names | None = None,
    batch_key: str | None = None,
    layer_added: str = "normalized",
    copy: bool = False,
    overwrite: bool = False,
) -> MuData | AnnData | None:
    """Write each modality's normalised values to a layer, and leave `X` as it is. No fit is needed.

    Genes get scanpy's `normalize_total` and `log1p`, and so do peaks, as open or closed. Antibodies get the CLR within
    each cell. Values that cannot be traced back to counts are copied. What a cell was not measured with is zero.

    Parameters
    ----------
    data
        The cells, raw or normalised.
    modalities
        As in :func:`mucluster.tl.scunc`.
    layer
        As in :func:`mucluster.tl.scunc`.
    batch_key
        An `obs` column of samples that may have different features. Nothing is corrected.
    layer_added
        The name of the new layer.
    copy
        Whether to return a changed copy, and leave `data` as it is.
    overwrite
        Whether to replace slots that mucluster did not write. An earlier result of the same name is always replaced.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. Each modality gets `layers[layer_added]`, and a note of the same name
    in `uns`. A table of proteins in `obsm[name]` gets `obsm[f"{name}_{layer_added}"]`.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4)
    >>> mc.pp.normalize(mdata)
    >>> "normalized" in mdata["adt"].layers
    True
    """
    handler = DataHandler(data)
    check_writable(handler, layer_added, copy=copy, argument="layer_added")
    selection = Selection(modalities=modalities, layer=layer, batch_key=batch_key, with_controls=True)
    views = as_measured(read_views(handler, selection, for_fit=False).views)

    layers: dict[str, Block] = {}
    tables = {}
    for name, modality in views.modalities.items():
        adata = handler.adata(name)
        slot, _, place = modality.place.partition("/")
        wanted = layer_slots(handler, name, layer_added)
        if slot == "obsm":
            wanted[0] = replace(wanted[0], attribute="obsm", name=f"{place}_{layer_added}")
        _check_free(wanted, modality, layer_added, overwrite=overwrite)
        values = _in_all_rows(modality, adata)
        if slot == "obsm":
            tables[name, wanted[0].name] = pd.DataFrame(dense(values), adata.obs_names, modality.feature_names)
            continue
        values = _in_all_columns(values, var_positions(adata, modality.place, modality.columns), adata)
        owner = handler.owner(name)
        layers[owner] = sparse.csr_matrix(values) + sparse.csr_matrix(layers[owner]) if owner in layers else values

    target = DataHandler(data.copy()) if copy else handler
    for name, values in layers.items():
        target.adata(name).layers[layer_added] = values
    for (name, place), table in tables.items():
        target.adata(name).obsm[place] = table
    for name in views.modalities:
        target.adata(name).uns[layer_added] = write_note("normalize", layer_added)
    _log.info(f"normalised {', '.join(map(repr, views.modalities))} and added {layer_added!r} (layers)")
    return target.data if copy else None


def _check_free(wanted: list[Slot], modality: Modality, layer_added: str, *, overwrite: bool) -> None:
    note = wanted[0].owner.uns.get(layer_added)
    is_own = is_note(note) and note["method"] == "normalize"
    if modality.place == f"layers/{layer_added}" and not is_own:
        raise ValueError(f"Layer {layer_added!r} holds the observed values of {modality.name!r}. Choose another name.")
    if not overwrite and not is_own:
        check_free(wanted, [], argument="layer_added")


def _in_all_rows(modality: Modality, adata: AnnData) -> Block:
    """Return the normalised values, with zeros for the cells that have none."""
    n_cells, n_features = modality.matrix.shape
    values = Expression.of(modality, n_cells).read(np.arange(n_features))
    if n_cells == adata.n_obs:
        return values
    return indicator(modality.matrix.rows, adata.n_obs).T.tocsr() @ values


def _in_all_columns(values: Block, positions: np.ndarray, adata: AnnData) -> Block:
    """Move the columns to their `positions` in var. Those that only `.raw` has are dropped."""
    if np.array_equal(positions, np.arange(adata.n_vars)):
        return values
    return values[:, positions >= 0] @ indicator(positions[positions >= 0], adata.n_vars)
