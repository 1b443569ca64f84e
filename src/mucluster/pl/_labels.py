"""Write each cluster's name where it hides nothing, with a line to the cluster if that is beside it."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from scipy.spatial.distance import cdist

from .._math._backend import Backend
from .._math._sample import sample_by_group

_CELLS_PER_CLUSTER = 100
_LETTER = (0.62, 1.15)  # The width and height of a bold letter, in units of the font's size.
_RINGS = (1, 2, 3.5, 5.5)  # How far a name may move, in the same units.
_N_DIRECTIONS = 12
_OVERLAP_COST = 100
_HIDING_COST = 12  # For all of a cluster's cells. Moving by one unit costs 1, so a name may cover a tenth of its own.
_FOREIGN_COST = 4  # For lying on another cluster at all.


def write_labels(axes: Axes, points: np.ndarray, labels: pd.Series, font_size: float) -> None:
    """Place the names in turn, the largest cluster's first."""
    codes = labels.cat.codes.to_numpy(dtype=int)
    sample = sample_by_group(codes, _CELLS_PER_CLUSTER, Backend.create())
    clusters = codes[sample]
    weights = 1 / np.bincount(clusters)[clusters]
    axes.autoscale_view()
    unit = font_size * axes.figure.dpi / 72
    places = axes.transData.transform(points[sample]) / unit
    corners = axes.bbox.get_points() / unit
    angles = np.linspace(0, 2 * np.pi, _N_DIRECTIONS, endpoint=False)
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    moves = np.repeat([0, *_RINGS], [1, *[_N_DIRECTIONS] * len(_RINGS)])

    centres = np.zeros((0, 2))
    halves = np.zeros((0, 2))
    for name in labels.value_counts().loc[lambda sizes: sizes > 0].index:
        is_own = clusters == labels.cat.categories.get_loc(name)
        anchor = _densest(places[is_own])
        half = np.array([len(str(name)), 1]) * _LETTER / 2
        offsets = np.vstack([np.zeros((1, 2)), *(directions * (half + ring / 2) for ring in _RINGS)])
        options = places[is_own][anchor] + offsets
        covers = cdist(options / half, places / half, "chebyshev") < 1
        overlaps = (np.abs(options[:, None] - centres) < half + halves).all(2).sum(1)
        is_outside = ((options - half < corners[0]) | (options + half > corners[1])).any(1)
        costs = moves + _OVERLAP_COST * overlaps + _HIDING_COST * covers @ weights
        costs += _FOREIGN_COST * ((covers @ ~is_own) * 1 + is_outside)
        best = costs.argmin()
        centres = np.vstack([centres, options[best]])
        halves = np.vstack([halves, half])
        line = {"arrowstyle": "-", "linewidth": 0.6, "color": "0.2", "shrinkA": 0, "shrinkB": 0} if best else None
        axes.annotate(
            str(name),
            points[sample][is_own][anchor],
            offsets[best] * font_size,
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=font_size,
            weight="bold",
            path_effects=[withStroke(linewidth=2, foreground="white")],
            arrowprops=line,
            bbox={"pad": 0, "facecolor": "none", "edgecolor": "none"},
        )


def _densest(points: np.ndarray) -> int:
    """Return the point that has a third of the others nearest. A mean may lie between a cluster's islands."""
    return int(np.quantile(cdist(points, points), 1 / 3, axis=1).argmin())
