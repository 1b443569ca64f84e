"""Where a fit runs, and where its random numbers come from."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Backend:
    """A torch device and a private random generator. Every draw is made on the host, so devices see the same ones."""

    device: torch.device
    rng: np.random.Generator

    @classmethod
    def create(cls, device: str | torch.device = "cpu", rng: Any = 0) -> Backend:
        """Validate the user's `device` and `rng`."""
        try:
            generator = np.random.default_rng(rng)
        except (TypeError, ValueError):
            raise ValueError(f"`rng` must be a non-negative integer, a numpy Generator or None, not {rng!r}.") from None
        return cls(_resolve(device), generator)

    def tensor(self, array: Any) -> torch.Tensor:
        """Put an array on the device as float32."""
        return torch.from_numpy(np.require(array, np.float32, ["C", "W"])).to(self.device)

    def index(self, array: Any) -> torch.Tensor:
        """Put an array of positions on the device."""
        return torch.from_numpy(np.require(array, np.int64, ["C", "W"])).to(self.device)

    def normal(self, *shape: int) -> torch.Tensor:
        """Draw standard normal values."""
        return self.tensor(self.rng.standard_normal(shape, dtype=np.float32))

    def sample(self, n: int, at_most: int) -> np.ndarray:
        """Draw sorted positions below `n`, without replacement."""
        return np.arange(n) if n <= at_most else np.sort(self.rng.choice(n, at_most, replace=False))


def host(tensor: torch.Tensor) -> np.ndarray:
    """Bring a tensor back as a numpy array."""
    return tensor.detach().cpu().numpy()


@contextmanager
def computing() -> Iterator[None]:
    """Set up for a fit, whatever modes the caller is in, and restore them afterwards."""
    # numpy's and scipy's own BLAS threads spin after each small product, on the cores that torch needs next.
    blas = _thread_pools().select(prefix="libscipy_openblas")
    try:
        with blas.limit(limits=1), torch.inference_mode(False), torch.enable_grad():
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU ran out of memory. Free some of it, lower `max_cells`, or pass device='cpu'."
        ) from error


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
