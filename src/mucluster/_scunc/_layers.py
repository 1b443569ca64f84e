"""The layers that both networks are made of. Unlike torch's own, they draw nothing from its global generator."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import nn

from .._math._backend import Backend

Start = Literal["random", "zero", "identity"]


class Affine(nn.Module):
    """``x W + b``."""

    def __init__(self, n_in: int, n_out: int, start: Start, backend: Backend) -> None:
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


class Dropout(nn.Module):
    """In training, zero each value with the given chance, and scale the others up to keep the mean."""

    def __init__(self, chance: float, backend: Backend) -> None:
        super().__init__()
        self._chance = chance
        self._backend = backend

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Apply a new mask."""
        if not self.training:
            return x
        is_kept = self._backend.rng.random(x.shape, "float32") >= self._chance
        return x * self._backend.tensor(is_kept) / (1 - self._chance)


def perceptron(
    widths: Sequence[int], last_start: Start, backend: Backend, activation: Callable[[], nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Return layers of the given widths, with no activation after the last."""
    *inner, last = pairwise(widths)
    modules: list[nn.Module] = []
    for shape in inner:
        modules += [Affine(*shape, "random", backend), activation()]
    return nn.Sequential(*modules, Affine(*last, last_start, backend))


def code_sizes(widths: Sequence[int], code_size: int | None) -> list[int]:
    """Share the joint code evenly between the modalities. With None, each code is as wide as its input."""
    if code_size is None:
        return list(widths)
    return [len(range(m, code_size, len(widths))) for m in range(len(widths))]


def encoder_shapes(widths: Sequence[int], hidden: Sequence[int], code_size: int | None) -> dict[str, tuple[int, ...]]:
    """Name the encoders' layers, with the shapes of their weights."""
    shapes: dict[str, tuple[int, ...]] = {}
    for m, (width, code) in enumerate(zip(widths, code_sizes(widths, code_size), strict=True)):
        for depth, shape in enumerate(pairwise([width, *hidden, code])):
            shapes[f"encoder{m}_layer{depth}"] = shape
    return shapes
