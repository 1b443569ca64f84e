"""Tell when the gap between two clusters is one gene or peak. In shallow data, each is on or off by chance."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._space._cells import JointCells

_LARGEST_SHARE = 1 / 3  # Of the gap. A type has more than three markers.
_N_CANDIDATES = 500  # Features that weigh most in the components. No other can make so much of a gap.


@dataclass(frozen=True)
class SparseFeatures:
    """Features x columns of the joint space, for the modalities of sparse counts."""

    loadings: np.ndarray
    """How far each feature moves a cell."""
    responses: np.ndarray
    """How much of each feature a step in the joint space implies."""

    @classmethod
    def of(cls, cells: JointCells) -> SparseFeatures:
        """Trace the joint space back to its features."""
        columns = np.split(np.eye(sum(cells.widths)), np.cumsum(cells.widths)[:-1])
        loadings = [columns[0][:0]]
        responses = [columns[0][:0]]
        for fitted, weighting, own in zip(cells.modalities, cells.weightings, columns, strict=True):
            if fitted.reducer.needs_unit_length:
                axes = fitted.reducer.axes
                axes = axes[np.argsort(np.square(axes).sum(1))[-_N_CANDIDATES:]]
                loadings.append(axes @ weighting.projection @ own)
                responses.append(axes @ np.linalg.pinv(weighting.projection).T @ own)
        return cls(np.vstack(loadings), np.vstack(responses))

    def is_one_feature(self, gap: np.ndarray, direction: np.ndarray) -> bool:
        """Tell whether a single feature makes much of the `gap` between two clusters along a `direction`."""
        shares = (self.loadings @ direction) * (self.responses @ gap)
        return bool(shares.max(initial=0) > _LARGEST_SHARE)
