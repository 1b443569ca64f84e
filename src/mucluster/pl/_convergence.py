from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from mudata import MuData

from .._io._stored import StoredResult
from .._scunc._embedder import ScuncEmbedder
from .._scunc._train import Epoch
from ._style import drawing, finish, palette


def convergence(
    data: MuData | AnnData, *, key: str | None = None, ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw PLNMFG's objective by iteration, or scUNC's two losses by epoch with the number of clusters.

    Parameters
    ----------
    data
        A clustered object.
    key
        The result to plot. It can be left out if the object holds one.
    ax
        The axes to draw on.
    show
        Whether to show the figure. If not, the axes are returned.
    """
    stored = StoredResult.find(data, key)
    model = stored.result.model
    with drawing(ax, 5.5, 3.4) as axes:
        axes.locator_params(axis="x", integer=True)
        if isinstance(model.embedder, ScuncEmbedder):
            _draw_losses(axes, model.embedder.epochs)
            axes.set_title(f"{stored.key}: from {model.hierarchy.tree.n_leaves} clusters to {stored.result.n_clusters}")
        else:
            axes.plot(stored.factors.objective, ".-", color=palette(1)[0])
            axes.set(xlabel="iteration", ylabel="objective", title=stored.key)
    return finish(axes, ax, show)


def _draw_losses(axes: Axes, epochs: Sequence[Epoch]) -> None:
    first, second = palette(2)
    numbers = np.arange(len(epochs)) + 1
    reconstruction = np.array([epoch.reconstruction for epoch in epochs])
    clustering = np.array([epoch.clustering for epoch in epochs])
    merging = np.array([epoch.n_clusters > 0 for epoch in epochs])
    lines = axes.plot(numbers, reconstruction, ".-", color=first, label="reconstruction loss")
    axes.set(xlabel="epoch", ylabel="reconstruction loss")
    right = axes.twinx()
    lines += right.plot(numbers[merging], clustering[merging], ".-", color=second, label="clustering loss")
    right.set(ylabel="clustering loss", ylim=(0, None))
    right.grid(visible=False)
    lines.append(axes.axvline(numbers[merging][0] - 0.5, color="0.5", linestyle="--", label="merging starts"))
    axes.legend(handles=lines, loc="upper center", frameon=False, fontsize=8)
