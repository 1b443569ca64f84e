"""Silence the libraries' messages that a user of mucluster can do nothing about, without harm to other threads."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

LIBRARY_LOCK = threading.RLock()
"""Held around calls into scanpy, anndata and pandas.

They save and restore the process's warning filters, and scanpy swaps igraph's random generator. Two threads that do so
at once restore each other's temporary values. The arithmetic of a fit runs outside the lock.
"""


@contextmanager
def quiet_mudata() -> Iterator[None]:
    """Silence mudata 0.3's notice, on every new object, that its own defaults will change."""
    with LIBRARY_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        yield


@contextmanager
def scanpy_setting(name: str, value: object) -> Iterator[None]:
    """Change one of scanpy's settings for a while. Its own ways to do that differ between versions."""
    import scanpy as sc

    previous = getattr(sc.settings, name)
    setattr(sc.settings, name, value)
    try:
        yield
    finally:
        setattr(sc.settings, name, previous)


@contextmanager
def quiet_scanpy() -> Iterator[None]:
    """Silence scanpy's messages about a scratch object: its slots, constant features, and future defaults."""
    with LIBRARY_LOCK, scanpy_setting("verbosity", 0), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
