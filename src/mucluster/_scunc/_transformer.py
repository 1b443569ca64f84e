"""The network that the authors of scUNC ran. Its fusion and its decoders differ from the paper's equations."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import nn

from .._math._backend import Backend
from ._layers import Affine, Dropout, Start, code_sizes, perceptron
from ._network import Network

# All from the authors' code.
_FEED_FORWARD = 256
_FUSION_DROPOUT = 0.1
_SHARED_LAYER = 300
_SHARED_DROPOUT = 0.5
_FIRST_DECODER = 500


class Transformer(Network):
    """Its fusion is one encoder layer of a transformer (Vaswani et al. 2017), with one head, across cells."""

    def __init__(
        self, widths: Sequence[int], hidden: Sequence[int], code_size: int | None, attention: bool, backend: Backend
    ) -> None:
        joint = sum(code_sizes(widths, code_size))
        super().__init__(widths, hidden, joint, attention, backend)
        self.dropout = Dropout(_FUSION_DROPOUT, backend)
        self.first_norm = nn.LayerNorm(joint, device=backend.device, dtype=torch.float32)
        self.widen = Affine(joint, _FEED_FORWARD, "random", backend)
        self.narrow = Affine(_FEED_FORWARD, joint, "random", backend)
        self.second_norm = nn.LayerNorm(joint, device=backend.device, dtype=torch.float32)

    @classmethod
    def layer_shapes(
        cls, widths: Sequence[int], hidden: Sequence[int], code_size: int | None
    ) -> dict[str, tuple[int, ...]]:
        """Name the layers that embedding a cell takes, with the shapes of their weights."""
        joint = sum(code_sizes(widths, code_size))
        return super().layer_shapes(widths, hidden, joint) | {
            "first_norm": (joint,),
            "widen": (joint, _FEED_FORWARD),
            "narrow": (_FEED_FORWARD, joint),
            "second_norm": (joint,),
        }

    def embedding_layers(self) -> list[Affine | nn.LayerNorm]:
        """Return those layers, in that order."""
        return [*super().embedding_layers(), self.first_norm, self.widen, self.narrow, self.second_norm]

    def fuse(self, z: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        """Add the attention to the landmarks and then the feed-forward part, and normalise after each."""
        if self.attention:
            attended = self.dropout(self._attend(z, landmarks)) @ self.value(landmarks)
            z = z + self.dropout(self.output(attended))
        z = self.first_norm(z)
        widened = self.dropout(self.widen(z).relu())
        return self.second_norm(z + self.dropout(self.narrow(widened)))

    def decode(self, fused: torch.Tensor) -> torch.Tensor:
        """Return the modalities' reconstructions side by side."""
        return super().decode(self.shared(fused))

    def _make_encoder(self, widths: Sequence[int], start: Start, backend: Backend) -> nn.Module:
        return perceptron(widths, start, backend, nn.LeakyReLU)

    def _add_decoders(self, joint: int, hidden: Sequence[int], start: Start, backend: Backend) -> None:
        shared = Affine(joint, _SHARED_LAYER, start, backend)
        self.shared = nn.Sequential(shared, nn.ReLU(), Dropout(_SHARED_DROPOUT, backend))
        first = perceptron([_SHARED_LAYER, _FIRST_DECODER, self.widths[0]], start, backend)
        others = [Affine(_SHARED_LAYER, width, start, backend) for width in self.widths[1:]]
        self.decoders = nn.ModuleList([first, *others])
