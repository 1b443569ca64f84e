"""PLNMFG as an embedder: factorise once there are clusters, and solve for the factors of any cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse

from .._cluster._classes import split_by_class
from .._cluster._embedder import Clusters, Refinement
from .._math._backend import TINY, Backend, host
from .._space._cells import JointCells
from . import _start
from ._data import Data
from ._pseudo_labels import pseudo_labels, spread_classes
from ._settings import PlnmfgSettings
from ._solve import Factorisation
from ._updates import RIDGE, descend

_CELLS_PER_FACTOR = 3  # Each factor starts from a group of at least 2 cells.
_OVERLAP_RIDGE = 0.02  # Overlapping programmes leave a cell's factors barely determined. Similar cells must agree.
_SWEEPS = 12  # From the clipped least-squares solution, which is already close.
_BLOCK_CELLS = 2**13  # Their factors stay in a processor's cache through the sweeps.
_GPU_BLOCK_CELLS = 2**20


@dataclass(frozen=True)
class Programmes:
    """One modality's part of the fitted factorisation."""

    loadings: np.ndarray
    """Features x factors, in the units of the normalised features."""
    weight: float
    """The factor on the squared error in those units."""
    threshold: float
    """``eta u / 2`` in those units, for a cell of depth 1."""


@dataclass(frozen=True)
class Factors:
    """A finished factorisation, as plain arrays."""

    programmes: Sequence[Programmes]
    """By modality."""
    adaptive_weights: np.ndarray
    objective: Sequence[float]
    """At the start, and after each iteration."""
    converged: bool


