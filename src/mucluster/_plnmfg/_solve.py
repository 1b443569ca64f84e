"""The objective of PLNMFG, and the loop that minimises it."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._kmeans import group_means, kmeans
from ._data import Data
from ._settings import Settings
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


class Factorisation:
    """Block coordinate descent on the objective below, in which w are the modalities' prior weights.

    ::

        sum_i w_i (a_i / w_i)^gamma (n + J_i) - n + beta |V - C G|^2 + epsilon tr(G L G') + RIDGE |V|^2

        J_i = |X_i + S_i - U_i V|^2 + eta sum_j u_ij |S_i[:, j]|_1 + delta |Y_i - Q_i V|^2

    Each X_i has a sum of squares of n, the number of cells. Adding that to J_i bounds the weights: a modality with
    fewer features than factors can be fitted exactly, and would otherwise take all the weight.

    `u` and `q` hold the transposes of U_i and Q_i.
    """

    def __init__(
        self,
        data: list[Data],
        y: list[torch.Tensor],
        priors: np.ndarray,
        laplacian: Laplacian,
        v: torch.Tensor,
        g: torch.Tensor,
        settings: Settings,
    ) -> None:
        self.data, self.y, self.priors, self.laplacian, self.settings = data, y, priors, laplacian, settings
        self.v, self.g, self.a = v, g, priors
        gram = v @ v.T
        self.u = [solve(gram, x.for_loadings(None, v)) for x in data]
        self.u = [u if x.signed else u.clamp(min=0) for x, u in zip(data, self.u, strict=True)]
        self.q = [solve(gram, v @ labels.T) for labels in y]
        self.c = solve(g @ g.T, g @ v.T).clamp(min=0).T
        self.history: dict[str, list[float]] = {"objective": []}
        self._cluster_error = cluster_error(v, self.c, g, laplacian, settings.centroid_weight, settings.graph_weight)
        self._measure()

    @property
    def weights(self) -> list[float]:
        """The factor on each modality's error."""
        return effective_weights(self.a, self.priors, self.settings.weight_exponent).tolist()

    def _measure(self) -> None:
        """Bring S and the weights a to their optimum, and record the objective."""
        crosses, errors = zip(*(x.for_factors(u, self.v) for x, u in zip(self.data, self.u, strict=True)), strict=True)
        misfits = [float((y - q.T @ self.v).square_().sum()) for y, q in zip(self.y, self.q, strict=True)]
        brackets = np.array(errors) + self.settings.pseudo_label_weight * np.array(misfits)
        brackets += (n := self.v.shape[1])
        if self.settings.adaptive_weights:
            self.a = modality_weights(brackets, self.priors, self.settings.weight_exponent)
        self._crosses = crosses
        total = brackets @ self.weights - n + self._cluster_error + RIDGE * float(self.v.square().sum())
        self.history["objective"].append(float(total))

    def update_factors(self) -> None:
        """Update V."""
        delta, beta = self.settings.pseudo_label_weight, self.settings.centroid_weight
        gram = (beta + RIDGE) * torch.eye(len(self.v), dtype=self.v.dtype, device=self.v.device)
        cross = beta * self.c @ self.g
        for weight, u, q, y, ux in zip(self.weights, self.u, self.q, self.y, self._crosses, strict=True):
            gram += weight * (u @ u.T + delta * q @ q.T)
            cross += weight * torch.addmm(ux, q, y, alpha=delta)
        self.v = descend(self.v, gram, cross, sweeps=2)

    def update_loadings(self) -> None:
        """Update S, then each U_i and Q_i."""
        gram = self.v @ self.v.T
        for i, (x, y) in enumerate(zip(self.data, self.y, strict=True)):
            cross = x.for_loadings(self.u[i], self.v)
            self.u[i] = solve(gram, cross) if x.signed else descend(self.u[i], gram, cross, sweeps=2)
            self.q[i] = solve(gram, self.v @ y.T)

    def update_clusters(self) -> None:
        """Update C, then G."""
        c = descend(self.c.T.contiguous(), self.g @ self.g.T, self.g @ self.v.T).T
        self.c, self.g, self._cluster_error = update_memberships(
            self.v, c, self.g, self.laplacian, self.settings.centroid_weight, self.settings.graph_weight
        )

    def run(self, tick: Callable[[], object]) -> bool:
        """Iterate until the objective falls by less than ``tol * n``. Return whether that happened in time."""
        for _ in range(self.settings.max_iter):
            self.update_factors()
            self.update_loadings()
            self.update_clusters()
            self._measure()
            tick()
            before, after = self.history["objective"][-2:]
            if before - after <= self.settings.tol * self.v.shape[1]:
                return True
        return False

    def labels(self, start: np.ndarray, backend: Backend) -> np.ndarray:
        """Run k-means on the columns of G, from the partition that G started as.

        Rows of unit length make a small cluster's entries large, so each cell's memberships are first made shares.
        """
        groups = backend.index(start)
        shares = torch.nn.functional.normalize(self.g.T * torch.bincount(groups).sqrt(), p=1, dim=1).contiguous()
        return host(kmeans(shares, group_means(shares, groups, len(self.g))[0], backend, n_iter=1)[1])
