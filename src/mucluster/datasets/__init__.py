"""Simulated and real data to try the tools on."""

from ._simulate import simulate

__all__ = ["simulate"]
