from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from mudata import MuData

from .._cluster._tree import Tree
from .._io._splits import Split, find_splits, leaf_names
from .._io._stored import StoredResult
from ._style import drawing, finish, palette

_LEVELS = ("fine", "types", "coarse")
_STYLES = {"valley": "solid", "graded": "dashed", "none": "dotted"}
_ROW_INCHES = 0.24
_NARROW_ROW_INCHES = 0.11  # Just holds text of 6.5 points.
_MOST_ROOMY_ROWS = 45  # They fill a page.


def merge_tree(
    data: MuData | AnnData,
    *,
    key: str | None = None,
    groupby: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the tree from its lineages down to its states, with the evidence of :func:`mucluster.tl.splits`.

    A solid split has a valley, and a dashed one is graded. Each has its significance, in standard errors, and the
    colour of the modality that gave most of it.

    Parameters
    ----------
    data
        A clustered object.
    key
        The result to plot. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    stored = StoredResult.with_labels(data, key, groupby)
    model = stored.result.model
    tree = model.hierarchy.tree
    cuts = model.hierarchy.cuts
    splits = find_splits(stored)[::-1]
    leaf_states = tree.cut(cuts.fine)
    leaf_rows = pd.factorize(leaf_states[_leaf_order(tree)])[0][np.argsort(_leaf_order(tree))]
    is_roomy = cuts.fine <= _MOST_ROOMY_ROWS
    font_size = 8 if is_roomy else 6.5
    colors = palette(len(model.space.names))

    height = cuts.fine * (_ROW_INCHES if is_roomy else _NARROW_ROW_INCHES) + 1.5
    with drawing(ax, 7.5, max(3, height)) as axes:
        x = np.zeros(tree.n_leaves)
        y = leaf_rows.astype(float)
        places, borders = _places(splits, tree.n_leaves)
        for split, place in zip(splits, places, strict=True):
            _draw_split(axes, split, place, x, y, colors, font_size - 1.5)
        for border in borders[1:-1]:
            axes.axvline(border, color="0.85", linewidth=1, zorder=0)
        middles = (borders[1:] + borders[:-1]) / 2
        axes.set_xticks(middles, [f"{getattr(cuts, level)} {level}" for level in _LEVELS])
        names = _row_names(stored, leaf_rows)
        axes.set_yticks(names.index, names.tolist(), fontsize=font_size)
        axes.yaxis.tick_right()
        axes.tick_params(length=0)
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.set(xlim=(borders[-1], 0), ylim=(cuts.fine - 0.3, -0.7))
        axes.set_title(f"{stored.key}: cluster (cells)", loc="right", fontsize=10)
        _draw_legend(axes, model.space.names, colors)
    return finish(axes, ax, show)


def _leaf_order(tree: Tree) -> np.ndarray:
    """Order the leaves so that no branches cross."""
    branches = {leaf: [leaf] for leaf in range(tree.n_leaves)}
    for a, b in tree.merges:
        branches[a] += branches.pop(b)
    return np.array(branches[0])


def _places(splits: Sequence[Split], n_leaves: int) -> tuple[list[float], np.ndarray]:
    """Put each split one step beyond those below it, and each level in a band. Also return the bands' borders."""
    places: list[float] = []
    borders = [0.0]
    for level in _LEVELS:
        steps = np.zeros(n_leaves)
        for leaves in (split.sides.any(0) for split in splits if split.level == level):
            steps[leaves] = steps[leaves].max() + 1
            places.append(borders[-1] + steps[leaves].max())
        borders.append(borders[-1] + max(steps.max(), 1) + 0.5)
    return places, np.array(borders)


def _draw_split(
    axes: Axes, split: Split, place: float, x: np.ndarray, y: np.ndarray, colors: Sequence[str], font_size: float
) -> None:
    """Join the two sides where they end so far, and move the ends of their leaves to the new node."""
    a, b = split.sides.argmax(1)
    test = split.test
    style = "solid" if test is None else _STYLES[test.evidence.kind]
    axes.plot([x[a], place, place, x[b]], [y[a], y[a], y[b], y[b]], color="0.35", linewidth=1, linestyle=style)
    middle = (y[a] + y[b]) / 2
    x[split.sides.any(0)] = place
    y[split.sides.any(0)] = middle
    if test is not None:
        axes.scatter(place, middle, 14, colors[int(test.shares.argmax())], zorder=3)
        text = f"{test.evidence.significance:.0f}"
        axes.annotate(text, (place, middle), (3, 0), textcoords="offset points", size=font_size, va="center")


def _row_names(stored: StoredResult, leaf_rows: np.ndarray) -> pd.Series:
    """Name each row that has cells by its type, and by its state too if the type has several."""
    leaves = stored.leaves()
    sizes = pd.Series(leaf_rows[leaves[leaves >= 0]]).value_counts()
    types = leaf_names(stored, leaves).groupby(leaf_rows).first().dropna()
    states = leaf_names(stored, leaves, "_fine").groupby(leaf_rows).first()
    is_shared = types.duplicated(keep=False) & states.notna()
    names = {row: f"{name} / {states[row]}" if is_shared[row] else name for row, name in types.items()}
    return pd.Series({row: f"{name} ({sizes[row]:,})" for row, name in names.items()})


def _draw_legend(axes: Axes, modalities: Sequence[str], colors: Sequence[str]) -> None:
    handles = [Line2D([], [], color="0.35", linestyle=_STYLES[kind]) for kind in ("valley", "graded")]
    handles += [Line2D([], [], color=color, marker="o", markersize=4, linestyle="") for color in colors]
    names = ["valley", "graded", *modalities]
    axes.legend(handles, names, loc="lower left", bbox_to_anchor=(0, 1), ncols=len(names), frameon=False, fontsize=8)
