"""What all plots share: axes, colours and showing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import matplotlib as mpl
import scanpy as sc
from matplotlib import pyplot as plt
from matplotlib.axes import Axes


def plain_text() -> AbstractContextManager[None]:
    """Draw names as they are, never as formulas."""
    return mpl.rc_context({"text.parse_math": False})


@contextmanager
def drawing(ax: Axes | None, width: float, height: float) -> Iterator[Axes]:
    """Yield the user's axes, or new ones of the given size."""
    with plain_text():
        if ax is None:
            ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
        ax.grid(visible=False)
        ax.spines[["top", "right"]].set_visible(False)
        yield ax


def finish[Drawn: (Axes, Axes | list[Axes])](ax: Drawn, given: Axes | None, show: bool | None) -> Drawn | None:
    """Show the figure, by default as scanpy is set to unless the user gave the axes. Otherwise return the axes."""
    if show or (show is None and given is None and sc.settings.autoshow):
        plt.show()
        return None
    return ax


def palette(n: int) -> list[str]:
    """Return scanpy's colours for `n` categories."""
    palettes = (sc.pl.palettes.default_20, sc.pl.palettes.default_28)
    colors = next((colors for colors in palettes if n <= len(colors)), sc.pl.palettes.default_102)
    return [colors[i % len(colors)] for i in range(n)]
