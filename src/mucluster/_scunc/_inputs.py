"""What the network reads: the joint space, or the features themselves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from .._math._backend import Backend
from .._math._linear import Block, dense
from .._prep._space import Space


class Inputs(Protocol):
    """Rows of network input for some cells."""

    def __call__(self, rows: np.ndarray) -> torch.Tensor:
        """Return the given rows, dense and on the device."""


@dataclass(frozen=True)
class Scaling:
    """A fitted ``(x - offset) * factor`` from the chosen kind of features to the network's input."""

    features: str
    widths: np.ndarray
    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, space: Space, features: str, backend: Backend) -> Scaling:
        """Scale the joint space to unit mean variance, or each feature to the range from 0 to 1."""
        if features == "reduced":
            core = space.joint[backend.index(space.core)]
            offset, spread = core.mean(0).cpu().numpy(), float(core.var(0).mean().sqrt()) + 1e-20
            return cls(features, np.array(space.widths), offset, np.full_like(offset, 1 / spread))
        blocks = [modality.features(space.core)[0] for modality in space.modalities]
        low, high = (np.concatenate([dense(getattr(x, end)(0)).ravel() for x in blocks]) for end in ("min", "max"))
        return cls(features, np.array([x.shape[1] for x in blocks]), low, 1 / np.where(high > low, high - low, 1))

    def inputs(self, space: Space, cells: np.ndarray, backend: Backend) -> Inputs:
        """Prepare the input of some cells. Sparse features stay sparse until a few rows are asked for."""
        offset, factor = backend.tensor(self.offset), backend.tensor(self.factor)
        if self.features == "reduced":
            table = (space.joint[backend.index(cells)] - offset) * factor
            return lambda rows: table[backend.index(rows)]
        blocks: list[Block] = [modality.features(cells)[0] for modality in space.modalities]

        def read(rows: np.ndarray) -> torch.Tensor:
            views = [backend.tensor(dense(block[rows])) for block in blocks]
            for m, modality in enumerate(space.modalities):
                if modality.shifts is not None:
                    views[m] = views[m] + modality.shifts[cells[rows]] @ backend.tensor(modality.reducer.axes).T
            return (torch.cat(views, 1) - offset) * factor

        return read
