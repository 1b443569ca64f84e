"""The block updates of PLNMFG. Each lowers the objective, or leaves it as it is."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import TINY
from .._math._linear import Operator

RIDGE = 1e-4
"""On V, as in the authors' code."""

_FLOOR = 1e-12  # Its square is still a normal float32. Subnormal numbers are slow.
_ROUNDING = 1e-6  # Of float32: smaller eigenvalues of a Gram matrix mean nothing.
_STEP_LENGTHS = (1, 0.25)


def descend(w: torch.Tensor, gram: torch.Tensor, cross: torch.Tensor, sweeps: int = 1) -> torch.Tensor:
    """Lower ``tr(W' gram W) - 2 tr(W' cross)`` over ``W >= 0`` by solving for each row in turn (HALS)."""
    w = w.clone()
    diagonal = gram.diagonal().clamp(min=_FLOOR)[:, None]
    coupling = (-gram / diagonal).fill_diagonal_(0)
    target = cross / diagonal
    for _ in range(sweeps):
        for row, links, goal in zip(w.split(1), coupling.split(1), target.split(1), strict=True):
            torch.clamp(torch.addmm(goal, links, w), min=0, out=row)
    return w


def solve(gram: torch.Tensor, cross: torch.Tensor) -> torch.Tensor:
    """Minimise ``tr(W' gram W) - 2 tr(W' cross)`` over all W."""
    return torch.linalg.pinv(gram.double(), rtol=_ROUNDING, hermitian=True).to(cross.dtype) @ cross


def modality_weights(errors: np.ndarray, priors: np.ndarray, exponent: float) -> np.ndarray:
    """Return the a that minimises ``sum_i w_i (a_i / w_i)^gamma J_i`` with ``sum_i a_i = 1``.

    That is ``a_i ~ w_i J_i^(1 / (1 - gamma))``. With equal priors w it is the paper's update.
    """
    errors = np.maximum(errors, TINY)
    weights = priors * (errors / errors.min()) ** (1 / (1 - exponent))
    return weights / weights.sum()


def effective_weights(weights: np.ndarray, priors: np.ndarray, exponent: float) -> np.ndarray:
    """Return ``w_i (a_i / w_i)^gamma``, the factor on each modality's error."""
    return priors * (weights / np.maximum(priors, TINY)) ** exponent


@dataclass(frozen=True)
class Laplacian:
    """``L = D - A`` of a fixed sparse graph."""

    adjacency: Operator
    degrees: torch.Tensor

    def neighbor_sums(self, g: torch.Tensor) -> torch.Tensor:
        """Return ``G A``."""
        return (self.adjacency @ g.T).T

    def roughness(self, g: torch.Tensor) -> float:
        """Return ``tr(G L G')``."""
        return float((g * (g * self.degrees - self.neighbor_sums(g))).sum(dtype=torch.float64))


def cluster_error(
    v: torch.Tensor, c: torch.Tensor, g: torch.Tensor, laplacian: Laplacian, beta: float, epsilon: float
) -> float:
    """Return ``beta |V - C G|^2 + epsilon tr(G L G')``."""
    misfit = float(torch.addmm(v, c, g, alpha=-1).square_().sum(dtype=torch.float64))
    return beta * misfit + epsilon * laplacian.roughness(g)


def multiplicative_step(
    v: torch.Tensor, c: torch.Tensor, g: torch.Tensor, laplacian: Laplacian, beta: float, epsilon: float
) -> torch.Tensor:
    """Return ``G * (beta C'V + epsilon G A) / (beta C'C G + epsilon G D)``."""
    gain = beta * c.T @ v + epsilon * laplacian.neighbor_sums(g)
    cost = beta * (c.T @ c) @ g + epsilon * g * laplacian.degrees
    # The floor keeps a membership able to grow again.
    return torch.where(cost > 0, g * gain / cost, g).clamp_(min=_FLOOR)


def update_memberships(
    v: torch.Tensor, c: torch.Tensor, g: torch.Tensor, laplacian: Laplacian, beta: float, epsilon: float
) -> tuple[torch.Tensor, torch.Tensor, float]:
    """Take the multiplicative step, scale the rows of G to unit length and C to match. Return C, G and their error.

    The scaling can raise the graph term by more than the step gained. The step is then shortened.
    """
    before = cluster_error(v, c, g, laplacian, beta, epsilon)
    proposal = multiplicative_step(v, c, g, laplacian, beta, epsilon)
    for length in _STEP_LENGTHS:
        step = torch.lerp(g, proposal, length)
        norms = step.norm(dim=1)
        new_c = c * norms
        new_g = step / norms[:, None]
        after = cluster_error(v, new_c, new_g, laplacian, beta, epsilon)
        if after <= before:
            return new_c, new_g, after
    return c, g, before
