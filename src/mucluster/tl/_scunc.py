from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
from anndata import AnnData
from mudata import MuData

from .._cluster._settings import HierarchySettings
from .._io._selection import Mask, Modalities, Names, Selection
from .._scunc._settings import ScuncSettings
from ._docs import shared_docs
from ._fit import cluster
from ._presets import with_paper_preset


@with_paper_preset(
    features="scaled",
    architecture="transformer",
    hidden_layers=(512, 256, 128),
    code_size=100,
    n_landmarks=256,
    noise=0.0,
    modality_dropout=0.0,
    learning_rate=1e-4,
    batch_size=1024,
    epoch_size="all",
    pretrain_epochs=100,
    patience=50,
    clustering_weight=0.1,
    min_clusters=3,
    assignment="nearest",
    n_neighbors=15,
    merge_rule="dip",
    merge_threshold=0.99,
    look_again=False,
)
@shared_docs
def scunc(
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
    features: Literal["reduced", "scaled"] = "reduced",
    architecture: Literal["attention", "transformer"] = "attention",
    hidden_layers: Sequence[int] = (64,),
    code_size: int | Literal["auto"] = "auto",
    attention: bool = True,
    n_landmarks: int = 64,
    noise: float = 1.0,
    modality_dropout: float = 0.1,
    learning_rate: float = 3e-3,
    batch_size: int = 256,
    epoch_size: int | Literal["all"] = 2560,
    pretrain_epochs: int = 20,
    patience: int = 1,
    clustering_weight: float = 10.0,
    reconstruction_weight: float = 100.0,
    min_clusters: int = 1,
    assignment: Literal["student", "nearest"] = "student",
    neighbors_key: str | None = None,
    n_neighbors: int = 20,
    resolution: float = 3.0,
    flavor: Literal["igraph", "leidenalg"] = "igraph",
    merge_rule: Literal["evidence", "dip"] = "evidence",
    merge_threshold: float = 0.5,
    look_again: bool = True,
    max_cells: int = 15_000,
) -> MuData | AnnData | None:
    """Find cell types and their number with scUNC (:ref:`Hu et al. 2025 <hu>`).

    An autoencoder fuses the modalities, Leiden splits its embedding into micro-clusters, and training alternates with
    merging until no two clusters look like one population. :doc:`/scunc` lists each preset's values.

    Parameters
    ----------
    <common>
    features
        What the network reads: `"reduced"`, the weighted components, or `"scaled"`, each feature from 0 to 1.
    architecture
        `"attention"` is the network of the paper's equations, and `"transformer"` that of the authors' code.
    hidden_layers
        The widths of each encoder's hidden layers. With `"attention"`, the decoders mirror them.
    code_size
        The size of the joint code. With `"auto"` or 0 it is that of the input, and `"attention"` starts as the
        identity.
    attention
        Whether the fusion has its attention term.
    n_landmarks
        The number of fixed cells that each cell attends to.
    noise
        The strength of the noise in training. At 1, one half of a cell's reads must predict the other. Values other
        than counts of genes get Gaussian noise as large as the spread between neighbouring cells.
    modality_dropout
        The chance that a modality is hidden from the input in training, to be reconstructed from the others.
    learning_rate
        Adam's rate in pre-training. It is a tenth of this afterwards.
    batch_size
        The cells in each training step.
    epoch_size
        The most cells in an epoch, or `"all"` or 0 for no limit.
    pretrain_epochs
        The epochs on the reconstruction loss alone.
    patience
        Stop after this many epochs without a merge.
    clustering_weight
        The weight of the clustering loss, lambda1.
    reconstruction_weight
        The weight of the reconstruction loss, lambda2.
    min_clusters
        Never merge below this number, unless `n_clusters` says so.
    assignment
        How cells are reassigned: `"student"`, by a Student-t mixture, or `"nearest"`, to the nearest centre.
    <graph>

    Returns
    -------
    <returns>

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(n_types=4)
    >>> mc.tl.scunc(mdata)
    >>> mdata.obs["scunc"].nunique()
    4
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
    )
    method = ScuncSettings(
        features=features,
        architecture=architecture,
        hidden_layers=hidden_layers,
        code_size=code_size,
        attention=attention,
        n_landmarks=n_landmarks,
        noise=noise,
        modality_dropout=modality_dropout,
        learning_rate=learning_rate,
        batch_size=batch_size,
        epoch_size=epoch_size,
        pretrain_epochs=pretrain_epochs,
        clustering_weight=clustering_weight,
        reconstruction_weight=reconstruction_weight,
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
        min_clusters=min_clusters,
        patience=patience,
        assignment=assignment,
    )
    key = "scunc" if key_added is None else key_added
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
