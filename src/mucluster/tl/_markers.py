from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from mudata import MuData

from .._io._cells import check_names_unique, obs_column
from .._io._choose import choose
from .._io._sources import list_sources
from .._io._stored import default_key
from .._math._backend import Backend
from .._prep._assay import Assay
from .._prep._normalise import plain_normaliser
from .._quiet import quiet_scanpy
from ._parameters import check_count

_METHODS = ("t-test", "t-test_overestim_var", "wilcoxon")


def markers(
    data: MuData | AnnData,
    n_features: int = 10,
    *,
    key: str | None = None,
    modalities: str | Sequence[str] | Mapping[str, str] | None = None,
    layer: str | Mapping[str, str] | None = None,
    method: str = "t-test",
    max_cells: int = 300,
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Find each cluster's marker genes, peaks and proteins with :func:`scanpy.tl.rank_genes_groups`.

    Values are normalised as for clustering, whatever `X` holds, and all features are tested. The clusters were found
    in the same data, so read the p-values as a ranking and not as proof.

    Parameters
    ----------
    data
        A clustered object.
    n_features
        The most markers for each cluster and modality. Only raised features with an adjusted p below 0.05 count.
    key
        The `obs` column of labels: any column will do. It can be left out if the object holds one result.
    modalities
        As in :func:`scunc`.
    layer
        As in :func:`scunc`.
    method
        scanpy's `"t-test"`, `"t-test_overestim_var"` or `"wilcoxon"`.
    max_cells
        The most cells to take from each cluster. This also keeps one large cluster from standing for "the rest".
    rng
        The seed for that sample.

    Returns
    -------
    One row for each marker, with `cluster`, `modality`, `rank` (from 1), `feature`, `score`, `log2_fold_change`
    (missing for signed values), `p_adjusted`, and the share of cells with a positive value: `share_in`, `share_out`.
    """
    check_count("n_features", n_features)
    check_count("max_cells", max_cells)
    if method not in _METHODS:
        raise ValueError(f"`method` must be one of {_METHODS}, not {method!r}.")
    sources = list_sources(data)
    check_names_unique(data)
    key = default_key(data) if key is None else key
    labels = obs_column(data, key, "key").astype("category")
    if modalities is None and "format_version" in (record := data.uns.get(key, {})):
        modalities = [name for name in record["modalities"] if name in sources]
    backend, parts = Backend.create("cpu", rng), []
    for choice in choose(sources, modalities or None, layer, None, None)[0]:
        codes = labels.reindex(choice.source.adata.obs_names).cat.codes.to_numpy()
        groups = [np.flatnonzero(codes == code) for code in range(len(labels.cat.categories))]
        rows = np.sort(np.concatenate([cells[backend.sample(len(cells), max(max_cells, 2))] for cells in groups]))
        parts.append(_rank(choice.assay.keep_rows(rows), codes[rows], n_features, method) if len(rows) else None)
    if all(part is None for part in parts):
        raise ValueError(f"Markers need two clusters of at least two cells, and {key!r} does not have them.")
    table = pd.concat(parts).sort_values("cluster", kind="stable", ignore_index=True)
    return table.assign(cluster=pd.Categorical.from_codes(table["cluster"], labels.cat.categories))


def _rank(assay: Assay, codes: np.ndarray, n_features: int, method: str) -> pd.DataFrame | None:
    block = assay.matrix.read(assay.encoding.decode)
    keep = np.asarray((block != 0).sum(1)).ravel() > (0 if block.shape[1] > 3 else -1)
    keep &= np.bincount(codes[keep], minlength=codes.max() + 1)[codes] >= 2
    if len(present := np.unique(codes[keep])) < 2:
        return None
    block, codes = block[keep], codes[keep]
    values = plain_normaliser(block, assay.kind, assay.encoding)(block)[0]
    groups = pd.DataFrame({"group": pd.Categorical(codes.astype(str))}, index=np.arange(len(codes)).astype(str))
    scratch = AnnData(values, obs=groups)
    with quiet_scanpy():
        sc.tl.rank_genes_groups(scratch, "group", method=method, n_genes=min(n_features, values.shape[1]))
    found, parts = scratch.uns["rank_genes_groups"], []
    for code in present:
        features = found["names"][group := str(code)].astype(int)
        positive = values[:, features] > 0
        columns = {
            "cluster": code,
            "modality": assay.name,
            "rank": np.arange(len(features)) + 1,
            "feature": assay.feature_names[features],
            "score": found["scores"][group],
            "log2_fold_change": np.nan if assay.encoding.form == "signed" else found["logfoldchanges"][group],
            "p_adjusted": found["pvals_adj"][group],
            "share_in": np.asarray(positive[codes == code].mean(0)).ravel(),
            "share_out": np.asarray(positive[codes != code].mean(0)).ravel(),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts).query("score > 0 and p_adjusted < 0.05")
