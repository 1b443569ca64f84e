from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from mudata import MuData

from .._io._handler import DataHandler
from .._io._stored import default_key, read_embedding
from ._style import category_colors, drawing, finish
from ._umap import umap

_INK = 40_000  # Square points, shared between the cells: a third of what scanpy uses, for a smaller figure.
_LONGEST_LEGEND = 100  # scanpy has 102 colours.
_LEGEND_ROWS = 28  # What fits beside the axes.


def embedding(
    data: MuData | AnnData,
    color: str | None = None,
    *,
    key: str | None = None,
    basis: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the cells in a UMAP of a result's embedding.

    The UMAP is computed on the first call and kept in `obsm[f"X_{key}_umap"]`.

    Parameters
    ----------
    data
        A clustered object.
    color
        An `obs` column, by default the clusters.
    key
        The result to plot. It can be left out if the object holds one.
    basis
        Coordinates in `obsm` to use in place of that UMAP, such as `"umap"` for `X_umap`.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    key = default_key(data) if key is None else key
    color = key if color is None else color
    values = DataHandler(data).obs_column(color, "color")
    # In a random order, so that no batch hides the ones before it.
    order = np.random.default_rng(0).permutation(data.n_obs)
    points = _coordinates(data, key, basis)[order, :2]
    values = values.iloc[order]
    size = float(np.clip(_INK / data.n_obs, 0.5, 30))
    with drawing(ax, 6.5, 5.2) as axes:
        _scatter(axes, points[values.isna().to_numpy()], "0.85", size)
        if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
            dots = _scatter(axes, points, values.astype(float).to_numpy(), size)
            axes.figure.colorbar(dots, ax=axes, shrink=0.6)
        else:
            labels = values.astype("category")
            _draw_categories(axes, points, labels, category_colors(data, color, labels.cat.categories), size)
        axes.set(title=color, xticks=[], yticks=[])
        axes.set_axis_off()
    return finish(axes, ax, show)


def _coordinates(data: MuData | AnnData, key: str, basis: str | None) -> np.ndarray:
    if basis is not None:
        slot = basis if basis in data.obsm else f"X_{basis}"
        if slot not in data.obsm:
            raise KeyError(f"There is no {slot!r} in obsm. It has {list(data.obsm)}.")
        return np.asarray(data.obsm[slot])
    if f"X_{key}_umap" not in data.obsm:
        data.obsm[f"X_{key}_umap"] = umap(read_embedding(data, key))
    return np.asarray(data.obsm[f"X_{key}_umap"])


def _scatter(axes: Axes, points: np.ndarray, colors: str | np.ndarray, size: float) -> PathCollection:
    return axes.scatter(points[:, 0], points[:, 1], size, colors, linewidths=0, rasterized=True)


def _draw_categories(axes: Axes, points: np.ndarray, labels: pd.Series, colors: dict[object, str], size: float) -> None:
    """Write short names, such as cluster numbers, on the cells, and longer ones in a legend."""
    codes = labels.cat.codes.to_numpy()
    rgba = to_rgba_array(list(colors.values()))
    _scatter(axes, points[codes >= 0], rgba[codes[codes >= 0]], size)
    names = [str(name) for name in colors]
    if all(name.isdigit() or name == "unassigned" for name in names):
        placed = np.isfinite(points).all(1)
        centres = pd.DataFrame(points[placed]).groupby(labels.to_numpy()[placed]).median()
        outline = [withStroke(linewidth=2.5, foreground="white")]
        for name, x, y in centres.itertuples():
            axes.text(x, y, str(name), ha="center", va="center", fontsize=9, weight="bold", path_effects=outline)
        return
    names = names[:_LONGEST_LEGEND]
    handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in rgba[: len(names)]]
    n_columns = len(names) // _LEGEND_ROWS + 1
    axes.legend(handles, names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=7, ncols=n_columns)
