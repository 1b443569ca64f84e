"""scUNC as an embedder: pre-train, then train an epoch for each set of clusters."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from .._cluster._embedder import Clusters, Refinement
from .._cluster._scores import central_cells
from .._math._backend import Backend, host
from .._math._threads import split_operations
from .._space._cells import JointCells
from ._inputs import Inputs, Scaling
from ._network import Network
from ._settings import ScuncSettings
from ._train import Centres, Epoch, Trainer, make_network

_REFINING_RATE = 0.1  # Of the rate in pre-training, as in the authors' code.
_READ_ENTRIES = 2**24  # The most input values that are read at once, sparse ones counted as if dense.
_STEP_ENTRIES = 2**20  # The most that go through the network at once.
_LARGE_STEP = 2**28  # Multiplications: some tens of milliseconds. The default network has a hundredth of that.
_NARROWEST = 256  # However narrow its input, a cell costs about this much in the hidden layers and the attention.


@dataclass(frozen=True)
class Layer:
    """``x @ weight + bias``, or the scale and shift of a normalisation."""

    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class Encoder:
    """The half of a trained network that embeds cells, as plain arrays."""

    scaling: Scaling
    layers: Sequence[Layer]
    landmarks: np.ndarray
    """The codes of the cells that every cell attends to."""


class ScuncEmbedder:
    """The autoencoder of scUNC. `tick` is called after each epoch."""

    encoder: Encoder
    """Set by :meth:`fit`, or from a stored result."""

    def __init__(self, settings: ScuncSettings, tick: Callable[[], object] = lambda: None) -> None:
        self.settings = settings
        self.epochs: list[Epoch] = []
        self._tick = tick

    @property
    def uses_learned_weights(self) -> bool:
        """Whether the network reads the weighted joint space. On the features, it treats the modalities alike."""
        return self.settings.features == "reduced"

    @property
    def holds_clusters(self) -> bool:
        """Always, as in the paper."""
        return True

    def fit(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Pre-train on the reconstruction loss alone."""
        code_size = self.settings.fixed_code_size
        if code_size is not None and code_size < len(cells.modalities):
            raise ValueError(f"`code_size` must be 'auto', or at least the number of modalities, not {code_size}.")
        self._trainer = Trainer(cells, self.settings, backend)
        n_parameters = sum(parameter.numel() for parameter in self._trainer.network.parameters())
        self._is_large = n_parameters * min(self.settings.batch_size, len(cells)) >= _LARGE_STEP
        self.epochs = []
        n_epochs = self.settings.pretrain_epochs
        for epoch in range(n_epochs):
            # Steps on noisy targets leave noise in the weights, unless the last ones are small.
            share = min(1, 2 * (1 - epoch / n_epochs)) if self.settings.noise else 1
            self.epochs.append(self._epoch(share * self.settings.learning_rate))
            self._tick()
        self._finish_round()
        return self._points

    def refine(self, clusters: Clusters) -> Refinement:
        """Train one epoch on both losses."""
        centres = Centres(
            cells=central_cells(host(self._points), clusters.labels),
            scores=self._trainer.backend.tensor(clusters.scores),
            labels=None if clusters.follow_nearest else clusters.labels,
        )
        self.epochs.append(self._epoch(_REFINING_RATE * self.settings.learning_rate, centres))
        self._tick()
        self._finish_round()
        return Refinement(self._points)

    @torch.no_grad()
    def transform(self, cells: JointCells, backend: Backend) -> torch.Tensor:
        """Embed any cells."""
        scaling = self.encoder.scaling
        # The starting values are overwritten, so they must not use up the caller's random numbers.
        network = make_network(scaling, self.settings, Backend(backend.device, np.random.default_rng(0)))
        for layer, trained in zip(network.embedding_layers(), self.encoder.layers, strict=True):
            layer.weight.copy_(backend.tensor(trained.weight))
            layer.bias.copy_(backend.tensor(trained.bias))
        landmarks = backend.tensor(self.encoder.landmarks)
        n_parts = min(len(cells), len(cells) * sum(scaling.widths) // _READ_ENTRIES + 1)
        parts = []
        for chosen in np.array_split(np.arange(len(cells)), n_parts):
            parts.append(_embed(network, landmarks, scaling.inputs(cells, chosen, backend), len(chosen)))
        return torch.cat(parts)

    def _epoch(self, rate: float, centres: Centres | None = None) -> Epoch:
        with split_operations() if self._is_large else nullcontext():
            return self._trainer.epoch(rate, centres)

    @torch.no_grad()
    def _finish_round(self) -> None:
        """Keep the encoder as it is now, and embed the training cells with it."""
        trainer = self._trainer
        network = trainer.network
        landmarks = network.encode(trainer.landmarks)
        layers = [Layer(host(layer.weight), host(layer.bias)) for layer in network.embedding_layers()]
        self.encoder = Encoder(trainer.scaling, layers, host(landmarks))
        self._points = _embed(network, landmarks, trainer.read, trainer.n_cells)


def _embed(network: Network, landmarks: torch.Tensor, read: Inputs, n_cells: int) -> torch.Tensor:
    n_steps = min(n_cells, n_cells * max(*network.widths, _NARROWEST) // _STEP_ENTRIES + 1)
    steps = np.array_split(np.arange(n_cells), n_steps)
    return torch.cat([network.fuse(network.encode(read(rows)), landmarks) for rows in steps])
