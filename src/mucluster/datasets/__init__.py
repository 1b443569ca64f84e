"""Simulated and real data to try the tools on."""

from ._download import pbmc_mosaic, snare_cortex
from ._simulate import simulate

__all__ = ["pbmc_mosaic", "simulate", "snare_cortex"]
