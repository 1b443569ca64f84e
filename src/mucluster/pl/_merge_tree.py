from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._cluster._tree import Tree
from .._io._stored import StoredResult
from ._style import category_colors, drawing, finish

_SCORES_BEFORE_CUT = 8  # Earlier merges are all within clusters, and their scores would hide the tree.


def merge_tree(
    data: MuData | AnnData, *, key: str | None = None, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw the order in which micro-clusters merge, with each merge's score and the cut that gave the clusters.

    A score near 1 means one population, and near 0 two. Clusters that do not touch in the graph have none.

    Parameters
    ----------
    data
        A clustered object.
    key
        The result to plot. It can be left out if the object holds one.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    stored = StoredResult.find(data, key)
    hierarchy = stored.result.model.hierarchy
    n_leaves = hierarchy.tree.n_leaves
    leaves = stored.leaves()
    labels = stored.column()[leaves >= 0].astype("category")
    leaf_clusters = hierarchy.leaf_clusters
    clusters = leaf_clusters[leaves[leaves >= 0]]
    names = pd.Series(labels.to_numpy()).groupby(clusters).first()
    sizes = np.bincount(clusters)
    colors = category_colors(data, stored.key, labels.cat.categories)
    leaf_colors = [colors.get(names.get(cluster), "0.8") for cluster in leaf_clusters]
    rows = _leaf_rows(hierarchy.tree)
    cluster_rows = pd.Series(rows).groupby(leaf_clusters).mean()

    with drawing(ax, 7.5, max(3, 0.13 * n_leaves + 1)) as axes:
        _draw_merges(axes, hierarchy.tree, rows, leaf_colors, hierarchy.n_clusters)
        axes.axvline(hierarchy.n_clusters - 0.5, color="black", linestyle="--", linewidth=1)
        axes.scatter(np.full(n_leaves, n_leaves), rows, 14, leaf_colors, zorder=3)
        ticks = [f"{name} ({sizes[cluster]:,})" for cluster, name in names.items()]
        axes.set_yticks(cluster_rows[names.index], ticks, fontsize=8)
        axes.set(xlim=(n_leaves + 1, -0.06 * n_leaves), xlabel="clusters left")
        axes.set(ylim=(n_leaves, -1), ylabel="cluster (cells)")
        axes.set_title(f"{stored.key}: {n_leaves} micro-clusters, cut at {hierarchy.n_clusters}")
        axes.locator_params(axis="x", integer=True)
    return finish(axes, ax, show)


def _leaf_rows(tree: Tree) -> np.ndarray:
    """Order the leaves so that no branches cross."""
    branches = {leaf: [leaf] for leaf in range(tree.n_leaves)}
    for a, b in tree.merges:
        branches[a] += branches.pop(b)
    return np.argsort(branches[0])


def _draw_merges(axes: Axes, tree: Tree, rows: np.ndarray, leaf_colors: list[str], n_clusters: int) -> None:
    x = np.full(tree.n_leaves, float(tree.n_leaves))
    y = rows.astype(float)
    box = {"facecolor": "white", "edgecolor": "none", "pad": 0.3, "alpha": 0.8}
    for step, ((a, b), score) in enumerate(zip(tree.merges, tree.scores, strict=True)):
        n_left = tree.n_leaves - step - 1
        color = leaf_colors[a] if n_left >= n_clusters else "0.45"
        axes.plot([x[a], n_left, n_left, x[b]], [y[a], y[a], y[b], y[b]], color=color, linewidth=1.3)
        x[a] = n_left
        y[a] = (y[a] + y[b]) / 2
        if score > 0 and n_left < n_clusters + _SCORES_BEFORE_CUT:
            place = (x[a], y[a])
            axes.annotate(f"{score:.2f}", place, (2, 0), textcoords="offset points", size=6.5, va="center", bbox=box)
