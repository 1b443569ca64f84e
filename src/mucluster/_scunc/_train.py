"""Pre-train the network, then alternate training with merging."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from .._cluster._classify import Classifier
from .._cluster._merge import Merger
from .._math._backend import Backend, host
from .._math._neighbors import nearest
from .._prep._space import Space
from ._inputs import Scaling
from ._losses import ClusteringLoss, reconstruction_loss
from ._network import Network
from ._settings import Settings

_EMBED_ENTRIES = 2**20


@dataclass(frozen=True)
class Embedder:
    """A trained network as plain arrays."""

    scaling: Scaling
    parameters: np.ndarray
    landmarks: np.ndarray
    """The codes of the landmark cells."""

    @torch.no_grad()
    def __call__(self, space: Space, settings: Settings, backend: Backend) -> torch.Tensor:
        """Embed all cells."""
        network = _network(self.scaling, settings, Backend(backend.device, np.random.default_rng(0)))
        torch.nn.utils.vector_to_parameters(backend.tensor(self.parameters), _embedding_parameters(network))
        landmarks, parts = backend.tensor(self.landmarks), []
        for cells in np.array_split(np.arange(len(space.joint)), len(space.joint) * sum(network.widths) // 2**24 + 1):
            read = self.scaling.inputs(space, cells, backend)
            parts += [network.fuse(network.encode(read(rows)), landmarks) for rows in _batches(len(cells), network)]
        return torch.cat(parts)


def _network(scaling: Scaling, settings: Settings, backend: Backend) -> Network:
    widths = scaling.widths.tolist()
    return Network(widths, list(settings.hidden_layers), settings.code_size or None, settings.attention, backend)


def _embedding_parameters(network: Network) -> list[torch.nn.Parameter]:
    return [value for name, value in network.named_parameters() if not name.startswith("decoders")]


def _batches(n: int, network: Network) -> list[np.ndarray]:
    return np.array_split(np.arange(n), min(n, n * max(*network.widths, 256) // _EMBED_ENTRIES + 1))


class Trainer:
    """The network, its optimiser, and the core cells that it learns from."""

    def __init__(self, space: Space, settings: Settings, backend: Backend, tick: Callable[[], object]) -> None:
        self.settings, self.backend, self.tick, self.n = settings, backend, tick, len(space.core)
        self._joint = host(space.joint[backend.index(space.core)])
        self.scaling = Scaling.fit(space, settings.features, backend)
        self.read = self.scaling.inputs(space, space.core, backend)
        self.network = _network(self.scaling, settings, backend)
        self.optimiser = torch.optim.Adam(self.network.parameters(), settings.learning_rate, fused=True)
        self.landmarks = self.read(backend.sample(self.n, settings.n_landmarks))
        widths = self.scaling.widths
        # The joint space is already weighted. Raw features count as one mean squared error for each modality.
        shares = (
            np.full(widths.sum(), 1 / widths.sum()) if settings.features == "reduced" else np.repeat(1 / widths, widths)
        )
        self.column_weights = backend.tensor(shares)
        self.noise = settings.noise * self._local_spread() if settings.noise else None
        self.history: dict[str, list[float]] = {"reconstruction": [], "clustering": [], "n_clusters": []}

    def _local_spread(self) -> torch.Tensor:
        """Return how much each input column varies between neighbouring cells."""
        x = self.read(self.backend.sample(self.n, 1000))
        return (x - x[nearest(x, x, 4)[1][:, -1]]).square().mean(0).div(2).sqrt()

    def _corrupt(self, x: torch.Tensor) -> torch.Tensor:
        """Add noise and hide modalities, so that reconstruction rewards what neighbours and modalities agree on."""
        if self.noise is not None:
            x = torch.addcmul(x, self.noise, self.backend.normal(*x.shape))
        if self.settings.modality_dropout:
            hidden = self.backend.rng.random((len(x), len(self.scaling.widths))) < self.settings.modality_dropout
            x = x * self.backend.tensor(np.repeat(~hidden | hidden.all(1, keepdims=True), self.scaling.widths, 1))
        return x

    def epoch(self, rate: float, clustering: ClusteringLoss | None = None) -> None:
        """Train on ``lambda1 * clustering + lambda2 * reconstruction`` (Eq. 14); without clusters, on the latter."""
        settings, backend = self.settings, self.backend
        self.optimiser.param_groups[0]["lr"] = rate
        order = backend.rng.permutation(self.n)[: settings.epoch_size or None]
        size = len(order)
        totals = self.landmarks.new_zeros(2)
        for rows in np.array_split(order, math.ceil(size / settings.batch_size)):
            x = self.read(rows)
            embedding = self.network(self._corrupt(x), self.landmarks)
            loss = reconstruction_loss(x, self.network.decode(embedding), self.column_weights)
            totals[0] += loss.detach() * len(rows)
            loss = settings.reconstruction_weight * loss
            if clustering is not None:
                pull = clustering(embedding, backend.index(rows))
                totals[1] += pull.detach() * len(rows)
                loss = loss + settings.clustering_weight * pull
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
        if not totals.isfinite().all():
            raise FloatingPointError("Training diverged. Lower `learning_rate`.")
        n_clusters = 0 if clustering is None else len(clustering.targets)
        for series, value in zip(self.history.values(), [*(totals / size).tolist(), n_clusters], strict=True):
            series.append(value)
        self.tick()

    @torch.no_grad()
    def embed(self) -> torch.Tensor:
        """Embed the core cells."""
        return torch.cat([self.network(self.read(rows), self.landmarks) for rows in _batches(self.n, self.network)])

    def pretrain(self) -> None:
        """Train on the reconstruction loss alone."""
        for _ in range(self.settings.pretrain_epochs):
            self.epoch(self.settings.learning_rate)

    def witness(self, embedding: torch.Tensor) -> np.ndarray:
        """Return the coordinates in which pairs of clusters are scored.

        Training tightens whatever it is shown, so the evidence rule looks for valleys in the untrained joint space.
        """
        return host(embedding) if self.settings.merge_rule == "dip" else self._joint

    def alternate(self, merger: Merger, embedding: torch.Tensor, n_clusters: int | None) -> Classifier:
        """Train, rescore, merge and reassign until nothing has merged for `patience` epochs."""
        settings, backend, idle = self.settings, self.backend, 0
        while idle < settings.patience:
            centres, scores = map(backend.tensor, (merger.centres(host(embedding)), merger.score_matrix()))
            self.epoch(
                settings.learning_rate / 10, ClusteringLoss.create(centres, scores, backend.index(merger.labels))
            )
            merger.rescore(self.witness(embedding := self.embed()))
            idle = 0 if merger.merge(settings.merge_threshold, n_clusters or settings.min_clusters) else idle + 1
            if n_clusters and idle == settings.patience:
                merger.merge(-math.inf, n_clusters)
            if settings.assignment == "nearest":
                classifier = Classifier.nearest(merger.centres(host(embedding)))
            else:
                classifier = Classifier.fit(embedding, merger.labels, self.backend)
            merger.move(classifier.predict(embedding, self.backend))
        return classifier

    @torch.no_grad()
    def embedder(self) -> Embedder:
        """Return what is needed to embed any cell."""
        parameters = torch.nn.utils.parameters_to_vector(_embedding_parameters(self.network))
        return Embedder(self.scaling, host(parameters), host(self.network.encode(self.landmarks)))
