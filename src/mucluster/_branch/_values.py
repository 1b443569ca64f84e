"""The normalised values of a sample of cells, read once for all branches."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._math._linear import Block
from .._space._cells import JointCells
from .._space._normalise import read_as_stored
from .._space._panels import Panels

_LEAST_GIVEN_WEIGHT = 0.5  # Of an equal share. The user wants no types from a modality that was given less.


@dataclass(frozen=True)
class Values:
    """One modality of some cells, with all the features that a branch may choose from."""

    block: Block
    """Of the whole sample."""
    rows: np.ndarray
    """Of these cells in it."""
    log_depths: np.ndarray
    panels: Panels
    batches: np.ndarray
    are_genes: bool

    @classmethod
    def read(cls, cells: JointCells, m: int, sample: np.ndarray) -> Values:
        """Read modality `m` of a sample."""
        fitted = cells.modalities[m].with_all_genes()
        normaliser = fitted.reducer.normaliser
        block, rows, depths = read_as_stored(fitted.by_panel(cells.views), normaliser, sample)
        return cls(
            block=block,
            rows=rows,
            log_depths=log_depths(depths),
            panels=fitted.panels(cells.views).keep_cells(sample),
            batches=cells.views.batches[sample],
            are_genes=fitted.kind == "rna",
        )

    def keep_rows(self, rows: np.ndarray) -> Values:
        """Narrow to some rows, given as positions."""
        return replace(
            self,
            rows=self.rows[rows],
            log_depths=self.log_depths[rows],
            panels=self.panels.keep_cells(rows),
            batches=self.batches[rows],
        )


def can_split(cells: JointCells, m: int) -> bool:
    """Tell whether modality `m` may split a branch."""
    # The columns of a table repeat each other, so together they show a valley wherever one of them has a gap.
    is_table = cells.modalities[m].reducer.is_table
    is_unwanted = cells.views.has_fixed_weights and cells.weights[m] < _LEAST_GIVEN_WEIGHT / len(cells.weights)
    return not (is_table or is_unwanted)


def log_depths(depths: np.ndarray) -> np.ndarray:
    """Return the logs of the cells' depths, and 0 for the cells that have none."""
    return np.log(depths, out=np.zeros_like(depths), where=depths > 0)
