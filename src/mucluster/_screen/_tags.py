"""Find sample tags and guides by their values: each cell has one of them, and nothing else about it says which."""

from __future__ import annotations

import re

import numpy as np
from scipy import sparse

from .._math._backend import TINY, Backend, host
from .._math._linear import Block, column_moments, dense
from .._math._sample import evenly
from .._space._reduce import Reducer
from .._space._views import MIN_CELLS, Modality, Views

_SAMPLE = 1000  # Ten cells for each of a hundred tags.
_WIDEST_PANEL = 1000  # Among more features, tags are looked for only if they are all that there is.
_CONTRAST = np.log(5)  # Of a tag over its background. Below that, demultiplexing fails too.
_SINGLETS = 0.7  # The share of cells with exactly one tag, in a heavily loaded lane.
_TOGETHER = 0.6  # Of what independent features share. Tags reach a half where a third of the droplets are doublets.
_RELATED = 0.4  # A correlation. The markers of one type go together, and a tag goes with nothing.
_EXPLAINED = 0.5  # Of a tag's variance. Samples differ a little in their cells, while markers follow the types closely.
_EXPLAINED_BY_PANEL = 0.05  # A few antibodies predict even a marker poorly, so only what they say nothing of counts.
_CELLS_PER_PREDICTOR = 10
_COMMONEST_TAG = 0.9  # Of the cells.
_PROTEIN = r"(?i)(?<![a-z])cd\d"


def find_tags(modality: Modality, views: Views) -> np.ndarray:
    """Tell which features of a modality are tags."""
    is_tag = np.zeros(len(modality.feature_names), bool)
    can_hold_tags = modality.kind != "atac" and modality.encoding.gives_counts and modality.mask is None
    if not can_hold_tags or (len(is_tag) > _WIDEST_PANEL and modality.entries_per_cell > _WIDEST_PANEL / 10):
        return is_tag
    cells = np.sort(modality.cells)[evenly(len(modality.cells), _SAMPLE)]
    counts = modality.read(cells)
    if modality.kind == "adt":
        is_named = np.array([bool(re.search(_PROTEIN, str(name))) for name in modality.feature_names])
        candidates = _exclusive_sets(np.log1p(dense(counts)), ~is_named)
    else:
        candidates = [_dominant_features(counts)]
    for in_set, has in candidates:
        if has.shape[1] < 2 or (has.sum(1) == 1).mean() < _SINGLETS:
            continue
        others = [other for other in views.modalities.values() if other.name != modality.name]
        if (~in_set).sum() > 1:
            others.append(modality.keep_features(np.flatnonzero(~in_set)))
        if is_unrelated(has, cells, others):
            is_tag |= in_set
    return is_tag


def _exclusive_sets(logs: np.ndarray, eligible: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Group the features that are on or off, and seldom on together. Return each group, and who has which of it."""
    is_on, contrast = _split_in_two(logs)
    rates = is_on.mean(0)
    centred = is_on - rates
    unit = centred / (np.linalg.norm(centred, axis=0) + TINY)
    correlations = unit.T @ unit - np.eye(len(rates))
    is_free = eligible & (contrast > _CONTRAST) & (rates < _COMMONEST_TAG) & (correlations.max(0) < _RELATED)
    found = []
    while is_free.any():
        in_set = np.zeros_like(is_free)
        joining = np.where(is_free, contrast, 0).argmax()
        while True:
            in_set[joining] = True
            is_covered = is_on[:, in_set].any(1)
            # Independent features are on among the covered cells as often as among all.
            overlaps = np.where(is_free & ~in_set, is_on[is_covered].mean(0) / (rates + TINY), np.inf)
            joining = overlaps.argmin()
            if overlaps[joining] > _TOGETHER:
                break
        found.append((in_set, is_on[:, in_set]))
        is_free &= ~in_set
    return found


def _split_in_two(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split each column where its two parts differ most (Otsu 1979). Return who is above, and the mean gap."""
    ordered = np.sort(logs, axis=0)
    n_below = np.arange(1, len(logs))[:, None]
    below = ordered.cumsum(0)[:-1] / n_below
    above = (ordered.sum(0) - n_below * below) / (len(logs) - n_below)
    best = (n_below * (len(logs) - n_below) * (above - below) ** 2).argmax(0)
    columns = np.arange(logs.shape[1])
    is_on = logs > ordered[best, columns]
    return is_on, (above - below)[best, columns] * is_on.any(0)


def _dominant_features(counts: Block) -> tuple[np.ndarray, np.ndarray]:
    """In a sparse table, take each cell's feature that has most of its reads. They count if no one is in most cells."""
    counts = sparse.csr_matrix(counts)
    top = np.asarray(counts.argmax(1)).ravel()
    dominates = dense(counts.max(1)).ravel() > np.asarray(counts.sum(1)).ravel() / 2
    has = (top[:, None] == np.unique(top[dominates])) & dominates[:, None]
    return np.full(counts.shape[1], has.shape[1] > 1), has


def is_unrelated(has: np.ndarray, cells: np.ndarray, others: list[Modality]) -> bool:
    """Tell whether other modalities say little about which of some groups the given cells are in."""
    is_rich = any(other.kind in {"rna", "atac"} for other in others)
    return _explained_share(has, cells, others) < (_EXPLAINED if is_rich else _EXPLAINED_BY_PANEL)


def _explained_share(has: np.ndarray, cells: np.ndarray, others: list[Modality]) -> float:
    """Return the share of the tags' variance that the best of the other modalities predicts, or 1 if there is none."""
    shares = []
    for other in others:
        shared = np.isin(cells, other.cells)
        if shared.sum() < MIN_CELLS:
            continue
        narrowed = other.keep_rows(np.isin(other.cells, cells))
        values = narrowed.read(cells[shared])
        if not column_moments(values)[1].any():
            continue
        backend = Backend.create()
        reducer = Reducer.fit(narrowed, backend)[0]
        scores = host(reducer.scores(*reducer.normaliser(values), backend))
        design = np.column_stack([np.ones(len(scores)), scores[:, : len(scores) // _CELLS_PER_PREDICTOR]])
        tags = has[shared].astype(float)
        residuals = tags - design @ np.linalg.lstsq(design, tags, rcond=None)[0]
        shares.append(1 - np.square(residuals).sum() / (len(design) - design.shape[1]) / (tags.var(0).sum() + TINY))
    return max(shares, default=1)
