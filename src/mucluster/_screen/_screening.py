"""The steps between reading the views and fitting or mapping them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._cluster._graph import contract
from .._space._fitted import FittedModality
from .._space._views import Modality, Views
from ._ambient import find_ambient, usual_depth
from ._repeats import find_originals
from ._samples import find_samples
from ._scan import Scan, scan, zeros_are_measured
from ._tags import find_tags
from ._unmeasured import with_batch_panels, without_rare_features

EMPTY_DROPLETS = "empty droplets"
REPEATS = "exact copies of other cells"
NO_VALUES = "no values"

# A row with fewer reads than both of these holds strays from other samples, and the cell lacks the modality.
_STRAY_READS = 10
_STRAY_SHARE = 0.01  # Of the usual depth: about the rate at which reads hop between samples.
_VOID_DEPTH = 3  # Reads in a typical cell. No modality tells a type from so few.


@dataclass(frozen=True)
class Screening:
    """The views that are worth fitting or mapping, and what became of the rest."""

    views: Views
    rows: np.ndarray
    """For each cell that was read: its row in `views`. A copy has its original's, and an empty droplet -1."""
    set_aside: Mapping[str, int]
    """The number of cells that shape no fit, by reason."""
    left_out: Mapping[str, str]
    """The reason for each modality that is no longer among the views."""

    @classmethod
    def for_fit(
        cls, views: Views, *, chosen: Collection[str], optional: Collection[str], keep_empty: bool
    ) -> Screening:
        """Screen the cells, and also leave out what is not cell state.

        A modality that the user has `chosen` is kept whole. One that is `optional` may hold nothing.
        """
        scans, left_out = _scan_all(views, optional)
        screening = _screen_cells(views, scans, {}, keep_empty=keep_empty)
        views = screening.views
        modalities = {}
        for name, modality in views.modalities.items():
            is_tag = find_tags(modality, views)
            if is_tag.all() and name not in chosen:
                left_out[name] = "sample tags or guides, by their values"
            else:
                modalities[name] = without_rare_features(modality.without(is_tag, "sample tags, by their values"))
        if not modalities:  # Each is unrelated to all others, so nothing says which of them is cell state.
            return screening
        return replace(screening, views=replace(views, modalities=modalities), left_out=left_out)

    @classmethod
    def for_query(cls, views: Views, fitted: Sequence[FittedModality], *, keep_empty: bool) -> Screening:
        """Screen cells that are to be mapped to the `fitted` modalities."""
        scans, left_out = _scan_all(views, views.modalities)
        screening = _screen_cells(views, scans, {own.name: own for own in fitted}, keep_empty=keep_empty)
        return replace(screening, left_out=left_out)


def as_measured(views: Views) -> Views:
    """Find which features each cell was measured with, and set no cell aside."""
    scanned = {name: _with_entries_per_cell(scan(own, views)) for name, own in views.modalities.items()}
    return _with_panels(replace(views, modalities={name: own for name, own in scanned.items() if len(own.cells)}), {})


def _scan_all(views: Views, optional: Collection[str]) -> tuple[list[Scan], dict[str, str]]:
    """Scan each modality. An `optional` one that holds next to nothing is left out, unless they all do."""
    scans = [scan(modality, views) for modality in views.modalities.values()]
    is_void = [found.modality.name in optional and _holds_nothing(found) for found in scans]
    if all(is_void):
        is_void = [
            not len(found.modality.cells) and any(len(other.modality.cells) for other in scans) for found in scans
        ]
    left_out = {found.modality.name: "next to no counts" for found, void in zip(scans, is_void, strict=True) if void}
    scans = [found for found in scans if found.modality.name not in left_out]
    for found in scans:
        if not len(found.modality.cells):
            raise ValueError(
                f"Modality {found.modality.name!r} is empty: all its values in {found.modality.place} are zero. "
                "Leave it out with `modalities`."
            )
    return scans, left_out


def _holds_nothing(found: Scan) -> bool:
    """Tell whether a modality has only stray reads, as control probes do."""
    if not len(found.modality.cells):
        return True
    return found.modality.encoding.form == "counts" and usual_depth(found.depths) <= _VOID_DEPTH


def _screen_cells(
    views: Views, scans: Sequence[Scan], fitted: Mapping[str, FittedModality], *, keep_empty: bool
) -> Screening:
    scans = [_without_strays(found) for found in scans]
    has_ambient = False
    if not keep_empty:
        ambient = _find_all_ambient(scans, views.batches)
        has_ambient = any(cells.any() for cells in ambient)
        scans = [found.keep_cells(~cells) for found, cells in zip(scans, ambient, strict=True)]
    views = replace(views, modalities={found.modality.name: _with_entries_per_cell(found) for found in scans})
    has_nothing = ~views.measured(views.modalities).any(1)
    is_empty = has_nothing & has_ambient
    originals = find_originals(scans)
    is_copy = originals != np.arange(len(views))

    kept = np.flatnonzero(~is_empty & ~is_copy)
    rows = np.where(is_empty, -1, np.searchsorted(kept, originals))
    if len(kept) < len(views):
        graph = None if views.graph is None else contract(views.graph, kept)
        views = replace(views.subset(kept), graph=graph)
    reasons = {EMPTY_DROPLETS: is_empty, REPEATS: is_copy, NO_VALUES: has_nothing & ~is_empty}
    set_aside = {reason: int(cells.sum()) for reason, cells in reasons.items() if cells.any()}
    return Screening(_with_panels(views, fitted), rows, set_aside, {})


def _with_panels(views: Views, fitted: Mapping[str, FittedModality]) -> Views:
    modalities = {
        name: with_batch_panels(own, find_samples(own, views), fitted.get(name))
        for name, own in views.modalities.items()
    }
    return replace(views, modalities=modalities)


def _has_reads(modality: Modality) -> bool:
    """Tell whether a modality's depth says how well a cell was measured. In a tiny panel it is the signal."""
    return modality.encoding.gives_counts and not zeros_are_measured(modality)


def _without_strays(found: Scan) -> Scan:
    if found.modality.encoding.form != "counts" or not _has_reads(found.modality):
        return found
    return found.keep_cells(found.depths >= min(_STRAY_READS, _STRAY_SHARE * usual_depth(found.depths)))


def _find_all_ambient(scans: Sequence[Scan], batches: np.ndarray) -> list[np.ndarray]:
    """Return, by modality, the cells that have only ambient reads. A cell is as deep as its shallowest modality."""
    depths = np.full(len(batches), np.inf)
    for found in scans:
        if _has_reads(found.modality):
            own = found.depths / usual_depth(found.depths)
            depths = np.where(own > 0, np.minimum(depths, own), depths)
    nowhere = np.zeros(len(batches), bool)
    return [find_ambient(found.modality, depths, batches) if _has_reads(found.modality) else nowhere for found in scans]


def _with_entries_per_cell(found: Scan) -> Modality:
    return replace(found.modality, entries_per_cell=float(found.n_entries.sum() / max(len(found.modality.cells), 1)))
