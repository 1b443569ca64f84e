from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._cells import obs_column
from ..metrics import ari
from ._style import drawing, finish


def compare(data: MuData | AnnData, a: str, b: str, *, ax: Axes | None = None, show: bool | None = None) -> Axes | None:
    """Draw how the cells of each label in one labeling spread over the labels of another.

    Parameters
    ----------
    data
        An object with both labelings.
    a, b
        The `obs` columns for the rows and for the columns.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    rows, columns = obs_column(data, a, "a").rename("a"), obs_column(data, b, "b").rename("b")
    if max(rows.nunique(), columns.nunique()) > 300:
        raise ValueError(f"{a!r} and {b!r} must be labelings, with at most 300 labels each.")
    title, counts = f"ARI {ari(rows, columns):.2f}", pd.crosstab(rows, columns)
    # Each column goes beside the row that gives it most of its cells, which puts agreement on the diagonal.
    counts = counts.iloc[:, np.lexsort((-counts.max().to_numpy(), counts.to_numpy().argmax(0)))]
    shares, (n, p) = counts.to_numpy() / counts.to_numpy().sum(1, keepdims=True), counts.shape
    small, longest = max(n, p) <= 15, [max(len(str(name)) for name in axis) for axis in counts.axes]
    step = 0.42 if small else 0.19
    with drawing(ax, step * p + 2.2 + 0.07 * longest[0], step * n + 1.2 + 0.07 * longest[1]) as axes:
        image = axes.imshow(shares, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set_yticks(range(n), counts.index, fontsize=8)
        axes.set_xticks(range(p), counts.columns, fontsize=8, rotation=90 if longest[1] > 2 else 0)
        axes.set(ylabel=a, xlabel=b, title=title)
        for i, j in np.argwhere(shares > 0) if small else ():
            color = "white" if shares[i, j] > 0.6 else "black"
            axes.text(j, i, counts.iat[i, j], ha="center", va="center", fontsize=7, color=color)
        axes.figure.colorbar(image, ax=axes, label="share of the row", shrink=min(1, 12 / n))
    return finish(axes, ax, show)
