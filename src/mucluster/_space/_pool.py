"""The cells that a joint space keeps: new batches are aligned to them, and gaps are filled from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._sample import evenly, sample_by_group
from ._missing import Known, blend, complete_pool, find_patterns, find_stand_ins
from ._panels import Panels

POOL_SIZE = 3000
"""Holds 15 neighbours for a type of 0.5% of the cells, and adds under 1 MB to a file."""

_STAND_INS = 20_000  # Where fitted cells have gaps. Cells that share a stand-in are too alike, so there must be many.
_LARGEST_REFERENCE = 2 * POOL_SIZE  # Bounds the time that aligning takes, and holds any pool without stand-ins.


@dataclass(frozen=True)
class Pool:
    """The corrected scores of a sample of the fitted cells. The lists are by modality."""

    scores: Sequence[np.ndarray]
    """A cell that was measured in several modalities has its gaps filled."""
    panels: Sequence[Panels]

    @classmethod
    def draw(cls, scores: Sequence[torch.Tensor], panels: Sequence[Panels], backend: Backend) -> Pool:
        """Draw from each combination of panels, since the cells that link two may be few. Gaps stay open."""
        groups = np.full(len(scores[0]), -1)
        patterns = list(find_patterns(panels))
        for group, pattern in enumerate(patterns):
            groups[pattern.cells] = group
        limits = np.full(len(patterns), POOL_SIZE)
        if len(patterns) > 1:
            is_link = _links(panels)[[pattern.cells[0] for pattern in patterns]]
            limits[is_link] = max(_STAND_INS // max(is_link.sum(), 1), POOL_SIZE)
        return cls.of_cells(scores, panels, sample_by_group(groups, limits, backend), backend)

    @classmethod
    def of_cells(
        cls, scores: Sequence[torch.Tensor], panels: Sequence[Panels], cells: np.ndarray, backend: Backend
    ) -> Pool:
        """Keep the given cells."""
        rows = backend.index(cells)
        return cls([host(values[rows]) for values in scores], [own.keep_cells(cells) for own in panels])

    def completed(self, like: Sequence[Known], backend: Backend) -> Pool:
        """Fill the gaps of the cells that can stand in for others, from each other."""
        links = np.flatnonzero(_links(self.panels))
        completed = [values.copy() for values in self.scores]
        for values, filled in zip(completed, complete_pool(self._known(links, like, backend), backend), strict=True):
            values[links] = host(filled)
        return Pool(completed, self.panels)

    def reference(self, m: int, backend: Backend) -> torch.Tensor:
        """Return the scores that a new batch of modality `m` is aligned to."""
        scores = self.scores[m][self.panels[m].measured]
        return backend.tensor(scores[evenly(len(scores), _LARGEST_REFERENCE)])

    def stand_ins(self, cells: Sequence[Known], backend: Backend) -> np.ndarray:
        """Return cells x modalities x stand-ins: rows of the pool. They mean nothing where a cell has no gap."""
        if not any(known.has_gaps for known in cells):
            return np.zeros((len(cells[0].scores), len(cells), 1), np.int32)
        links = np.flatnonzero(_links(self.panels)).astype(np.int32)
        return links[find_stand_ins(cells, self._known(links, cells, backend), backend)]

    def fill(self, cells: Sequence[Known], rows: np.ndarray, backend: Backend) -> list[torch.Tensor]:
        """Give each cell the scores of the pool's `rows` (cells x modalities) for what it lacks."""
        filled = []
        for m, known in enumerate(cells):
            scores = known.scores
            for panel in np.unique(known.panels.of_cells[~known.panels.complete]):
                lacking = np.flatnonzero(known.panels.of_cells == panel)
                own = scores[backend.index(lacking)]
                borrowed = backend.tensor(self.scores[m][rows[lacking, m]])
                blended = blend(own, borrowed, known.panels.features[panel], known.reducer, backend)
                scores = scores.index_copy(0, backend.index(lacking), blended)
            filled.append(scores)
        return filled

    def _known(self, rows: np.ndarray, like: Sequence[Known], backend: Backend) -> list[Known]:
        """Describe some of the pool's cells, with the reducers and the weightings of `like`."""
        return [
            replace(known, scores=backend.tensor(values[rows]), panels=panels.keep_cells(rows))
            for known, values, panels in zip(like, self.scores, self.panels, strict=True)
        ]


def _links(panels: Sequence[Panels]) -> np.ndarray:
    """Tell which cells can stand in for others: it takes one modality to be found by, and another to give."""
    return np.sum([own.measured for own in panels], axis=0) >= min(2, len(panels))
