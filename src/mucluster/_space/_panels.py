"""Which features each cell was measured with. Samples of one study often differ in that."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True)
class Panels:
    """Some sets of features, and the one that each cell has. Panel 0 is empty: its cells lack the modality."""

    features: np.ndarray
    """Panels x features."""
    of_cells: np.ndarray

    @classmethod
    def whole(cls, measured: np.ndarray, n_features: int) -> Panels:
        """Give the `measured` cells every feature, and the others none."""
        return cls(np.repeat([[False], [True]], n_features, 1), measured.astype(np.int64))

    @classmethod
    def distinct(cls, features: np.ndarray, of_cells: np.ndarray) -> Panels:
        """Make one panel of equal rows of `features`, and put the empty one first."""
        rows = np.vstack([np.zeros_like(features[:1]), features])
        numbers: dict[bytes, int] = {}
        renumbered = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
        first = np.unique(renumbered, return_index=True)[1]
        return cls(rows[first], renumbered[1:][of_cells])

    @property
    def measured(self) -> np.ndarray:
        """Which cells have any feature."""
        return self.of_cells > 0

    @property
    def complete(self) -> np.ndarray:
        """Which cells have every feature."""
        return np.all(self.features, axis=1)[self.of_cells]

    @property
    def n_cells(self) -> np.ndarray:
        """The number of cells that have each feature."""
        return np.bincount(self.of_cells, minlength=len(self.features)) @ self.features

    def have_all(self, features: np.ndarray) -> np.ndarray:
        """Tell which cells have all the features in a mask."""
        return np.all(self.features[:, features], axis=1)[self.of_cells]

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the cells and the features, as masks, of each set of features that the same cells have."""
        patterns, numbers = np.unique(self.features, axis=1, return_inverse=True)
        for number, pattern in enumerate(patterns.T):
            yield pattern[self.of_cells], numbers.ravel() == number

    def keep_cells(self, positions: np.ndarray) -> Panels:
        """Narrow to some cells."""
        return replace(self, of_cells=self.of_cells[positions])

    def keep_features(self, positions: np.ndarray) -> Panels:
        """Narrow to some features."""
        return Panels.distinct(self.features[:, positions], self.of_cells)

    def groups(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the cells and the features of each panel that is in use, apart from the empty one."""
        for panel in np.flatnonzero(np.bincount(self.of_cells)[1:]) + 1:
            yield np.flatnonzero(self.of_cells == panel), self.features[panel]
