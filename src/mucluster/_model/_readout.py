"""From a network's last hidden layer to a modality's normalised features, the unchosen genes too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._math._backend import TINY
from .._math._linear import dense, entries, indicator
from .._space._cells import JointCells
from .._space._normalise import read_normalised

_PRIOR_CELLS = 100  # A ridge: it takes about this many cells to show what a unit says of a feature.
_PRIOR_SPARSE_CELLS = 3000  # The same for genes and peaks, of which most cells have no read.


@dataclass(frozen=True)
class Readout:
    """A least-squares fit of some features to that layer, in the mean batch."""

    coefficients: np.ndarray
    """(1 + units) x features. NaN for a feature that no cell was measured with."""
    lowest: float

    @classmethod
    def fit(cls, cells: JointCells, m: int, features: np.ndarray, layers: Sequence[np.ndarray]) -> Readout:
        """Fit the `features` of modality `m`, which are positions among those that it has with all its genes.

        Each of the `layers` is one view of all the cells.
        """
        fitted = cells.modalities[m].with_all_genes()
        normaliser = fitted.reducer.normaliser
        values = read_normalised(fitted.by_panel(cells.views), normaliser, np.arange(len(cells)))[0][:, features]
        prior_cells = _PRIOR_SPARSE_CELLS if normaliser.is_sparse else _PRIOR_CELLS
        n_terms = 1 + layers[0].shape[1]
        coefficients = np.full((n_terms, len(features)), np.nan, np.float32)
        for rows, columns in fitted.panels(cells.views).keep_features(features).blocks():
            if rows.any():
                batches = dense(indicator(cells.views.batches[rows], len(cells.views.batch_names)))
                batches -= batches.mean(0)
                designs = [np.column_stack([np.ones(len(batches)), layer[rows], batches]) for layer in layers]
                gram = np.sum([design.T @ design for design in designs], axis=0)
                ridge = np.append(0.0, np.ones(len(gram) - 1))
                ridge[1:n_terms] = prior_cells * layers[0].var(0).mean() + TINY
                crossed = values[rows][:, columns].T @ sum(designs)
                coefficients[:, columns] = np.linalg.solve(gram + np.diag(ridge), crossed.T)[:n_terms]
        if normaliser.transform != "tfidf":  # Only there are the features' factors a part of what is usually meant.
            coefficients /= normaliser.scale[features]
        return cls(coefficients, -np.inf if entries(values).min(initial=0) < 0 else 0)

    def __call__(self, layer: np.ndarray) -> np.ndarray:
        """Return the features of cells that have the given layer."""
        values = layer @ self.coefficients[1:]
        values += self.coefficients[0]
        return np.maximum(values, self.lowest, out=values)
