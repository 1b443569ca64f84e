"""Reduce each assay to a few components: fitted on a sample of cells, applied to all in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._math._backend import Backend, host
from .._math._linear import Block, Operator, column_moments, principal_axes
from ._assay import Assay
from ._encoding import Encoding
from ._normalise import Normaliser, fit_normaliser, row_sums

_N_COMPONENTS = 30
_ALREADY_REDUCED = 128
_SAMPLE_CELLS = 20_000
_SAMPLE_ENTRIES = 20_000_000


@dataclass(frozen=True)
class Reducer:
    """A fitted map from an assay's values to component scores: ``(normalised - mean) @ axes - depth effect``."""

    normaliser: Normaliser
    mean: np.ndarray
    axes: np.ndarray
    """Features x components, orthonormal."""
    variances: np.ndarray
    depth_effect: np.ndarray
    """2 x components: the intercept and slope of each score on log depth. Zero except for ATAC."""
    needs_unit_length: bool
    """Whether the length of a cell's scores mostly tells its depth, as it does for sparse counts."""

    def scores(self, features: Block, depth: np.ndarray, backend: Backend) -> np.ndarray:
        """Project normalised features."""
        if sparse.issparse(features):
            scores = host(Operator(features, backend) @ backend.tensor(self.axes)) - self._centre
        else:
            scores = host(backend.tensor(features - self.mean) @ backend.tensor(self.axes))
        return scores - self.depth_effect[0] - np.log1p(depth)[:, None] * self.depth_effect[1]

    @property
    def _centre(self) -> np.ndarray:
        return np.einsum("i,ij->j", self.mean, self.axes)

    @property
    def continuous(self) -> np.ndarray:
        """Which components take smooth values. One that rests on a few sparse features is on or off with them."""
        return (np.sum(self.axes**4, axis=0) < 0.1) | (not self.normaliser.is_sparse)

    def restricted(self, available: np.ndarray) -> Reducer:
        """Adapt to a matrix that has only the `available` ones of the columns that this was fitted on."""
        if available.all():
            return self
        old, kept = self.normaliser, available[self.normaliser.features]
        levels = self.mean / old.scale
        normaliser = replace(
            old,
            features=(np.cumsum(available) - 1)[old.features[kept]],
            scale=old.scale[kept],
            low=old.low[kept],
            high=old.high[kept],
            target=old.target * (float(levels[kept].sum() / levels.sum()) if old.transform == "log-normalise" else 1),
        )
        # The scores that best explain the features that are there, with a ridge for the axes that they hardly see.
        axes = self.axes[kept]
        axes = 1.05 * axes @ np.linalg.inv(axes.T @ axes + 0.05 * np.eye(axes.shape[1], dtype=np.float32))
        return replace(self, normaliser=normaliser, mean=self.mean[kept], axes=axes)

    def project(self, assay: Assay, backend: Backend) -> np.ndarray:
        """Return the scores of all the assay's rows."""
        where = Backend.create() if assay.matrix.is_dask else backend  # A worker may have no GPU.
        return assay.matrix.read(partial(_project_block, self, assay.encoding, where))

    def features(self, assay: Assay, cells: np.ndarray) -> tuple[Block, np.ndarray]:
        """Read the normalised features and the depths of some cells, in the order given."""
        return self.normaliser(read_cells(assay, cells))


def _project_block(reducer: Reducer, encoding: Encoding, backend: Backend, block: Block) -> np.ndarray:
    return reducer.scores(*reducer.normaliser(encoding.decode(block)), backend)


def read_cells(assay: Assay, cells: np.ndarray) -> Block:
    """Read the decoded rows of some cells, in the order given."""
    rows, order = np.unique(assay.rows_of(cells), return_inverse=True)
    block = assay.matrix.keep_rows(rows).read(assay.encoding.decode)
    return block if np.array_equal(order, np.arange(len(order))) else block[order]


def reduce(assay: Assay, entries_per_cell: float, backend: Backend) -> tuple[Reducer, np.ndarray]:
    """Fit an assay's normalisation and components. Return them with the scores of all its rows."""
    size = int(np.clip(_SAMPLE_ENTRIES / entries_per_cell, 5000, _SAMPLE_CELLS))
    cells = np.sort(assay.cells)[backend.sample(len(assay.cells), size)]
    sample = read_cells(assay, cells)
    normaliser = fit_normaliser(sample, assay.kind, assay.encoding, assay.mask)
    if not len(normaliser.features):
        raise ValueError(
            f"No feature of modality {assay.name!r} varies between the cells. Leave it out with `modalities`."
        )
    features, depth = normaliser(sample)
    del sample
    reducer = _fit_axes(normaliser, features, assay.kind, backend)
    fitted = reducer.scores(features, depth, backend)
    if normaliser.transform == "tfidf":
        # LSI's depth component is rarely pure, so depth is regressed out of all the components.
        design = np.column_stack([np.ones(len(depth)), np.log1p(depth)])
        effect = np.linalg.lstsq(design, fitted, rcond=None)[0]
        reducer = replace(reducer, depth_effect=effect.astype(np.float32))
        fitted -= design @ effect
    if len(cells) == len(assay.cells):
        return reducer, fitted[np.searchsorted(cells, assay.cells)]
    scores = reducer.project(assay, backend)
    if sparse.issparse(features):
        # A sampled cell pulled each axis towards itself. Taking that share out puts it on a par with the others.
        own_share = row_sums(features, features.data**2)[:, None] / (len(cells) * reducer.variances + 1e-30)
        scores[assay.rows_of(cells)] = fitted * np.maximum(1 - own_share, 0)
    return reducer, scores


def _fit_axes(normaliser: Normaliser, features: Block, kind: str, backend: Backend) -> Reducer:
    mean, variances = column_moments(features)
    if kind == "generic" and features.shape[1] <= _ALREADY_REDUCED:
        axes = np.eye(features.shape[1], dtype=np.float32)
    else:
        n_axes = max(1, min(_N_COMPONENTS, features.shape[0] // 4))
        axes, variances = map(host, principal_axes(features, mean, n_axes, backend))
    by_depth = (normaliser.is_sparse or kind == "rna") and axes.shape[1] >= 10
    no_effect = np.zeros((2, axes.shape[1]), np.float32)
    return Reducer(normaliser, mean.astype(np.float32), axes, variances.astype(np.float32), no_effect, by_depth)
