"""All that a fit learns, and the one path by which any cell gets its label."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from .._cluster._embedder import Embedder
from .._cluster._hierarchy import Hierarchy, Placement
from .._cluster._settings import HierarchySettings, check_n_clusters
from .._math._backend import Backend, host
from .._math._sample import sample_by_group, sample_with_rare
from .._space._joint import JointSpace
from .._space._pool import POOL_SIZE, Pool
from .._space._views import Views
from ._profiles import Profiles

_LANDMARKS_PER_CLUSTER = 20  # One list of neighbours, however rare the cluster.


@dataclass(frozen=True)
class Landmarks:
    """Fitted cells from every branch, for new cells to be compared with."""

    points: np.ndarray
    """In the joint space."""
    profiles: Mapping[str, Profiles]
    """By modality, for those of genes."""


@dataclass(frozen=True)
class Model:
    """A fitted model. :meth:`apply` labels any cells, the fitted ones too."""

    space: JointSpace
    embedder: Embedder
    hierarchy: Hierarchy
    settings: HierarchySettings
    landmarks: Landmarks

    @classmethod
    def fit(
        cls, views: Views, embedder: Embedder, settings: HierarchySettings, backend: Backend
    ) -> tuple[Model, Placement]:
        """Fit a model. Also return what :meth:`apply` gives for these views, without reading them again."""
        if settings.n_clusters is not None:
            n_measured = int(views.measured(views.modalities).any(1).sum())
            check_n_clusters(settings.n_clusters, min(n_measured, settings.max_cells))
        space, cells = JointSpace.fit(views, backend, learn_weights=embedder.uses_learned_weights)
        measured = np.flatnonzero(cells.measured.any(1))
        training = measured[sample_with_rare(cells.joint[backend.index(measured)], settings.n_searched, backend)]
        hierarchy, placement = Hierarchy.fit(cells, training, embedder, settings, backend)

        n_found = len(np.unique(placement.clusters))
        if settings.n_clusters not in {None, n_found}:
            raise ValueError(
                f"`n_clusters` is {settings.n_clusters}, but so many cells are identical that they form only {n_found}."
            )
        chosen = _choose_landmarks(training, placement.branches, backend)
        if cells.complete.all():  # No cell took values from the pool, so it can be one that covers every cluster.
            space = replace(space, pool=Pool.of_cells(cells.scores, cells.panels, chosen, backend))
        profiles = {name: Profiles.fit(cells, m, chosen, backend) for m, name in enumerate(space.names)}
        model = cls(
            space=space,
            embedder=embedder,
            hierarchy=hierarchy,
            settings=settings,
            landmarks=Landmarks(
                host(cells.joint[backend.index(chosen)]),
                {name: own for name, own in profiles.items() if own is not None},
            ),
        )
        return model, placement

    def apply(self, views: Views, backend: Backend, *, align: bool | None = None) -> Placement:
        """Embed and label cells. `align` says whether new batches are aligned; None decides for each."""
        cells = self.space.transform(views, backend, align=align)
        return self.hierarchy.place(cells, self.embedder, backend, align=align)


def _choose_landmarks(training: np.ndarray, clusters: np.ndarray, backend: Backend) -> np.ndarray:
    by_cluster = sample_by_group(clusters[training], _LANDMARKS_PER_CLUSTER, backend)
    uniform = backend.sample(len(training), POOL_SIZE)
    return training[np.union1d(by_cluster, uniform)]
