"""Check every value of each modality, in one pass."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .._checks import examples
from .._math._linear import Block, entries, per_entry
from ._encoding import Encoding
from ._views import Kind, Modality, Views

_TINY_PANEL = 3  # A cell can be negative for this many antibodies, so all zeros is an ordinary measurement.


@dataclass(frozen=True)
class _Findings:
    n_entries: np.ndarray
    """For each row, its non-zero values."""
    broken: np.ndarray
    """For each row, whether it holds NaN or infinity."""
    signed: bool


def is_measured(n_entries: np.ndarray, n_features: int, kind: Kind) -> np.ndarray:
    """Tell, from the number of non-zero values in each row, which cells have the modality."""
    zeros_count = n_features <= _TINY_PANEL and kind != "rna"
    return (n_entries > 0) | zeros_count


def scan(views: Views) -> Views:
    """Refuse NaN and infinity, and drop empty rows: such a cell lacks the modality."""
    scanned = {name: _scan_modality(modality, views.cell_names) for name, modality in views.modalities.items()}
    return replace(views, modalities=scanned)


def _scan_modality(modality: Modality, cell_names: np.ndarray) -> Modality:
    findings = modality.matrix.map(_scan_block)
    n_entries = np.concatenate([block.n_entries for block in findings])
    broken = np.concatenate([block.broken for block in findings])
    if broken.any():
        raise ValueError(
            f"Modality {modality.name!r} has NaN or infinite values in {modality.place} for {broken.sum()} "
            f"cell(s): {examples(cell_names[modality.cells[broken]])}. Remove those cells from that modality, "
            "or choose another matrix with `layer`."
        )
    if not n_entries.any():
        raise ValueError(
            f"Modality {modality.name!r} is empty: all its values in {modality.place} are zero. "
            "Leave it out with `modalities`."
        )
    if any(block.signed for block in findings):
        modality = replace(modality, encoding=Encoding("signed"))
    measured = is_measured(n_entries, modality.matrix.shape[1], modality.kind)
    return replace(modality.keep_rows(measured), entries_per_cell=float(n_entries[measured].mean()))


def _scan_block(block: Block) -> _Findings:
    values = entries(block)
    lowest = values.min(initial=0)
    highest = values.max(initial=0)
    broken = np.zeros(block.shape[0], bool)
    all_finite = np.isfinite(lowest) and np.isfinite(highest)
    if isinstance(block, np.ndarray):
        n_entries = np.count_nonzero(block, axis=1)
        if not all_finite:
            broken[np.nonzero(~np.isfinite(block))[0]] = True
    else:
        n_entries = np.diff(block.indptr)
        if not all_finite:
            rows = per_entry(block, np.arange(block.shape[0]))
            broken[rows[~np.isfinite(values)]] = True
    return _Findings(n_entries, broken, bool(lowest < 0))
