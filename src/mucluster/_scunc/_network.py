"""One encoder and one decoder for each modality, joined by the cross-view fusion attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import nn

from .._math._backend import Backend

_Start = Literal["random", "zero", "identity"]
_FUSION = ("query", "key", "output", "value")


class Affine(nn.Module):
    """``x W + b``. Unlike `nn.Linear`, it draws nothing from torch's global generator."""

    def __init__(self, n_in: int, n_out: int, start: _Start, backend: Backend) -> None:
        super().__init__()
        if start == "random":
            weight = backend.tensor(backend.rng.uniform(-1, 1, (n_in, n_out)) / math.sqrt(n_in))
        elif start == "identity":
            weight = torch.eye(n_in, n_out, dtype=torch.float32, device=backend.device)
        else:
            weight = torch.zeros(n_in, n_out, dtype=torch.float32, device=backend.device)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(weight.new_zeros(n_out))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply the map."""
        return torch.addmm(self.bias, x, self.weight)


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
        self.widths = list(widths)
        self.residual = code_size is None
        self.attention = attention
        codes = _code_sizes(widths, code_size)
        joint = sum(codes)
        branch: _Start = "zero" if self.residual else "random"
        trunk: _Start = "identity" if self.residual else "random"
        self.encoders = nn.ModuleList(
            _perceptron([width, *hidden, code], branch, backend) for width, code in zip(widths, codes, strict=True)
        )
        self.decoders = nn.ModuleList(_perceptron([joint, *hidden[::-1], width], branch, backend) for width in widths)
        self.query = Affine(joint, joint, trunk, backend)
        self.key = Affine(joint, joint, trunk, backend)
        self.output = Affine(joint, joint, trunk, backend)
        self.value = Affine(joint, joint, branch, backend)

    def embedding_layers(self) -> list[Affine]:
        """Return the layers that embedding a cell takes, in the order of :func:`layer_shapes`."""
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


def layer_shapes(widths: Sequence[int], hidden: Sequence[int], code_size: int | None) -> dict[str, tuple[int, int]]:
    """Name the layers that embedding a cell takes, with their numbers of inputs and outputs."""
    codes = _code_sizes(widths, code_size)
    shapes = {}
    for m, (width, code) in enumerate(zip(widths, codes, strict=True)):
        for depth, shape in enumerate(pairwise([width, *hidden, code])):
            shapes[f"encoder{m}_layer{depth}"] = shape
    return shapes | dict.fromkeys(_FUSION, (sum(codes), sum(codes)))


def _code_sizes(widths: Sequence[int], code_size: int | None) -> list[int]:
    if code_size is None:
        return list(widths)
    return [len(range(m, code_size, len(widths))) for m in range(len(widths))]


def _perceptron(widths: Sequence[int], last_start: _Start, backend: Backend) -> nn.Sequential:
    *inner, last = pairwise(widths)
    modules: list[nn.Module] = []
    for shape in inner:
        modules += [Affine(*shape, "random", backend), nn.ReLU()]
    return nn.Sequential(*modules, Affine(*last, last_start, backend))
