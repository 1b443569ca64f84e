from __future__ import annotations

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._stored import find_result
from ._style import drawing, finish, palette


def convergence(
    data: MuData | AnnData, *, key: str | None = None, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw PLNMFG's objective by iteration, or scUNC's two losses by epoch with the number of clusters.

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
    history, (first, second) = pd.DataFrame(dict(record["history"])), palette(2)
    with drawing(ax, 5.5, 3.4) as axes:
        axes.locator_params(axis="x", integer=True)
        if record["method"] == "plnmfg":
            axes.plot(history["objective"], ".-", color=first)
            axes.set(xlabel="iteration", ylabel="objective", title=key)
        else:
            history.index += 1
            merging = history[history["n_clusters"] > 0]
            lines = axes.plot(history["reconstruction"], ".-", color=first, label="reconstruction loss")
            axes.set(xlabel="epoch", ylabel="reconstruction loss")
            axes.set_title(f"{key}: from {merging['n_clusters'].iloc[0]} clusters to {record['n_clusters']}")
            right = axes.twinx()
            lines += right.plot(merging["clustering"], ".-", color=second, label="clustering loss")
            right.set(ylabel="clustering loss", ylim=(0, None))
            right.grid(visible=False)
            lines.append(axes.axvline(merging.index[0] - 0.5, color="0.5", linestyle="--", label="merging starts"))
            axes.legend(handles=lines, loc="upper center", frameon=False, fontsize=8)
    return finish(axes, ax, show)
