"""Find cells that are exact copies of others. As each other's nearest neighbours, they would shatter the graph."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._space._views import MIN_CELLS
from ._scan import Scan

_FEWEST_ENTRIES = 8  # Even at ten likely values each, so many hardly ever agree by chance. Fewer often do.
_FEWEST_READS = 100  # Nor do counts have ten likely values each, unless there are this many.
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, as in Fibonacci hashing.


def find_originals(scans: Sequence[Scan]) -> np.ndarray:
    """Return, for each cell, the first one that has the same values in every modality."""
    n_cells = len(scans[0].n_entries)
    hashes = np.zeros(n_cells, np.uint64)
    n_entries = np.zeros(n_cells)
    is_telling = np.zeros(n_cells, bool)
    for scan in scans:
        hashes = hashes * _MIXER + scan.fingerprints
        n_entries += scan.n_entries
        is_thin = scan.modality.encoding.form == "counts" and scan.modality.kind == "adt"
        is_telling |= scan.depths >= (_FEWEST_READS if is_thin else 1)
    codes = pd.factorize(hashes)[0]
    first = np.unique(codes, return_index=True)[1]
    if len(first) < MIN_CELLS:  # Too few to fit on: these are the levels of something discrete.
        return np.arange(n_cells)
    return np.where(is_telling & (n_entries >= _FEWEST_ENTRIES), first[codes], np.arange(n_cells))
