from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

from .. import _log
from .._checks import check_count, examples
from .._describe._expression import Expression
from .._describe._names import Feature, FeatureNames
from .._describe._naming import Marker
from .._describe._sums import Sums
from .._io._handler import DataHandler
from .._io._labelled import Labelled, read_labels
from .._quiet import quiet_scanpy
from ..tl._markers import markers
from ._kinship import related
from ._style import finish, plain_text

_DOT_INCHES = 0.22
_LARGEST_DOT = 130  # Square points, which fill that space.
_RAREST_PEAK = 0.01
_MARGIN_INCHES = (2.0, 1.2)


def dotplot(
    data: MuData | AnnData,
    features: str | Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    *,
    key: str | None = None,
    groupby: str | None = None,
    n_features: int = 2,
    ax: Axes | None = None,
    show: bool | None = None,
    **kwargs: Any,
) -> Axes | None:
    """Draw genes, proteins and peaks by cluster in one figure, with :class:`scanpy.pl.DotPlot`.

    A dot's colour is the mean normalised value, from the feature's lowest cluster to its highest. Its area is the share
    of positive cells, which for an antibody means above its background. Related clusters are neighbours.

    Parameters
    ----------
    data
        A clustered object, raw or normalised.
    features
        Names, such as `"CD4"` or `"adt:CD4"`, or lists of them by heading, as :func:`~mucluster.tl.annotate` takes.
        A name that a gene and a protein share shows both. By default, the clusters' :func:`~mucluster.tl.markers`.
    key
        The result to plot. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    n_features
        The markers to take from each cluster and modality.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    kwargs
        For scanpy's class, such as `figsize` or `title`.
    """
    check_count("n_features", n_features)
    handler = DataHandler(data)
    cells = Labelled.read(handler, key, groupby, with_controls=features is not None)
    order = related(data, cells.source, read_labels(handler, cells.column, "groupby")).index
    order = order[order.isin(cells.names)]
    names = FeatureNames(cells.views.modalities)
    if features is None:
        groups = _from_markers(markers(data, n_features, key=key, groupby=groupby), order, names)
    else:
        groups = _from_names(features, names)
    shown = [feature for group in groups.values() for feature in group]
    if not shown:
        raise ValueError("There is no feature to draw: `features` is empty, or no cluster has a marker.")

    means, shares = _tables(cells, shown)
    size_title = "Positive cells (%)"
    is_peak = np.array([cells.views.modalities[feature.modality].kind == "atac" for feature in shown])
    factor = int(1 / shares[:, is_peak].max(initial=_RAREST_PEAK))
    if is_peak.any() and factor > 1:  # A peak is seen in few cells even where it is open.
        shares[:, is_peak] *= factor
        size_title += f"\npeaks: times {factor}"
    titles = _titles(shown)
    rows = cells.names.get_indexer(order)
    ends = np.cumsum([len(group) for group in groups.values()])
    width, height = np.array([len(shown), len(rows)]) * _DOT_INCHES + _MARGIN_INCHES
    options = {
        "figsize": (width, height),
        "var_group_labels": list(groups),
        "var_group_positions": list(zip([0, *ends[:-1]], ends - 1, strict=True)),
        "var_group_rotation": 90 if isinstance(features, Mapping) else 0,
        **kwargs,
    }
    with plain_text(), quiet_scanpy():
        axes = _draw(means[rows], shares[rows], order.astype(str), size_title, ax, options)
        axes.set_xticklabels(titles, fontsize=8)
        if ax is None:
            _make_room(plt.gcf())
    return finish(axes, ax, show)


def _from_markers(table: pd.DataFrame, order: pd.Index, names: FeatureNames) -> dict[str, list[Feature]]:
    """Group the markers by modality, each in the order of the rows."""
    table = table.iloc[np.argsort(order.get_indexer(table["cluster"]), kind="stable")]
    return {
        str(modality): [names.find(f"{modality}:{name}")[0] for name in own["feature"].unique()]
        for modality, own in table.groupby("modality", sort=False)
    }


