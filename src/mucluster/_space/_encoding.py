"""Tell from a matrix's values what was done to it, and undo that where the counts can be recovered exactly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy import sparse

from .._math._linear import Block, dense, entries, per_entry, with_entries

Form = Literal[
    "counts", "log counts", "log2 counts", "scaled counts", "CLR by feature", "linear", "normalised", "signed"
]
FORMS: tuple[Form, ...] = get_args(Form)
"""From the most to the least useful."""

_LOG_BASE = {"log counts": 1.0, "log2 counts": float(np.log(2)), "CLR by feature": 1.0}
_LARGEST_LOG = 25  # No library holds 2**25 counts of one feature, so larger values are not logarithms.
_WIDEST_PANEL = 1000  # CLR by feature is used for antibodies, and no panel has this many.

# A logarithm stored as float32 comes back with a relative error of up to 1e-5; text files add a little more.
_ABSOLUTE_ROUNDING = 0.01
_RELATIVE_ROUNDING = 1e-5
_LARGEST_MULTIPLE = 1000  # Above this, rounding hides whether a value is a whole multiple.
_LARGEST_FIRST_LEVEL = 5000  # Likewise for the smallest value of a feature, in steps.
_ODD_CELLS = 0.05  # A deep cell can lack a count of 1, so that its smallest value is not its unit.
_LEVELS = 200  # The lowest values of a feature are the ones that lie one count apart.
_ONE_STEP = 1.5  # Between one step and two.


@dataclass(frozen=True)
class Encoding:
    """How a matrix's values relate to counts.

    ``log counts``, ``log2 counts`` and ``scaled counts`` were divided by a size factor per cell, and
    ``CLR by feature`` by one per feature. ``linear`` values are unlogged but not whole numbers. ``normalised``
    (non-negative) and ``signed`` values cannot be traced back.
    """

    form: Form
    feature_units: np.ndarray | None = None

    @property
    def gives_counts(self) -> bool:
        """Whether :meth:`decode` returns values on the scale of counts."""
        return self.form not in {"normalised", "signed"}

    @property
    def _needs_decoding(self) -> bool:
        return self.gives_counts and self.form not in {"counts", "linear"}

    def keep_features(self, positions: np.ndarray) -> Encoding:
        """Narrow to some features."""
        return self if self.feature_units is None else Encoding(self.form, self.feature_units[positions])

    def decode(self, block: Block) -> Block:
        """Return the counts behind a block, or the block itself if they are out of reach."""
        if not self._needs_decoding:
            return block
        values = self._unlog(block)
        values.data = np.rint(values.data / self._units(values, values))
        return values

    def encode(self, counts: sparse.csr_matrix, like: Block) -> sparse.csr_matrix:
        """Express new values for the cells of the block `like` in that block's own units."""
        if not self._needs_decoding:
            return counts
        values = counts.data * self._units(counts, self._unlog(like))
        if self.form in _LOG_BASE:
            values = np.log1p(values) / _LOG_BASE[self.form]
        return with_entries(counts, values)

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
        return per_entry(pattern, smallest)


def detect_encoding(probe: Block) -> Encoding:
    """Judge a sample of rows that holds only finite values."""
    values = entries(probe)
    if (values < 0).any():
        return Encoding("signed")
    if (values == np.rint(values)).all():
        return Encoding("counts")
    if values.max() >= _LARGEST_LOG:
        scaled = Encoding("scaled counts")
        return scaled if _gives_whole_numbers(scaled, probe) else Encoding("linear")
    for encoding in (Encoding("log counts"), Encoding("log2 counts"), Encoding("scaled counts")):
        if _gives_whole_numbers(encoding, probe):
            return encoding
    if probe.shape[1] <= _WIDEST_PANEL:
        units = _feature_units(np.expm1(dense(probe), dtype=np.float64))
        if units is not None:
            return Encoding("CLR by feature", units)
    return Encoding("normalised")


def _off_whole(values: np.ndarray) -> np.ndarray:
    return np.abs(values - np.rint(values)) > _ABSOLUTE_ROUNDING + _RELATIVE_ROUNDING * values


def _gives_whole_numbers(encoding: Encoding, probe: Block) -> bool:
    """Tell whether nearly all cells hold multiples of their smallest value, as they do if it stands for one count."""
    linear = encoding._unlog(probe)
    multiples = linear.data / encoding._units(linear, linear)
    cells = per_entry(linear, np.arange(linear.shape[0]))
    above_one = multiples > 1 + _ABSOLUTE_ROUNDING
    informative = np.unique(cells[above_one & (multiples < _LARGEST_MULTIPLE)])
    if not len(informative):  # Every cell holds one value only: binary data, whatever the base.
        return not above_one.any()
    odd = np.unique(cells[_off_whole(multiples)])
    return len(odd) <= _ODD_CELLS * len(informative)


def _feature_units(linear: np.ndarray) -> np.ndarray | None:
    """Return the step of each column if all of them hold multiples of one."""
    units = np.ones(linear.shape[1], np.float32)
    for j, column in enumerate(linear.T):
        levels = np.unique(np.append(column, 0))[:_LEVELS]
        if len(levels) == 1:
            continue
        steps = np.diff(levels)
        rough_unit = steps[steps < _ONE_STEP * steps.min()].mean()
        first_level = np.rint(levels[1] / rough_unit)
        unit = levels[1] / first_level
        if first_level > _LARGEST_FIRST_LEVEL or _off_whole(levels / unit).any():
            return None
        units[j] = unit
    return units
