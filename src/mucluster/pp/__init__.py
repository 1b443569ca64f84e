"""Preprocessing. The tools need none: this is for scanpy's and muon's own plots and tests."""

from ._normalize import normalize

__all__ = ["normalize"]
