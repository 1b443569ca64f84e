from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import numpy as np
from anndata import AnnData
from mudata import MuData

from .._cluster._settings import HierarchySettings
from .._io._selection import Mask, Modalities, Names, Selection
from .._plnmfg._settings import PlnmfgSettings
from ._docs import shared_docs
from ._fit import cluster
from ._presets import with_paper_preset


@with_paper_preset(
    n_factors=40,
    start="kmeans",
    background=False,
    imputation_penalty=0.0,
    pseudo_label_weight=0.001,
    weight_priors=False,
    centroid_weight=0.01,
    graph_weight=1.0,
    binary_graph=True,
    max_iter=20,
    n_neighbors=6,
    look_again=False,
)
@shared_docs
def plnmfg(
    data: MuData | AnnData,
    *,
    n_clusters: int | None = None,
    modalities: Modalities | None = None,
    layer: Names | None = None,
    use_rep: Names | None = None,
    mask_var: Mask | Mapping[str, Mask] | None = None,
    mask_obs: Mask | None = None,
    batch_key: str | None = None,
    weights: Mapping[str, float] | None = None,
    preset: Literal["default", "paper"] = "default",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    key_added: str | None = None,
    copy: bool = False,
    overwrite: bool = False,
    keep_empty: bool = False,
    pseudo_labels: str | None = None,
    n_factors: int | Literal["auto"] = "auto",
    start: Literal["merged", "kmeans"] = "merged",
    background: bool = True,
    impute: bool = True,
    imputation_penalty: float = 1.0,
    pseudo_label_weight: float = 0.02,
    adaptive_weights: bool = True,
    weight_priors: bool = True,
    weight_exponent: float = 5.0,
    centroid_weight: float = 0.1,
    graph_weight: float = 0.5,
    binary_graph: bool = False,
    max_iter: int = 100,
    tol: float = 1e-3,
    neighbors_key: str | None = None,
    n_neighbors: int = 20,
    resolution: float = 3.0,
    flavor: Literal["igraph", "leidenalg"] = "igraph",
    merge_rule: Literal["evidence", "dip"] = "evidence",
    merge_threshold: float = 0.5,
    look_again: bool = True,
    max_cells: int = 15_000,
) -> MuData | AnnData | None:
    """Find cell types, and the programmes of features behind them, with PLNMFG (:ref:`Yuan et al. 2025 <yuan>`).

    The modalities are factorised together into non-negative loadings and factors, while dropouts are imputed and
    cluster memberships are fitted under a graph. :doc:`/plnmfg` lists each preset's values.

    Parameters
    ----------
    <common>
    pseudo_labels
        An `obs` column of your own labels, with missing values for the cells that have none. They are spread to
        similar cells and replace the k-means pseudo-labels Y. Cells to which the model gives different labels are kept
        apart.
    n_factors
        The number of factors, k. With `"auto"` or 0 it is five more than the clusters that it starts from.
    start
        The partition that the factors and memberships start from: the merged micro-clusters, or k-means.
    background
        Whether the last factor starts as what all cells share, so that the others hold only what sets cells apart.
    impute
        Whether to impute dropouts, S.
    imputation_penalty
        eta, in units of the modality's typical non-zero value. Lower imputes more.
    pseudo_label_weight
        delta, the weight of the pseudo-labels. 0 switches them off, and yours too.
    adaptive_weights
        Whether the modality weights a adapt to the residuals. They never do if `weights` is given.
    weight_priors
        Whether the weights a stay near those of the joint space. If not, the residuals alone decide them.
    weight_exponent
        gamma, above 1. Higher keeps the weights a more even.
    centroid_weight
        beta, the weight of the factors' distance from the centroids. 0 switches it off.
    graph_weight
        epsilon, the weight of the graph Laplacian on the memberships. 0 switches it off.
    binary_graph
        Whether all edges of that graph have a weight of 1.
    max_iter
        The most iterations. Reaching it gives a `ConvergenceWarning`.
    tol
        Stop when an iteration lowers the objective by less than this share of the data's sum of squares.
    <graph>

    Returns
    -------
    <returns>
    `mod[m].varm[f"{key}_loadings"]`
        The loadings, zero for features that were not used. The embedding holds the cells' factors.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(n_types=4)
    >>> mc.tl.plnmfg(mdata)
    >>> mdata["adt"].varm["plnmfg_loadings"].shape
    (30, 9)
    """
    selection = Selection(
        modalities=modalities,
        layer=layer,
        use_rep=use_rep,
        mask_var=mask_var,
        mask_obs=mask_obs,
        batch_key=batch_key,
        weights=weights,
        neighbors_key=neighbors_key,
        pseudo_labels=pseudo_labels,
    )
    method = PlnmfgSettings(
        n_factors=n_factors,
        start=start,
        background=background,
        impute=impute,
        imputation_penalty=imputation_penalty,
        pseudo_label_weight=pseudo_label_weight,
        adaptive_weights=adaptive_weights if weights is None else False,
        weight_priors=weight_priors,
        weight_exponent=weight_exponent,
        centroid_weight=centroid_weight,
        graph_weight=graph_weight,
        binary_graph=binary_graph,
        max_iter=max_iter,
        tol=tol,
    )
    clustering = HierarchySettings(
        n_clusters=n_clusters,
        n_neighbors=n_neighbors,
        resolution=resolution,
        flavor=flavor,
        merge_rule=merge_rule,
        merge_threshold=merge_threshold,
        look_again=look_again,
        max_cells=max_cells,
        min_clusters=1,
        patience=1,
        assignment="student",
    )
    key = "plnmfg" if key_added is None else key_added
    return cluster(
        data,
        selection,
        method,
        clustering,
        preset=preset,
        device=device,
        rng=rng,
        key=key,
        copy=copy,
        overwrite=overwrite,
        keep_empty=keep_empty,
    )
