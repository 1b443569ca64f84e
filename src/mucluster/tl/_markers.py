from __future__ import annotations

from typing import Literal, get_args

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from mudata import MuData

from .._checks import check_choice, check_count
from .._cluster._tree import SMALLEST_CLUSTER
from .._io._handler import DataHandler
from .._io._read import read_views
from .._io._selection import Modalities, Names, Selection
from .._io._stored import default_key, used_batch_key, used_modalities
from .._math._backend import Backend
from .._math._linear import Block
from .._math._sample import sample_by_group
from .._quiet import quiet_scanpy
from .._screen._screening import as_measured
from .._space._complete import read_completed
from .._space._normalise import Normaliser, read_normalised
from .._space._panels import Panels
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
    key = default_key(data) if key is None else key
    labels = handler.obs_column(key, "key").astype("category")
    if modalities is None:
        modalities = [name for name in used_modalities(data, key) or () if name in handler.names] or None

    selection = Selection(
        modalities=modalities, layer=layer, mask_obs=labels.notna(), batch_key=used_batch_key(handler, key)
    )
    views = as_measured(read_views(handler, selection, for_fit=False).views)
    clusters = labels.reindex(views.cell_names).cat.codes.to_numpy(dtype=int)

    parts = []
    for modality in views.modalities.values():
        rows = sample_by_group(clusters[modality.cells], max(max_cells, SMALLEST_CLUSTER), backend)
        if len(rows):
            parts += _rank(modality.keep_rows(rows), clusters, n_features, method)
    if not parts:
        raise ValueError(f"Markers need two clusters of at least two cells, and {key!r} does not have them.")
    table = pd.concat(parts)
    table = table[(table["score"] > 0) & (table["p_adjusted"] < _SIGNIFICANCE)]
    table = table.sort_values("cluster", kind="stable", ignore_index=True)
    return table.assign(cluster=pd.Categorical.from_codes(table["cluster"], labels.cat.categories))


def _rank(modality: Modality, clusters: np.ndarray, n_features: int, method: Test) -> list[pd.DataFrame]:
    """Return a table of one modality's best features. Each is tested among the cells that were measured with it."""
    sample = read_completed(modality, modality.cells, Backend.create())
    normaliser = Normaliser.fit(sample, modality.kind, modality.encoding)
    values = read_normalised(modality.by_panel(), normaliser, modality.cells)[0]
    own_clusters = clusters[modality.cells]
    panels = modality.panels or Panels.whole(np.ones(len(modality.cells), bool), len(modality.feature_names))
    tables = []
    for rows, columns in panels.blocks():
        names = modality.feature_names[columns]
        tables += _test(values[rows][:, columns], own_clusters[rows], names, n_features, method)
    if not tables:
        return []
    table = pd.concat(tables).sort_values(["cluster", "score"], ascending=[True, False], kind="stable")
    table.insert(1, "modality", modality.name)
    table.insert(2, "rank", table.groupby("cluster").cumcount() + 1)
    if modality.encoding.form == "signed":
        table["log2_fold_change"] = np.nan
    return [table[table["rank"] <= n_features]]


def _test(values: Block, clusters: np.ndarray, names: np.ndarray, n_features: int, method: Test) -> list[pd.DataFrame]:
    """Return a table of the best columns for each cluster that has enough cells."""
    keep = np.bincount(clusters)[clusters] >= SMALLEST_CLUSTER
    values = values[keep]
    clusters = clusters[keep]
    if len(np.unique(clusters)) < 2:
        return []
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
            "feature": names[features],
            "score": found["scores"][group],
            "log2_fold_change": found["logfoldchanges"][group],
            "p_adjusted": found["pvals_adj"][group],
            "share_in": np.asarray(positive[clusters == cluster].mean(0)).ravel(),
            "share_out": np.asarray(positive[clusters != cluster].mean(0)).ravel(),
        }
        tables.append(pd.DataFrame(columns))
    return tables
