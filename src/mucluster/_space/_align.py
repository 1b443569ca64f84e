"""Decide which batches are aligned: those for which there is evidence of shared types.

Any two batches have mutual nearest neighbours, so the pairs alone are no evidence.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from diptest import diptest

from .._math._backend import TINY, Backend, host
from .._math._neighbors import nearest
from .._math._threads import in_parallel
from ._batch import SAMPLE, Batch, Correction, counterparts
from ._panels import Panels
from ._reduce import Reducer
from ._views import MIN_CELLS

_MODE_AXES = 5  # Among many types, the longest axis alone need not show a gap.
_ONE_MODE = 0.05  # The p-value of the dip test.

# Markers. The bounds lie between what one type gives in two batches, and two types in one, on the benchmarks' data.
_MARKER_EFFECT = 2.5  # Standard deviations, at which two groups overlap by a fifth.
_MARKER_FOLD = 4
_MARKER_READS = 0.13  # Among thousands of genes, any batch changes a few that much. They hold less of the reads.

VARIED = 0.4
"""Cells with this share of the reference's variance are of several types, since most of it lies between those."""

# What shows that a query has a batch effect. The ratios were chosen on the benchmarks' data.
_TEST_SAMPLE = 1000
_FEWEST_TO_TEST = 100
_CLOSER = 0.95  # The distance to the reference after aligning, over that before.
_MOVED = 0.45  # The length of the shift, over the distance to the reference.


@dataclass(frozen=True)
class Side:
    """The scores of some cells in one modality, and the features that they rest on."""

    points: torch.Tensor
    panels: Panels

    @property
    def usual_panel(self) -> np.ndarray:
        """The features that most of the cells have."""
        return self.panels.features[np.bincount(self.panels.of_cells).argmax()]

    def keep(self, cells: np.ndarray, backend: Backend) -> Side:
        """Narrow to those of some cells, given as a mask, that have the modality."""
        rows = np.flatnonzero(cells & self.panels.measured)
        return Side(self.points[backend.index(rows)], self.panels.keep_cells(rows))


def fit_batches(
    modalities: Sequence[Side], reducers: Sequence[Reducer], batches: np.ndarray, backend: Backend
) -> list[dict[int, Batch]]:
    """Align each batch in turn, largest first, to those aligned before it. Return the batches of each modality.

    One that shares no type with those waits for the others. If it then has none, it is not moved.
    """
    codes, sizes = np.unique(batches, return_counts=True)
    queue = [(int(code), True) for code in codes[np.argsort(-sizes, kind="stable")]]
    fitted: list[dict[int, Batch]] = [{} for _ in modalities]
    aligned = [Side(side.points.clone(), side.panels) for side in modalities]
    is_aligned = np.zeros(len(batches), bool)
    while queue:
        code, can_wait = queue.pop(0)
        in_batch = batches == code
        own = {m: side.keep(in_batch, backend) for m, side in enumerate(modalities)}
        own = {m: side for m, side in own.items() if len(side.points)}
        jobs = [(side, aligned[m], is_aligned, reducers[m], backend.fork()) for m, side in own.items()]
        results = in_parallel(lambda job: _align(*job), jobs, on_gpu=backend.device.type == "cuda")
        found = dict(zip(own, results, strict=True))
        corrections = {m: correction for m, (correction, _) in found.items()}
        # Genes and proteins have the clearest markers, so the other modalities judge only where those are absent.
        judges = [m for m in own if reducers[m].normaliser.is_logarithmic] or list(own)
        if any(found[m][1] for m in judges):
            if can_wait:
                queue.append((code, False))
                continue
            corrections = {m: Correction.none(side.points.shape[1]) for m, side in own.items()}
        for m, side in own.items():
            fitted[m][code] = Batch(len(side.points), host(side.points.mean(0)), corrections[m])
            rows = backend.index(np.flatnonzero(in_batch & modalities[m].panels.measured))
            aligned[m].points[rows] = corrections[m](side.points, backend)
        is_aligned |= in_batch
    return fitted


