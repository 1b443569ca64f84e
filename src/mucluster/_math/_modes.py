"""Compute in full float32, with gradients, whatever modes the caller has set, and restore those afterwards."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from operator import attrgetter

import torch
from threadpoolctl import ThreadpoolController

from ._backend import Backend
from ._shared import Shared
from ._threads import single_threaded_operations

_thread_pools = cache(ThreadpoolController)
_BLAS_LOCK = threading.Lock()


@contextmanager
def computing(backend: Backend) -> Iterator[None]:
    """Set up for a fit, or for placing cells."""
    try:
        with (
            single_threaded_operations(),
            _one_blas_thread(),
            _PRECISION.held(),
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cpu", enabled=False),
            torch.autocast(backend.device.type, enabled=False),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU ran out of memory. Free some of it, lower `max_cells`, or pass device='cpu'."
        ) from error


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Keep numpy's and scipy's own BLAS threads from spinning, after each small product, on the cores that torch needs.

    Only the thread that set this limit can lift it, so one fit sets it and any that run beside it leave it alone.
    """
    if not _BLAS_LOCK.acquire(blocking=False):
        yield
        return
    try:
        with _thread_pools().select(prefix="libscipy_openblas").limit(limits=1):
            yield
    finally:
        _BLAS_LOCK.release()


@contextmanager
def _full_precision() -> Iterator[None]:
    """Switch off TF32 and bfloat16 products. A distance is a small difference of large products, which they round."""
    libraries = [attrgetter(f"{name}.matmul")(torch.backends) for name in ("cuda", "mkldnn")]
    by_library = [library.fp32_precision for library in libraries]
    # torch also has one overall setting, which it refuses to report while a library's own contradicts it.
    for library in libraries:
        library.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for library, precision in zip(libraries, by_library, strict=True):
            library.fp32_precision = precision


_PRECISION = Shared(_full_precision)
