"""Messages and progress, at scanpy's verbosity."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import scanpy as sc
from scanpy.logging import info, warning
from tqdm.auto import tqdm

__all__ = ["info", "progress", "warning"]

_DELAY = 3  # Seconds. Most fits are over sooner, and then show no bar.


@contextmanager
def progress(name: str, unit: str) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each step. A bar appears after a few seconds, and never in a file or a pipe."""
    hidden = True if sc.settings.verbosity < 1 else None  # With None, tqdm draws only in a terminal or a notebook.
    with tqdm(desc=name, unit=f" {unit}", delay=_DELAY, leave=False, file=sc.settings.logfile, disable=hidden) as bar:
        yield bar.update
