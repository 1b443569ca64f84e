"""One encoder and one decoder for each modality, joined by the cross-view fusion attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import nn

from .._math._backend import Backend
from ._layers import Affine, Start, code_sizes, encoder_shapes, perceptron


class Network(nn.Module):
    """The autoencoder of scUNC, as in the paper's equations.

    Parameters
    ----------
    widths
        The number of input columns of each modality.
    hidden
        The hidden layers of each encoder. The decoders mirror them.
    code_size
        The size of the joint code, shared evenly between the modalities. With None, each code is as wide as its
        input and each encoder and decoder adds to its input, so that the network starts as the identity.
    attention
        Whether the fusion has its attention term.
    """

    def __init__(
        self, widths: Sequence[int], hidden: Sequence[int], code_size: int | None, attention: bool, backend: Backend
    ) -> None:
        super().__init__()
        self.widths = list(widths)
        self.residual = code_size is None
        self.attention = attention
        codes = code_sizes(widths, code_size)
        joint = sum(codes)
        branch: Start = "zero" if self.residual else "random"
        trunk: Start = "identity" if self.residual else "random"
        self.encoders = nn.ModuleList(
            self._make_encoder([width, *hidden, code], branch, backend)
            for width, code in zip(widths, codes, strict=True)
        )
        self._add_decoders(joint, hidden, branch, backend)
        self.query = Affine(joint, joint, trunk, backend)
        self.key = Affine(joint, joint, trunk, backend)
        self.output = Affine(joint, joint, trunk, backend)
        self.value = Affine(joint, joint, branch, backend)

    @classmethod
    def layer_shapes(
        cls, widths: Sequence[int], hidden: Sequence[int], code_size: int | None
    ) -> dict[str, tuple[int, ...]]:
        """Name the layers that embedding a cell takes, with the shapes of their weights."""
        joint = sum(code_sizes(widths, code_size))
        fusion = dict.fromkeys(("query", "key", "output", "value"), (joint, joint))
        return {**encoder_shapes(widths, hidden, code_size), **fusion}

    def embedding_layers(self) -> list[Affine | nn.LayerNorm]:
        """Return those layers, in that order."""
        encoders = [layer for layer in self.encoders.modules() if isinstance(layer, Affine)]
        return [*encoders, self.query, self.key, self.output, self.value]

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """Return Z, the modalities' codes side by side (Eq. 1)."""
        inputs = x.split(self.widths, 1)
        z = torch.cat([encoder(values) for encoder, values in zip(self.encoders, inputs, strict=True)], 1)
        return x + z if self.residual else z

    def fuse(self, z: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        """Return ``W (Z + softmax(Q1 Q2' / sqrt(d)) P) + b`` (Eq. 2-5).

        Q2 and P come from the codes of fixed landmark cells, so a row's result depends on no other row of `z`.
        """
        if self.attention:
            z = torch.addmm(z, self._attend(z, landmarks), self.value(landmarks))
        return self.output(z)

    def decode(self, fused: torch.Tensor) -> torch.Tensor:
        """Return the modalities' reconstructions side by side (Eq. 9)."""
        x = torch.cat([decoder(fused) for decoder in self.decoders], 1)
        return fused + x if self.residual else x

    def forward(self, x: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        """Return the embedding of the cells `x`, given the inputs of the landmark cells."""
        z, codes = self.encode(torch.cat([x, landmarks])).split([len(x), len(landmarks)])
        return self.fuse(z, codes)

    def _attend(self, z: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        """Return the share of each cell's attention that each landmark gets."""
        similarity = self.query(z) @ (self.key(landmarks).T / math.sqrt(z.shape[1]))
        return similarity.softmax(1)

    def _make_encoder(self, widths: Sequence[int], start: Start, backend: Backend) -> nn.Module:
        return perceptron(widths, start, backend)

    def _add_decoders(self, joint: int, hidden: Sequence[int], start: Start, backend: Backend) -> None:
        decoders = [perceptron([joint, *hidden[::-1], width], start, backend) for width in self.widths]
        self.decoders = nn.ModuleList(decoders)
