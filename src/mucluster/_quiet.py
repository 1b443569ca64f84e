"""Silence the libraries' messages that a user of mucluster can do nothing about."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_mudata() -> Iterator[None]:
    """Silence mudata 0.3's notice, on every new object, that its own defaults will change."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        yield


@contextmanager
def quiet_scanpy() -> Iterator[None]:
    """Silence scanpy's messages about a scratch object: its slots, constant features, and future defaults."""
    import scanpy as sc

    with sc.settings.verbosity.override(sc.Verbosity.error), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
