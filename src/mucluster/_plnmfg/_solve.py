"""The objective of PLNMFG, and the loop that minimises it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch.nn.functional import normalize

from .._math._backend import Backend, host
from .._math._kmeans import group_means, kmeans
from ._data import Data
from ._settings import PlnmfgSettings
from ._updates import (
    RIDGE,
    Laplacian,
    cluster_error,
    descend,
    effective_weights,
    modality_weights,
    solve,
    update_memberships,
)

_SWEEPS = 2  # A sweep costs far less than the product with the data that it reuses (Gillis and Glineur 2012).
_ROUNDING = 1e-6  # Of the data's sum of squares: the objective is a difference of float32 sums of that size.


class Factorisation:
    """Block coordinate descent on the objective below, in which w are the modalities' prior weights.

    ::

        sum_i w_i (a_i / w_i)^gamma (n + J_i) - n + beta |V - C G|^2 + epsilon tr(G L G') + RIDGE |V|^2

        J_i = |X_i + S_i - U_i V|^2 + eta sum_j u_ij |S_i[:, j]|_1 + delta |Y_i - Q_i V|^2

    Each X_i has a sum of squares of n, the number of cells. Adding that to J_i bounds the weights: a modality with
    fewer features than factors can be fitted exactly, and would otherwise take all the weight. Without
    `weight_priors`, n is not added.

    `u` and `q` hold the transposes of U_i and Q_i.
    """

    def __init__(
        self,
        data: list[Data],
        y: list[torch.Tensor],
        priors: np.ndarray,
        laplacian: Laplacian,
        u: list[torch.Tensor],
        v: torch.Tensor,
        g: torch.Tensor,
        settings: PlnmfgSettings,
    ) -> None:
        self.data = data
        self.y = y
        self.priors = priors
        self.laplacian = laplacian
        self.settings = settings
        self.n_cells = v.shape[1]
        self.u = u
        self.v = v
        self.g = g
        self.a = priors
        gram = v @ v.T
        self.q = [solve(gram, v @ labels.T) for labels in y]
        self.c = solve(g @ g.T, g @ v.T).clamp(min=0).T
        self.objective: list[float] = []
        self._cluster_error = cluster_error(v, self.c, g, laplacian, settings.centroid_weight, settings.graph_weight)
        self._measure()

    @property
    def weights(self) -> list[float]:
        """The factor on each modality's error."""
        return effective_weights(self.a, self.priors, self.settings.weight_exponent).tolist()

    def run(self, tick: Callable[[], object]) -> bool:
        """Iterate until the objective falls by less than ``tol * n``. Return whether that happened in time.

        An objective that rises has not converged.
        """
        for _ in range(self.settings.max_iter):
            self.update_factors()
            self.update_loadings()
            self.update_clusters()
            self._measure()
            tick()
            fall = (self.objective[-2] - self.objective[-1]) / self.n_cells
            if -_ROUNDING <= fall <= self.settings.tol:
                return True
        return False

    def update_factors(self) -> None:
        """Update V."""
        delta = self.settings.pseudo_label_weight
        beta = self.settings.centroid_weight
        gram = (beta + RIDGE) * torch.eye(len(self.v), dtype=self.v.dtype, device=self.v.device)
        cross = beta * self.c @ self.g
        for weight, u, q, y, ux in zip(self.weights, self.u, self.q, self.y, self._crosses, strict=True):
            gram += weight * (u @ u.T + delta * q @ q.T)
            cross += weight * torch.addmm(ux, q, y, alpha=delta)
        self.v = descend(self.v, gram, cross, _SWEEPS)

    def update_loadings(self) -> None:
        """Update S, then each U_i and Q_i."""
        gram = self.v @ self.v.T
        for i, (x, y) in enumerate(zip(self.data, self.y, strict=True)):
            cross = x.for_loadings(self.u[i], self.v)
            self.u[i] = solve(gram, cross) if x.signed else descend(self.u[i], gram, cross, _SWEEPS)
            self.q[i] = solve(gram, self.v @ y.T)

    def update_clusters(self) -> None:
        """Update C, then G."""
        c = descend(self.c.T.contiguous(), self.g @ self.g.T, self.g @ self.v.T).T
        self.c, self.g, self._cluster_error = update_memberships(
            self.v, c, self.g, self.laplacian, self.settings.centroid_weight, self.settings.graph_weight
        )

    def labels(self, start: np.ndarray, backend: Backend) -> np.ndarray:
        """Run k-means on the columns of G, from the partition that G started as.

        Rows of unit length make a small cluster's entries large, so each cell's memberships are first made shares.
        """
        groups = backend.index(start)
        sizes = torch.bincount(groups).float()
        shares = normalize(self.g.T * sizes.sqrt(), p=1, dim=1).contiguous()
        centres = group_means(shares, groups, len(self.g))[0]
        return host(kmeans(shares, centres, n_iter=1)[1])

    def fitted_classes(self, n_classes: int) -> np.ndarray:
        """Return the likeliest of the first rows of the pseudo-labels, by Q V. It is -1 where they hold under half."""
        maps = [a * q[:, :n_classes] for a, q in zip(self.a.tolist(), self.q, strict=True)]
        fitted = torch.stack(maps).sum(0).T @ self.v
        return host(torch.where(fitted.sum(0) >= 1 / 2, fitted.argmax(0), -1))

    def _measure(self) -> None:
        """Bring S and the weights a to their optimum, and record the objective."""
        self._crosses = []
        added = self.n_cells if self.settings.weight_priors else 0
        brackets = np.zeros(len(self.data))
        for i, x in enumerate(self.data):
            cross, error = x.for_factors(self.u[i], self.v)
            misfit = float((self.y[i] - self.q[i].T @ self.v).square_().sum())
            brackets[i] = added + error + self.settings.pseudo_label_weight * misfit
            self._crosses.append(cross)
        if self.settings.adaptive_weights:
            self.a = modality_weights(brackets, self.priors, self.settings.weight_exponent)
        ridge = RIDGE * float(self.v.square().sum())
        self.objective.append(float(brackets @ self.weights - added + self._cluster_error + ridge))
