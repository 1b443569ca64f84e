"""Cells that have been placed in a joint space, as the embedders read them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.linalg import block_diag

from .._math._backend import Backend, host
from .._math._linear import Block, dense
from ._fitted import FittedModality
from ._missing import Known, Pattern, find_patterns
from ._normalise import read_normalised
from ._panels import Panels
from ._pool import Pool
from ._views import Views
from ._weigh import Weighting, join

_MOST_PATTERNS = 8  # Three modalities can be combined in seven ways.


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
    panels: Sequence[Panels]
    """The chosen features that each cell has."""
    raw_scores: Sequence[torch.Tensor]
    """As projected; zero where the cell lacks the modality."""
    was_moved: np.ndarray
    """Cells x modalities: whether a batch effect was removed."""
    scores: Sequence[torch.Tensor]
    """Corrected for batches; the first stand-in's for what the cell lacks."""
    joint: torch.Tensor
    stand_ins: np.ndarray
    """Cells x modalities x stand-ins: rows of the pool."""

    def __len__(self) -> int:
        return len(self.joint)

    @cached_property
    def measured(self) -> np.ndarray:
        """Cells x modalities: whether the cell has any values of its own."""
        return np.column_stack([panels.measured for panels in self.panels])

    @cached_property
    def complete(self) -> np.ndarray:
        """Which cells lack nothing."""
        return np.all([panels.complete for panels in self.panels], axis=0)

    @property
    def weights(self) -> np.ndarray:
        """Each modality's weight."""
        return np.array([weighting.weight for weighting in self.weightings])

    @property
    def widths(self) -> list[int]:
        """The number of columns of `joint` that each modality has."""
        return [weighting.width for weighting in self.weightings]

    def fitted_batches(self, m: int) -> np.ndarray:
        """Tell which batches are the ones that modality `m` was fitted on."""
        views = self.views
        is_fitted = np.zeros(len(views.batch_names), bool)
        for code in np.unique(views.batches[self.measured[:, m]]):
            rows = torch.from_numpy(np.flatnonzero(self.measured[:, m] & (views.batches == code)))
            is_fitted[code] = self.modalities[m].is_fitted_batch(views.batch_names[code], self.raw_scores[m][rows])
        return is_fitted

    def subset(self, cells: np.ndarray, backend: Backend) -> JointCells:
        """Narrow to some cells, given as increasing positions."""
        if len(cells) == len(self):
            return self
        rows = backend.index(cells)
        return replace(
            self,
            views=self.views.subset(cells),
            panels=[panels.keep_cells(cells) for panels in self.panels],
            raw_scores=[scores[rows] for scores in self.raw_scores],
            was_moved=self.was_moved[cells],
            scores=[scores[rows] for scores in self.scores],
            joint=self.joint[rows],
            stand_ins=self.stand_ins[cells],
        )

    def with_each_stand_in(self, backend: Backend) -> Iterator[JointCells]:
        """Yield these cells with their gaps filled from each of their stand-ins in turn."""
        known = describe(self.modalities, self.weightings, self.scores, self.panels)
        for i in range(self.stand_ins.shape[2]):
            scores = self.pool.fill(known, self.stand_ins[:, :, i], backend)
            yield replace(self, scores=scores, joint=join(self.weightings, scores, backend))

    def measured_part(self, pattern: Pattern) -> np.ndarray:
        """Return the matrix that takes points of the joint space to what the cells of a pattern have measured."""
        blocks = []
        for fitted, weighting, has in zip(self.modalities, self.weightings, pattern.features, strict=True):
            projection = weighting.projection
            if has.all():
                blocks.append(np.eye(weighting.width))
            elif has.any():
                blocks.append(np.linalg.pinv(projection) @ fitted.reducer.seen(has) @ projection)
            else:
                blocks.append(np.zeros((weighting.width, 0)))
        return block_diag(*blocks).astype(np.float32)

    def own_values(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the commonest sets of features, each as the cells that have it and their points in it alone.

        The list is empty if no cell has a gap.
        """
        if self.stand_ins.shape[2] == 1:
            return []
        parts = []
        patterns = sorted(find_patterns(self.panels), key=lambda pattern: -len(pattern.cells))
        for pattern in patterns[:_MOST_PATTERNS]:
            pairs = zip(self.panels, pattern.features, strict=True)
            has = np.all([panels.have_all(own) for panels, own in pairs], axis=0)
            parts.append((has, host(self.joint) @ self.measured_part(pattern)))
        return parts

    def features(self, m: int, cells: np.ndarray, backend: Backend) -> Features:
        """Read the features of modality `m` for some cells."""
        reducer = self.modalities[m].reducer
        panels = self.panels[m].keep_cells(cells)
        observed, depth = read_normalised(self.modalities[m].by_panel(self.views), reducer.normaliser, cells)

        rows = backend.index(cells)
        raw_scores = self.raw_scores[m][rows]
        shifts = self.scores[m][rows] - raw_scores
        axes = backend.tensor(reducer.axes)
        mean = backend.tensor(reducer.mean[:, None])
        offsets = [shifts[:, :0]]
        basis = [axes[:, :0]]
        if shifts.any():
            offsets.append(shifts)
            basis.append(axes)
        for panel in np.unique(panels.of_cells[~panels.complete]):
            in_panel = backend.tensor(panels.of_cells[:, None] == panel)
            unmeasured = backend.tensor(~panels.features[panel, :, None])
            offsets.append(in_panel)
            basis.append(mean * unmeasured)
            if panels.features[panel].any():
                offsets.append(raw_scores * in_panel)
                basis.append(axes * unmeasured)
        return Features(observed, panels.measured, depth[panels.measured], torch.cat(offsets, 1), torch.cat(basis, 1))


def describe(
    modalities: Sequence[FittedModality],
    weightings: Sequence[Weighting],
    scores: Sequence[torch.Tensor],
    panels: Sequence[Panels],
) -> list[Known]:
    """Gather, by modality, what it takes to fill some cells' gaps."""
    parts = zip(scores, panels, modalities, weightings, strict=True)
    return [Known(values, own, fitted.reducer, weighting) for values, own, fitted, weighting in parts]