def _from_names(
    features: str | Sequence[str] | Mapping[str, Sequence[str]], names: FeatureNames
) -> dict[str, list[Feature]]:
    """Group the user's features by their headings, or else by modality. Each is shown once."""
    lists = features if isinstance(features, Mapping) else {"": features}
    parsed = {
        str(heading): [Marker.parse(str(text), names) for text in ([own] if isinstance(own, str) else own)]
        for heading, own in lists.items()
    }
    unknown = dict.fromkeys(marker.name for own in parsed.values() for marker in own if not marker.features)
    positive = {marker.features for own in parsed.values() for marker in own if marker.is_positive}
    groups: dict[str, list[Feature]] = {}
    for heading, own in parsed.items():
        for marker in own:
            is_shown_elsewhere = not marker.is_positive and marker.features in positive
            for feature in () if is_shown_elsewhere else marker.features:
                if not any(feature in group for group in groups.values()):
                    groups.setdefault(heading or feature.modality, []).append(feature)
    if unknown and not groups:
        raise KeyError(f"`features`: the data has no {examples(unknown, 8)}.")
    if unknown:
        _log.warning(f"left out the features that the data lacks: {examples(unknown, 20)}")
    return groups


def _tables(cells: Labelled, shown: Sequence[Feature]) -> tuple[np.ndarray, np.ndarray]:
    """Return the colours and the sizes, clusters x features."""
    means = np.zeros((len(cells.names), len(shown)))
    shares = np.zeros_like(means)
    for name, modality in cells.views.modalities.items():
        columns = [i for i, feature in enumerate(shown) if feature.modality == name]
        if not columns:
            continue
        positions = [shown[i].position for i in columns]
        moments = Sums.read(Expression.of(modality), cells.clusters, len(cells.names), cells.views.batches).by_cluster()
        own = pd.DataFrame(moments.mean[:, positions]).where(moments.n_cells[:, positions] > 0)
        means[:, columns] = ((own - own.min()) / (own.max() - own.min())).fillna(0)
        shares[:, columns] = moments.share[:, positions]
    return means, shares


def _titles(shown: Sequence[Feature]) -> list[str]:
    """Add the modality to the names that two features share."""
    names = [feature.name for feature in shown]
    return [f"{own.name} ({own.modality})" if names.count(own.name) > 1 else own.name for own in shown]


def _make_room(figure: Figure) -> None:
    """Widen the figure until it holds all its text, which scanpy leaves outside."""
    size = figure.get_size_inches()
    drawn = figure.get_tightbbox().padded(0.1)
    pars = figure.subplotpars
    left, bottom = (np.array([pars.left, pars.bottom]) * size - drawn.p0) / drawn.size
    right, top = (np.array([pars.right, pars.top]) * size - drawn.p0) / drawn.size
    figure.set_size_inches(drawn.size)
    figure.subplots_adjust(left, bottom, right, top)


def _draw(
    means: np.ndarray, shares: np.ndarray, clusters: pd.Index, size_title: str, ax: Axes | None, options: dict[str, Any]
) -> Axes:
    """Give scanpy the finished tables, and an object with one cell for each cluster."""
    scratch = AnnData(means, obs=pd.DataFrame({"cluster": pd.Categorical(clusters, clusters)}))
    plot = sc.pl.DotPlot(
        scratch,
        list(scratch.var_names),
        "cluster",
        dot_color_df=pd.DataFrame(means, clusters, scratch.var_names),
        dot_size_df=pd.DataFrame(shares, clusters, scratch.var_names),
        ax=ax,
        **options,
    )
    plot.style(cmap="Reds", dot_min=0, dot_max=1, largest_dot=_LARGEST_DOT, size_exponent=1)
    plot.legend(size_title=size_title, colorbar_title="Relative mean")
    plot.make_figure()
    return plot.ax_dict["mainplot_ax"]
