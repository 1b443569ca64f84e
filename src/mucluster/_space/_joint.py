"""The joint space that both methods start from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from .._math._backend import Backend, host
from ._align import Side, fit_batches
from ._cells import JointCells, describe
from ._fitted import FittedModality
from ._panels import Panels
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
        _check_overlap(list(views.modalities.values()), views.measured(views.modalities))
        fits = [_fit_components(modality, views, backend) for modality in views.modalities.values()]
        raw_scores = [scores for _, scores in fits]
        panels = [fitted.panels(views) for fitted, _ in fits]
        modalities = _with_batches([fitted for fitted, _ in fits], raw_scores, panels, views, backend)
        # Each batch has just been fitted, so none needs a reference to be aligned to.
        corrected = [
            fitted.correct(scores, own, views, scores[:0], None, backend)
            for fitted, scores, own in zip(modalities, raw_scores, panels, strict=True)
        ]

        fixed = [modality.weight or 1.0 for modality in views.modalities.values()]
        is_fixed = views.has_fixed_weights or not learn_weights
        weightings, pool = _fit_weights_and_pool(modalities, corrected, panels, fixed if is_fixed else None, backend)
        space = cls(modalities, weightings, pool)
        return space, space._join(views, panels, raw_scores, corrected, backend)

    def transform(self, views: Views, backend: Backend, *, align: bool | None = None) -> JointCells:
        """Place any cells. They may lack features and modalities. For `align`, see :meth:`FittedModality.correct`."""
        panels = [fitted.panels(views) for fitted in self.modalities]
        raw_scores = [fitted.project(views, backend) for fitted in self.modalities]
        corrected = [
            fitted.correct(raw_scores[m], panels[m], views, self.pool.reference(m, backend), align, backend)
            for m, fitted in enumerate(self.modalities)
        ]
        return self._join(views, panels, raw_scores, corrected, backend)

    @property
    def names(self) -> list[str]:
        """The names of the modalities."""
        return [fitted.name for fitted in self.modalities]

    @property
    def widths(self) -> list[int]:
        """The number of columns that each modality has."""
        return [weighting.width for weighting in self.weightings]

    def _join(
        self,
        views: Views,
        panels: Sequence[Panels],
        raw_scores: Sequence[torch.Tensor],
        corrected: Sequence[torch.Tensor],
        backend: Backend,
    ) -> JointCells:
        known = describe(self.modalities, self.weightings, corrected, panels)
        stand_ins = self.pool.stand_ins(known, backend)
        scores = self.pool.fill(known, stand_ins[:, :, 0], backend)
        return JointCells(
            views=views,
            modalities=self.modalities,
            weightings=self.weightings,
            pool=self.pool,
            panels=panels,
            raw_scores=raw_scores,
            was_moved=np.column_stack(
                [host((new != old).any(1)) for new, old in zip(corrected, raw_scores, strict=True)]
            ),
            scores=scores,
            joint=join(self.weightings, scores, backend),
            stand_ins=stand_ins,
        )


def _fit_components(modality: Modality, views: Views, backend: Backend) -> tuple[FittedModality, torch.Tensor]:
    """Fit a modality's components, and no batches yet. Also return each cell's scores."""
    reducer, row_scores = Reducer.fit(modality, backend)
    fitted = FittedModality(modality.name, modality.kind, modality.feature_names, modality.mask, reducer, {})
    if row_scores is None:
        return fitted, fitted.project(views, backend)
    scores = backend.zeros(len(views), row_scores.shape[1])
    scores[backend.index(modality.cells)] = row_scores
    return fitted, scores


def _with_batches(
    modalities: Sequence[FittedModality],
    scores: Sequence[torch.Tensor],
    panels: Sequence[Panels],
    views: Views,
    backend: Backend,
) -> list[FittedModality]:
    sides = [Side(values, own) for values, own in zip(scores, panels, strict=True)]
    by_code = fit_batches(sides, [fitted.reducer for fitted in modalities], views.batches, backend)
    return [
        replace(fitted, batches={str(views.batch_names[code]): batch for code, batch in batches.items()})
        for fitted, batches in zip(modalities, by_code, strict=True)
    ]


def _fit_weights_and_pool(
    modalities: Sequence[FittedModality],
    scores: Sequence[torch.Tensor],
    panels: Sequence[Panels],
    fixed: Sequence[float] | None,
    backend: Backend,
) -> tuple[list[Weighting], Pool]:
    """Fit the weights and the pool together: finding stand-ins takes weights, and weighing takes complete cells."""
    reducers = [fitted.reducer for fitted in modalities]
    complete = np.flatnonzero(np.all([own.complete for own in panels], axis=0))
    measured = np.flatnonzero(np.any([own.measured for own in panels], axis=0))
    coverage = np.array([own.measured.mean() for own in panels])
    pool = Pool.draw(scores, panels, backend)
    # Borrowed values agree with the rest of the cell by construction, which would flatter a noisy modality.
    if len(complete) >= min(_ENOUGH_COMPLETE, len(measured) // 2):
        weightings = fit_weightings(scores, reducers, complete, coverage, fixed, backend)
        return weightings, pool.completed(describe(modalities, weightings, scores, panels), backend)
    alone = [
        fit_weightings([values], [reducer], np.flatnonzero(own.measured), np.ones(1), None, backend)[0]
        for values, reducer, own in zip(scores, reducers, panels, strict=True)
    ]
    known = describe(modalities, alone, scores, panels)
    pool = pool.completed(known, backend)
    filled = pool.fill(known, pool.stand_ins(known, backend)[:, :, 0], backend)
    return fit_weightings(filled, reducers, measured, coverage, fixed, backend), pool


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
    if len(modalities) == 1 and modalities[0].panels is not None:
        in_use = np.array([has for _, has in modalities[0].panels.groups()], np.float32)
        if connected_components(in_use @ in_use.T)[0] > 1:
            raise ValueError(
                f"The samples of modality {modalities[0].name!r} share no features, and no other modality links them. "
                "Cluster them one at a time with `mask_obs`."
            )
