"""One modality's matrix as the factorisation reads it, with the imputation S recomputed in blocks and never stored."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from .._math._backend import Backend
from .._math._linear import Block, Operator, entries

_BLOCK_ENTRIES = 2**21


class Data:
    """The matrix ``X = scale * (features + shifts @ axes')'``, in which the second term is the batch correction.

    As in the paper, V is factors x cells. U is held transposed, factors x features, so both are updated by rows.

    Parameters
    ----------
    features
        Normalised values, cells x features.
    depth
        Each cell's depth.
    correction
        The shifts (cells x components) and axes (features x components), if batches were corrected.
    penalty
        eta, in units of the typical non-zero value. None switches the imputation off.
    """

    def __init__(
        self,
        features: Block,
        depth: np.ndarray,
        correction: tuple[torch.Tensor, torch.Tensor] | None,
        penalty: float | None,
        backend: Backend,
    ) -> None:
        (n, p), values = features.shape, entries(features)
        self.backend, self.signed = backend, bool(values.min() < 0)
        self.scale = float(np.sqrt(n / np.square(values).sum(dtype=np.float64)))
        """Gives cells unit mean squared length, so that neither the width nor the units of a modality matter."""
        values *= np.float32(self.scale)
        self.operator = Operator(features, backend)
        n_observed = np.count_nonzero(values)
        self.imputes = penalty is not None and not self.signed and n_observed < n * p
        self.unit_threshold = (penalty or 0.0) / 2 * float(np.sqrt(n / n_observed) / np.median(depth))
        self.thresholds = backend.tensor(self.unit_threshold * depth)
        """``eta u_j / 2`` for each cell j."""
        shifts, self.axes = correction or (self.thresholds.new_zeros(n, 0), self.thresholds.new_zeros(p, 0))
        self.shifts = shifts * self.scale
        self.energy = float(n)
        if correction is not None:
            overlap = 2 * (self.operator @ self.axes) + self.shifts @ (self.axes.T @ self.axes)
            self.energy += float((self.shifts * overlap).sum())

    def for_factors(self, u: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, float]:
        """Return ``U' (X + S)``, and ``|X + S - U V|^2 + eta sum_j u_j |S_j|_1``, with S at its optimum."""
        cross = self.operator @ u.T + self.shifts @ (u @ self.axes).T
        cross = cross.T.contiguous()
        error = self.energy + (torch.addmm(cross, u @ u.T, v, beta=-2) * v).sum(dtype=torch.float64)
        for cells, features, s in self.imputed(u, v):
            cross.index_add_(1, cells, u[:, features] @ s)
            error -= torch.dot(s.flatten(), s.flatten())  # What soft-thresholding saves, net of its penalty.
        return cross, max(float(error), 0.0)

    def for_loadings(self, u: torch.Tensor | None, v: torch.Tensor) -> torch.Tensor:
        """Return ``V (X + S)'``, with S at its optimum for `u`, or zero before there are loadings."""
        cross = self.operator.T @ v.T + self.axes @ (v @ self.shifts).T
        for cells, features, s in () if u is None else self.imputed(u, v):
            cross[features] += s @ v[:, cells].T
        return cross.T.contiguous()

    def imputed(self, u: torch.Tensor, v: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Yield blocks of S as (cells, features, values): ``max(U V - X - eta u / 2, 0)`` at unobserved entries."""
        if not self.imputes:
            return
        left = torch.cat([v.T, -self.shifts, -self.thresholds[:, None]], 1)
        right = torch.cat([u.T, self.axes, torch.ones_like(u[:1].T)], 1)
        parts = torch.cat([right.clamp(min=0), right.clamp(max=0)], 1)
        for cells, rows, columns in self._observed:
            block = left[cells]
            # Skip the features that even the most favourable mix of these cells could not lift over the threshold.
            features = (parts @ torch.cat([block.amax(0), block.amin(0)]) > 0).nonzero().flatten()
            if not len(features):
                continue
            place = torch.full((len(right),), len(features), dtype=torch.int32, device=u.device)
            place[features] = torch.arange(len(features), dtype=torch.int32, device=u.device)
            s = torch.nn.functional.pad(right[features], (0, 0, 0, 1)) @ block.T  # The last row stands for the rest.
            observed = torch.add(rows, place.index_select(0, columns), alpha=len(cells))
            s.view(-1).scatter_(0, observed.long(), 0)
            yield cells, features, s[:-1].clamp_(min=0)

    @cached_property
    def _observed(self) -> list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """Blocks of cells of similar depth, each with the rows and columns of its non-zero entries."""
        features = self.operator.block
        (n, p), blocks = features.shape, []
        budget = _BLOCK_ENTRIES * (32 if self.thresholds.is_cuda else 1)
        order = np.argsort(self.thresholds.cpu().numpy(), kind="stable")
        for cells in np.array_split(order, min(n // 128 + 1, max(2, n * p // budget))):
            block = sparse.coo_matrix(features[cells])
            where = (torch.from_numpy(index).to(self.backend.device) for index in (block.row, block.col))
            blocks.append((self.backend.index(cells), next(where), next(where)))
        return blocks
