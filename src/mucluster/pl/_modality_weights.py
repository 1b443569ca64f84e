from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._stored import StoredResult
from ._style import drawing, finish, palette


def modality_weights(
    data: MuData | AnnData,
    *,
    key: str | None = None,
    groupby: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw, for each cluster, how much of what sets its cells apart comes from each modality.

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
    names = stored.result.model.space.names
    weights = pd.DataFrame({name: stored.column(f"_weight_{name}") for name in names})
    means = weights.groupby(stored.column(), observed=True).mean().dropna()
    starts = means.cumsum(axis=1) - means
    rows = np.arange(len(means))
    with drawing(ax, 5.5, max(2.4, 0.2 * len(means) + 1.2)) as axes:
        bars = [
            axes.barh(rows, means[name], left=starts[name], color=color)
            for name, color in zip(names, palette(len(names)), strict=True)
        ]
        axes.set_yticks(rows, means.index, fontsize=8)
        axes.set(xlim=(0, 1), ylim=(len(means) - 0.4, -0.6), xlabel="mean weight", ylabel="cluster", title=stored.key)
        axes.legend(bars, names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return finish(axes, ax, show)
