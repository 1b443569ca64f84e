from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from anndata import AnnData
from mudata import MuData
from sklearn.exceptions import ConvergenceWarning

from .. import _log
from .._cluster._classify import Classifier
from .._cluster._merge import Merger
from .._io._read import Request
from .._math._backend import Backend, host
from .._plnmfg import _start
from .._plnmfg._data import Data
from .._plnmfg._factors import embed, programmes
from .._plnmfg._settings import PRESETS, Settings
from .._plnmfg._solve import Factorisation
from .._prep._space import Modality, Space
from ._fit import find_leaves, run
from ._parameters import fill_settings, shared_docs
from ._result import Fitted


@shared_docs
def plnmfg(
    data: MuData | AnnData,
    *,
    n_clusters: int | None = None,
    modalities: str | Sequence[str] | Mapping[str, str] | None = None,
    layer: str | Mapping[str, str] | None = None,
    use_rep: str | Mapping[str, str] | None = None,
    mask_var: str | np.ndarray | Mapping[str, str | np.ndarray] | None = None,
    mask_obs: str | np.ndarray | None = None,
    batch_key: str | None = None,
    weights: Mapping[str, float] | None = None,
    preset: str = "default",
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
    key_added: str | None = None,
    copy: bool = False,
    pseudo_labels: str | None = None,
    n_factors: int | None = None,
    impute: bool | None = None,
    imputation_penalty: float | None = None,
    pseudo_label_weight: float | None = None,
    adaptive_weights: bool | None = None,
    weight_exponent: float | None = None,
    centroid_weight: float | None = None,
    graph_weight: float | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    n_neighbors: int | None = None,
    resolution: float | None = None,
    flavor: str | None = None,
    merge_rule: str | None = None,
    merge_threshold: float | None = None,
    max_cells: int | None = None,
) -> MuData | AnnData | None:
    """Find cell types, and the programmes of features behind them, with PLNMFG (Yuan et al. 2025).

    The modalities are factorised together into non-negative loadings and factors, while dropouts are imputed and
    cluster memberships are fitted under a graph. :doc:`/plnmfg` lists each preset's values.

    Parameters
    ----------
    <common>
    pseudo_labels
        An `obs` column of your own labels, with missing values for the cells that have none. They replace the k-means
        pseudo-labels Y, and clusters with different labels are kept apart.
    n_factors
        The number of factors, k. With 0 it is five more than the number of clusters.
    impute
        Whether to impute dropouts, S.
    imputation_penalty
        eta, in units of the modality's typical non-zero value. Lower imputes more.
    pseudo_label_weight
        delta, the weight of the pseudo-labels. 0 switches them off.
    adaptive_weights
        Whether the modality weights a adapt to the residuals. They never do if `weights` is given.
    weight_exponent
        gamma, above 1. Higher keeps the weights a more even.
    centroid_weight
        beta, the weight of the factors' distance from the centroids. 0 switches it off.
    graph_weight
        epsilon, the weight of the graph Laplacian on the memberships. 0 switches it off.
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
    arguments = dict(locals())
    settings = fill_settings(PRESETS, preset, arguments)
    if weights is not None:
        settings = replace(settings, adaptive_weights=False)
    return run("plnmfg", data, arguments, settings, fit_plnmfg)


def fit_plnmfg(settings: Settings, space: Space, request: Request, n_clusters: int | None, backend: Backend) -> Fitted:
    """Start from the merged partition, factorise, and read the labels from the memberships."""
    joint = space.joint[backend.index(space.core)]
    points = host(joint)
    graph, leaves = find_leaves(joint, n_clusters, settings, backend)
    classes = guides = None
    if request.classes is not None:
        classes = request.classes[space.core]
        leaves, guides = _start.guide_leaves(points, leaves, classes)
    merger = Merger(points, graph.connectivities, leaves, settings.merge_rule, guides)
    for last in (False, True):  # Reassigning clears the borders, and the pairs are then judged again.
        merger.merge(-np.inf if n_clusters and last else settings.merge_threshold, n_clusters or 1)
        merger.move(Classifier.fit(joint, merger.labels, backend).predict(joint, backend))
        if not last:
            merger.rescore(points)
    start, count = merger.labels, len(merger.clusters)

    fit = Factorisation(
        [_data(modality, space.core, settings, backend) for modality in space.modalities],
        [_start.pseudo_labels(view.contiguous(), count, classes, backend) for view in joint.split(space.widths, 1)],
        np.array([modality.weighting.weight for modality in space.modalities]),
        _start.make_laplacian(graph.connectivities, count, backend),
        _start.start_factors(points, start, min(settings.n_factors or count + 5, len(points) // 3), backend),
        _start.start_memberships(start, backend),
        settings,
    )
    with _log.progress("PLNMFG", "iterations") as tick:
        converged = fit.run(tick)
    if not converged:
        message = f"PLNMFG did not converge in {settings.max_iter} iterations. Raise `max_iter` or `tol`."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    merger.move(fit.labels(start, backend))
    merger.rescore(points)
    parts = programmes(fit)
    names = [assay.name for assay in request.assays]
    model = {"programmes": dict(zip(names, parts, strict=True)), "adaptive_weights": fit.a, "converged": converged}
    classifier = Classifier.fit(joint, merger.labels, backend)
    loadings = [part.loadings for part in parts]
    return Fitted(embed(space, parts, backend), space.joint, merger, classifier, fit.history, model, loadings)


def _data(modality: Modality, cells: np.ndarray, settings: Settings, backend: Backend) -> Data:
    correction = None
    if modality.shifts is not None:
        correction = modality.shifts[backend.index(cells)], backend.tensor(modality.reducer.axes)
    penalty = settings.imputation_penalty if settings.impute else None
    return Data(*modality.features(cells), correction, penalty, backend)
