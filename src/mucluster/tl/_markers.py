from __future__ import annotations

from typing import Literal, get_args

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from mudata import MuData

from .._checks import check_choice, check_count
from .._cluster._tree import SMALLEST_CLUSTER
from .._io._choose import choose
from .._io._handler import DataHandler
from .._io._selection import Modalities, Names, Selection
from .._io._stored import default_key, used_modalities
from .._math._backend import Backend
from .._math._sample import sample_by_group
from .._quiet import quiet_scanpy
from .._space._normalise import Normaliser
from .._space._scan import is_measured
from .._space._views import Modality

Test = Literal["t-test", "t-test_overestim_var", "wilcoxon"]

_SIGNIFICANCE = 0.05


def markers(
    data: MuData | AnnData,
    n_features: int = 10,
    *,
    key: str | None = None,
    modalities: Modalities | None = None,
    layer: Names | None = None,
    method: Literal["t-test", "t-test_overestim_var", "wilcoxon"] = "t-test",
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
    check_choice("method", method, get_args(Test))
    backend = Backend.create("cpu", rng)
    handler = DataHandler(data)
    handler.check_cell_names()
    key = default_key(data) if key is None else key
    labels = handler.obs_column(key, "key").astype("category")
    if modalities is None:
        modalities = [name for name in used_modalities(data, key) or () if name in handler.names] or None

    parts = []
    for modality in choose(handler, Selection(modalities=modalities, layer=layer))[0]:
        clusters = labels.reindex(handler.adata(modality.name).obs_names).cat.codes.to_numpy(dtype=int)
        rows = sample_by_group(clusters, max(max_cells, SMALLEST_CLUSTER), backend)
        if len(rows):
            parts += _rank(modality.keep_rows(rows), clusters[rows], n_features, method)
    if not parts:
        raise ValueError(f"Markers need two clusters of at least two cells, and {key!r} does not have them.")
    table = pd.concat(parts)
    table = table[(table["score"] > 0) & (table["p_adjusted"] < _SIGNIFICANCE)]
    table = table.sort_values("cluster", kind="stable", ignore_index=True)
    return table.assign(cluster=pd.Categorical.from_codes(table["cluster"], labels.cat.categories))


def _rank(modality: Modality, clusters: np.ndarray, n_features: int, method: Test) -> list[pd.DataFrame]:
    """Return a table of one modality's best features for each cluster that has enough cells with it."""
    block = modality.matrix.read(modality.encoding.decode)
    n_entries = np.asarray((block != 0).sum(1)).ravel()
    keep = is_measured(n_entries, block.shape[1], modality.kind)
    sizes = np.bincount(clusters[keep], minlength=clusters.max() + 1)
    keep &= sizes[clusters] >= SMALLEST_CLUSTER
    block = block[keep]
    clusters = clusters[keep]
    if len(np.unique(clusters)) < 2:
        return []
    values = Normaliser.fit(block, modality.kind, modality.encoding)(block)[0]
    with quiet_scanpy():
        scratch = AnnData(values)
        scratch.obs["cluster"] = pd.Categorical(clusters.astype(str))
        sc.tl.rank_genes_groups(scratch, "cluster", method=method, n_genes=min(n_features, values.shape[1]))
    found = scratch.uns["rank_genes_groups"]
    tables = []
    for cluster in np.unique(clusters):
        group = str(cluster)
        features = found["names"][group].astype(int)
        positive = values[:, features] > 0
        columns = {
            "cluster": cluster,
            "modality": modality.name,
            "rank": np.arange(len(features)) + 1,
            "feature": modality.feature_names[features],
            "score": found["scores"][group],
            "log2_fold_change": np.nan if modality.encoding.form == "signed" else found["logfoldchanges"][group],
            "p_adjusted": found["pvals_adj"][group],
            "share_in": np.asarray(positive[clusters == cluster].mean(0)).ravel(),
            "share_out": np.asarray(positive[clusters != cluster].mean(0)).ravel(),
        }
        tables.append(pd.DataFrame(columns))
    return tables
