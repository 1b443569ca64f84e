from __future__ import annotations

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._stored import find_result
from ._style import drawing, finish, palette


def modality_weights(
    data: MuData | AnnData, *, key: str | None = None, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw, for each cluster, how much of what sets its cells apart comes from each modality.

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
    names = list(record["model"]["order"])
    means = data.obs[[f"{key}_weight_{name}" for name in names]].groupby(data.obs[key], observed=True).mean().dropna()
    rows, starts = np.arange(len(means)), means.cumsum(axis=1) - means
    with drawing(ax, 5.5, max(2.4, 0.2 * len(means) + 1.2)) as axes:
        bars = [
            axes.barh(rows, means[c], left=starts[c], color=color)
            for c, color in zip(means, palette(len(names)), strict=True)
        ]
        axes.set_yticks(rows, means.index, fontsize=8)
        axes.set(xlim=(0, 1), ylim=(len(means) - 0.4, -0.6), xlabel="mean weight", ylabel="cluster", title=key)
        axes.legend(bars, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return finish(axes, ax, show)
