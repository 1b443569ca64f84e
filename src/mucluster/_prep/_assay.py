"""One modality as the methods receive it, and the check of its values."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .._math._linear import Block, entries
from ._encoding import Encoding
from ._matrix import Matrix

KINDS = ("rna", "atac", "adt", "generic")


@dataclass(frozen=True)
class Assay:
    """A modality's chosen matrix, paired with the cells to be clustered."""

    name: str
    kind: str
    source: str
    """Where the matrix was found, for example ``layers['counts']``."""
    matrix: Matrix
    encoding: Encoding
    feature_names: np.ndarray
    cells: np.ndarray
    """For each row of the matrix, the number of its cell."""
    mask: np.ndarray | None = None
    """The features that the user chose."""

    def keep_rows(self, positions: np.ndarray) -> Assay:
        """Narrow to some rows, given as a mask or as increasing positions."""
        return replace(self, matrix=self.matrix.keep_rows(positions), cells=self.cells[positions])

    def rows_of(self, cells: np.ndarray) -> np.ndarray:
        """Return the row of each of `cells`, all of which the assay must have."""
        rows = np.empty(self.cells.max() + 1, np.int64)
        rows[self.cells] = np.arange(len(self.cells))
        return rows[cells]


def examples(names: object, n: int = 3) -> str:
    """Quote the first few names, for a message."""
    values = list(names)  # type: ignore[call-overload]
    return ", ".join(repr(str(value)) for value in values[:n]) + (", ..." if len(values) > n else "")


def scan(assay: Assay, cell_names: np.ndarray) -> tuple[Assay, float]:
    """Read the matrix once. Refuse NaN and infinity, and drop empty rows: such a cell lacks the modality.

    Also returns the mean number of non-zero values in a row.
    """
    results = assay.matrix.map(_scan_block)
    filled, broken = (np.concatenate([result[i] for result in results]) for i in (0, 1))
    if broken.any():
        raise ValueError(
            f"Modality {assay.name!r} has NaN or infinite values in {assay.source} for {broken.sum()} "
            f"cell(s): {examples(cell_names[assay.cells[broken]])}. Remove those cells from that modality, "
            "or choose another matrix with `layer`."
        )
    if not filled.any():
        raise ValueError(
            f"Modality {assay.name!r} is empty: all its values in {assay.source} are zero. "
            "Leave it out with `modalities`."
        )
    if any(result[2] for result in results):
        assay = replace(assay, encoding=Encoding("signed"))
    # In a tiny panel, all zeros is an ordinary measurement.
    keep = filled > 0 if assay.matrix.shape[1] > 3 or assay.kind == "rna" else np.ones(len(filled), bool)
    return assay.keep_rows(keep), float(filled[keep].mean())


def _scan_block(block: Block) -> tuple[np.ndarray, np.ndarray, bool]:
    values = entries(block)
    lowest, highest = values.min(initial=0), values.max(initial=0)
    broken = np.zeros(block.shape[0], bool)
    if not (np.isfinite(lowest) and np.isfinite(highest)):
        bad = ~np.isfinite(values)
        broken[block.tocoo().row[bad] if sparse.issparse(block) else bad.any(1)] = True
    filled = np.diff(block.indptr) if sparse.issparse(block) else np.count_nonzero(block, axis=1)
    return filled, broken, bool(lowest < 0)
