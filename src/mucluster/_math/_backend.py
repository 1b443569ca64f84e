"""Where a fit runs, and where its random numbers come from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

type Seed = int | np.random.Generator | None

TINY = 1e-20
"""Keeps a divisor from being zero. It is far below any real value, and its inverse still fits in a float32."""


@dataclass(frozen=True)
class Backend:
    """A torch device and a private random generator. Every draw is made on the host, so devices see the same ones."""

    device: torch.device
    rng: np.random.Generator

    @classmethod
    def create(cls, device: str | torch.device = "cpu", rng: Seed = 0) -> Backend:
        """Validate the user's `device` and `rng`."""
        try:
            generator = np.random.default_rng(rng)
        except (TypeError, ValueError):
            raise ValueError(f"`rng` must be a non-negative integer, a numpy Generator or None, not {rng!r}.") from None
        return cls(_resolve(device), generator)

    def fork(self) -> Backend:
        """Return a backend with a generator of its own, for the price of one draw."""
        return Backend(self.device, np.random.default_rng(self.rng.integers(np.iinfo(np.int64).max)))

    def tensor(self, array: ArrayLike) -> torch.Tensor:
        """Put an array on the device as float32."""
        return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(self.device)

    def index(self, array: ArrayLike) -> torch.Tensor:
        """Put an array of positions on the device."""
        return torch.from_numpy(np.require(array, np.int64, ["C", "W"])).to(self.device)

    def zeros(self, *shape: int) -> torch.Tensor:
        """Return float32 zeros."""
        return torch.zeros(shape, dtype=torch.float32, device=self.device)

    def identity(self, n: int) -> torch.Tensor:
        """Return the identity matrix."""
        return torch.eye(n, dtype=torch.float32, device=self.device)

    def normal(self, *shape: int) -> torch.Tensor:
        """Draw standard normal values."""
        return self.tensor(self.rng.standard_normal(shape, dtype=np.float32))

    def sample(self, n: int, at_most: int) -> np.ndarray:
        """Draw sorted positions below `n`, without replacement."""
        if n <= at_most:
            return np.arange(n)
        return np.sort(self.rng.choice(n, at_most, replace=False))

    def sample_rows(self, points: torch.Tensor, at_most: int) -> torch.Tensor:
        """Draw rows without replacement, in their order."""
        return points[self.index(self.sample(len(points), at_most))]


def host(tensor: torch.Tensor) -> np.ndarray:
    """Bring a tensor back as a numpy array."""
    return tensor.detach().cpu().numpy()


def _resolve(device: str | torch.device) -> torch.device:
    if device == "auto":
        return torch.device("cuda" if _cuda_works() else "cpu")
    try:
        resolved = torch.device(device)
    except (RuntimeError, TypeError):
        resolved = None
    if resolved is None or resolved.type not in {"cpu", "cuda"}:
        raise ValueError(f"Unknown device {device!r}: use 'auto', 'cpu', 'cuda' or 'cuda:<index>'.")
    if resolved.type == "cuda" and (resolved.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={device!r} is not available: torch sees {torch.cuda.device_count()} CUDA devices. "
            "Pass device='cpu' or 'auto'."
        )
    return resolved


def _cuda_works() -> bool:
    """Tell whether a GPU runs kernels: one that is too old for this torch, or full, is still "available"."""
    try:
        return torch.cuda.is_available() and bool(torch.ones(1, device="cuda").add(1).item())
    except RuntimeError:
        return False
