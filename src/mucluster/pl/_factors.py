from __future__ import annotations

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._checks import check_count
from .._io._stored import StoredResult
from ..tl._top_features import top_features
from ._kinship import related
from ._style import drawing, finish

_SQUARE_INCHES = 0.18


def factors(
    data: MuData | AnnData,
    *,
    key: str | None = None,
    groupby: str | None = None,
    n_features: int = 2,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw how much each cluster uses each factor of PLNMFG, relative to the cluster that uses it most.

    Parameters
    ----------
    data
        An object that :func:`~mucluster.tl.plnmfg` was run on.
    key
        The result to plot. It can be left out if the object holds one from PLNMFG.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    n_features
        The :func:`~mucluster.tl.top_features` of the first modality that name each factor.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    check_count("n_features", n_features)
    stored = StoredResult.with_labels(data, key, groupby, "plnmfg")
    labels = stored.column().astype("category").cat.remove_unused_categories()
    means = pd.DataFrame(stored.embedding()).groupby(labels.array, observed=False).mean()
    usage = (means / means.max()).fillna(0).loc[related(data, stored.key, labels).index].T
    usage = usage.iloc[usage.to_numpy().argmax(1).argsort(kind="stable")]

    top = top_features(data, n_features, key=stored.key)
    top = top[top["modality"] == stored.result.model.space.names[0]]
    names = top["feature"].astype(str).groupby(top["factor"]).agg(", ".join).reindex(usage.index, fill_value="")
    rows = [f"{name} ({factor})" for factor, name in names.items()]
    columns = usage.columns.astype(str)
    width = _SQUARE_INCHES * len(columns) + 1.8 + 0.07 * max(map(len, rows))
    height = _SQUARE_INCHES * len(rows) + 0.9 + 0.07 * max(map(len, columns))
    with drawing(ax, width, max(height, 2.4)) as axes:
        image = axes.imshow(usage, aspect="auto", cmap="Reds", vmin=0, vmax=1, interpolation="nearest")
        axes.set_yticks(range(len(rows)), rows, fontsize=8)
        axes.set_xticks(range(len(columns)), columns, fontsize=8, rotation=90 if max(map(len, columns)) > 2 else 0)
        axes.set(xlabel=str(labels.name), ylabel="top features (factor)")
        axes.figure.colorbar(image, ax=axes, label="relative mean", shrink=min(1, 14 / len(rows)))
    return finish(axes, ax, show)
