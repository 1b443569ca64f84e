"""Messages and progress, at scanpy's verbosity."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import scanpy as sc
from scanpy.logging import info, warning
from tqdm.auto import tqdm

__all__ = ["info", "progress", "warning"]


@contextmanager
def progress(name: str, unit: str) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each step. A bar appears once the steps have taken a few seconds."""
    with tqdm(
        desc=name, unit=f" {unit}", delay=3, leave=False, file=sc.settings.logfile, disable=sc.settings.verbosity < 1
    ) as bar:
        yield bar.update
