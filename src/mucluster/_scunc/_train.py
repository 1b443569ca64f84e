"""Train the network, one epoch at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch.optim.adam import adam

from .._math._backend import Backend
from .._space._cells import JointCells
from ._inputs import Scaling
from ._losses import clustering_loss, reconstruction_loss
from ._network import Network
from ._noise import Halves
from ._settings import ScuncSettings


@dataclass(frozen=True)
class Epoch:
    """The mean losses of an epoch."""

    reconstruction: float
    clustering: float
    n_clusters: int
    """0 in pre-training."""


@dataclass(frozen=True)
class Centres:
    """The clusters that an epoch draws together."""

    cells: np.ndarray
    """The position of each one's central cell."""
    scores: torch.Tensor
    labels: np.ndarray | None
    """The cells are drawn to these clusters' centres. With None, each takes its nearest, and the centres move too."""


class Trainer:
    """The network, its optimiser, and the cells that it learns from."""

    def __init__(self, cells: JointCells, settings: ScuncSettings, backend: Backend) -> None:
        self.settings = settings
        self.backend = backend
        self.n_cells = len(cells)
        self.scaling = Scaling.fit(cells, settings.features, backend)
        self.read = self.scaling.inputs(cells, np.arange(len(cells)), backend)
        self.network = make_network(self.scaling, settings, backend)
        self.landmarks = self.read(backend.sample(len(cells), settings.n_landmarks))
        self._optimiser = Adam(list(self.network.parameters()))
        self._column_weights = backend.tensor(_column_weights(self.scaling))
        self._halves = Halves.draw(cells, self.scaling, self.read, backend) if settings.noise else None

    def epoch(self, rate: float, centres: Centres | None = None) -> Epoch:
        """Train on ``lambda1 * clustering + lambda2 * reconstruction`` (Eq. 14); without clusters, on the latter."""
        settings = self.settings
        order = self.backend.rng.permutation(self.n_cells)[: settings.epoch_limit]
        totals = self.landmarks.new_zeros(2)
        central = self.landmarks[:0] if centres is None else self.read(centres.cells)
        self.network.train()
        for rows in np.array_split(order, math.ceil(len(order) / settings.batch_size)):
            shown = target = self.read(rows)
            if self._halves is not None:
                shown, target = self._halves.pair(shown, rows, settings.noise, self.backend)
            embedded = self.network(torch.cat([self._hide_modalities(shown), central]), self.landmarks)
            embedding, embedded_centres = embedded.split([len(rows), len(central)])
            error = reconstruction_loss(target, self.network.decode(embedding), self._column_weights)
            totals[0] += error.detach() * len(rows)
            loss = settings.reconstruction_weight * error
            if centres is not None:
                labels = None
                if centres.labels is not None:
                    labels = self.backend.index(centres.labels[rows])
                    embedded_centres = embedded_centres.detach()
                pull = clustering_loss(embedding, embedded_centres, centres.scores, labels)
                totals[1] += pull.detach() * len(rows)
                loss = loss + settings.clustering_weight * pull
            self._optimiser.step(loss, rate)
        self.network.eval()
        if not totals.isfinite().all():
            raise FloatingPointError("Training diverged. Lower `learning_rate`.")
        mean_error, mean_pull = (totals / len(order)).tolist()
        return Epoch(mean_error, mean_pull, len(central))

    def _hide_modalities(self, x: torch.Tensor) -> torch.Tensor:
        """Hide modalities at random, so that reconstruction rewards what they agree on."""
        if self.settings.modality_dropout:
            widths = self.scaling.widths
            hidden = self.backend.rng.random((len(x), len(widths))) < self.settings.modality_dropout
            shown = ~hidden | hidden.all(1, keepdims=True)
            x = x * self.backend.tensor(np.repeat(shown, widths, 1))
        return x


class Adam:
    """torch's Adam at its defaults. Its optimiser class imports the compiler, which takes longer than a whole fit."""

    def __init__(self, parameters: list[torch.Tensor]) -> None:
        self._parameters = parameters
        self._means = [torch.zeros_like(parameter) for parameter in parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in parameters]
        self._steps = [parameter.new_zeros(()) for parameter in parameters]

    def step(self, loss: torch.Tensor, rate: float) -> None:
        """Take one step down the `loss`."""
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        with torch.no_grad():
            adam(
                params=self._parameters,
                grads=[gradient.contiguous() for gradient in gradients],
                exp_avgs=self._means,
                exp_avg_sqs=self._squares,
                max_exp_avg_sqs=[],
                state_steps=self._steps,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )


def make_network(scaling: Scaling, settings: ScuncSettings, backend: Backend) -> Network:
    """Build an untrained network for the given input. It drops nothing until it is set to train."""
    hidden = list(settings.hidden_layers)
    return settings.network(scaling.widths, hidden, settings.fixed_code_size, settings.attention, backend).eval()


def _column_weights(scaling: Scaling) -> np.ndarray:
    """Count the joint space as one mean squared error, and features as one for each modality."""
    widths = np.array(scaling.widths)
    if scaling.features == "reduced":
        return np.full(widths.sum(), 1 / widths.sum())
    return np.repeat(1 / widths, widths)
