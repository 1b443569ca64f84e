"""The cells that a joint space keeps: new batches are aligned to them, and gaps are filled from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._sample import evenly, sample_by_group
from ._missing import complete_pool, find_stand_ins
from ._weigh import Weighting

POOL_SIZE = 3000
"""Holds 15 neighbours for a type of 0.5% of the cells, and adds under 1 MB to a file."""

_STAND_INS = 20_000  # Where fitted cells have gaps. Cells that share a stand-in are too alike, so there must be many.
_LARGEST_REFERENCE = 2 * POOL_SIZE  # Bounds the time that aligning takes, and holds any pool without stand-ins.


@dataclass(frozen=True)
class Pool:
    """The corrected scores of a sample of the fitted cells."""

    scores: Sequence[np.ndarray]
    """By modality. A cell that was measured in several has its gaps filled."""
    measured: np.ndarray
    """Cells x modalities."""

    @classmethod
    def draw(cls, scores: Sequence[torch.Tensor], measured: np.ndarray, backend: Backend) -> Pool:
        """Draw from each combination of modalities, since the cells that link two may be few. Gaps stay open."""
        groups = np.zeros(len(measured), np.int64)
        limits = np.array([POOL_SIZE])
        if not measured.all():
            patterns, groups = np.unique(measured, axis=0, return_inverse=True)
            limits = np.where(_links(patterns), _STAND_INS, POOL_SIZE) * patterns.any(1)
        cells = sample_by_group(groups, limits, backend)
        return cls([host(values[backend.index(cells)]) for values in scores], measured[cells])

    def completed(self, weightings: Sequence[Weighting], backend: Backend) -> Pool:
        """Fill the gaps of the cells that can stand in for others, from each other."""
        links = np.flatnonzero(_links(self.measured))
        sources = complete_pool(self._coordinates(links, weightings, backend), self.measured[links], backend)
        completed = [values.copy() for values in self.scores]
        for values, rows in zip(completed, sources.T, strict=True):
            values[links] = values[links[rows]]
        return Pool(completed, self.measured)

    def reference(self, m: int, backend: Backend) -> torch.Tensor:
        """Return the scores that a new batch of modality `m` is aligned to."""
        scores = self.scores[m][self.measured[:, m]]
        return backend.tensor(scores[evenly(len(scores), _LARGEST_REFERENCE)])

    def stand_ins(
        self, scores: Sequence[torch.Tensor], measured: np.ndarray, weightings: Sequence[Weighting], backend: Backend
    ) -> np.ndarray:
        """Return cells x modalities x stand-ins: rows of the pool. They mean nothing where a cell is `measured`."""
        if measured.all():
            return np.zeros((*measured.shape, 1), np.int32)
        links = np.flatnonzero(_links(self.measured)).astype(np.int32)
        coordinates = [weighting(values, backend) for weighting, values in zip(weightings, scores, strict=True)]
        candidates = self._coordinates(links, weightings, backend)
        return links[find_stand_ins(coordinates, measured, candidates, self.measured[links], backend)]

    def fill(
        self, scores: Sequence[torch.Tensor], measured: np.ndarray, rows: np.ndarray, backend: Backend
    ) -> list[torch.Tensor]:
        """Give each cell the scores of the pool's `rows` (cells x modalities) for the modalities that it lacks."""
        filled = list(scores)
        for m in np.flatnonzero(~measured.all(0)).tolist():
            cells = np.flatnonzero(~measured[:, m])
            borrowed = backend.tensor(self.scores[m][rows[cells, m]])
            filled[m] = scores[m].index_copy(0, backend.index(cells), borrowed)
        return filled

    def _coordinates(self, rows: np.ndarray, weightings: Sequence[Weighting], backend: Backend) -> list[torch.Tensor]:
        pairs = zip(weightings, self.scores, strict=True)
        return [weighting(backend.tensor(values[rows]), backend) for weighting, values in pairs]


def _links(measured: np.ndarray) -> np.ndarray:
    """Tell which cells can stand in for others: it takes one modality to be found by, and another to give."""
    return measured.sum(1) >= min(2, measured.shape[1])
