"""Choose a modality's features, and the factor on each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._math._backend import Backend
from .._math._linear import Block, column_moments, count_detected, dense
from ._genes import N_VARIABLE, Genes, highest, most_covarying
from ._normalise import Normaliser
from ._units import in_common_units
from ._views import Modality

_N_PEAKS = 100_000  # Bounds the axes at 12 MB. Rarer peaks are open in too few cells to shape a component.
_MIN_CELLS = 3  # scanpy's tutorials filter genes at the same number.
_CONSTANT = 1e-10  # A variance this small beside the squared mean is the rounding of float32.
_RARE_GENE = 20  # Cells. A gene seen in fewer is not scaled up in full: a handful of counts must not become an axis.


def select_features(sample: Block, modality: Modality, backend: Backend) -> Normaliser:
    """Fit a normaliser that chooses and scales features, on a sample of decoded rows. The user's mask is kept to."""
    n_cells = sample.shape[0]
    plain = Normaliser.fit(sample, modality.kind, modality.encoding, modality.mask)
    if modality.kind == "generic" and not plain.is_sparse:
        plain = in_common_units(plain, dense(sample[:, plain.features]))
    values, depths = plain.unscaled(sample)
    mean, variance = column_moments(values)
    keep = variance > _CONSTANT * mean**2
    scale = plain.scale
    if plain.transform == "tfidf":
        n_open = np.rint(mean * n_cells)
        keep &= n_open >= min(_MIN_CELLS, n_open.max())
        if modality.mask is None:
            keep = highest(mean, keep, _N_PEAKS)
        if keep.any():
            # A square-root IDF gives peaks equal noise, so that no component forms around one common peak.
            scale = (mean + np.median(mean[keep])) ** -0.5
    elif modality.kind == "rna" and modality.encoding.form != "signed":
        scale = (variance + _RARE_GENE / n_cells) ** -0.5
        if modality.mask is None and keep.sum() > N_VARIABLE:
            genes = Genes(sparse.csr_matrix(values), depths, mean, variance, scale)
            keep = most_covarying(genes, keep & (count_detected(values) >= _MIN_CELLS), backend.fork())
    elif modality.kind == "rna":  # Already z-scores, in which undetected is the lowest value.
        n_detected = (values > values.min(0)).sum(0)
        scale = (1 + _RARE_GENE / np.maximum(n_detected, 1)) ** -0.5
    elif plain.transform == "none" and keep.any():
        scale = scale / np.sqrt((variance * scale.astype(float) ** 2)[keep].mean())
    return replace(plain, scale=scale.astype(np.float32)).keep_features(keep)
