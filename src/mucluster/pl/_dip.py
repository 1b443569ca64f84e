from __future__ import annotations

from typing import Literal, get_args

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._checks import check_choice, examples
from .._cluster._scores import Cluster, project
from .._cluster._settings import HierarchySettings
from .._cluster._tests import SplitTest, find_test, histogram
from .._cluster._tree import SMALLEST_CLUSTER
from .._io._splits import Level
from .._io._stored import StoredResult
from ._kinship import label_colors
from ._style import drawing, finish


def dip(
    data: MuData | AnnData,
    a: str | int,
    b: str | int,
    *,
    key: str | None = None,
    groupby: str | None = None,
    level: Literal["coarse", "types", "fine"] = "types",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the test that kept two clusters apart: their cells on the line between them. A valley means two types.

    The cells and the evidence are those of the fit's own test, as in :func:`mucluster.tl.splits`: of the pair itself,
    of their two most similar parts, or of the larger groups that hold them. Clusters that are far apart and do not
    touch in the graph may never have been tested. They are drawn in the embedding, without evidence.

    Parameters
    ----------
    data
        A clustered object.
    a, b
        The two clusters.
    key
        The result to plot. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.
    level
        The level that the two clusters are of.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    stored = StoredResult.with_labels(data, key, groupby)
    check_choice("level", level, get_args(Level))
    suffix = "" if level == "types" else f"_{level}"
    labels = stored.column(suffix).astype("category")
    names = [str(a), str(b)]
    leaves = stored.leaves()
    members = [(labels.astype(str) == name).to_numpy() & (leaves >= 0) for name in names]
    if names[0] == names[1] or min(cells.sum() for cells in members) < SMALLEST_CLUSTER:
        raise ValueError(f"`a` and `b` must be two of the clusters {examples(labels.cat.categories, 8)}, not {names}.")

    model = stored.result.model
    hierarchy = model.hierarchy
    clusters = hierarchy.tree.cut(getattr(hierarchy.cuts, level))
    sides = [np.isin(clusters, clusters[leaves[cells]]) for cells in members]
    test = find_test(hierarchy.tests, hierarchy.tree.members, *sides)
    if test is None:
        left, right = (Cluster(stored.embedding()[cells]) for cells in members)
        span, counts = histogram(*project(left, right, model.settings.merge_rule))
        verdict = "no test of this pair is stored; drawn in the embedding"
    else:
        span = test.span
        counts = test.counts
        verdict = _verdict(test, model.settings)

    colors = {str(name): color for name, color in label_colors(data, str(labels.name), labels).items()}
    edges = np.linspace(*span, counts.shape[1] + 1)
    with drawing(ax, 5.5, 3.4) as axes:
        for name, heights, bottom in zip(names, counts, (0, counts[0]), strict=True):
            axes.bar(edges[:-1], heights, np.diff(edges), bottom, align="edge", color=colors[name], label=name)
        axes.set(xlabel="position on the line between the clusters", ylabel="cells")
        axes.set_title(f"{stored.key}: {verdict}", fontsize=10)
        axes.legend(title="cluster", frameon=False)
    return finish(axes, ax, show)


def _verdict(test: SplitTest, settings: HierarchySettings) -> str:
    measure = "dip test p" if settings.merge_rule == "dip" else "merge score"
    evidence = test.evidence
    if test.score < settings.merge_threshold:
        verdict = f"{measure} = {test.score:.3f}, below the {settings.merge_threshold:g} that merges"
    elif evidence.kind == "none":
        verdict = f"{measure} = {test.score:.3f}; kept apart by the number of clusters or your labels"
    else:
        verdict = f"{measure} = {test.score:.3f}; they grade into each other"
    if settings.merge_rule == "dip":
        return verdict
    overlap = "" if evidence.overlap is None else f", overlap {evidence.overlap:.1%}"
    return f"{verdict}\n{evidence.kind}: significance {evidence.significance:.1f}, depth {evidence.depth:.1f}{overlap}"
