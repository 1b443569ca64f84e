from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._checks import examples
from .._cluster._pairs import PairTest, histogram
from .._cluster._scores import Cluster, project
from .._cluster._settings import HierarchySettings
from .._cluster._tree import SMALLEST_CLUSTER
from .._io._stored import StoredResult
from ._style import category_colors, drawing, finish


def dip(
    data: MuData | AnnData,
    a: str | int,
    b: str | int,
    *,
    key: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the test that kept two clusters apart: their cells on the line between them. A valley means two types.

    The cells and the score are those of the fit's last test of the pair. Clusters that are far apart and do not touch
    in the graph are never tested. They are drawn in the embedding, without a score.

    Parameters
    ----------
    data
        A clustered object.
    a, b
        The two clusters.
    key
        The result to plot. It can be left out if the object holds one.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    stored = StoredResult.find(data, key)
    labels = stored.column().astype("category")
    names = [str(a), str(b)]
    leaves = stored.leaves()
    members = [(labels.astype(str) == name).to_numpy() & (leaves >= 0) for name in names]
    if names[0] == names[1] or min(cells.sum() for cells in members) < SMALLEST_CLUSTER:
        raise ValueError(f"`a` and `b` must be two of the clusters {examples(labels.cat.categories, 8)}, not {names}.")

    model = stored.result.model
    clusters = [set(model.hierarchy.leaf_clusters[leaves[cells]]) for cells in members]
    test = _find_test(model.hierarchy.tests, *clusters)
    if test is None:
        left, right = (Cluster(stored.embedding()[cells]) for cells in members)
        span, counts = histogram(*project(left, right, model.settings.merge_rule))
        verdict = "no test of this pair is stored; drawn in the embedding"
    else:
        span = test.span
        counts = test.counts
        verdict = _verdict(test.score, model.settings)

    colors = category_colors(data, stored.key, labels.cat.categories.astype(str))
    edges = np.linspace(*span, counts.shape[1] + 1)
    with drawing(ax, 5.5, 3.4) as axes:
        for name, heights, bottom in zip(names, counts, (0, counts[0]), strict=True):
            axes.bar(edges[:-1], heights, np.diff(edges), bottom, align="edge", color=colors[name], label=name)
        axes.set(xlabel="position on the line between the clusters", ylabel="cells")
        axes.set_title(f"{stored.key}: {verdict}", fontsize=10)
        axes.legend(title="cluster", frameon=False)
    return finish(axes, ax, show)


def _find_test(tests: Sequence[PairTest], left: set[int], right: set[int]) -> PairTest | None:
    """Return the test between two clusters, with `left` first. Labels that the user has merged have none."""
    for test in tests:
        if left == {test.a} and right == {test.b}:
            return test
        if left == {test.b} and right == {test.a}:
            low, high = test.span
            return PairTest(test.b, test.a, test.score, (-high, -low), test.counts[::-1, ::-1])
    return None


def _verdict(score: float, settings: HierarchySettings) -> str:
    measure = "dip test p" if settings.merge_rule == "dip" else "merge score"
    if score < settings.merge_threshold:
        return f"{measure} = {score:.3f}, below the {settings.merge_threshold:g} that merges"
    return f"{measure} = {score:.3f}; kept apart by the number of clusters or your labels"
