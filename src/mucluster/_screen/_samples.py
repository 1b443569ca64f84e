"""Find samples with different antibodies where nobody has named the samples."""

from __future__ import annotations

import numpy as np

from .._math._linear import count_detected, dense
from .._math._sample import evenly
from .._space._views import MIN_CELLS, Modality, Views
from ._tags import is_unrelated

_SAMPLE = 1000  # Holds 20 cells of a sample of 2%.
_LOW = 2  # Counts. A background that is often zero is also often this low.
_GAP = 5  # Zeros, for each such low count. A Poisson background needs a mean under 0.2 for that.
_DETECTED = 0.2  # Of the cells. Such a background is detected in fewer.


def find_samples(modality: Modality, views: Views) -> np.ndarray:
    """Return a sample for each cell: its batch, or if there is only one, the antibodies that it has no trace of.

    Zeros that the cells' other modalities explain are a type's own, as they are once the background has been removed.
    """
    if len(views.batch_names) > 1 or modality.kind != "adt" or not modality.encoding.gives_counts or modality.panels:
        return views.batches
    cells = np.sort(modality.cells)
    if len(cells) < 2 * MIN_CELLS:
        return views.batches
    sample = cells[evenly(len(cells), _SAMPLE)]
    counts = dense(modality.read(sample))
    n_zeros = len(sample) - count_detected(counts)
    n_low = ((counts > 0) & (counts <= _LOW)).sum(0)
    has_gap = (n_zeros >= np.maximum(MIN_CELLS, _GAP * n_low)) & (n_zeros <= (1 - _DETECTED) * len(sample))
    if not has_gap.any():
        return views.batches
    is_zero = dense(modality.keep_features(np.flatnonzero(has_gap)).read(cells)) == 0
    patterns, sizes = np.unique(is_zero[np.searchsorted(cells, sample)], axis=0, return_counts=True)
    patterns = patterns[sizes >= MIN_CELLS]
    if len(patterns) < 2:
        return views.batches
    # A zero by chance is likely, and a count outside the panel is not.
    mismatches = is_zero.astype(np.float32) @ ~patterns.T + len(patterns.T) * (~is_zero).astype(np.float32) @ patterns.T
    samples = np.zeros(len(views), np.int64)
    samples[cells] = mismatches.argmin(1)
    others = [other for other in views.modalities.values() if other.name != modality.name]
    in_sample = samples[sample, None] == np.arange(len(patterns))
    return samples if is_unrelated(in_sample, sample, others) else views.batches
