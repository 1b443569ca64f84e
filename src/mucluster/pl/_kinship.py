"""Put related clusters side by side, and give them related colours."""

from __future__ import annotations

import colorsys

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex
from scipy.cluster import hierarchy

from .._io._handler import Data
from .._io._stored import is_record, source_key
from ._style import palette

_FIRST_HUE = 0.58  # Blue.
_BAND = 0.6  # Of a lineage's share of the hues. The rest parts it from the next lineage.
_LIGHTNESS = (0.46, 0.28, 0.62)  # Neighbours take turns. Lighter colours would fade on white.
_SATURATION = 0.72


def related(data: Data, source: str, labels: pd.Series) -> pd.Series:
    """Return each label's lineage in the result `source`, as a number, with similar labels next to each other."""
    lineages = _lineages(data, source, labels)
    if f"X_{source}" in data.obsm and len(lineages) > 2:
        points = pd.DataFrame(np.asarray(data.obsm[f"X_{source}"]))
        centres = points.groupby(labels.array, observed=False).mean().fillna(0)
        lineages = lineages.iloc[hierarchy.leaves_list(hierarchy.linkage(centres, "average", optimal_ordering=True))]
    return lineages.sort_values(kind="stable")


def label_colors(data: Data, column: str, labels: pd.Series) -> dict[object, str]:
    """Return the colours that are stored for a column. Without any, a result's labels get a hue for each lineage.

    A lineage has the same hues at every level, and under the user's names.
    """
    names = labels.cat.categories
    stored = data.uns.get(f"{column}_colors", ())
    source = source_key(data, column)
    if len(stored) >= len(names):
        return dict(zip(names, stored, strict=False))
    if not is_record(data.uns.get(source)):
        return dict(zip(names, palette(len(names)), strict=True))

    lineages = related(data, source, labels)
    types = data.obs.get(source, labels).astype("category")
    widths = np.sqrt(np.bincount(_lineages(data, source, types), minlength=lineages.max() + 1))
    widths /= widths.sum()
    middles = _FIRST_HUE + np.cumsum(widths) - widths / 2 - widths[0] / 2
    band = _BAND if len(widths) > 1 else 1
    colors = {}
    for lineage, members in lineages.groupby(lineages):
        for i, name in enumerate(members.index):
            hue = middles[lineage] + band * widths[lineage] * ((i + 0.5) / len(members) - 0.5)
            colors[name] = to_hex(colorsys.hls_to_rgb(hue % 1, _LIGHTNESS[i % len(_LIGHTNESS)], _SATURATION))
    return {name: colors[name] for name in names}


def _lineages(data: Data, source: str, labels: pd.Series) -> pd.Series:
    """Return the number of the commonest lineage under each label."""
    coarse = data.obs.get(f"{source}_coarse", pd.Series(0, data.obs_names)).astype("category")
    commonest = pd.crosstab(labels.array, coarse.cat.codes.to_numpy()).idxmax(axis=1).clip(lower=0)
    return commonest.reindex(labels.cat.categories, fill_value=0).astype(int)
