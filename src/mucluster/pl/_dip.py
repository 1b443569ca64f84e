from __future__ import annotations

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._cluster._scores import Cloud, dip_p_value, project
from .._io._stored import find_result
from .._prep._assay import examples
from ._style import category_colors, drawing, finish


def dip(
    data: MuData | AnnData,
    a: str | int,
    b: str | int,
    *,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Project two clusters on the line that best separates them in the embedding. A valley means two types.

    Parameters
    ----------
    data
        A clustered object.
    a, b
        The two clusters.
    key
        The result to plot. It can be left out if the object holds one.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    key, record = find_result(data, key)
    labels, names = data.obs[key], (str(a), str(b))
    if names[0] == names[1] or any((labels == name).sum() < 2 for name in names):
        raise ValueError(f"`a` and `b` must be two of the clusters {examples(labels.cat.categories, 8)}, not {names}.")
    every = int(labels.isin(names).sum()) // 50_000 + 1  # The dip test's table ends near this size.
    clouds = [Cloud(np.asarray(data.obsm[f"X_{key}"])[(labels == name).to_numpy()][::every]) for name in names]
    sides = project(clouds[0], clouds[1], record["params"]["merge_rule"])
    colors, both = category_colors(data, key, labels.cat.categories), np.concatenate(sides)
    with drawing(ax, 5.5, 3.4) as axes:
        bins = np.histogram_bin_edges(both, int(np.clip(np.sqrt(len(both)) * 1.5, 15, 70))).tolist()
        axes.hist(sides, bins, stacked=True, color=[colors[name] for name in names], label=names)
        axes.set(xlabel="position on the line between the clusters", ylabel="cells")
        axes.set_title(f"{key}: dip test p = {dip_p_value(*sides):.3f}")
        axes.legend(title="cluster", frameon=False)
    return finish(axes, ax, show)
