from __future__ import annotations

from typing import Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._checks import check_choice, check_count, check_flag, examples
from .._cluster._tree import SMALLEST_CLUSTER
from .._describe._contrast import Contrast, cluster_distances
from .._describe._expression import Expression
from .._describe._markers import Direction, Search, Test
from .._describe._sums import Sums
from .._io._handler import DataHandler
from .._io._labelled import Labelled
from .._io._selection import Modalities, Names
from .._math._backend import Backend
from .._math._sample import sample_by_group

_COLUMNS = [
    "cluster",
    "modality",
    "rank",
    "feature",
    "specificity",
    "auc",
    "score",
    "log2_fold_change",
    "p_adjusted",
    "share_in",
    "share_out",
    "reference",
]


def markers(
    data: MuData | AnnData,
    n_features: int = 10,
    *,
    key: str | None = None,
    groupby: str | None = None,
    reference: str | int = "rest",
    direction: Literal["up", "down"] = "up",
    batch_key: str | None = None,
    within_batches: bool = True,
    modalities: Modalities | None = None,
    layer: Names | None = None,
    method: Literal["t-test", "t-test_overestim_var", "wilcoxon"] = "t-test",
    max_cells: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Find the genes, peaks and proteins that are most specific to each cluster.

    Values are those of :func:`mucluster.pp.normalize`, whatever `X` holds, and all features are tested. The clusters
    were found in the same data, so read the p-values as a filter and not as proof.

    Parameters
    ----------
    data
        A clustered object.
    n_features
        The most markers for each cluster and modality. Only features with an adjusted p below 0.05 count.
    key
        The result to describe, or any `obs` column of labels. It can be left out if the object holds one result.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    reference
        What each cluster is compared with: the `"rest"` of the cells, its `"nearest"` cluster, or the cluster of this
        name.
    direction
        `"down"` gives negative markers: what a cluster lacks, and its reference has.
    batch_key
        An `obs` column of batches, by default the one that the fit was given.
    within_batches
        Whether cells are compared only with those of their own batch. A cluster that shares no batch with its
        reference is then compared across batches.
    modalities
        As in :func:`scunc`.
    layer
        As in :func:`scunc`.
    method
        The test, named as in scanpy: `"t-test"`, `"t-test_overestim_var"` or `"wilcoxon"`.
    max_cells
        The most cells to take from each cluster, by default all.
    rng
        The seed for that sample.

    Returns
    -------
    One row for each marker, with `cluster`, `modality`, `rank` (from 1), `feature`, and:

    `specificity`
        From 0 to 1, by which the markers are ranked.
    `auc`
        The chance that a cell of the cluster has more than a cell of the reference.
    `score`, `log2_fold_change`, `p_adjusted`
        The test's statistic; scanpy's fold change, missing for signed values; p with Benjamini and Hochberg's
        correction.
    `share_in`, `share_out`
        The shares of positive cells. For an antibody, positive is above its background.
    `reference`
        What the cluster was compared with.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4)
    >>> table = mc.tl.markers(mdata, 1, key="cell_type", modalities="rna", reference="nearest")
    >>> len(table), bool((table["auc"] > 0.5).all())
    (4, True)
    """
    check_count("n_features", n_features)
    check_choice("direction", direction, get_args(Direction))
    check_flag("within_batches", within_batches)
    check_choice("method", method, get_args(Test))
    cells = Labelled.read(DataHandler(data), key, groupby, modalities=modalities, layer=layer, batch_key=batch_key)
    if (np.bincount(cells.clusters) >= SMALLEST_CLUSTER).sum() < 2:
        raise ValueError(f"Markers need two clusters of at least two cells, and {cells.column!r} does not have them.")
    names = cells.names.astype(str)
    if str(reference) not in {"rest", "nearest", *names}:
        raise ValueError(f"`reference` must be 'rest', 'nearest' or one of {examples(names, 8)}, not {reference!r}.")
    if max_cells is not None:
        check_count("max_cells", max_cells)
        limit = max(max_cells, SMALLEST_CLUSTER)
        cells = cells.subset(sample_by_group(cells.clusters, limit, Backend.create("cpu", rng)))

    batches = cells.views.batches
    sums = {
        name: Sums.read(Expression.of(modality), cells.clusters, len(names), batches)
        for name, modality in cells.views.modalities.items()
    }
    if reference == "nearest":
        references = cluster_distances([own.by_cluster() for own in sums.values()]).argmin(1)
    else:
        references = np.full(len(names), -1 if reference == "rest" else names.get_loc(str(reference)))
    contrasts = [Contrast(references, within_batches=False)]
    if within_batches:
        contrasts = Contrast.by_batch(references, cells.clusters, batches)
    search = Search(direction=direction, test=method, n_features=n_features, clusters=cells.clusters, batches=batches)
    tables = [
        search.markers(own, contrast).assign(modality=name) for name, own in sums.items() for contrast in contrasts
    ]
    table = pd.concat(tables)
    table = table.sort_values("cluster", kind="stable", ignore_index=True)
    table["reference"] = np.append(names, "rest")[references[table["cluster"]]]
    table["cluster"] = pd.Categorical.from_codes(table["cluster"], cells.names)
    return table[_COLUMNS]