def _align(
    batch: Side, others: Side, is_aligned: np.ndarray, reducer: Reducer, backend: Backend
) -> tuple[Correction, bool]:
    """Fit a batch's correction on the aligned cells that share most of its features. Tell if they are other types."""
    panels = others.panels
    sizes = np.bincount(panels.of_cells[is_aligned], minlength=len(panels.features))
    is_large = sizes >= np.clip(sizes[1:].max(initial=0), 1, MIN_CELLS)
    shared = panels.features & batch.usual_panel & is_large[:, None]
    most_shared = shared[shared.sum(1).argmax()]
    if not most_shared.any():
        return Correction.none(batch.points.shape[1]), False
    candidates = np.flatnonzero(is_aligned & panels.have_all(most_shared))
    reference = others.points[backend.index(candidates[backend.sample(len(candidates), SAMPLE)])]
    seen = backend.tensor(reducer.seen(most_shared))
    correction = Correction.fit(batch.points, reference, seen, backend)
    if not len(correction.centres):
        return correction, False
    sample = backend.sample_rows(batch.points, SAMPLE)
    return correction, _are_other_types(sample @ seen, correction(sample, backend) @ seen, reference @ seen, reducer)


def _are_other_types(before: torch.Tensor, after: torch.Tensor, reference: torch.Tensor, reducer: Reducer) -> bool:
    """Tell whether aligning would put one type on another.

    It would not if the cells that have counterparts differ more among themselves than from those: then several kinds
    of cell agree on the shift. Otherwise the shift must switch no markers on or off. Where values show no markers, the
    cells must have several modes.
    """
    paired = counterparts(after, reference).unique()
    points = host(before[paired]).astype(float)
    moved = host(after[paired]).mean(0)
    shift = moved - points.mean(0)
    covariance = np.atleast_2d(np.cov(points.T, bias=True))
    variances, axes = np.linalg.eigh(covariance)
    if shift @ shift <= 2 * variances[-1]:  # No longer than the gap between two random cells on the longest axis.
        return False
    leading = (points @ axes[:, -_MODE_AXES:]).T
    has_modes = len(points) >= MIN_CELLS and min(diptest(places)[1] for places in leading) < _ONE_MODE / _MODE_AXES
    if reducer.normaliser.transform == "none":
        return not has_modes
    if has_modes and shift @ shift <= variances.sum():
        return False
    return _switches_markers(points.mean(0), moved, covariance, reducer)


def _switches_markers(before: np.ndarray, after: np.ndarray, covariance: np.ndarray, reducer: Reducer) -> bool:
    """Tell whether two mean scores differ in features that are on in one and off in the other."""
    scale = reducer.normaliser.scale
    logs = np.array([(reducer.mean + reducer.axes @ scores) / scale for scores in (before, after)]).clip(min=0)
    if reducer.normaliser.is_sparse:
        low, high = np.sort(np.expm1(logs), axis=0)
        return bool((high - low)[high > _MARKER_FOLD * low].sum() > _MARKER_READS * (high + low).sum() / 2)
    spreads = np.sqrt(np.abs((reducer.axes @ covariance * reducer.axes).sum(1))) / scale
    return bool((np.ptp(logs, axis=0) > np.maximum(_MARKER_EFFECT * spreads, np.log(_MARKER_FOLD))).any())


def is_batch_effect(
    before: torch.Tensor, after: torch.Tensor, reference: torch.Tensor, reducer: Reducer, backend: Backend
) -> bool:
    """Tell whether aligning brought cells of varied types clearly closer to the reference.

    A sample of one type cannot show that: it may as well be a type that the reference lacks.
    """
    rows = backend.index(backend.sample(len(before), _TEST_SAMPLE))
    before = before[rows]
    after = after[rows]
    if len(rows) < _FEWEST_TO_TEST or before.var(0).sum() < VARIED * reference.var(0).sum():
        return False
    old_distances = nearest(before, reference, 1)[0]
    new_distances = nearest(after, reference, 1)[0]
    came_closer = (new_distances / old_distances.clamp(min=TINY)).median() < _CLOSER
    has_moved = (after - before).norm(dim=1).median() > _MOVED * new_distances.median()
    return bool(came_closer and has_moved) and not _are_other_types(before, after, reference, reducer)
