from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._handler import DataHandler
from ..metrics import ari
from ._style import drawing, finish

_MOST_LABELS = 300  # More is a column of identifiers or measurements, and could not be read anyway.
_MOST_WITH_COUNTS = 15  # Up to this many labels, the squares are large enough to hold their numbers.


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
    handler = DataHandler(data)
    rows = handler.obs_column(a, "a").rename("a")
    columns = handler.obs_column(b, "b").rename("b")
    if max(rows.nunique(), columns.nunique()) > _MOST_LABELS:
        raise ValueError(f"{a!r} and {b!r} must be labelings, with at most {_MOST_LABELS} labels each.")
    title = f"ARI {ari(rows, columns):.2f}"
    counts = pd.crosstab(rows, columns)
    # Each column goes beside the row that gives it most of its cells, which puts agreement on the diagonal.
    counts = counts.iloc[:, np.lexsort((-counts.max().to_numpy(), counts.to_numpy().argmax(0)))]
    shares = counts.div(counts.sum(axis=1), axis=0).to_numpy()

    n_rows, n_columns = counts.shape
    with_counts = max(n_rows, n_columns) <= _MOST_WITH_COUNTS
    square = 0.42 if with_counts else 0.19
    row_letters = max(len(str(name)) for name in counts.index)
    column_letters = max(len(str(name)) for name in counts.columns)
    width = square * n_columns + 2.2 + 0.07 * row_letters
    height = square * n_rows + 1.2 + 0.07 * column_letters
    with drawing(ax, width, height) as axes:
        image = axes.imshow(shares, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
        axes.set_yticks(range(n_rows), counts.index, fontsize=8)
        axes.set_xticks(range(n_columns), counts.columns, fontsize=8, rotation=90 if column_letters > 2 else 0)
        axes.set(ylabel=a, xlabel=b, title=title)
        for i, j in np.argwhere(shares > 0) if with_counts else ():
            color = "white" if shares[i, j] > 0.6 else "black"
            axes.text(j, i, counts.iat[i, j], ha="center", va="center", fontsize=7, color=color)
        axes.figure.colorbar(image, ax=axes, label="share of the row", shrink=min(1, 12 / n_rows))
    return finish(axes, ax, show)
