from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .. import _log
from .._checks import check_modality_names, examples
from .._io._handler import DataHandler
from .._io._raw import raw_to_var, var_positions
from .._io._schema import is_note, write_note
from .._io._slots import check_free, check_writable, layer_slots
from .._io._stored import StoredResult, read_as_fitted
from .._math._linear import BLOCK_ENTRIES, Block, dense, indicator, with_columns
from .._plnmfg._embedder import Programmes
from .._space._fitted import FittedModality
from .._space._joint import JointSpace
from .._space._matrix import Matrix
from .._space._views import Modality

_NARROWEST = 200  # However few features are asked for, a cell's whole row is read.


def impute(
    data: MuData | AnnData,
    features: str | Sequence[str] | Mapping[str, Sequence[str]],
    *,
    key: str | None = None,
    threshold: bool = False,
    layer_added: str | None = None,
    copy: bool = False,
    overwrite: bool = False,
) -> MuData | AnnData | None:
    """Fill in the zeros of chosen features from a PLNMFG fit. No observed value is changed.

    Parameters
    ----------
    data
        An object that :func:`plnmfg` was run on.
    features
        Feature names, or a mapping from modality to names. Those that the fit did not use are left as they are, and so
        are those that a cell was not measured with.
    key
        The result to use. It can be left out if the object holds one from PLNMFG.
    threshold
        False gives every zero the model's expected value. True gives the sparse S of the fit: only the part of that
        value which exceeds the imputation penalty, so most zeros stay zeros.
    layer_added
        The name of the new layer, by default `f"{key}_imputed"`.
    copy
        Whether to return a changed copy, and leave `data` as it is.
    overwrite
        Whether to replace slots that mucluster did not write. An earlier result of the same name is always replaced.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. Each modality concerned gets `layers[layer_added]`: the matrix that
    the fit read, in its own units, with the imputed values added. Its `uns[layer_added]` notes the result used.
    """
    handler = DataHandler(data)
    stored = StoredResult.find(data, key, "plnmfg")
    layer_added = f"{stored.key}_imputed" if layer_added is None else layer_added
    check_writable(handler, layer_added, copy=copy, argument="layer_added")
    space = stored.result.model.space
    wanted = _find_wanted(features, space)
    check_modality_names("features", wanted, handler.names)
    views = read_as_fitted(stored, handler, wanted).views

    layers: dict[str, Block] = {}
    for fitted, programmes in zip(space.modalities, stored.factors.programmes, strict=True):
        if fitted.name not in wanted:
            continue
        if fitted.name not in views.modalities:
            raise ValueError(f"None of these cells was measured in {fitted.name!r}, so it has no dropouts to impute.")
        modality = views.modalities[fitted.name]
        _check_imputable(modality, layer_added)
        adata = handler.adata(fitted.name)
        if not overwrite and not is_note(adata.uns.get(layer_added)):
            check_free(layer_slots(handler, fitted.name, layer_added), [], argument="layer_added")
        factors = np.nan_to_num(stored.embedding()[data.obs_names.get_indexer(adata.obs_names)])
        values = _imputed(adata, modality, fitted, programmes, wanted[fitted.name], factors, threshold=threshold)
        owner = handler.owner(fitted.name)
        layer = layers[owner] if owner in layers else _observed(adata, modality)
        layers[owner] = layer + (values if sparse.issparse(layer) else values.toarray())

    target = DataHandler(data.copy()) if copy else handler
    for name, layer in layers.items():
        target.adata(name).layers[layer_added] = layer
        target.adata(name).uns[layer_added] = write_note("impute", stored.key)
    _log.info(f"imputed {sum(map(len, wanted.values()))} features and added {layer_added!r} (layers)")
    return target.data if copy else None


