"""Reduce a modality to a few components: fitted on a sample of cells, applied to all in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse

from .._math._backend import TINY, Backend, host
from .._math._linear import (
    Block,
    Operator,
    column_moments,
    count_detected,
    principal_axes,
    row_sums,
)
from .._math._sample import evenly
from ._complete import read_completed
from ._depth import DepthBias, Scored
from ._encoding import Encoding
from ._normalise import Normaliser
from ._select import select_features
from ._thin import can_be_thinned, compact, thin
from ._views import MIN_CELLS, Kind, Modality

WIDEST_EMBEDDING = 128
"""A dense table of up to this many columns is taken for components or topics, and is not reduced again."""

_N_COMPONENTS = 30  # As in the tutorials of Seurat, Signac and muon.
_CELLS_PER_COMPONENT = 4  # Axes fitted on fewer describe single cells.
_FEWEST_FOR_UNIT_LENGTH = 10  # In fewer dimensions, the length of a cell's scores is too large a part of its identity.
_FEW_FEATURES = 10  # The inverse of an axis's summed fourth powers counts the features that it rests on.
_RIDGE = 0.05  # Damps the axes of which a query's features hold less than this share.
_FAIR_SHARE = 0.3  # Of the cells: one of three equal samples. A smaller part may well lack some of the types.

# The sample that axes are fitted on: about 160 MB of sparse values, within these bounds on the cells.
_SAMPLE_ENTRIES = 20_000_000
_SMALLEST_SAMPLE = 5000
_LARGEST_SAMPLE = 20_000

# The cells that are thinned to measure the bias of depth: some tens for each coefficient.
_THINNED_ENTRIES = 2_000_000
_FEWEST_THINNED = 1000
_MOST_THINNED = 3000
_THINNEST = 0.1  # Of a cell's reads: the range of depths that counts as cells.


@dataclass(frozen=True)
class Reducer:
    """A fitted map from a modality's values to component scores: ``(normalised - mean) @ axes - depth effect``."""

    normaliser: Normaliser
    mean: np.ndarray
    detection: np.ndarray
    """The share of the cells in which each chosen feature is not zero."""
    axes: np.ndarray
    """Features x components, orthonormal."""
    variances: np.ndarray
    depth_effect: np.ndarray
    """2 x components: the intercept and slope of each score on log depth. Zero except for ATAC."""
    depth_bias: DepthBias
    """None except for genes."""
    needs_unit_length: bool
    """Whether the length of a cell's scores mostly tells its depth, as it does for sparse counts."""
    sampled_rows: np.ndarray
    """Hashes of the sparse rows that the axes were fitted on, if those were only some of the cells."""

    @classmethod
    def fit(cls, modality: Modality, backend: Backend) -> tuple[Reducer, torch.Tensor | None]:
        """Fit the normalisation and the components.

        Also return the scores of all the modality's rows if the sample held them, so that they need no second read.
        """
        size = int(np.clip(_SAMPLE_ENTRIES / modality.entries_per_cell, _SMALLEST_SAMPLE, _LARGEST_SAMPLE))
        cells = _teaching_cells(modality)
        cells = cells[backend.sample(len(cells), size)]
        sample = read_completed(modality, cells, backend)
        normaliser = select_features(sample, modality, backend)
        if not len(normaliser.features):
            raise ValueError(
                f"No feature of modality {modality.name!r} varies between the cells. Leave it out with `modalities`."
            )
        features, depth = normaliser(sample)
        detection = count_detected(sample)[normaliser.features] / len(cells)
        n_thinned = int(np.clip(_THINNED_ENTRIES / modality.entries_per_cell, _FEWEST_THINNED, _MOST_THINNED))
        sample = sample[evenly(len(cells), n_thinned)]
        reducer = _fit_axes(normaliser, features, detection, modality.kind, backend)
        if normaliser.transform == "log-normalise" and can_be_thinned(normaliser, modality.encoding):
            reducer = replace(reducer, depth_bias=_measure_bias(reducer, sample, backend))
        if normaliser.transform == "tfidf":
            # LSI's depth component is rarely pure, so depth is regressed out of all the components.
            design = np.column_stack([np.ones(len(depth)), np.log1p(depth)])
            effect = np.linalg.lstsq(design, host(reducer.scores(features, depth, backend)), rcond=None)[0]
            reducer = replace(reducer, depth_effect=effect.astype(np.float32))
        is_everyone = len(cells) == len(modality.cells)
        if is_everyone and modality.panels is None:
            rows = backend.index(np.searchsorted(cells, modality.cells))
            return reducer, reducer.scores(features, depth, backend)[rows]
        is_as_read = modality.panels is None or modality.panels.complete[modality.rows_of(cells)].all()
        if is_as_read and not is_everyone and not isinstance(features, np.ndarray):
            reducer = replace(reducer, sampled_rows=np.sort(reducer._hash_rows(features)))
        return reducer, None

    @property
    def is_table(self) -> bool:
        """Whether the values are measurements in mixed units. Scaled genes have factors too, and also unit length."""
        return _is_scaled_by_column(self.normaliser) and not self.needs_unit_length

    @property
    def continuous(self) -> np.ndarray:
        """Which components take smooth values. One that rests on a few sparse features is on or off with them."""
        is_spread = np.sum(self.axes**4, axis=0) < 1 / _FEW_FEATURES
        return is_spread | (not self.normaliser.is_sparse)

    def project(self, modality: Modality, backend: Backend) -> torch.Tensor:
        """Return the scores of all the modality's rows."""
        where = Backend.create() if modality.matrix.is_dask else backend  # A worker may have no GPU.
        blocks = modality.matrix.map(partial(_project_block, self, modality.encoding, where))
        return torch.cat(blocks).to(backend.device)

    def scores(self, features: Block, depth: np.ndarray, backend: Backend) -> torch.Tensor:
        """Project normalised features."""
        axes = backend.tensor(self.axes)
        if isinstance(features, np.ndarray):
            scores = backend.tensor(features - self.mean) @ axes
        else:
            scores = Operator(features, backend) @ axes - backend.tensor(self._projected_mean)
        if self.depth_effect.any():
            intercept, slope = backend.tensor(self.depth_effect)
            scores = scores - intercept - backend.tensor(np.log1p(depth))[:, None] * slope
        if len(self.sampled_rows):
            self._discount_sampled(features, scores, backend)
        return self.depth_bias.remove(scores, depth, backend)

    def restricted(self, available: np.ndarray) -> Reducer:
        """Adapt to a matrix that has only the `available` ones of the columns that this was fitted on."""
        if available.all():
            return self
        kept = available[self.normaliser.features]
        normaliser = self.normaliser.restricted(available)
        # The scores that best explain the features that are there, with a ridge for the axes that they hardly see.
        axes = self.axes[kept]
        gram = axes.T @ axes + _RIDGE * np.eye(axes.shape[1], dtype=np.float32)
        axes = (1 + _RIDGE) * axes @ np.linalg.inv(gram)
        return replace(
            self,
            normaliser=normaliser,
            mean=self.mean[kept],
            detection=self.detection[kept],
            axes=axes,
            sampled_rows=self.sampled_rows[:0],
        )

    def seen(self, has: np.ndarray) -> np.ndarray:
        """Return the projection on those directions of the scores that some of the chosen features tell."""
        if has.all():
            return np.eye(self.axes.shape[1], dtype=np.float32)
        shares, directions = np.linalg.eigh(self.axes[has].T @ self.axes[has])
        told = directions[:, shares > _RIDGE]
        return told @ told.T

    def leaves_gap(self, has: np.ndarray) -> bool:
        """Tell whether any direction of the scores is beyond some of the chosen features."""
        return bool(np.rint(np.trace(self.seen(has))) < self.axes.shape[1])

    def _discount_sampled(self, features: sparse.csr_matrix, scores: torch.Tensor, backend: Backend) -> None:
        """Take out the share of a score that is due to the cell's own pull on the axis.

        Without that, the cells that the axes were fitted on lie further out than all others, and cluster apart.
        """
        hashes = self._hash_rows(features)
        places = np.searchsorted(self.sampled_rows, hashes).clip(max=len(self.sampled_rows) - 1)
        sampled = self.sampled_rows[places] == hashes
        own = features[sampled]
        own_share = row_sums(own, own.data**2)[:, None] / (len(self.sampled_rows) * self.variances + TINY)
        scores[backend.index(np.flatnonzero(sampled))] *= backend.tensor(np.maximum(1 - own_share, 0))

    def _hash_rows(self, features: sparse.csr_matrix) -> np.ndarray:
        """Hash which features each cell has. That does not depend on its name, or on how the matrix is stored."""
        return row_sums(features, self._feature_hashes[features.indices])

    @cached_property
    def _feature_hashes(self) -> np.ndarray:
        # The raw stream of a bit generator is the same in every version of numpy.
        return np.random.PCG64(0).random_raw(len(self.mean))

    @cached_property
    def _projected_mean(self) -> np.ndarray:
        return np.einsum("i,ij->j", self.mean, self.axes)


