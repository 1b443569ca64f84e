"""What the network reads: the joint space, or the features themselves."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import TINY, Backend, host
from .._math._linear import dense
from .._space._cells import JointCells
from ._settings import InputFeatures

type Inputs = Callable[[np.ndarray], torch.Tensor]
"""Gives rows of network input for some cells, dense and on the device."""


@dataclass(frozen=True)
class Scaling:
    """A fitted ``(x - offset) * factor`` from the chosen kind of features to the network's input."""

    features: InputFeatures
    widths: list[int]
    offset: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, cells: JointCells, features: InputFeatures, backend: Backend) -> Scaling:
        """Scale the joint space to unit mean variance, or each feature to the range from 0 to 1.

        The joint space is already weighted. Features get their modality's weight here, and equal weights change none.
        """
        if features == "reduced":
            offset = host(cells.joint.mean(0))
            spread = float(cells.joint.var(0).mean().sqrt()) + TINY
            return cls(features, cells.widths, offset, np.full_like(offset, 1 / spread))
        offsets = []
        factors = []
        for m, weight in enumerate(cells.weights):
            modality = cells.features(m, np.arange(len(cells)), backend)
            values = modality.observed[modality.measured] if modality.measured.any() else modality.observed
            low = dense(values.min(0)).ravel()
            high = dense(values.max(0)).ravel()
            offsets.append(low)
            factors.append(np.sqrt(weight * len(cells.weights)) / np.where(high > low, high - low, 1))
        widths = [len(low) for low in offsets]
        return cls(features, widths, np.concatenate(offsets), np.concatenate(factors).astype(np.float32))

    def inputs(self, cells: JointCells, chosen: np.ndarray, backend: Backend) -> Inputs:
        """Prepare the input of the chosen cells. Sparse features stay sparse until a few rows are asked for."""
        offset = backend.tensor(self.offset)
        factor = backend.tensor(self.factor)
        if self.features == "reduced":
            table = (cells.joint[backend.index(chosen)] - offset) * factor
            return lambda rows: table.index_select(0, backend.index(rows))
        modalities = [cells.features(m, chosen, backend) for m in range(len(self.widths))]

        def read(rows: np.ndarray) -> torch.Tensor:
            values = torch.cat([features.rows(rows, backend) for features in modalities], 1)
            return (values - offset) * factor

        return read
