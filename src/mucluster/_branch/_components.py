"""Find the directions in which a branch varies, and turn them towards those least like a Gaussian."""

from __future__ import annotations

from typing import Literal

import numpy as np

from .._math._backend import TINY
from .._math._linear import Block, noise_edge
from ._covariates import Covariates

_N_COMPONENTS = 10  # One valley is enough, since each side is then looked at again.
_CELLS_PER_COMPONENT = 10  # Among more directions, some have a valley by chance.
_EXTRA_AXES = 6
_POWER_STEPS = 4  # Only axes that stand out from the noise are wanted, and those converge fast.
_MANY_FEATURES = 60  # Among fewer, most of the variance is structure and says nothing of the noise.
_ROUNDING = 1e-6  # Of the first axis's variance, in float32.
_ROTATIONS = 15  # Directions that have a valley converge in a few. The others never do, and are of no use.


def independent_components(
    block: Block, covariates: Covariates, variance: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the axes that noise of the given `variance` does not explain, and the standardised scores on them.

    A branch is small, so this runs on the host, and branches run side by side.
    """
    n_cells, n_features = block.shape
    n_axes = min(_N_COMPONENTS, n_features, n_cells // _CELLS_PER_COMPONENT)
    basis = rng.standard_normal((n_features, min(n_features, n_axes + _EXTRA_AXES)), dtype=np.float32)
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(block.T @ covariates.remove(block @ basis))[0]
    scores = covariates.remove(block @ basis)
    variances, rotation = np.linalg.eigh(scores.T @ scores / n_cells)
    floor = _ROUNDING * variances[-1] + TINY
    edge = noise_edge(variance, n_cells, n_features) if n_features > _MANY_FEATURES else floor
    kept = slice(-np.clip((variances > edge).sum(), 1, n_axes), None)
    whitening = rotation[:, kept] / np.sqrt(variances[kept].clip(min=floor))
    whitening = whitening @ rotate(scores @ whitening, "tails")
    return basis @ whitening, scores @ whitening


def rotate(white: np.ndarray, contrast: Literal["tails", "skew"]) -> np.ndarray:
    """Return the rotation that a fixed number of steps of FastICA find (Hyvarinen 1999)."""
    rotation = np.eye(white.shape[1], dtype=np.float32)
    for _ in range(_ROTATIONS if white.shape[1] > 1 else 0):
        rotated = white @ rotation
        if contrast == "skew":
            moved = white.T @ rotated**2 / len(white)
        else:
            squashed = np.tanh(rotated)
            slopes = 1 - np.einsum("ij,ij->j", squashed, squashed) / len(white)
            moved = white.T @ squashed / len(white) - rotation * slopes
        left, _, right = np.linalg.svd(moved)
        rotation = left @ right
    return rotation