class PlnmfgEmbedder:
    """The factorisation of PLNMFG. `tick` is called after each iteration."""

    factors: Factors
    """Set by :meth:`refine`, or from a stored result."""

    def __init__(self, settings: PlnmfgSettings, tick: Callable[[], object] = lambda: None) -> None:
        self.settings = settings
        self._tick = tick

    @property
    def uses_learned_weights(self) -> bool:
        """Whether they are the priors of the adaptive weights."""
        return self.settings.weight_priors

    @property
    def holds_clusters(self) -> bool:
        """Never: the factors need a number of clusters first. Its memberships move cells between them."""
        return False

    def fit(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Read the features. The objective needs a number of clusters, so factorising waits for them."""
        penalty = self.settings.imputation_penalty if self.settings.impute else None
        everyone = np.arange(len(cells))
        self._data = [Data(cells.features(m, everyone, backend), penalty, backend) for m in range(len(cells.widths))]
        self._cells = cells
        self._backend = backend
        self._has_factorised = False
        return cells.joint

    def refine(self, clusters: Clusters) -> Refinement:
        """Factorise, with the memberships starting as the clusters. Read new labels from the memberships.

        That is done once, when the clusters have settled. A pair that merges afterwards would change the factors
        little, and double the time.
        """
        cells = self._cells
        if not self._has_factorised and not clusters.are_settled:
            return Refinement(cells.joint)
        if self._has_factorised:
            return Refinement(cells.joint, clusters.labels)
        self._has_factorised = True
        given = cells.views.classes
        if given is not None and given.max() >= 0 and self.settings.pseudo_label_weight > 0:
            return Refinement(cells.joint, clusters.labels, classes=self._fit_classes(clusters, given))

        start = self._start_partition(clusters)
        factorisation = self._factorise(start, np.full(len(cells), -1), clusters.graph)
        labels = factorisation.labels(start, self._backend)
        if self.settings.start == "kmeans":
            return Refinement(cells.joint, clusters.labels, classes=labels)
        return Refinement(cells.joint, labels)

    def transform(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Return every cell's non-negative factors, given the loadings.

        A cell is represented by its component scores, so no matrix is read again, batches stay corrected, and a
        missing modality is filled.
        """
        n_factors = self.factors.programmes[0].loadings.shape[1]
        gram = (RIDGE + _OVERLAP_RIDGE) * backend.identity(n_factors)
        cross = gram.new_zeros(n_factors, len(cells))
        for modality, scores, programmes in zip(cells.modalities, cells.scores, self.factors.programmes, strict=True):
            u = backend.tensor(programmes.loadings)
            gram += programmes.weight * u.T @ u
            cross.addmm_(u.T @ backend.tensor(modality.reducer.axes), scores.T, alpha=programmes.weight)
            cross += programmes.weight * (backend.tensor(modality.reducer.mean) @ u)[:, None]
        inverse = torch.linalg.inv(gram)
        parts = []
        for block in cross.split(_GPU_BLOCK_CELLS if cross.is_cuda else _BLOCK_CELLS, 1):
            start = (inverse @ block).clamp_(min=0)
            parts.append(descend(start, gram, block, _SWEEPS).T)
        return torch.cat(parts).contiguous()

    def _start_partition(self, clusters: Clusters) -> np.ndarray:
        if self.settings.start == "merged":
            return clusters.labels
        return _start.kmeans_partition(self._cells.joint, len(clusters.scores), self._backend)

    def _fit_classes(self, clusters: Clusters, given: np.ndarray) -> np.ndarray:
        """Factorise with the user's labels as pseudo-labels. Return them, with the model's for the other cells."""
        spread = spread_classes(given, clusters.graph)
        start = split_by_class(host(self._cells.joint), self._start_partition(clusters), spread)[0]
        factorisation = self._factorise(start, spread, clusters.graph)
        fitted = factorisation.fitted_classes(int(given.max()) + 1)
        return np.where(given >= 0, given, fitted)

    def _factorise(self, start: np.ndarray, classes: np.ndarray, graph: sparse.csr_matrix) -> Factorisation:
        """Minimise the objective, from a partition, and keep the factors."""
        cells = self._cells
        backend = self._backend
        settings = self.settings
        n_clusters = int(start.max()) + 1
        n_factors = min(settings.factors_for(n_clusters), len(cells) // _CELLS_PER_FACTOR)
        if n_factors == 1:
            settings = replace(settings, background=False)
        background = settings.background
        v = _start.start_factors(host(cells.joint), start, n_factors, backend, background=background)
        by_modality = [columns.contiguous() for columns in cells.joint.split(cells.widths, 1)]
        factorisation = Factorisation(
            data=self._data,
            y=[pseudo_labels(points, n_clusters, classes, backend) for points in by_modality],
            priors=cells.weights,
            laplacian=_start.make_laplacian(graph, n_clusters, backend, binary=settings.binary_graph),
            u=[_start.start_loadings(x, v, background=background) for x in self._data],
            v=v,
            g=_start.start_memberships(start, backend),
            settings=settings,
        )
        converged = factorisation.run(self._tick)
        self.factors = Factors(_programmes(factorisation), factorisation.a, factorisation.objective, converged)
        return factorisation


def _programmes(fit: Factorisation) -> list[Programmes]:
    """Scale the factors alike, so that distances between cells' factors are meaningful, and put the largest first.

    The background stays last.
    """
    weights = (np.array(fit.weights) / sum(fit.weights)).tolist()
    squares = [weight * u.square().sum(1) for weight, u in zip(weights, fit.u, strict=True)]
    lengths = torch.stack(squares).sum(0).sqrt()
    sizes = lengths * fit.v.norm(dim=1)
    if fit.settings.background:
        sizes[-1] = -1
    order = sizes.argsort(descending=True, stable=True)
    programmes = []
    for x, u, weight in zip(fit.data, fit.u, weights, strict=True):
        scaled = u / lengths.clamp(min=TINY)[:, None]
        loadings = host(scaled[order].T.contiguous()) / x.scale
        programmes.append(Programmes(loadings, weight * x.scale**2, x.unit_threshold / x.scale))
    return programmes
