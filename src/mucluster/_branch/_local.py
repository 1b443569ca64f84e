"""One modality as a branch sees it: the features that vary there, and their leading components."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._math._linear import Block, column_moments, count_detected, dense, take_columns
from .._space._genes import most_variable
from ._components import independent_components
from ._covariates import Covariates
from ._values import Values

FEWEST_CELLS = 10
"""On each side of a split. Fewer cannot show a valley, however empty it is."""

_N_GENES = 1000  # Half of what the whole data gets. One branch has far fewer that vary.
_MIN_DETECTED = 3  # Cells.
_RARE_GENE = 10  # Cells. A gene seen in fewer marks no type, and is not scaled up in full.
_MOST_DAMPING = 0.1  # Of a variance, in a branch so small that every gene is rare.
_GAP_QUANTILE = 0.1  # Of the values above the lowest: where the next step begins, even if depth has smeared it.


@dataclass(frozen=True)
class Local:
    """The chosen features of the cells that have the branch's usual panel."""

    rows: np.ndarray
    """Of those cells in the branch."""
    features: np.ndarray
    scale: np.ndarray
    block: Block
    """Scaled."""
    variance: float
    """The mean one of its columns."""
    is_sparse: bool
    """Whether most values are zeros, each feature being on or off in a cell by chance."""
    covariates: Covariates
    axes: np.ndarray
    """Features x components: those that noise does not explain, rotated to be as independent as they can."""
    scores: np.ndarray
    """On those axes, with batch and depth removed. Their variance is 1."""

    @classmethod
    def of(cls, values: Values, rng: np.random.Generator) -> Local | None:
        """Choose the features. None if too few cells have the modality, or nothing varies."""
        panels = values.panels
        if panels.measured.sum() < 2 * FEWEST_CELLS:
            return None
        usual = panels.features[np.bincount(panels.of_cells[panels.measured]).argmax()]
        rows = np.flatnonzero(panels.have_all(usual))
        if len(rows) < len(panels.of_cells):
            values = values.keep_rows(rows)
        block = values.block[values.rows]
        mean, variance = column_moments(block)
        keep = usual & (variance > 0) & (count_detected(block) >= _MIN_DETECTED)
        if len(rows) < 2 * FEWEST_CELLS or not keep.any():
            return None

        is_sparse = not isinstance(block, np.ndarray)
        scale = np.ones(len(keep), np.float32)
        if is_sparse and values.are_genes:
            keep = most_variable(mean, variance, keep, _N_GENES)
            scale = (variance + min(_RARE_GENE / len(rows), _MOST_DAMPING)).astype(np.float32) ** -0.5
        block = take_columns(block, np.flatnonzero(keep))
        if not is_sparse:
            block = _without_ties(block, rng)
        elif values.are_genes:
            block = dense(block)
            block *= scale[keep]
        covariates = Covariates.of(values.batches, values.log_depths)
        mean_variance = float((variance * scale**2)[keep].mean())
        axes, scores = independent_components(block, covariates, mean_variance, rng)
        return cls(rows, np.flatnonzero(keep), scale[keep], block, mean_variance, is_sparse, covariates, axes, scores)


def _without_ties(block: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Spread the cells at each feature's lowest value as far as the next ones. The step from 0 to 1 is no valley."""
    above = block - block.min(0)
    is_tied = above == 0
    n_tied = is_tied.sum(0)
    ranks = np.minimum(n_tied + (_GAP_QUANTILE * (len(block) - n_tied)).astype(int), len(block) - 1)
    gaps = np.sort(above, axis=0)[ranks, np.arange(block.shape[1])] * (n_tied > 1)
    return block + is_tied * gaps * (2 * rng.random(block.shape, np.float32) - 1)
