"""Check every value of a modality, in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._checks import examples
from .._math._linear import Block, entries, with_entries
from .._space._encoding import Encoding
from .._space._panels import Panels
from .._space._views import MIN_CELLS, Modality, Views

_TINY_PANEL = 3  # A cell can be negative for this many antibodies, so all zeros is an ordinary measurement.


@dataclass(frozen=True)
class Scan:
    """A modality without its empty rows, and what each cell has of it. The arrays are zero for a cell that lacks it."""

    modality: Modality
    n_entries: np.ndarray
    """The values that are not zero."""
    depths: np.ndarray
    """The reads or, if the matrix does not hold them as they are, the entries."""
    fingerprints: np.ndarray
    """Equal for equal rows, and hardly ever for others."""

    def keep_cells(self, keep: np.ndarray) -> Scan:
        """Take the modality from the cells outside a mask."""
        modality = self.modality.keep_rows(keep[self.modality.cells])
        return Scan(modality, self.n_entries * keep, self.depths * keep, self.fingerprints * keep)


@dataclass(frozen=True)
class _Findings:
    n_entries: np.ndarray
    sums: np.ndarray
    """Rows x 3: the total, and two sums with random weights."""
    infinite: np.ndarray
    """For each row, whether it holds infinity."""
    signed: bool
    nan_patterns: np.ndarray
    """Patterns x features. The first has no NaN."""
    row_patterns: np.ndarray


def zeros_are_measured(modality: Modality) -> bool:
    """Tell whether a cell that has nothing but zeros still has the modality."""
    return len(modality.feature_names) <= _TINY_PANEL and modality.kind != "rna"


def scan(modality: Modality, views: Views) -> Scan:
    """Refuse infinity and stray NaN, read other NaN as features that a sample lacks, and drop empty rows."""
    n_features = modality.matrix.shape[1]
    # The raw stream of a bit generator is the same in every version of numpy.
    weights = (np.random.PCG64(0).random_raw((n_features, 3)) / np.iinfo(np.uint64).max).astype(np.float32)
    weights[:, 0] = 1
    findings = modality.matrix.map(partial(_scan_block, weights))
    n_entries = np.concatenate([block.n_entries for block in findings])
    sums = np.concatenate([block.sums for block in findings])
    panels = _join_panels(findings)
    broken = np.concatenate([block.infinite for block in findings]) | _has_stray_nan(
        panels, views.batches[modality.cells]
    )
    if broken.any():
        raise ValueError(
            f"Modality {modality.name!r} has NaN or infinite values in {modality.place} for {broken.sum()} "
            f"cell(s): {examples(views.cell_names[modality.cells[broken]])}. NaN means 'not measured' only where a "
            f"batch, or {MIN_CELLS} cells, lack the same features. Remove those cells from that modality, or choose "
            "another matrix with `layer`."
        )
    if any(block.signed for block in findings):
        modality = replace(modality, encoding=Encoding("signed"))

    measured = ((n_entries > 0) | zeros_are_measured(modality)) & panels.measured & n_entries.any()
    by_row = [
        n_entries,
        sums[:, 0] if modality.encoding.form == "counts" else n_entries,
        np.ascontiguousarray(sums[:, 1:]).view(np.uint64).ravel(),
    ]
    by_cell = [np.zeros(len(views), values.dtype) for values in by_row]
    for table, values in zip(by_cell, by_row, strict=True):
        table[modality.cells] = values
    return Scan(modality.with_panels(replace(panels, of_cells=panels.of_cells * measured)), *by_cell)


def _join_panels(findings: list[_Findings]) -> Panels:
    starts = np.cumsum([0, *(len(block.nan_patterns) for block in findings)])
    rows = np.concatenate([block.row_patterns + start for block, start in zip(findings, starts, strict=False)])
    return Panels.distinct(~np.vstack([block.nan_patterns for block in findings]), rows)


def _has_stray_nan(panels: Panels, batches: np.ndarray) -> np.ndarray:
    """Find the rows whose NaN are neither those of a whole batch, nor those of many other cells."""
    in_panel = np.bincount(panels.of_cells)[panels.of_cells]
    stray = ~panels.complete & (in_panel < MIN_CELLS)
    for batch in np.unique(batches[stray]):
        if not np.ptp(panels.of_cells[batches == batch]):
            stray[batches == batch] = False
    return stray


def _scan_block(weights: np.ndarray, block: Block) -> _Findings:
    n_rows, n_features = block.shape
    infinite = np.zeros(n_rows, bool)
    nan_patterns = np.zeros((1, n_features), bool)
    row_patterns = np.zeros(n_rows, np.int32)
    lowest = entries(block).min(initial=0)
    if not np.isfinite(lowest + entries(block).max(initial=0)):
        values = sparse.csr_matrix(block)
        infinite = with_entries(values, np.isinf(values.data)) @ np.ones(n_features) > 0
        is_nan = with_entries(values, np.isnan(values.data))
        rows = np.flatnonzero(is_nan @ np.ones(n_features))
        found, numbers = np.unique(np.packbits(is_nan[rows].toarray(), axis=1), axis=0, return_inverse=True)
        nan_patterns = np.vstack([nan_patterns, np.unpackbits(found, axis=1, count=n_features).astype(bool)])
        row_patterns[rows] = numbers.ravel() + 1
        block = with_entries(values, np.where(np.isfinite(values.data), values.data, 0)).copy()
        block.eliminate_zeros()
        lowest = block.data.min(initial=0)
    # As a sparse product, a row's sums are rounded alike wherever it lies and however it is stored.
    values = sparse.csr_matrix(block)
    return _Findings(np.diff(values.indptr), values @ weights, infinite, bool(lowest < 0), nan_patterns, row_patterns)
