"""Choose genes: first those that vary most, and then those that vary together with them.

In shallow cells, chance decides which of the rare genes look most variable, and the common genes that tell the types
never do. That a gene follows many others shows at any depth.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, sparse

from .._math._backend import TINY, Backend, host
from .._math._linear import Operator, noise_edge, per_column, principal_axes, take_columns

N_VARIABLE = 2000
"""The default of Seurat, and of scanpy's tutorials. A matrix of no more genes is a panel, and is used whole."""

_N_COVARYING = 1000  # As accurate as twice as many on the benchmarks, and these genes are the less sparse ones.
_N_AXES = 30  # As many as the joint space keeps.
_TREND_WINDOW = 201  # Genes of similar mean. The median of so many is not moved by the variable ones among them.
_LEAST_SCATTER = 1e-3  # Genes with a few counts can all have the same dispersion.
_TWOFOLD = np.log(2) ** 2  # A gene that follows the others by this much counts for half. Housekeeping genes do less.


@dataclass(frozen=True)
class Genes:
    """Log-normalised values of some cells, with each gene's statistics."""

    values: sparse.csr_matrix
    depths: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    scale: np.ndarray


def most_variable(mean: np.ndarray, variance: np.ndarray, usable: np.ndarray, n: int) -> np.ndarray:
    """Tell which of the `usable` genes are the `n` that vary most, for their means."""
    return usable if usable.sum() <= n else highest(_excess_dispersion(mean, variance, usable), usable, n)


def most_covarying(genes: Genes, usable: np.ndarray, backend: Backend) -> np.ndarray:
    """Tell which of the `usable` genes are best explained by the components of the most variable ones."""
    is_variable = most_variable(genes.mean, genes.variance, usable, N_VARIABLE)
    scores, variances = _components(genes, is_variable, backend)
    n_cells, n_axes = scores.shape
    covariances = genes.values.T @ scores / n_cells
    own_shares = (genes.variance * genes.scale**2 * is_variable)[:, None] / variances
    covariances *= np.maximum(1 - own_shares, 0)  # A gene is part of the components, and must not vouch for itself.
    explained = np.square(covariances).sum(1) / (genes.variance + TINY) - n_axes / n_cells
    # The slope of log1p at a gene's mean turns its explained variance into a squared log fold change.
    changes = np.maximum(explained, 0) * genes.variance / (np.expm1(-genes.mean) ** 2 + TINY)
    return highest(explained * changes / (changes + _TWOFOLD), usable, _N_COVARYING)


def highest(score: np.ndarray, usable: np.ndarray, n: int) -> np.ndarray:
    """Tell which of the `usable` features have the `n` highest scores."""
    best = np.argsort(-score[usable], kind="stable")[:n]
    keep = np.zeros_like(usable)
    keep[np.flatnonzero(usable)[best]] = True
    return keep


def _components(genes: Genes, chosen: np.ndarray, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised scores, less depth, on the axes that noise does not explain. Also their variances."""
    scale = genes.scale[chosen].astype(np.float32)
    block = sparse.csr_matrix(take_columns(genes.values, np.flatnonzero(chosen)))
    block.data *= per_column(block, scale)
    axes, variances = principal_axes(block, genes.mean[chosen] * scale, _N_AXES, backend)
    edge = noise_edge(float(np.mean(genes.variance[chosen] * scale**2)), *block.shape)
    n_axes = max(1, int((variances > edge).sum()))
    scores = host(Operator(block, backend) @ (axes / variances.sqrt())[:, :n_axes])
    design = np.column_stack([np.ones(len(scores), np.float32), np.log(genes.depths + np.float32(TINY))])
    return scores - design @ np.linalg.lstsq(design, scores, rcond=None)[0], host(variances[:n_axes])


def _excess_dispersion(mean: np.ndarray, variance: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Score each gene's dispersion against that of genes with a similar mean, as a robust z-score."""
    order = np.flatnonzero(usable)[np.argsort(mean[usable], kind="stable")]
    dispersion = np.log(variance[order] / mean[order])
    residual = dispersion - ndimage.median_filter(dispersion, _TREND_WINDOW, mode="mirror")
    scatter = ndimage.median_filter(np.abs(residual), _TREND_WINDOW, mode="mirror")
    score = np.zeros(len(mean))
    score[order] = residual / (scatter + _LEAST_SCATTER)
    return score
