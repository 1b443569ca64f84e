"""What the joint space has fitted for one modality."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend
from ._batch import Batch, Correction, is_batch_effect
from ._reduce import Reducer
from ._views import Kind, Modality, Views


@dataclass(frozen=True)
class FittedModality:
    """The map from a modality's matrix to component scores that are free of batch effects."""

    name: str
    kind: Kind
    feature_names: np.ndarray
    """The columns that the reducer expects."""
    mask: np.ndarray | None
    """The ones that the user chose."""
    reducer: Reducer
    batches: Mapping[str, Batch]

    @property
    def chosen_features(self) -> np.ndarray:
        """The names of the features that the methods see."""
        return self.feature_names[self.reducer.normaliser.features]

    def project(self, views: Views, backend: Backend) -> torch.Tensor:
        """Return each cell's scores from the features that `views` has, and zeros if the cell lacks the modality."""
        if self.name not in views.modalities:
            return backend.tensor(np.zeros((len(views), self.reducer.axes.shape[1]), np.float32))
        modality, available = views.modalities[self.name].matching(self.feature_names)
        scores = self.reducer.restricted(available).project(modality, backend)
        return by_cell(scores, modality, len(views), backend)

    def correct(
        self, scores: torch.Tensor, views: Views, reference: torch.Tensor, align: bool | None, backend: Backend
    ) -> torch.Tensor:
        """Remove the effect of each batch.

        With `align` as None, a batch that was fitted gets its own correction, and a new one is aligned to the
        `reference` scores if that brings it clearly closer. True aligns every batch anew, and False none.
        """
        if align is False:
            return scores
        measured = views.measured([self.name])[:, 0]
        corrected = scores
        for code in np.unique(views.batches[measured]):
            cells = backend.index(np.flatnonzero(measured & (views.batches == code)))
            points = scores[cells]
            moved = self._correct_batch(points, views.batch_names[code], reference, align, backend)
            if moved is not points:
                corrected = scores.clone() if corrected is scores else corrected
                corrected[cells] = moved
        return corrected

    def _correct_batch(
        self, points: torch.Tensor, name: str, reference: torch.Tensor, align: bool | None, backend: Backend
    ) -> torch.Tensor:
        known = self.batches.get(name)
        if not align and known is not None and known.could_hold(points, float(self.reducer.variances.sum())):
            return known.correction(points, backend)
        moved = Correction.fit(points, reference, backend)(points, backend)
        return moved if align or is_batch_effect(points, moved, reference, backend) else points


def by_cell(scores: np.ndarray, modality: Modality, n_cells: int, backend: Backend) -> torch.Tensor:
    """Reorder the scores of a modality's rows by cell, with zeros for the cells that lack it."""
    table = np.zeros((n_cells, scores.shape[1]), np.float32)
    table[modality.cells] = scores
    return backend.tensor(table)
