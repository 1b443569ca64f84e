from __future__ import annotations

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from mudata import MuData

from .._io._handler import DataHandler
from .._io._stored import result_key
from ..tl._composition import composition as count_cells
from ._kinship import label_colors, related
from ._style import drawing, finish

_LEGEND_ROWS = 22  # What fits beside the bars.


def composition(
    data: MuData | AnnData,
    sample_key: str | None = None,
    *,
    key: str | None = None,
    groupby: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw each sample's shares of the clusters, from the table of :func:`mucluster.tl.composition`.

    Parameters
    ----------
    data
        A clustered object.
    sample_key
        An `obs` column of samples, by default the fit's `batch_key`.
    key
        The result to plot. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    counts = count_cells(data, sample_key, key=key, groupby=groupby)
    column = counts.columns.name
    labels = DataHandler(data).obs_column(column, "groupby").astype("category")
    colors = label_colors(data, column, labels)
    order = [name for name in related(data, result_key(data, key, groupby), labels).index if name in counts]
    totals = counts.sum(axis=1)
    shares = counts[order].div(totals, axis=0)
    tops = 1 - shares.cumsum(axis=1)

    n_columns = -(-len(order) // _LEGEND_ROWS)
    legend_inches = n_columns * (0.5 + 0.065 * max(len(str(name)) for name in order))
    places = np.arange(len(counts))
    with drawing(ax, max(2.5, 0.25 * len(counts)) + 1 + legend_inches, 5) as axes:
        for name in order:
            axes.bar(places, shares[name], 0.85, tops[name], color=colors[name], edgecolor="white", linewidth=0.3)
        axes.set_xticks(places, [f"{sample} ({n:,})" for sample, n in totals.items()], rotation=90, fontsize=8)
        axes.set(xlim=(-0.6, len(counts) - 0.4), ylim=(0, 1), xlabel=f"{counts.index.name} (cells)", ylabel="share")
        handles = [Patch(color=colors[name]) for name in order]
        style = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": 8, "handlelength": 1}
        axes.legend(handles, list(map(str, order)), title=column, ncols=n_columns, columnspacing=0.8, **style)
    return finish(axes, ax, show)