def _find_wanted(
    features: str | Sequence[str] | Mapping[str, Sequence[str]], space: JointSpace
) -> dict[str, np.ndarray]:
    """Return, for each modality, the positions of the wanted features among those that were fitted."""
    by_modality = features if isinstance(features, Mapping) else dict.fromkeys(space.names, features)
    check_modality_names("features", by_modality, space.names)
    wanted = {}
    asked: set[str] = set()
    known: set[str] = set()
    used: set[str] = set()
    for fitted in space.modalities:
        if fitted.name not in by_modality:
            continue
        names = by_modality[fitted.name]
        names = [names] if isinstance(names, str) else list(names)
        found = pd.Index(fitted.chosen_features).isin(names)
        if found.any():
            wanted[fitted.name] = np.flatnonzero(found)
        asked.update(names)
        known.update(fitted.feature_names)
        used.update(fitted.chosen_features)
    if asked - known:
        raise KeyError(f"`features`: the fitted modalities have no {examples(sorted(asked - known))}.")
    message = f"The fit did not use {examples(sorted(asked - used))}. Fit with a `mask_var` that includes them."
    if not wanted:
        raise ValueError(message if asked else "`features` is empty.")
    if asked - used:
        _log.warning(message)
    return wanted


def _check_imputable(modality: Modality, layer_added: str) -> None:
    if modality.place == f"layers/{layer_added}":
        raise ValueError(f"Layer {layer_added!r} holds the observed values of {modality.name!r}. Choose another name.")
    if modality.place.startswith("obsm") or modality.encoding.form == "signed":
        raise ValueError(
            f"Modality {modality.name!r} was read from obsm or is signed, so it has no dropouts to impute."
        )


def _observed(adata: AnnData, modality: Modality) -> Block:
    """Return the matrix that the fit read, with a column for each of the AnnData's features."""
    values = modality.matrix.data
    if not sparse.issparse(values) and not isinstance(values, np.ndarray):
        values = Matrix.wrap(values).read()
    if modality.place != "raw":
        return values
    positions = raw_to_var(adata)
    columns = np.full(adata.n_vars, -1)
    columns[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    if (columns < 0).any():
        raise ValueError(f"Modality {modality.name!r} has features that its raw, which the fit read, lacks.")
    return values[:, columns]


def _imputed(
    adata: AnnData,
    modality: Modality,
    fitted: FittedModality,
    programmes: Programmes,
    chosen: np.ndarray,
    factors: np.ndarray,
    *,
    threshold: bool,
) -> sparse.csr_matrix:
    """Return the imputed values of the `chosen` features alone, in the shape of the AnnData."""
    modality, available = modality.matching(fitted.feature_names)
    if not available.all():
        raise ValueError(f"Features were removed from {modality.name!r} after the fit. Impute before removing them.")
    is_chosen = np.isin(np.arange(len(programmes.loadings)), chosen)
    imputed = sparse.csr_matrix(adata.shape, dtype=np.float32)
    for part, has in modality.by_panel():
        is_measured = has[fitted.reducer.normaliser.features]
        normaliser = fitted.reducer.normaliser.restricted(has)
        own = np.flatnonzero(is_chosen[is_measured])
        loadings = programmes.loadings[is_measured][own]
        columns = normaliser.features[own]
        targets = var_positions(adata, part.place, part.columns)[columns]
        n_blocks = len(part.cells) * max(len(own), _NARROWEST) // BLOCK_ENTRIES + 1
        blocks = []
        for rows in np.array_split(np.arange(len(part.cells)), n_blocks):
            block = part.matrix.keep_rows(rows).read()
            decoded = part.encoding.decode(block)
            expected = factors[part.matrix.rows[rows]] @ loadings.T
            if threshold:
                depth = normaliser(decoded)[1]
                expected -= programmes.threshold * depth[:, None]
            is_gap = (dense(block[:, columns]) == 0) & (targets >= 0)
            counts = sparse.csr_matrix(normaliser.restore(np.maximum(expected, 0) * is_gap, own, decoded))
            values = part.encoding.encode(with_columns(counts, columns, block.shape[1]), block)
            blocks.append(with_columns(values[:, columns], targets, adata.n_vars))
        imputed += indicator(part.matrix.rows, adata.n_obs).T @ sparse.vstack(blocks, format="csr", dtype=np.float32)
    return imputed
