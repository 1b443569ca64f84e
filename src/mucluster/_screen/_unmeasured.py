"""Find the features that a sample was not measured with, where an outer join has left zeros for them."""

from __future__ import annotations

import numpy as np

from .._math._backend import TINY
from .._math._linear import count_detected
from .._math._sample import evenly
from .._space._fitted import FittedModality
from .._space._panels import Panels
from .._space._views import MIN_CELLS, Modality, find_features

_SAMPLE = 200  # Cells of each batch that show whether it lacks anything.
_COMPARED_BATCHES = 3  # Those with the most features. The best may be the batch itself, or lack the same ones.
_REFERENCE_CELLS = 1000  # What a fitted rate of detection counts as.
_STRAY = 0.02  # Of the detections that a feature would have. Reads of other samples hop over at about 1%.
_BACKGROUND = 0.5  # An antibody that is in a panel is detected in most cells, whatever their type.
_BY_CHANCE = 1e-6  # Leaves a thousand pairs of antibody and batch a chance of 0.1% to hold a false one.
_LOST_SHARE = 0.1  # Of all detections. A smaller loss hardly moves the scores.
_FADED = 0.3  # Of the detections that a feature would have.
_CLEAN_CUT = 10  # Lost over faded detections. Another type has about as many of each.

# What a few cells alone have would have to be copied to all others, and would cut their types into pieces.
_ENOUGH_CELLS = 300
_ENOUGH_SHARE = 0.2


def with_batch_panels(modality: Modality, batches: np.ndarray, fitted: FittedModality | None) -> Modality:
    """Give each batch the features that it has. It is compared with the other batches, or with a `fitted` model."""
    row_batches = batches[modality.cells]
    codes = np.flatnonzero(np.bincount(row_batches) >= MIN_CELLS)
    if len(codes) < (2 if fitted is None else 1):
        return modality
    members = [np.sort(modality.cells[row_batches == code]) for code in codes]
    samples = [cells[evenly(len(cells), _SAMPLE)] for cells in members]
    block = modality.read(np.concatenate(samples))
    sizes = np.array([len(cells) for cells in samples])
    detected = np.array(
        [count_detected(block[stop - size : stop]) for size, stop in zip(sizes, sizes.cumsum(), strict=True)]
    )
    if fitted is None:
        richest = np.argsort(-np.count_nonzero(detected, axis=1), kind="stable")[:_COMPARED_BATCHES]
        others = [(detected[i], sizes[i]) for i in richest]
        judged = np.ones(detected.shape[1], bool)
    else:
        rates, judged = _fitted_rates(modality, fitted)
        others = [(rates[judged] * _REFERENCE_CELLS, _REFERENCE_CELLS)]

    has = np.ones((batches.max() + 1, detected.shape[1]), bool)
    has_background = modality.kind in {"adt", "generic"}
    for code, own, cells in zip(codes, detected, members, strict=True):
        if any(_lacks_features(own[judged], other, size, has_background=has_background) for other, size in others):
            usual = np.zeros(len(judged))
            usual[judged] = np.max([other / size for other, size in others], axis=0)
            has[code] = _count_all(modality, cells) > _STRAY * usual * len(cells)
    if has.all():
        return modality
    present = modality.panels or Panels.whole(np.ones(len(modality.cells), bool), has.shape[1])
    pairs, of_cells = np.unique(np.column_stack([present.of_cells, row_batches]), axis=0, return_inverse=True)
    return modality.with_panels(Panels.distinct(present.features[pairs[:, 0]] & has[pairs[:, 1]], of_cells.ravel()))


def without_rare_features(modality: Modality) -> Modality:
    """Leave out the features that too few of the cells were measured with."""
    if modality.panels is None:
        return modality
    enough = min(_ENOUGH_CELLS, _ENOUGH_SHARE * len(modality.cells))
    return modality.without(modality.panels.n_cells < enough, "measured in too few cells")


def _fitted_rates(modality: Modality, fitted: FittedModality) -> tuple[np.ndarray, np.ndarray]:
    """Return how often the reference detects each feature, and for which features that is known."""
    found = find_features(modality.feature_names, fitted.feature_names)[fitted.reducer.normaliser.features]
    rates = np.zeros(len(modality.feature_names))
    rates[found[found >= 0]] = fitted.reducer.detection[found >= 0]
    return rates, rates > 0


def _count_all(modality: Modality, cells: np.ndarray) -> np.ndarray:
    detected = np.zeros(len(modality.feature_names))
    for part, has in modality.keep_rows(np.isin(modality.cells, cells)).by_panel():
        detected[has] += np.sum(part.matrix.map(count_detected), axis=0)
    return detected


def _lacks_features(own: np.ndarray, other: np.ndarray, n_other: int, *, has_background: bool) -> bool:
    """Tell from the detections of each feature in two samples whether the first has a smaller panel.

    A type that a sample lacks takes its markers with it, but not an antibody's background. And its genes fade to every
    degree, while those outside a panel are simply gone.
    """
    both = own + other
    own_share = own.sum() / (both.sum() + TINY)
    is_absent = own <= _STRAY * own_share * both
    chance = (1 - own_share) ** both
    if has_background and (is_absent & (chance < _BY_CHANCE) & (other > _BACKGROUND * n_other)).any():
        return True
    lost = both @ (is_absent - chance)
    faded = both @ (~is_absent & (own < _FADED * own_share * both))
    return bool(lost > _LOST_SHARE * other.sum() and lost > _CLEAN_CUT * faded)
