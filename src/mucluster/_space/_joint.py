"""The joint space that both methods start from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from .._math._backend import Backend
from ._batch import fit_batches
from ._cells import JointCells
from ._fitted import FittedModality, by_cell
from ._pool import Pool
from ._reduce import Reducer
from ._views import MIN_CELLS, Modality, Views
from ._weigh import Weighting, fit_weightings, join

_ENOUGH_COMPLETE = 300  # Cells. The squared correlation of pure noise is then under 0.01.


@dataclass(frozen=True)
class JointSpace:
    """A fitted map from views to one space: normalise, reduce, correct batches, fill gaps, weigh."""

    modalities: Sequence[FittedModality]
    weightings: Sequence[Weighting]
    pool: Pool

    @classmethod
    def fit(cls, views: Views, backend: Backend, *, learn_weights: bool = True) -> tuple[JointSpace, JointCells]:
        """Fit the space. Also return what :meth:`transform` gives for these views, without reading them again.

        Weights that the user gave are kept to. Otherwise they are learned, or else equal.
        """
        measured = views.measured(views.modalities)
        _check_overlap(list(views.modalities.values()), measured)
        fits = [_fit_modality(modality, views, backend) for modality in views.modalities.values()]
        modalities = [fitted for fitted, _ in fits]
        raw_scores = [scores for _, scores in fits]
        # Each batch has just been fitted, so none needs a reference to be aligned to.
        corrected = [fitted.correct(scores, views, scores[:0], None, backend) for fitted, scores in fits]

        fixed = [modality.weight or 1.0 for modality in views.modalities.values()]
        is_fixed = views.has_fixed_weights or not learn_weights
        reducers = [fitted.reducer for fitted in modalities]
        weightings, pool = _fit_weights_and_pool(corrected, reducers, measured, fixed if is_fixed else None, backend)
        space = cls(modalities, weightings, pool)
        return space, space._join(views, raw_scores, corrected, backend)

    def transform(self, views: Views, backend: Backend, *, align: bool | None = None) -> JointCells:
        """Place any cells. They may lack features and modalities. For `align`, see :meth:`FittedModality.correct`."""
        raw_scores = []
        corrected = []
        for m, fitted in enumerate(self.modalities):
            scores = fitted.project(views, backend)
            raw_scores.append(scores)
            corrected.append(fitted.correct(scores, views, self.pool.reference(m, backend), align, backend))
        return self._join(views, raw_scores, corrected, backend)

    @property
    def names(self) -> list[str]:
        """The names of the modalities."""
        return [fitted.name for fitted in self.modalities]

    @property
    def widths(self) -> list[int]:
        """The number of columns that each modality has."""
        return [weighting.width for weighting in self.weightings]

    def _join(
        self, views: Views, raw_scores: Sequence[torch.Tensor], corrected: Sequence[torch.Tensor], backend: Backend
    ) -> JointCells:
        measured = views.measured(self.names)
        stand_ins = self.pool.stand_ins(corrected, measured, self.weightings, backend)
        scores = self.pool.fill(corrected, measured, stand_ins[:, :, 0], backend)
        return JointCells(
            views=views,
            modalities=self.modalities,
            weightings=self.weightings,
            pool=self.pool,
            measured=measured,
            raw_scores=raw_scores,
            scores=scores,
            joint=join(self.weightings, scores, backend),
            stand_ins=stand_ins,
        )


def _fit_modality(modality: Modality, views: Views, backend: Backend) -> tuple[FittedModality, torch.Tensor]:
    """Fit a modality's components and batches. Also return each cell's scores."""
    reducer, row_scores = Reducer.fit(modality, backend)
    scores = by_cell(row_scores, modality, len(views), backend)
    cells = np.sort(modality.cells)
    by_code = fit_batches(scores[backend.index(cells)], views.batches[cells], backend)
    batches = {str(views.batch_names[code]): batch for code, batch in by_code.items()}
    return FittedModality(modality.name, modality.kind, modality.feature_names, modality.mask, reducer, batches), scores


def _fit_weights_and_pool(
    scores: Sequence[torch.Tensor],
    reducers: Sequence[Reducer],
    measured: np.ndarray,
    fixed: Sequence[float] | None,
    backend: Backend,
) -> tuple[list[Weighting], Pool]:
    """Fit the weights and the pool together: finding stand-ins takes weights, and weighing takes complete cells."""
    complete = np.flatnonzero(measured.all(1))
    known = np.flatnonzero(measured.any(1))
    pool = Pool.draw(scores, measured, backend)
    # Borrowed values agree with the rest of the cell by construction, which would flatter a noisy modality.
    if len(complete) >= min(_ENOUGH_COMPLETE, len(known) // 2):
        weightings = fit_weightings(scores, reducers, complete, fixed, backend)
        return weightings, pool.completed(weightings, backend)
    alone = [
        fit_weightings([values], [reducer], np.flatnonzero(has), None, backend)[0]
        for values, reducer, has in zip(scores, reducers, measured.T, strict=True)
    ]
    pool = pool.completed(alone, backend)
    stand_ins = pool.stand_ins(scores, measured, alone, backend)
    filled = pool.fill(scores, measured, stand_ins[:, :, 0], backend)
    return fit_weightings(filled, reducers, known, fixed, backend), pool


def _check_overlap(modalities: Sequence[Modality], measured: np.ndarray) -> None:
    for modality in modalities:
        if len(modality.cells) < MIN_CELLS:
            raise ValueError(
                f"Too few cells: modality {modality.name!r} has {len(modality.cells)} with non-zero values, "
                f"and clustering needs at least {MIN_CELLS}."
            )
    share_cells = np.array([measured[has].any(0) for has in measured.T])
    n_groups, groups = connected_components(share_cells)
    if n_groups > 1:
        other = modalities[int(np.argmax(groups != groups[0]))]
        raise ValueError(
            f"Modalities {modalities[0].name!r} and {other.name!r} share no cells with non-zero values, so nothing "
            "links them. Cluster them one at a time with `modalities`."
        )