def _is_scaled_by_column(normaliser: Normaliser) -> bool:
    return normaliser.transform == "none" and bool(np.ptp(normaliser.scale))


def _teaching_cells(modality: Modality) -> np.ndarray:
    """Return the cells that have every feature if they are a fair share, since only they show how all go together."""
    if modality.panels is not None and modality.panels.complete.mean() >= _FAIR_SHARE:
        return np.sort(modality.cells[modality.panels.complete])
    return np.sort(modality.cells)


def _measure_bias(reducer: Reducer, sample: Block, backend: Backend) -> DepthBias:
    """Drop a different share of each cell's reads, and see how its scores change."""
    normaliser, counts = compact(reducer.normaliser, sample)
    thinned = thin(counts, _THINNEST ** backend.rng.random(counts.shape[0]), backend)
    has_reads = thinned.getnnz(1) > 0
    if has_reads.sum() < MIN_CELLS:
        return reducer.depth_bias
    scored = []
    for block in (counts, thinned):
        features, depths = normaliser(block[has_reads])
        scored.append(Scored(host(reducer.scores(features, depths, backend)), depths))
    return DepthBias.fit(*scored)


def _project_block(reducer: Reducer, encoding: Encoding, backend: Backend, block: Block) -> torch.Tensor:
    features, depth = reducer.normaliser(encoding.decode(block))
    return reducer.scores(features, depth, backend)


def _fit_axes(normaliser: Normaliser, features: Block, detection: np.ndarray, kind: Kind, backend: Backend) -> Reducer:
    n_cells, n_features = features.shape
    mean, variances = column_moments(features)
    if kind == "generic" and n_features <= WIDEST_EMBEDDING and not _is_scaled_by_column(normaliser):
        axes = np.eye(n_features, dtype=np.float32)
    else:
        n_axes = max(1, min(_N_COMPONENTS, n_cells // _CELLS_PER_COMPONENT))
        axes, variances = map(host, principal_axes(features, mean, n_axes, backend))
    follows_depth = normaliser.is_sparse or kind == "rna"
    return Reducer(
        normaliser=normaliser,
        mean=mean.astype(np.float32),
        detection=detection.astype(np.float32),
        axes=axes,
        variances=variances.astype(np.float32),
        depth_effect=np.zeros((2, axes.shape[1]), np.float32),
        depth_bias=DepthBias.none(axes.shape[1]),
        needs_unit_length=follows_depth and axes.shape[1] >= _FEWEST_FOR_UNIT_LENGTH,
        sampled_rows=np.zeros(0, np.uint64),
    )
