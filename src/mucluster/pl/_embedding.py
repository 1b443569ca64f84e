from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from mudata import MuData

from .._cluster._graph import build_graph
from .._io._cells import obs_column
from .._io._stored import default_key
from .._math._backend import Backend
from .._quiet import quiet_scanpy
from ._style import category_colors, drawing, finish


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
    values = obs_column(data, color, "color")
    slot = f"X_{key}" if basis is None else basis if basis in data.obsm else f"X_{basis}"
    if slot not in data.obsm:
        raise KeyError(f"There is no {slot!r} in obsm. It has {list(data.obsm)}.")
    if basis is None:
        if f"{slot}_umap" not in data.obsm:
            data.obsm[f"{slot}_umap"] = umap(np.asarray(data.obsm[slot]))
        slot = f"{slot}_umap"
    # In a random order, so that no batch hides the ones before it.
    order = np.random.default_rng(0).permutation(data.n_obs)
    points, values = np.asarray(data.obsm[slot])[order, :2], values.iloc[order]
    (x, y), missing = points.T, values.isna().to_numpy()
    style: dict[str, Any] = {"s": float(np.clip(40_000 / data.n_obs, 0.5, 30)), "linewidths": 0, "rasterized": True}
    with drawing(ax, 6.5, 5.2) as axes:
        axes.scatter(x[missing], y[missing], color="0.85", **style)
        if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_bool_dtype(values):
            axes.figure.colorbar(axes.scatter(x, y, c=values.astype(float), **style), ax=axes, shrink=0.6)
        else:
            labels = values.astype("category")
            _draw_categories(axes, points, labels, category_colors(data, color, labels.cat.categories), style)
        axes.set(title=color, xticks=[], yticks=[])
        axes.set_axis_off()
    return finish(axes, ax, show)


def _draw_categories(axes: Axes, points: np.ndarray, labels: pd.Series, colors: dict, style: dict) -> None:
    """Write short names, such as cluster numbers, on the cells, and longer ones in a legend."""
    codes, rgba = labels.cat.codes.to_numpy(), to_rgba_array(list(colors.values()))
    axes.scatter(points[codes >= 0, 0], points[codes >= 0, 1], c=rgba[codes[codes >= 0]], **style)
    if not all(str(name).isdigit() or name == "unassigned" for name in colors):
        handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in rgba[:100]]
        names = [str(name) for name in colors][:100]
        axes.legend(
            handles,
            names,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=7,
            ncols=len(names) // 28 + 1,
        )
        return
    placed = np.isfinite(points).all(1)
    for name, centre in pd.DataFrame(points[placed]).groupby(labels.to_numpy()[placed]).median().iterrows():
        outline = [withStroke(linewidth=2.5, foreground="white")]
        axes.text(
            centre[0], centre[1], str(name), ha="center", va="center", fontsize=9, weight="bold", path_effects=outline
        )


def umap(points: np.ndarray) -> np.ndarray:
    """Return a UMAP of the rows that are finite, and NaN for the others."""
    finite, backend = np.isfinite(points).all(1), Backend.create()
    graph = build_graph(backend.tensor(points[finite]), 20, backend)
    record = {
        "connectivities_key": "connectivities",
        "distances_key": "distances",
        "params": {"method": "umap", "use_rep": "X"},
    }
    scratch = AnnData(points[finite], obsp={"connectivities": graph.connectivities}, uns={"neighbors": record})
    centred = scratch.X - scratch.X.mean(0)
    # A spectral start is slow, and arbitrary for clusters that do not touch. Principal components place them sensibly.
    start = np.pad(centred @ np.linalg.eigh(centred.T @ centred)[1][:, ::-1], ((0, 0), (0, 1)))[:, :2]
    with quiet_scanpy():
        sc.tl.umap(scratch, init_pos=start + backend.rng.normal(0, 1e-4, start.shape), maxiter=200)
    coordinates = np.full((len(points), 2), np.nan, np.float32)
    coordinates[finite] = scratch.obsm["X_umap"]
    return coordinates
