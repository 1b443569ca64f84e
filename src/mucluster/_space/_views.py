"""The chosen matrices, paired by cell and read in blocks of rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from .._math._linear import Block, stack, widen
from .._quiet import LIBRARY_LOCK
from ._encoding import Encoding
from ._matrix import Matrix
from ._panels import Panels

Kind = Literal["rna", "atac", "adt", "generic"]
KINDS: tuple[Kind, ...] = get_args(Kind)

MIN_CELLS = 20
"""Fewer cells cannot fill one list of neighbours."""


@dataclass(frozen=True)
class Modality:
    """The matrix that was chosen for a modality, with its features and its cells."""

    name: str
    kind: Kind
    place: str
    """Where the matrix was found, such as ``X`` or ``layers/counts``."""
    matrix: Matrix
    encoding: Encoding
    feature_names: np.ndarray
    columns: np.ndarray
    """The positions of the features in the table that they come from."""
    cells: np.ndarray
    """For each row of the matrix, the number of its cell."""
    mask: np.ndarray | None = None
    """The features that the user chose."""
    weight: float | None = None
    """The weight that the user gave."""
    features_left_out: Mapping[str, list[str]] = field(default_factory=dict)
    """By reason."""
    entries_per_cell: float = 1.0
    """The mean number of non-zero values in a row, once the matrix has been scanned."""
    panels: Panels | None = None
    """The features of each row, if some lack any. What the matrix holds for the others means nothing."""

    def keep_rows(self, positions: np.ndarray) -> Modality:
        """Narrow to some rows, given as a mask or as increasing positions."""
        panels = None if self.panels is None else self.panels.keep_cells(positions)
        return replace(self, matrix=self.matrix.keep_rows(positions), cells=self.cells[positions], panels=panels)

    def renumbered(self, numbers: np.ndarray) -> Modality:
        """Give each row the number of its cell, and drop the rows that get -1."""
        return replace(self, cells=numbers).keep_rows(numbers >= 0)

    def keep_features(self, positions: np.ndarray) -> Modality:
        """Narrow to some features. Rows whose panel has none of them are dropped."""
        narrowed = replace(
            self,
            matrix=self.matrix.keep_columns(positions),
            encoding=self.encoding.keep_features(positions),
            feature_names=self.feature_names[positions],
            columns=self.columns[positions],
            mask=None if self.mask is None else self.mask[positions],
        )
        return narrowed if self.panels is None else narrowed.with_panels(self.panels.keep_features(positions))

    def with_panels(self, panels: Panels) -> Modality:
        """Say which features each row has, and drop the rows that have none."""
        kept = replace(self, panels=panels).keep_rows(panels.measured)
        return replace(kept, panels=None) if panels.complete[panels.measured].all() else kept

    def by_panel(self) -> Iterator[tuple[Modality, np.ndarray]]:
        """Yield the rows of each panel with only the features that they have, and which ones those are."""
        if self.panels is None:
            yield self, np.ones(len(self.feature_names), bool)
            return
        for rows, has in self.panels.groups():
            yield replace(self, panels=None).keep_rows(rows).keep_features(np.flatnonzero(has)), has

    def without(self, unwanted: np.ndarray, reason: str) -> Modality:
        """Leave out some features, unless they are all that there is."""
        if not unwanted.any() or unwanted.all():
            return self
        left_out = {**self.features_left_out, reason: self.feature_names[unwanted].tolist()}
        return replace(self.keep_features(np.flatnonzero(~unwanted)), features_left_out=left_out)

    def matching(self, feature_names: np.ndarray) -> tuple[Modality, np.ndarray]:
        """Narrow to the named features, in their order. Also return which of the names were found."""
        found = find_features(self.feature_names, feature_names)
        return self.keep_features(found[found >= 0]), found >= 0

    def rows_of(self, cells: np.ndarray) -> np.ndarray:
        """Return the rows of some of its cells."""
        row_of_cell = np.empty(self.cells.max() + 1, np.int64)
        row_of_cell[self.cells] = np.arange(len(self.cells))
        return row_of_cell[cells]

    def read(self, cells: np.ndarray) -> Block:
        """Read the decoded rows of some of its cells, in the order given. They are zero outside their panels."""
        rows, order = np.unique(self.rows_of(cells), return_inverse=True)
        block = self.keep_rows(rows)._read_all()
        in_order = np.array_equal(order, np.arange(len(order)))
        return block if in_order else block[order]

    def _read_all(self) -> Block:
        if self.panels is None:
            return self.matrix.read(self.encoding.decode)
        parts = [(part._read_all(), has) for part, has in self.by_panel()]
        stacked = stack([widen(block, has) for block, has in parts])
        return stacked[np.argsort(np.argsort(self.panels.of_cells, kind="stable"))]


@dataclass(frozen=True)
class Views:
    """All that a fit is given about some cells. They are numbered in the order of their names."""

    modalities: Mapping[str, Modality]
    cell_names: np.ndarray
    batches: np.ndarray
    """Each cell's position in `batch_names`."""
    batch_names: np.ndarray
    """Cells that were given no batches form one, whose name is empty."""
    classes: np.ndarray | None = None
    """The user's labels as numbers, -1 for a cell that has none."""
    graph: sparse.csr_matrix | None = None
    """The user's symmetric neighbour graph."""

    def __len__(self) -> int:
        return len(self.cell_names)

    @property
    def has_fixed_weights(self) -> bool:
        """Whether the user gave the modalities their weights."""
        return any(modality.weight is not None for modality in self.modalities.values())

    def measured(self, names: Iterable[str]) -> np.ndarray:
        """Return, for each cell and each of the named modalities, whether the cell has it."""
        columns = []
        for name in names:
            has = np.zeros(len(self), bool)
            if name in self.modalities:
                has[self.modalities[name].cells] = True
            columns.append(has)
        return np.column_stack(columns)

    def subset(self, cells: np.ndarray) -> Views:
        """Narrow to some cells, given as increasing positions. A modality that none of them has is dropped."""
        numbers = np.full(len(self), -1)
        numbers[cells] = np.arange(len(cells))
        narrowed = {name: modality.renumbered(numbers[modality.cells]) for name, modality in self.modalities.items()}
        return Views(
            modalities={name: modality for name, modality in narrowed.items() if len(modality.cells)},
            cell_names=self.cell_names[cells],
            batches=self.batches[cells],
            batch_names=self.batch_names,
            classes=None if self.classes is None else self.classes[cells],
            graph=None if self.graph is None else self.graph[cells][:, cells],
        )


def find_features(names: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the position of each wanted name, or -1. Repeated names are matched in order of appearance."""
    if np.array_equal(names, wanted):
        return np.arange(len(names))
    with LIBRARY_LOCK:
        return _numbered(names).get_indexer(_numbered(wanted))


def _numbered(names: np.ndarray) -> pd.MultiIndex:
    series = pd.Series(np.asarray(names, dtype=object))
    return pd.MultiIndex.from_arrays([series, series.groupby(series).cumcount()])
