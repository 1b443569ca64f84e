"""One modality's matrix as the factorisation reads it, with the imputation S recomputed in blocks and never stored."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import pad

from .._math._backend import Backend, host
from .._math._linear import BLOCK_ENTRIES, GPU_BLOCK_FACTOR, Operator, entries
from .._math._threads import in_parallel
from .._space._cells import Features

_FEWEST_ROWS = 128  # A thinner block wastes the processor's vector units.
_NEVER = 1e9  # A threshold that no value reaches, for cells that lack the modality: they have no dropouts.


@dataclass(frozen=True)
class _Observed:
    """Some cells, with the rows (among those cells) and the columns of their non-zero entries."""

    cells: torch.Tensor
    rows: torch.Tensor
    columns: torch.Tensor


class Data:
    """The matrix ``X = scale * (observed + offsets @ basis')'``. It takes over the values of `features`.

    As in the paper, V is factors x cells. U is held transposed, factors x features, so both are updated by rows.

    Parameters
    ----------
    features
        The normalised values of the training cells.
    penalty
        eta, in units of the typical non-zero value. None switches the imputation off.
    """

    def __init__(self, features: Features, penalty: float | None, backend: Backend) -> None:
        values = entries(features.observed)
        n_measured = int(features.measured.sum())
        n_observed = np.count_nonzero(values)
        self.backend = backend
        self.signed = bool(values.min(initial=0) < 0)
        self.scale = float(np.sqrt(n_measured / np.square(values).sum(dtype=np.float64))) if n_observed else 1.0
        """Gives cells unit mean squared length, so that neither the width nor the units of a modality matter."""
        values *= np.float32(self.scale)
        self.operator = Operator(features.observed, backend)
        self.offsets = features.offsets * self.scale
        self.basis = features.basis

        has_zeros = n_observed < n_measured * features.observed.shape[1]
        self.imputes = penalty is not None and not self.signed and has_zeros
        self.unit_threshold = 0.0
        """``eta u / 2`` for a cell of depth 1."""
        if penalty is not None and n_observed:
            typical_value = np.sqrt(n_measured / n_observed)
            self.unit_threshold = float(penalty / 2 * typical_value / np.median(features.depth))
        thresholds = np.full(len(features.measured), _NEVER)
        thresholds[features.measured] = self.unit_threshold * features.depth
        self.thresholds = backend.tensor(thresholds)

        self.sum_of_squares = float(n_measured)
        if self.basis.shape[1]:
            overlap = 2 * (self.operator @ self.basis) + self.offsets @ (self.basis.T @ self.basis)
            self.sum_of_squares += float((self.offsets * overlap).sum())

    def for_factors(self, u: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, float]:
        """Return ``U' (X + S)``, and ``|X + S - U V|^2 + eta sum_j u_j |S_j|_1``, with S at its optimum."""
        cross = self.operator @ u.T + self.offsets @ (u @ self.basis).T
        cross = cross.T.contiguous()
        error = self.sum_of_squares + (torch.addmm(cross, u @ u.T, v, beta=-2) * v).sum(dtype=torch.float64)

        def products(cells: torch.Tensor, features: torch.Tensor, s: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return cells, u[:, features] @ s, torch.dot(s.flatten(), s.flatten())

        for cells, product, saving in self.map_imputed(products, u, v):
            cross.index_add_(1, cells, product)
            error -= saving  # What soft-thresholding saves, net of its penalty.
        return cross, max(float(error), 0.0)

    def for_loadings(self, u: torch.Tensor | None, v: torch.Tensor) -> torch.Tensor:
        """Return ``V (X + S)'``, with S at its optimum for `u`, or zero before there are loadings."""
        cross = self.operator.T @ v.T + self.basis @ (v @ self.offsets).T

        def products(cells: torch.Tensor, features: torch.Tensor, s: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return features, s @ v.index_select(1, cells).T

        for features, product in [] if u is None else self.map_imputed(products, u, v):
            cross.index_add_(0, features, product)
        return cross.T.contiguous()

    def map_imputed[T](
        self, function: Callable[[torch.Tensor, torch.Tensor, torch.Tensor], T], u: torch.Tensor, v: torch.Tensor
    ) -> list[T]:
        """Call ``function(cells, features, values)`` on each block of S.

        S is ``max(U V - X - eta u / 2, 0)`` at unobserved entries.
        """
        if not self.imputes:
            return []
        # At an unobserved entry, all three terms are one product of a row for the cell and a row for the feature.
        by_cell = torch.cat([v.T, -self.offsets, -self.thresholds[:, None]], 1)
        by_feature = torch.cat([u.T, self.basis, torch.ones_like(u[:1].T)], 1)
        by_sign = torch.cat([by_feature.clamp(min=0), by_feature.clamp(max=0)], 1)

        def impute(observed: _Observed) -> T:
            block = by_cell.index_select(0, observed.cells)
            # Skip the features that even the most favourable mix of these cells could not lift over the threshold.
            highest = by_sign @ torch.cat([block.amax(0), block.amin(0)])
            features = (highest > 0).nonzero().flatten()
            s = pad(by_feature[features], (0, 0, 0, 1)) @ block.T  # The last row stands for the skipped features.
            if len(features):
                row_of_feature = torch.full((len(by_feature),), len(features), dtype=torch.int32, device=u.device)
                row_of_feature[features] = torch.arange(len(features), dtype=torch.int32, device=u.device)
                places = torch.add(observed.rows, row_of_feature.index_select(0, observed.columns), alpha=len(block))
                s.view(-1).scatter_(0, places.long(), 0)
            return function(observed.cells, features, s[:-1].clamp_(min=0))

        return in_parallel(impute, self._observed, on_gpu=u.is_cuda)

    @cached_property
    def _observed(self) -> list[_Observed]:
        """Blocks of cells of similar depth, so that whole blocks of deep cells have little to impute."""
        values = self.operator.block
        n_cells, n_features = values.shape
        device = self.backend.device
        budget = BLOCK_ENTRIES * GPU_BLOCK_FACTOR if self.thresholds.is_cuda else BLOCK_ENTRIES // 2
        n_blocks = min(n_cells // _FEWEST_ROWS + 1, max(2, n_cells * n_features // budget))
        blocks = []
        for cells in np.array_split(np.argsort(host(self.thresholds), kind="stable"), n_blocks):
            block = sparse.coo_matrix(values[cells])
            rows = torch.from_numpy(block.row).to(device)
            columns = torch.from_numpy(block.col).to(device)
            blocks.append(_Observed(self.backend.index(cells), rows, columns))
        return blocks
