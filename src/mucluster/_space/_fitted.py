"""What the joint space has fitted for one modality."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._math._backend import Backend
from ._align import Side, is_batch_effect
from ._batch import Batch, Correction
from ._panels import Panels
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

    def with_all_genes(self) -> FittedModality:
        """Return a modality that normalises all its genes, and scales none. It can no longer project."""
        normaliser = self.reducer.normaliser
        if self.kind != "rna" or not normaliser.is_sparse:
            return self
        features = np.arange(len(self.feature_names)) if self.mask is None else np.flatnonzero(self.mask)
        ones = np.ones(len(features), np.float32)
        wide = replace(normaliser, features=features, scale=ones, low=0 * ones, high=normaliser.high.max() * ones)
        return replace(self, reducer=replace(self.reducer, normaliser=wide))

    def is_fitted_batch(self, name: str, scores: torch.Tensor) -> bool:
        """Tell whether cells with the given scores are of the fitted batch of that name."""
        known = self.batches.get(name)
        return known is not None and known.could_hold(scores, float(self.reducer.variances.sum()))

    def by_panel(self, views: Views) -> Iterator[tuple[Modality, np.ndarray]]:
        """Yield the cells of each panel that has any chosen feature, and which of the expected columns they have."""
        if self.name not in views.modalities:
            return
        modality, found = views.modalities[self.name].matching(self.feature_names)
        for part, has in modality.by_panel():
            available = found.copy()
            available[found] = has
            if len(part.cells) and available[self.reducer.normaliser.features].any():
                yield part, available

    def panels(self, views: Views) -> Panels:
        """Return which of the chosen features each cell has."""
        chosen = self.reducer.normaliser.features
        features = [np.zeros(len(chosen), bool)]
        of_cells = np.zeros(len(views), np.int64)
        for part, available in self.by_panel(views):
            of_cells[part.cells] = len(features)
            features.append(available[chosen])
        return Panels.distinct(np.array(features), of_cells)

    def project(self, views: Views, backend: Backend) -> torch.Tensor:
        """Return each cell's scores from the features that it has, and zeros if it lacks the modality."""
        scores = backend.zeros(len(views), self.reducer.axes.shape[1])
        for part, available in self.by_panel(views):
            scores[backend.index(part.cells)] = self.reducer.restricted(available).project(part, backend)
        return scores

    def correct(
        self,
        scores: torch.Tensor,
        panels: Panels,
        views: Views,
        reference: torch.Tensor,
        align: bool | None,
        backend: Backend,
    ) -> torch.Tensor:
        """Remove the effect of each batch.

        With `align` as None, a batch that was fitted gets its own correction, and a new one is aligned to the
        `reference` scores if it shares types with them and comes clearly closer. True aligns every batch anew, and
        False none.
        """
        if align is False:
            return scores
        corrected = scores
        for code in np.unique(views.batches[panels.measured]):
            cells = np.flatnonzero(panels.measured & (views.batches == code))
            rows = backend.index(cells)
            batch = Side(scores[rows], panels.keep_cells(cells))
            moved = self._correct_batch(batch, views.batch_names[code], reference, align, backend)
            if moved is not batch.points:
                corrected = scores.clone() if corrected is scores else corrected
                corrected[rows] = moved
        return corrected

    def _correct_batch(
        self, batch: Side, name: str, reference: torch.Tensor, align: bool | None, backend: Backend
    ) -> torch.Tensor:
        points = batch.points
        if not align and self.is_fitted_batch(name, points):
            return self.batches[name].correction(points, backend)
        seen = backend.tensor(self.reducer.seen(batch.usual_panel))
        moved = Correction.fit(points, reference, seen, backend)(points, backend)
        if align or is_batch_effect(points @ seen, moved @ seen, reference @ seen, self.reducer, backend):
            return moved
        return points
