"""scUNC's network, trained to give one modality's components from whatever a cell has measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from .._math._backend import TINY, Backend, host
from .._math._linear import BLOCK_ROWS
from .._space._cells import JointCells
from ._network import Network
from ._noise import local_spreads
from ._train import Adam

_HIDDEN_LAYERS = (256,)
_CODE_PER_MODALITY = 48  # Wider than a modality's 30 components, so that the code loses nothing.
_N_LANDMARKS = 64
_STEPS = 500
_BATCH_SIZE = 256
_LEARNING_RATE = 1e-2  # At the start. It falls to zero.
_TARGET_HIDDEN = 0.7  # Of the cells in a step. Predicting it from the others is the harder task.
_OTHER_HIDDEN = 0.1  # Enough to learn from, for cells that lack a second modality.
_NOISE = 0.3  # Of the mean component's spread, so that no cell is learned by heart.


class Translator:
    """A network that is trained on `cells`, which all have the modality at position `target`.

    The target's own components are shown with as much noise as sets neighbours apart, so that they are not copied.
    """

    def __init__(self, cells: JointCells, target: int, backend: Backend) -> None:
        self._target = target
        self._backend = backend
        self._spreads = [float(scores.square().mean().sqrt()) + TINY for scores in cells.scores]
        self._values = self._scaled(cells)
        self._measured = cells.measured
        self._noise = [torch.full_like(own[0], _NOISE) for own in self._values]
        self._noise[target] = local_spreads(lambda rows: self._values[target][backend.index(rows)], len(cells), backend)
        widths = [own.shape[1] + 1 for own in self._values]
        self._network = Network(widths, _HIDDEN_LAYERS, _CODE_PER_MODALITY * len(widths), True, backend)
        *inner, self._output = self._network.decoders[target].children()
        self._decoder = torch.nn.Sequential(*inner)
        attended = backend.index(backend.sample(len(cells), _N_LANDMARKS))
        self._landmarks = _inputs(self._values, cells.measured, backend)[attended]
        self._train()

    def lessons(self) -> list[np.ndarray]:
        """Return the last hidden layer for the training cells as in training: without the target, and with it."""
        rows = np.arange(len(self._measured))
        is_target = np.arange(len(self._values)) == self._target
        inputs = [self._shown(rows, hidden) for hidden in (is_target, np.zeros_like(is_target))]
        with torch.no_grad():
            return [host(self._last_layer(own)) for own in inputs]

    def last_layers(self, cells: JointCells) -> Iterator[np.ndarray]:
        """Yield the last hidden layer for blocks of any cells. No stand-in's modality is read."""
        for block in _inputs(self._scaled(cells), cells.measured, self._backend).split(BLOCK_ROWS):
            with torch.no_grad():
                layer = self._last_layer(block)
            yield host(layer)

    def _train(self) -> None:
        rng = self._backend.rng
        optimiser = Adam(list(self._network.parameters()))
        chances = np.where(np.arange(len(self._values)) == self._target, _TARGET_HIDDEN, _OTHER_HIDDEN)
        for step in range(_STEPS):
            rows = rng.integers(len(self._measured), size=_BATCH_SIZE)
            inputs = self._shown(rows, rng.random((_BATCH_SIZE, len(chances))) < chances)
            output = self._output(self._last_layer(inputs))[:, :-1]  # The last column is for whether it was shown.
            error = (output - self._values[self._target][self._backend.index(rows)]).square().mean()
            optimiser.step(error, _LEARNING_RATE * (1 - step / _STEPS))

    def _shown(self, rows: np.ndarray, hidden: np.ndarray) -> torch.Tensor:
        """Return noisy inputs of training cells without the `hidden` modalities, or of the target if none is left."""
        backend = self._backend
        shown = self._measured[rows] & ~hidden
        shown[~shown.any(1), self._target] = True
        values = [
            own[backend.index(rows)] + noise * backend.normal(len(rows), len(noise))
            for own, noise in zip(self._values, self._noise, strict=True)
        ]
        return _inputs(values, shown, backend)

    def _scaled(self, cells: JointCells) -> list[torch.Tensor]:
        return [scores / spread for scores, spread in zip(cells.scores, self._spreads, strict=True)]

    def _last_layer(self, inputs: torch.Tensor) -> torch.Tensor:
        return self._decoder(self._network(inputs, self._landmarks))


def _inputs(values: Sequence[torch.Tensor], shown: np.ndarray, backend: Backend) -> torch.Tensor:
    """Put the modalities side by side, each with a column that says whether it is shown."""
    columns = []
    for own, is_shown in zip(values, backend.tensor(shown).split(1, 1), strict=True):
        columns += [own * is_shown, is_shown]
    return torch.cat(columns, 1)
