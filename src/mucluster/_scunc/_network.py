"""One encoder and one decoder for each modality, joined by the cross-view fusion attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn

from .._math._backend import Backend


class Affine(nn.Module):
    """``x W + b``. Unlike `nn.Linear`, it draws nothing from torch's global generator."""

    def __init__(self, n_in: int, n_out: int, start: str, backend: Backend) -> None:
        super().__init__()
        if start == "random":
            weight = backend.tensor(backend.rng.uniform(-1, 1, (n_in, n_out)) / math.sqrt(n_in))
        else:
            weight = torch.eye(n_in, n_out, dtype=torch.float32, device=backend.device) * (start == "identity")
        self.weight, self.bias = nn.Parameter(weight), nn.Parameter(weight.new_zeros(n_out))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply the map."""
        return torch.addmm(self.bias, x, self.weight)


def _perceptron(widths: Sequence[int], last_start: str, backend: Backend) -> nn.Sequential:
    *inner, last = pairwise(widths)
    hidden = [module for shape in inner for module in (Affine(*shape, "random", backend), nn.ReLU())]
    return nn.Sequential(*hidden, Affine(*last, last_start, backend))


class Network(nn.Module):
    """The autoencoder of scUNC.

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
        self.widths, self.residual, self.attention = list(widths), code_size is None, attention
        codes = (
            self.widths if code_size is None else [len(range(m, code_size, len(widths))) for m in range(len(widths))]
        )
        d = sum(codes)
        branch, trunk = ("zero", "identity") if self.residual else ("random", "random")
        self.encoders = nn.ModuleList(
            _perceptron([width, *hidden, code], branch, backend) for width, code in zip(widths, codes, strict=True)
        )
        self.decoders = nn.ModuleList(_perceptron([d, *hidden[::-1], width], branch, backend) for width in widths)
        self.query, self.key, self.output = (Affine(d, d, trunk, backend) for _ in range(3))
        self.value = Affine(d, d, branch, backend)

    def encode(self, x: torch.Tensor) -> torch.Tensor:
        """Return Z, the modalities' codes side by side (Eq. 1)."""
        z = torch.cat([encoder(view) for encoder, view in zip(self.encoders, x.split(self.widths, 1), strict=True)], 1)
        return x + z if self.residual else z

    def fuse(self, z: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        """Return ``W (Z + softmax(Q1 Q2' / sqrt(d)) P) + b`` (Eq. 2-5).

        Q2 and P come from the codes of fixed landmark cells, so a row's result depends on no other row of `z`.
        """
        if self.attention:
            similarity = self.query(z) @ (self.key(landmarks).T / math.sqrt(z.shape[1]))
            z = torch.addmm(z, similarity.softmax(1), self.value(landmarks))
        return self.output(z)

    def decode(self, fused: torch.Tensor) -> torch.Tensor:
        """Return the modalities' reconstructions side by side (Eq. 9)."""
        x = torch.cat([decoder(fused) for decoder in self.decoders], 1)
        return fused + x if self.residual else x

    def forward(self, x: torch.Tensor, landmarks: torch.Tensor) -> torch.Tensor:
        """Return the embedding of the cells `x`, given the inputs of the landmark cells."""
        z, codes = self.encode(torch.cat([x, landmarks])).split([len(x), len(landmarks)])
        return self.fuse(z, codes)
