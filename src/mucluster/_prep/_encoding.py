"""Tell from a matrix's values what was done to it, and undo that where the counts can be recovered exactly."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._math._linear import Block, dense, entries

# From the most to the least useful.
FORMS = ("counts", "log counts", "log2 counts", "scaled counts", "CLR by feature", "linear", "normalised", "signed")
_LOG_BASE = {"log counts": 1.0, "log2 counts": float(np.log(2)), "CLR by feature": 1.0}
_LARGEST_LOG = 25  # No library holds 2**25 counts of one feature, so larger values are not logarithms.


@dataclass(frozen=True)
class Encoding:
    """How a matrix's values relate to counts.

    ``log counts``, ``log2 counts`` and ``scaled counts`` were divided by a size factor per cell, and
    ``CLR by feature`` by one per feature. ``linear`` values are unlogged but not whole numbers. ``normalised``
    (non-negative) and ``signed`` values cannot be traced back.
    """

    form: str
    feature_units: np.ndarray | None = None

    @property
    def gives_counts(self) -> bool:
        """Whether :meth:`decode` returns values on the scale of counts."""
        return self.form not in {"normalised", "signed"}

    def decode(self, block: Block) -> Block:
        """Return the counts behind a block, or the block itself if they are out of reach."""
        if self.form in {"counts", "linear"} or not self.gives_counts:
            return block
        values = self._unlog(block)
        values.data = np.rint(values.data / self._units(values, values))
        return values

    def encode(self, counts: sparse.csr_matrix, like: Block) -> sparse.csr_matrix:
        """Express new values for the cells of the block `like` in that block's own units."""
        if self.form in {"counts", "linear"} or not self.gives_counts:
            return counts
        values = counts.data * self._units(counts, self._unlog(like))
        if self.form in _LOG_BASE:
            values = np.log1p(values) / _LOG_BASE[self.form]
        return sparse.csr_matrix((values, counts.indices, counts.indptr), counts.shape)

    def _unlog(self, block: Block) -> sparse.csr_matrix:
        values = sparse.csr_matrix(block, copy=True)
        if self.form in _LOG_BASE:
            values.data = np.expm1(values.data * _LOG_BASE[self.form])
        return values

    def _units(self, pattern: sparse.csr_matrix, values: sparse.csr_matrix) -> np.ndarray:
        """Return what one count is worth at each entry of `pattern`: by cell, the cell's smallest value."""
        if self.feature_units is not None:
            return self.feature_units[pattern.indices]
        filled = np.diff(values.indptr) > 0
        smallest = np.ones(values.shape[0], np.float32)
        smallest[filled] = np.minimum.reduceat(values.data, values.indptr[:-1][filled])
        return np.repeat(smallest, np.diff(pattern.indptr))


def detect_encoding(probe: Block) -> Encoding:
    """Judge a sample of rows that holds only finite values."""
    values = entries(probe)
    if (values < 0).any():
        return Encoding("signed")
    if (values == np.rint(values)).all():
        return Encoding("counts")
    could_be_log = values.max() < _LARGEST_LOG
    for form in ("log counts", "log2 counts", "scaled counts") if could_be_log else ("scaled counts",):
        linear = (encoding := Encoding(form))._unlog(probe)
        if _rows_are_whole(linear, encoding._units(linear, linear)):
            return encoding
    if not could_be_log:
        return Encoding("linear")
    if probe.shape[1] <= 1000 and (units := _feature_units(np.expm1(dense(probe), dtype=np.float64))) is not None:
        return Encoding("CLR by feature", units)
    return Encoding("normalised")


def _off_whole(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values)) > 0.01 + 1e-5 * values


def _rows_are_whole(linear: sparse.csr_matrix, units: np.ndarray) -> bool:
    """Tell whether nearly all cells hold multiples of their smallest value, as they do if it stands for one count."""
    multiples = linear.data / units
    cells = np.repeat(np.arange(linear.shape[0]), np.diff(linear.indptr))
    informative = np.unique(cells[(multiples > 1.01) & (multiples < 1000)])
    if not len(informative):  # Every cell holds one value only: binary data, whatever the base.
        return bool(multiples.max() < 1.01)
    return len(np.unique(cells[_off_whole(multiples)])) <= 0.05 * len(informative)


def _feature_units(linear: np.ndarray) -> np.ndarray | None:
    """Return the step of each column if all of them hold multiples of one."""
    units = np.ones(linear.shape[1], np.float32)
    for j, column in enumerate(linear.T):
        levels = np.unique(np.append(column, 0))[:200]
        if len(levels) > 1:
            steps = np.diff(levels)
            unit = steps[steps < 1.5 * steps.min()].mean()
            unit = levels[1] / np.rint(levels[1] / unit)
            if _off_whole(levels / unit).any() or levels[1] / unit > 5000:
                return None
            units[j] = unit
    return units
