"""Cells that have been placed in a joint space, as the embedders read them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse

from .._math._backend import Backend
from .._math._linear import Block, dense, with_columns
from ._fitted import FittedModality
from ._pool import Pool
from ._views import Views
from ._weigh import Weighting, join


@dataclass(frozen=True)
class Features:
    """A modality's normalised, corrected features for some cells: ``observed + offsets @ basis.T``.

    The second term has a low rank, so sparse values stay sparse. It holds the correction of batches, and the values
    that the scores imply for the cells and the features that were not measured.
    """

    observed: Block
    """Cells x features; zero where nothing was measured."""
    measured: np.ndarray
    """Which cells have the modality."""
    depth: np.ndarray
    """Of those cells."""
    offsets: torch.Tensor
    basis: torch.Tensor

    def rows(self, rows: np.ndarray, backend: Backend) -> torch.Tensor:
        """Return some rows, dense and on the device."""
        observed = backend.tensor(dense(self.observed[rows]))
        return torch.addmm(observed, self.offsets[backend.index(rows)], self.basis.T)


@dataclass(frozen=True)
class JointCells:
    """Cells in one space, in which distance means the same in every modality. The lists are by modality."""

    views: Views
    modalities: Sequence[FittedModality]
    weightings: Sequence[Weighting]
    pool: Pool
    measured: np.ndarray
    """Cells x modalities: whether the cell has its own values."""
    raw_scores: Sequence[torch.Tensor]
    """As projected; zero where the cell lacks the modality."""
    scores: Sequence[torch.Tensor]
    """Corrected for batches; the first stand-in's where the cell lacks the modality."""
    joint: torch.Tensor
    stand_ins: np.ndarray
    """Cells x modalities x stand-ins: rows of the pool."""

    def __len__(self) -> int:
        return len(self.joint)

    @property
    def weights(self) -> np.ndarray:
        """Each modality's weight."""
        return np.array([weighting.weight for weighting in self.weightings])

    @property
    def widths(self) -> list[int]:
        """The number of columns of `joint` that each modality has."""
        return [weighting.width for weighting in self.weightings]

    def subset(self, cells: np.ndarray, backend: Backend) -> JointCells:
        """Narrow to some cells, given as increasing positions."""
        if len(cells) == len(self):
            return self
        rows = backend.index(cells)
        return replace(
            self,
            views=self.views.subset(cells),
            measured=self.measured[cells],
            raw_scores=[scores[rows] for scores in self.raw_scores],
            scores=[scores[rows] for scores in self.scores],
            joint=self.joint[rows],
            stand_ins=self.stand_ins[cells],
        )

    def with_each_stand_in(self, backend: Backend) -> Iterator[JointCells]:
        """Yield these cells with their gaps filled from each of their stand-ins in turn."""
        for i in range(self.stand_ins.shape[2]):
            scores = self.pool.fill(self.scores, self.measured, self.stand_ins[:, :, i], backend)
            yield replace(self, scores=scores, joint=join(self.weightings, scores, backend))

    def features(self, m: int, cells: np.ndarray, backend: Backend) -> Features:
        """Read the features of modality `m` for some cells."""
        reducer = self.modalities[m].reducer
        measured = self.measured[cells, m]
        observed, depth, available = self._read(m, cells[measured])
        observed = _spread(observed, measured, available)

        rows = backend.index(cells)
        raw_scores = self.raw_scores[m][rows]
        shifts = self.scores[m][rows] - raw_scores
        has = backend.tensor(measured[:, None])
        axes = backend.tensor(reducer.axes)
        mean = backend.tensor(reducer.mean[:, None])
        offsets = [shifts[:, :0]]
        basis = [axes[:, :0]]
        if shifts.any():
            offsets.append(shifts)
            basis.append(axes)
        if not measured.all():
            offsets.append(1 - has)
            basis.append(mean)
        if not available.all():
            unavailable = backend.tensor(~available[:, None])
            offsets += [raw_scores, has]
            basis += [axes * unavailable, mean * unavailable]
        return Features(observed, measured, depth, torch.cat(offsets, 1), torch.cat(basis, 1))

    def _read(self, m: int, cells: np.ndarray) -> tuple[Block, np.ndarray, np.ndarray]:
        """Return the normalised features and depths of measured cells, and which of the chosen features those are."""
        fitted = self.modalities[m]
        chosen = fitted.reducer.normaliser.features
        if not len(cells):
            return sparse.csr_matrix((0, len(chosen)), dtype=np.float32), np.zeros(0), np.ones(len(chosen), bool)
        modality, available = self.views.modalities[fitted.name].matching(fitted.feature_names)
        observed, depth = fitted.reducer.restricted(available).normaliser(modality.read(cells))
        return observed, depth, available[chosen]


def _spread(block: Block, has_row: np.ndarray, has_column: np.ndarray) -> Block:
    """Put a block into a larger one that is zero elsewhere."""
    if has_row.all() and has_column.all():
        return block
    if isinstance(block, np.ndarray):
        spread = np.zeros((len(has_row), len(has_column)), np.float32)
        spread[np.ix_(has_row, has_column)] = block
        return spread
    wide = with_columns(block, np.flatnonzero(has_column), len(has_column))
    offsets = wide.indptr[np.append(0, np.cumsum(has_row))]
    return sparse.csr_matrix((wide.data, wide.indices, offsets), (len(has_row), len(has_column)))
