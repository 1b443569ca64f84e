from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .. import _log
from .._io._choose import Choice, check_names, choose, find_features
from .._io._plain import from_plain
from .._io._sources import list_sources
from .._io._stored import find_result, fit_arguments, fitted_features
from .._io._write import check_writable
from .._math._linear import dense
from .._plnmfg._factors import Programme
from .._prep._assay import examples
from .._prep._matrix import Matrix
from .._prep._reduce import Reducer

_BLOCK_ENTRIES = 2**21


def impute(
    data: MuData | AnnData,
    features: str | Sequence[str] | Mapping[str, Sequence[str]],
    *,
    key: str | None = None,
    threshold: bool = False,
    layer_added: str | None = None,
    copy: bool = False,
) -> MuData | AnnData | None:
    """Fill in the zeros of chosen features from a PLNMFG fit. No observed value is changed.

    Parameters
    ----------
    data
        An object that :func:`plnmfg` was run on.
    features
        Feature names, or a mapping from modality to names. Those that the fit did not use are left as they are.
    key
        The result to use. It can be left out if the object holds one from PLNMFG.
    threshold
        False gives every zero the model's expected value. True gives the sparse S of the fit: only the part of that
        value which exceeds the imputation penalty, so most zeros stay zeros.
    layer_added
        The name of the new layer, by default `f"{key}_imputed"`.
    copy
        Whether to return a changed copy, and leave `data` as it is.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. Each modality concerned gets `layers[layer_added]`: the matrix that
    the fit read, in its own units, with the imputed values added.
    """
    key, record = find_result(data, key, "plnmfg")
    layer_added = f"{key}_imputed" if layer_added is None else layer_added
    check_writable(data, layer_added, copy=copy)
    arguments, model = {**fit_arguments(record), "mask_var": None}, record["model"]
    wanted = _by_modality(features, model)
    arguments["modalities"] = {name: record["modalities"][name]["kind"] for name in wanted}
    layers: dict[int, tuple[str, Any]] = {}
    for choice in choose(list_sources(data), **arguments)[0]:
        name, adata = choice.assay.name, choice.source.adata
        if choice.assay.source == f"layers/{layer_added}":
            raise ValueError(f"Layer {layer_added!r} holds the observed values of {name!r}. Choose another name.")
        if choice.assay.source.startswith("obsm") or choice.assay.encoding.form == "signed":
            raise ValueError(f"Modality {name!r} was read from obsm or is signed, so it has no dropouts to impute.")
        factors = np.asarray(data.obsm[f"X_{key}"])[data.obs_names.get_indexer(adata.obs_names)]
        values = _imputed(choice, model, wanted[name], factors, threshold=threshold)
        base = layers[id(adata)][1] if id(adata) in layers else _observed(choice)
        layers[id(adata)] = name, base + (values if sparse.issparse(base) else values.toarray())
    data = data.copy() if copy else data
    for name, layer in layers.values():
        list_sources(data)[name].adata.layers[layer_added] = layer
    _log.info(f"imputed {sum(map(len, wanted.values()))} features and added {layer_added!r} (layers)")
    return data if copy else None


def _by_modality(features: Any, model: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return, for each modality, the positions of the wanted features among those that were fitted."""
    request = features if isinstance(features, Mapping) else dict.fromkeys(model["order"], features)
    check_names("features", request, model["modalities"])
    wanted: dict[str, np.ndarray] = {}
    asked, known, used = set[str](), set[str](), set[str]()
    for name, names in request.items():
        names = [names] if isinstance(names, str) else list(names)
        modality = model["modalities"][name]
        fitted = pd.Index(fitted_features(model, name))
        if (found := fitted.isin(names)).any():
            wanted[name] = np.flatnonzero(found)
        asked, known, used = asked | {*names}, known | {*modality["feature_names"]}, used | {*fitted}
    if asked - known:
        raise KeyError(f"`features`: the fitted modalities have no {examples(sorted(asked - known))}.")
    message = f"The fit did not use {examples(sorted(asked - used))}. Fit with a `mask_var` that includes them."
    if not wanted:
        raise ValueError(message if asked else "`features` is empty.")
    if asked - used:
        _log.warning(message)
    return wanted


def _observed(choice: Choice) -> Any:
    """Return the matrix that the fit read, with a column for each of the modality's features."""
    adata, place = choice.source.adata, choice.assay.source
    stored = choice.assay.matrix.data
    values = stored if sparse.issparse(stored) or isinstance(stored, np.ndarray) else Matrix.wrap(stored).read()
    if place == "raw":
        if ((columns := find_features(adata.raw.var_names, adata.var_names)) < 0).any():
            raise ValueError(f"Modality {choice.assay.name!r} has features that its raw, which the fit read, lacks.")
        return values[:, columns]
    return values


def _imputed(
    choice: Choice, model: Mapping[str, Any], chosen: np.ndarray, factors: np.ndarray, *, threshold: bool
) -> sparse.csr_matrix:
    """Return the imputed values alone, in the shape of the modality."""
    name, adata = choice.assay.name, choice.source.adata
    stored, programme = model["modalities"][name], from_plain(Programme, model["programmes"][name])
    choice, available = choice.matching(stored["feature_names"])
    if not available.all():
        raise ValueError(f"Features were removed from modality {name!r} after the fit. Impute before removing them.")
    assay, normaliser = choice.assay, from_plain(Reducer, stored["reducer"]).normaliser
    own = normaliser.features[chosen]
    targets = find_features(adata.var_names, assay.feature_names)[own] if assay.source == "raw" else choice.columns[own]
    blocks = []
    for rows in np.array_split(np.arange(adata.n_obs), adata.n_obs * max(len(chosen), 200) // _BLOCK_ENTRIES + 1):
        block = assay.matrix.keep_rows(rows).read()
        decoded = assay.encoding.decode(block)
        expected = np.nan_to_num(factors[rows]) @ programme.loadings[chosen].T
        if threshold:
            expected -= programme.threshold * normaliser(decoded)[1][:, None]
        expected = np.maximum(expected, 0) * (dense(block[:, own]) == 0) * (targets >= 0)
        values = sparse.csr_matrix(normaliser.restore(expected, chosen, decoded))
        values = assay.encoding.encode(_with_columns(values, own, block.shape[1]), block)
        blocks.append(_with_columns(values[:, own], targets, adata.n_vars))
    return sparse.vstack(blocks, format="csr", dtype=np.float32)


def _with_columns(values: sparse.csr_matrix, columns: np.ndarray, width: int) -> sparse.csr_matrix:
    return sparse.csr_matrix((values.data, columns[values.indices], values.indptr), (values.shape[0], width))
