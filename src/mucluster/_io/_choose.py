"""Choose the modalities to use: those that were asked for, or one copy of each measurement of cell state."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from .._space._encoding import FORMS
from .._space._views import KINDS, Modality
from ._handler import DataHandler
from ._kinds import control_features
from ._matrices import PROBE_ROWS, read_modality
from ._selection import Selection

_DERIVED = {"sct", "integrated", "unspliced"}
_NAME_SAMPLE = 100
_FEWEST_TO_CORRELATE = 3
_SAME_DEPTHS = 0.95  # Rank correlation. Two assays of one nucleus each lose reads in their own way.


def choose(handler: DataHandler, selection: Selection) -> tuple[list[Modality], dict[str, str]]:
    """Return the modalities to use, and the reason for each that is left out."""
    kinds, left_out = selection.kinds(handler)
    names = list(kinds)
    places = selection.places(handler, names)
    masks = selection.feature_masks(handler, names)
    weights = selection.fixed_weights(handler, names)
    if isinstance(selection.use_rep, str) and not handler.tables:
        names = names[:1]  # One embedding of one AnnData stands for all its feature types.
    modalities = [read_modality(handler, name, kinds[name], places.get(name), masks.get(name)) for name in names]
    if not selection.with_controls:
        modalities = [_without_controls(modality) for modality in modalities]
    if selection.modalities is None:
        left_out |= _find_copies(handler, modalities, places)
    left_out |= {name: "given a weight of 0" for name, weight in weights.items() if weight == 0}
    kept = [replace(each, weight=weights.get(each.name)) for each in modalities if each.name not in left_out]
    # An order that does not depend on the names, so that renaming a modality changes nothing.
    kept.sort(key=lambda modality: (KINDS.index(modality.kind), -modality.matrix.shape[1], modality.name))
    return kept, left_out


def _without_controls(modality: Modality) -> Modality:
    if modality.kind not in {"rna", "adt"} or modality.mask is not None:
        return modality
    return modality.without(control_features(modality.feature_names, modality.kind), "controls or hashtags")


def _find_copies(handler: DataHandler, modalities: list[Modality], named: Collection[str]) -> dict[str, str]:
    """Find the repeats of one measurement. The one whose matrix was named is kept, or the nearest to raw counts."""

    def preference(modality: Modality) -> tuple[bool, int, bool, int]:
        form = FORMS.index(modality.encoding.form)
        return modality.name not in named, form, modality.name.lower() in _DERIVED, -modality.matrix.shape[1]

    originals: list[Modality] = []
    copies = {}
    for modality in sorted(modalities, key=preference):
        original = next((other for other in originals if _same_measurement(handler, modality, other)), None)
        if original is None:
            originals.append(modality)
        else:
            copies[modality.name] = f"a second copy of {original.name!r}"
    return copies


def _same_measurement(handler: DataHandler, a: Modality, b: Modality) -> bool:
    kinds = {a.kind, b.kind}
    if handler.adata(a.name) is handler.adata(b.name) or len(kinds - {"generic"}) > 1:
        return False
    if kinds == {"atac"}:
        return _same_depths(handler, a, b)
    first = handler.adata(a.name).var_names
    second = handler.adata(b.name).var_names
    # Names such as "0", "PC_1" or "feature2" say nothing about what was measured.
    stems = first[:_NAME_SAMPLE].str.replace(r"\d+$", "", regex=True)
    names_tell = stems.nunique() > len(stems) / 2
    both_rna = handler.role(a.name) == handler.role(b.name) == "rna" and "rna" in kinds
    share_most = first.isin(second).sum() > min(len(first), len(second)) / 2
    return bool((names_tell or both_rna) and share_most)


def _same_depths(handler: DataHandler, a: Modality, b: Modality) -> bool:
    """Tell whether two sets of peaks come from the same fragments: they share no names, but the cells' depths."""
    cells = handler.adata(a.name).obs_names.intersection(handler.adata(b.name).obs_names)[:PROBE_ROWS]
    if len(cells) < _FEWEST_TO_CORRELATE:
        return False
    depths = []
    for modality in (a, b):
        names = handler.adata(modality.name).obs_names
        rows = names.isin(cells)
        opened = modality.matrix.keep_rows(rows).read() > 0
        depths.append(pd.Series(np.asarray(opened.sum(1)).ravel(), names[rows]))
    return bool(depths[0].corr(depths[1], method="spearman") > _SAME_DEPTHS)
