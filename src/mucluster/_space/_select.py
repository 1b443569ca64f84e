"""Choose a modality's features, and the factor on each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from .._math._linear import Block, column_moments, dense
from ._normalise import Normaliser
from ._units import in_common_units
from ._views import Modality

_N_GENES = 2000  # The default of Seurat, and of scanpy's tutorials.
_N_PEAKS = 100_000  # Bounds the axes at 12 MB. Rarer peaks are open in too few cells to shape a component.
_MIN_CELLS = 3  # scanpy's tutorials filter genes at the same number.
_CONSTANT = 1e-10  # A variance this small beside the squared mean is the rounding of float32.
_RARE_GENE = 100  # Cells. A gene seen in fewer is not scaled up in full: a handful of counts must not become an axis.
_TREND_WINDOW = 201  # Genes of similar mean. The median of so many is not moved by the variable ones among them.
_LEAST_SCATTER = 1e-3  # Genes with a few counts can all have the same dispersion.


def select_features(sample: Block, modality: Modality) -> Normaliser:
    """Fit a normaliser that chooses and scales features, on a sample of decoded rows. The user's mask is kept to."""
    n_cells = sample.shape[0]
    plain = Normaliser.fit(sample, modality.kind, modality.encoding, modality.mask)
    if modality.kind == "generic" and not plain.is_sparse:
        plain = in_common_units(plain, dense(sample[:, plain.features]))
    values = plain.unscaled(sample)[0]
    mean, variance = column_moments(values)
    keep = variance > _CONSTANT * mean**2
    scale = plain.scale
    if plain.transform == "tfidf":
        n_open = np.rint(mean * n_cells)
        keep &= n_open >= min(_MIN_CELLS, n_open.max())
        if modality.mask is None:
            keep = _top(mean, keep, _N_PEAKS)
        if keep.any():
            # A square-root IDF gives peaks equal noise, so that no component forms around one common peak.
            scale = (mean + np.median(mean[keep])) ** -0.5
    elif modality.kind == "rna" and modality.encoding.form != "signed":
        if modality.mask is None and keep.sum() > _N_GENES:
            keep &= np.asarray((values > 0).sum(0)).ravel() >= _MIN_CELLS
            keep = most_variable(mean, variance, keep, _N_GENES)
        scale = (variance + _RARE_GENE / n_cells) ** -0.5
    elif modality.kind == "rna":  # Already z-scores, in which undetected is the lowest value.
        n_detected = (values > values.min(0)).sum(0)
        scale = (1 + _RARE_GENE / np.maximum(n_detected, 1)) ** -0.5
    elif plain.transform == "none" and keep.any():
        scale = scale / np.sqrt((variance * scale.astype(float) ** 2)[keep].mean())
    return replace(plain, scale=scale.astype(np.float32)).keep_features(keep)


def most_variable(mean: np.ndarray, variance: np.ndarray, usable: np.ndarray, n: int) -> np.ndarray:
    """Tell which of the `usable` genes are the `n` that vary most, for their means."""
    return usable if usable.sum() <= n else _top(_excess_dispersion(mean, variance, usable), usable, n)


def _excess_dispersion(mean: np.ndarray, variance: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Score each gene's dispersion against that of genes with a similar mean, as a robust z-score."""
    order = np.flatnonzero(usable)[np.argsort(mean[usable], kind="stable")]
    dispersion = np.log(variance[order] / mean[order])
    residual = dispersion - ndimage.median_filter(dispersion, _TREND_WINDOW, mode="mirror")
    scatter = ndimage.median_filter(np.abs(residual), _TREND_WINDOW, mode="mirror")
    score = np.zeros(len(mean))
    score[order] = residual / (scatter + _LEAST_SCATTER)
    return score


def _top(score: np.ndarray, usable: np.ndarray, n: int) -> np.ndarray:
    best = np.argsort(-score[usable], kind="stable")[:n]
    keep = np.zeros_like(usable)
    keep[np.flatnonzero(usable)[best]] = True
    return keep
