from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._cluster._merge import Merger
from .._io._read import Request
from .._math._backend import Backend
from .._prep._space import Space
from .._scunc._settings import PRESETS, Settings
from .._scunc._train import Trainer
from ._fit import find_leaves, run
from ._parameters import fill_settings, shared_docs
from ._result import Fitted


@shared_docs
def scunc(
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
    features: str | None = None,
    hidden_layers: Sequence[int] | None = None,
    code_size: int | None = None,
    attention: bool | None = None,
    n_landmarks: int | None = None,
    noise: float | None = None,
    modality_dropout: float | None = None,
    learning_rate: float | None = None,
    batch_size: int | None = None,
    epoch_size: int | None = None,
    pretrain_epochs: int | None = None,
    patience: int | None = None,
    clustering_weight: float | None = None,
    reconstruction_weight: float | None = None,
    min_clusters: int | None = None,
    assignment: str | None = None,
    n_neighbors: int | None = None,
    resolution: float | None = None,
    flavor: str | None = None,
    merge_rule: str | None = None,
    merge_threshold: float | None = None,
    max_cells: int | None = None,
) -> MuData | AnnData | None:
    """Find cell types and their number with scUNC (Hu et al.).

    An autoencoder fuses the modalities, Leiden splits its embedding into micro-clusters, and training alternates with
    merging until no two clusters look like one population. :doc:`/scunc` lists each preset's values.

    Parameters
    ----------
    <common>
    features
        What the network reads: `"reduced"`, the weighted components, or `"scaled"`, each feature from 0 to 1.
    hidden_layers
        The widths of each encoder's hidden layers. The decoders mirror them.
    code_size
        The size of the joint code. With 0 it is that of the input, and the network starts as the identity.
    attention
        Whether the fusion has its attention term.
    n_landmarks
        The number of fixed cells that each cell attends to.
    noise
        The noise added to the input in training, relative to the spread between neighbouring cells.
    modality_dropout
        The chance that a modality is hidden from the input in training, to be reconstructed from the others.
    learning_rate
        Adam's rate in pre-training. It is a tenth of this afterwards.
    batch_size
        The cells in each training step.
    epoch_size
        The most cells in an epoch, or 0 for all of them.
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
    arguments = dict(locals())
    settings = fill_settings(PRESETS, preset, arguments)
    return run("scunc", data, arguments, settings, fit_scunc)


def fit_scunc(settings: Settings, space: Space, request: Request, n_clusters: int | None, backend: Backend) -> Fitted:
    """Pre-train, find micro-clusters, then alternate training with merging."""
    if 0 < settings.code_size < len(space.modalities):
        raise ValueError(f"`code_size` must be 0, or at least the number of modalities, not {settings.code_size}.")
    with _log.progress("scUNC", "epochs") as tick:
        trainer = Trainer(space, settings, backend, tick)
        trainer.pretrain()
        graph, leaves = find_leaves(points := trainer.embed(), n_clusters, settings, backend)
        merger = Merger(trainer.witness(points), graph.connectivities, leaves, settings.merge_rule)
        classifier = trainer.alternate(merger, points, n_clusters)
    embedder = trainer.embedder()
    embedding = embedder(space, settings, backend)
    return Fitted(embedding, embedding, merger, classifier, trainer.history, {"embedder": embedder})
