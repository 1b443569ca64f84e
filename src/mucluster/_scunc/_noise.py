"""What the network is shown in training, and what it must then predict."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend
from .._math._neighbors import nearest
from .._space._cells import JointCells
from .._space._noise import counting_noise
from ._inputs import Inputs, Scaling

_SPREAD_SAMPLE = 1000  # Cells, which estimate a spread to within 3%.
_SPREAD_NEIGHBOR = 3  # The very nearest is often close by chance.


@dataclass(frozen=True)
class Halves:
    """Each cell as two random halves of its reads. They share its biology and none of its counting noise.

    So a network that predicts one from the other learns to drop that noise (Lehtinen et al. 2018).
    """

    differences: torch.Tensor
    """Cells x columns: a cell is the mean of its halves, which lie this far to either side."""
    spreads: torch.Tensor
    """Between neighbouring cells, for the columns that are not made of the reads of genes. Zero for the others."""

    @classmethod
    def draw(cls, cells: JointCells, scaling: Scaling, read: Inputs, backend: Backend) -> Halves:
        """Deal the reads of the training cells."""
        spreads = local_spreads(read, len(cells), backend)
        differences = spreads.new_zeros(len(cells), 1)
        if scaling.features == "reduced":
            # A peak counts as open in both halves. The noise of antibodies is a background that both halves share.
            noise = counting_noise(cells, np.arange(len(cells)), backend, only_genes=True)
            differences = backend.tensor(noise * scaling.factor)
        return cls(differences, spreads * ~differences.any(0))

    def pair(
        self, x: torch.Tensor, rows: np.ndarray, strength: float, backend: Backend
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return one half of some cells, and the other. Other values get Gaussian noise in the first."""
        signs = backend.tensor(backend.rng.choice([-strength, strength], (len(rows), 1)))
        difference = signs * self.differences.index_select(0, backend.index(rows))
        shown = torch.addcmul(x + difference, self.spreads, backend.normal(*x.shape), value=strength)
        return shown, x - difference


def local_spreads(read: Inputs, n_cells: int, backend: Backend) -> torch.Tensor:
    """Return how much each column varies between neighbouring cells."""
    sample = read(backend.sample(n_cells, _SPREAD_SAMPLE))
    neighbors = nearest(sample, sample, _SPREAD_NEIGHBOR + 1)[1][:, -1]
    variances = (sample - sample[neighbors]).square().mean(0) / 2  # A difference holds the noise of both cells.
    return variances.sqrt()
