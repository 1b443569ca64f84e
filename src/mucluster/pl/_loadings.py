from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._stored import StoredResult
from ..tl._top_features import top_features
from ._style import drawing, finish

_USUAL_FACTORS = 8  # With five features of each of two modalities, their rows fill a page.


def loadings(
    data: MuData | AnnData,
    factors: int | Sequence[int] | None = None,
    *,
    n_features: int = 5,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the top features of PLNMFG factors, as a map of features by factors with one band for each modality.

    Each modality's loadings are shown relative to the largest of them in the plot.

    Parameters
    ----------
    data
        An object that :func:`~mucluster.tl.plnmfg` was run on.
    factors
        The factors to draw, by default the eight largest.
    n_features
        The features to take from each factor and modality.
    key
        The result to plot. It can be left out if the object holds one.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    stored = StoredResult.find(data, key, "plnmfg")
    n_factors = stored.factors.programmes[0].loadings.shape[1]
    chosen = np.arange(min(n_factors, _USUAL_FACTORS)) if factors is None else np.unique(factors)
    if not len(chosen) or not np.isin(chosen, np.arange(n_factors)).all():
        raise ValueError(f"`factors` must be among 0 to {n_factors - 1}, not {factors!r}.")
    top = top_features(data, n_features, key=stored.key)
    top = top[top["factor"].isin(chosen)]
    bands = {}
    for fitted, programmes in zip(stored.result.model.space.modalities, stored.factors.programmes, strict=True):
        names = top.loc[top["modality"] == fitted.name, "feature"].unique()
        if len(names):
            band = pd.DataFrame(programmes.loadings[:, chosen], fitted.chosen_features).loc[names]
            bands[fitted.name] = band / band.abs().to_numpy().max()
    table = pd.concat(bands)
    signed = bool((table.to_numpy() < 0).any())
    with drawing(ax, 3.8 + 0.25 * len(chosen), max(2.6, 0.135 * len(table) + 1.1)) as axes:
        image = axes.imshow(
            table, aspect="auto", cmap="RdBu_r" if signed else "Reds", vmin=-signed, vmax=1, interpolation="nearest"
        )
        axes.set_yticks(range(len(table)), [f"{feature} ({name})" for name, feature in table.index], fontsize=7)
        axes.set_xticks(range(len(chosen)), chosen, fontsize=8)
        axes.set(xlabel="factor", title=stored.key)
        for edge in np.cumsum([len(band) for band in bands.values()])[:-1]:
            axes.axhline(edge - 0.5, color="black", linewidth=1)
        axes.figure.colorbar(image, ax=axes, label="relative loading", shrink=min(1, 20 / len(table)))
    return finish(axes, ax, show)
