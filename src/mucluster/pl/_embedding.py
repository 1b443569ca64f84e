from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from mudata import MuData

from .._io._handler import DataHandler
from .._io._stored import default_key, is_record, source_key, used_batch_key
from .._io._umap import result_umap
from .._quiet import quiet_scanpy
from ._kinship import label_colors
from ._labels import write_labels
from ._style import finish, plain_text
from ._values import cell_values

_INK = 120_000  # Square points, shared between the cells, as in scanpy.
_LARGEST_DOT = 80
_PANEL_INCHES = (6.0, 5.2)
_SMALL_PANEL_INCHES = (4.4, 3.7)
_MOST_LARGE_LABELS = 40
_BY_PANEL = ("title", "marker", "vmin", "vmax", "vcenter", "norm")


def embedding(
    data: MuData | AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str | None = None,
    basis: str | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | list[Axes] | None:
    """Draw the cells in a result's UMAP, with :func:`scanpy.pl.embedding`.

    The UMAP is computed on the first call and kept in `obsm[f"X_{key}_umap"]`. A result's labels are written beside
    their cells, and have one hue for each lineage unless `uns` holds colours for them.

    Parameters
    ----------
    data
        A clustered object.
    color
        One or several of: an `obs` column; a gene, peak or protein, such as `"CD4"` or `"adt:CD4"`, which is normalised
        for you; a factor of PLNMFG, such as `"factor 3"`. By default the clusters.
    key
        The result to plot. It can be left out if the object holds one.
    basis
        Coordinates in `obsm` to use in place of that UMAP, such as `"umap"` for `X_umap`.
    ncols
        The most panels in a row.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    kwargs
        For scanpy, such as `legend_loc`, `groups`, `palette`, `size` or `vmax`. A list for `title`, `marker` or the
        colour scale has one value for each panel.
    """
    handler = DataHandler(data)
    key = default_key(data) if key is None else key
    names = [key] if color is None else [color] if isinstance(color, str) else list(color)
    if not names or (ax is not None and len(names) > 1):
        raise ValueError("`color` must name something to draw, and only one thing if `ax` is given.")
    source = source_key(data, key)
    columns = cell_values(handler, names, source)
    batch_key = used_batch_key(handler, source)
    points = _coordinates(data, source, basis)[:, :2]
    # In a random order, so that no batch hides the ones before it.
    order = np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(points).all(1)))
    options = {"size": min(_INK / len(order), _LARGEST_DOT), "frameon": False, **kwargs}
    by_panel = _options_by_panel(options, len(columns))

    with plain_text():
        panels = [ax] if ax is not None else _new_panels(len(columns), ncols)
        names_to_write = {}
        for axes, (title, values), given in zip(panels, columns.items(), by_panel, strict=True):
            own = {"title": title, **given}
            if title == batch_key or pd.api.types.is_bool_dtype(values) or not pd.api.types.is_numeric_dtype(values):
                colors = label_colors(data, title, values.astype("category"))
                values = values.astype("category").cat.remove_unused_categories()
                own.setdefault("palette", {str(name): colors[name] for name in values.cat.categories})
                values = values.cat.rename_categories(str)
                if is_record(data.uns.get(source_key(data, title))) and "legend_loc" not in own:
                    own["legend_loc"] = "none"
                    names_to_write[axes] = values.iloc[order]
            _draw(axes, points[order], values.iloc[order], own)
        if ax is None:
            plt.gcf().draw_without_rendering()  # The names need the panels' final size.
        for axes, labels in names_to_write.items():
            font_size = 9 if labels.nunique() <= _MOST_LARGE_LABELS and len(panels) == 1 else 7
            write_labels(axes, points[order], labels, kwargs.get("legend_fontsize", font_size))
    return finish(panels[0] if color is None or isinstance(color, str) else panels, ax, show)


def _coordinates(data: MuData | AnnData, key: str, basis: str | None) -> np.ndarray:
    if basis is None:
        return result_umap(data, key)
    slot = basis if basis in data.obsm else f"X_{basis}"
    if slot not in data.obsm:
        raise KeyError(f"There is no {slot!r} in obsm. It has {list(data.obsm)}.")
    return np.asarray(data.obsm[slot])


def _options_by_panel(options: dict[str, Any], n_panels: int) -> list[dict[str, Any]]:
    """Deal out the lists that scanpy would, had it drawn all the panels."""
    by_panel = [dict(options) for _ in range(n_panels)]
    for name in _BY_PANEL:
        values = options.get(name)
        if not isinstance(values, list | tuple) or len(values) == 1:
            continue
        if len(values) != n_panels:
            raise ValueError(f"`{name}` has {len(values)} values for {n_panels} panels.")
        for own, value in zip(by_panel, values, strict=True):
            own[name] = value
    return by_panel


def _new_panels(n_panels: int, most_columns: int) -> list[Axes]:
    n_columns = min(n_panels, most_columns)
    n_rows = -(-n_panels // n_columns)
    width, height = _PANEL_INCHES if n_panels == 1 else _SMALL_PANEL_INCHES
    figure = plt.figure(figsize=(width * n_columns, height * n_rows), layout="constrained")
    return [figure.add_subplot(n_rows, n_columns, i + 1) for i in range(n_panels)]


def _draw(axes: Axes, points: np.ndarray, values: pd.Series, options: dict[str, Any]) -> None:
    """Give scanpy an object of its own, in which it may store what it likes."""
    if not isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(float)
    with quiet_scanpy():
        scratch = AnnData(obs=pd.DataFrame({"values": values.array}), obsm={"X_umap": points})
        sc.pl.embedding(scratch, "umap", color="values", ax=axes, show=False, **options)
