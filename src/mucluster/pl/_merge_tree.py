from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._stored import find_result, read_tree
from ._style import category_colors, drawing, finish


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
    key, record = find_result(data, key)
    tree, cells = read_tree(data, key, record)
    n_leaves, n_clusters, labels = len(tree.merges) + 1, record["n_clusters"], data.obs[key].iloc[cells]
    owners, colors = tree.owners(n_clusters), category_colors(data, key, labels.cat.categories)
    names = pd.Series(labels.to_numpy()).groupby(owners[tree.leaves]).first()
    sizes = np.bincount(owners[tree.leaves], minlength=n_clusters)
    branches = {leaf: [leaf] for leaf in range(n_leaves)}
    for a, b in tree.merges:
        branches[a] += branches.pop(b)
    x, y = np.full(n_leaves, float(n_leaves)), np.argsort(branches[0]).astype(float)
    rows = pd.Series(y).groupby(owners).mean()
    with drawing(ax, 7.5, max(3, 0.13 * n_leaves + 1)) as axes:
        for step, ((a, b), score) in enumerate(zip(tree.merges, tree.scores, strict=True)):
            left = n_leaves - step - 1
            color = colors.get(names.get(owners[a]), "0.8") if left >= n_clusters else "0.45"
            axes.plot([x[a], left, left, x[b]], [y[a], y[a], y[b], y[b]], color=color, linewidth=1.3)
            x[a], y[a] = left, (y[a] + y[b]) / 2
            if score > 0 and left < n_clusters + 8:
                box = {"facecolor": "white", "edgecolor": "none", "pad": 0.3, "alpha": 0.8}
                axes.annotate(
                    f"{score:.2f}",
                    (left, y[a]),
                    (2, 0),
                    textcoords="offset points",
                    fontsize=6.5,
                    va="center",
                    bbox=box,
                )
        axes.axvline(n_clusters - 0.5, color="black", linestyle="--", linewidth=1)
        axes.scatter(
            np.full(n_leaves, n_leaves),
            np.argsort(branches[0]),
            14,
            [colors.get(names.get(o), "0.8") for o in owners],
            zorder=3,
        )
        axes.set_yticks(rows[names.index], [f"{name} ({sizes[i]:,})" for i, name in names.items()], fontsize=8)
        axes.set(
            xlim=(n_leaves + 1, -0.06 * n_leaves), ylim=(n_leaves, -1), xlabel="clusters left", ylabel="cluster (cells)"
        )
        axes.set_title(f"{key}: {n_leaves} micro-clusters, cut at {n_clusters}")
        axes.locator_params(axis="x", integer=True)
    return finish(axes, ax, show)
