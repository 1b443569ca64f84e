"""Normalise each assay in its own way, and choose its features."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage, sparse

from .._math._linear import Block, column_moments, dense, entries
from ._encoding import Encoding

_N_GENES = 2000
_N_PEAKS = 100_000
_MIN_CELLS = 3
_SMALL_PANEL = 5


def choose_transform(kind: str, encoding: Encoding, n_features: int) -> str:
    """Name the normalisation for an assay whose values have the given encoding."""
    if kind == "atac":
        return "tfidf"
    if kind == "generic" or not encoding.gives_counts:
        return "none"
    if kind == "rna":
        return "log-normalise"
    # With a few antibodies, a cell's mean is its signal and not its depth.
    return "clr" if n_features >= _SMALL_PANEL else "log"


@dataclass(frozen=True)
class Normaliser:
    """A fitted map from a block of decoded values to the features that the methods see. It treats each row alone."""

    transform: str
    features: np.ndarray
    """Positions of the chosen features."""
    scale: np.ndarray
    """The factor for each chosen feature: an inverse spread, or an inverse document frequency."""
    target: float
    """The depth that cells are brought to, or the pseudocount of a small panel."""
    low: np.ndarray
    """For each chosen feature: the value that means "closed" under TF-IDF, and the lower clip under "none"."""
    high: np.ndarray
    is_sparse: bool

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        """Return the normalised features and each cell's depth."""
        values, depth = self._transform(block)
        if not self.is_sparse:
            return values * self.scale, depth
        values.data *= self.scale[values.indices]
        if self.transform == "tfidf":
            values.data /= np.repeat(np.sqrt(row_sums(values, values.data**2)), np.diff(values.indptr))
        return values, depth

    def restore(self, values: np.ndarray, chosen: np.ndarray, block: Block) -> np.ndarray:
        """Map normalised values of the `chosen` features back to the decoded units of the cells in `block`."""
        values = values / self.scale[chosen]
        if self.transform == "none":
            return values
        if self.transform == "tfidf":  # The chance of being open, times the cell's typical value for an open peak.
            opened, depth = self._transform(block)
            length = np.sqrt(row_sums(opened, self.scale[opened.indices] ** 2))
            typical = np.asarray(block[:, self.features].sum(1)).ravel() / np.maximum(depth, 1)
            return np.minimum(values * length[:, None], 1) * typical[:, None]
        return np.expm1(values) * self._size_factors(block)[:, None]

    def _size_factors(self, block: Block) -> np.ndarray:
        if self.transform == "clr":
            return np.exp(np.log1p(dense(block)).mean(1))
        if self.transform == "log":
            return np.full(block.shape[0], self.target, np.float32)
        return row_sums(sparse.csr_matrix(block)) / np.float32(self.target)

    def _transform(self, block: Block) -> tuple[Block, np.ndarray]:
        """Normalise without the factors per feature. The values are a new array."""
        subset = block if len(self.features) == block.shape[1] else block[:, self.features]
        if self.transform == "tfidf":
            # Only whether a peak is open is used, which counts, TF-IDF and scaled values all still tell.
            opened = sparse.csr_matrix(dense(subset) > self.low if self.low.any() else subset)
            values = _with_entries(opened, np.ones(opened.nnz, np.float32))
            return values, np.diff(values.indptr).astype(np.float32)
        if self.transform == "none":
            depth = np.ones(block.shape[0], np.float32)
            if not self.is_sparse:
                return np.clip(dense(subset), self.low, self.high), depth
            subset = sparse.csr_matrix(subset)
            return _with_entries(subset, np.minimum(subset.data, self.high[subset.indices])), depth
        sizes = self._size_factors(block)
        if not self.is_sparse:
            return np.log1p(dense(subset) / sizes[:, None]), sizes
        subset = sparse.csr_matrix(subset)
        values = subset.data / np.repeat(sizes, np.diff(subset.indptr))
        return _with_entries(subset, np.log1p(values, out=values)), sizes


def row_sums(block: sparse.csr_matrix, values: np.ndarray | None = None) -> np.ndarray:
    """Sum each row's entries, or the `values` given in their place."""
    sums = np.zeros(block.shape[0], np.float32)
    filled = np.diff(block.indptr) > 0
    sums[filled] = np.add.reduceat(block.data if values is None else values, block.indptr[:-1][filled])
    return sums


def _with_entries(block: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    return sparse.csr_matrix((values, block.indices, block.indptr), block.shape)


def plain_normaliser(sample: Block, kind: str, encoding: Encoding, mask: np.ndarray | None = None) -> Normaliser:
    """Fit the transform alone, on a sample of decoded rows: no features are chosen, and none is scaled."""
    n, p = sample.shape
    transform = choose_transform(kind, encoding, p)
    signed = encoding.form == "signed"
    mostly_zero = np.count_nonzero(entries(sample)) < 0.5 * n * p
    is_sparse = transform in {"tfidf", "log-normalise"} or (transform == "none" and mostly_zero and not signed)
    features = np.arange(p) if mask is None else np.flatnonzero(mask)
    zeros = np.zeros(len(features), np.float32)
    low, high, target = zeros, zeros, 1.0
    if transform == "none":
        low, high = _clip_range(sample[:, features], is_sparse=is_sparse)
    elif transform == "tfidf" and signed:
        low = dense(sample).min(0)[features]
    elif transform == "log-normalise":
        target = float(np.median(row_sums(sparse.csr_matrix(sample))))
    elif transform == "log":
        target = float(np.exp(np.log1p(dense(sample)).mean())) / 4
    return Normaliser(transform, features, zeros + 1, target, low, high, is_sparse)


def fit_normaliser(sample: Block, kind: str, encoding: Encoding, mask: np.ndarray | None) -> Normaliser:
    """Fit on a sample of decoded rows. A `mask` fixes the features in place of the automatic choice."""
    (n, p), draft = sample.shape, plain_normaliser(sample, kind, encoding, mask)
    transform = draft.transform
    values, _ = draft._transform(sample)
    mean, variance = column_moments(values)
    keep, scale = variance > 1e-10 * mean**2, draft.scale
    if transform == "tfidf":
        keep &= mean * n > min(_MIN_CELLS, mean.max() * n) - 0.5
        keep = _top(mean, keep, _N_PEAKS if mask is None else p)
        # A square-root IDF gives peaks equal noise, so that no component forms around one common peak.
        scale = (mean + np.median(mean[keep])) ** -0.5 if keep.any() else scale
    elif kind == "rna" and encoding.form != "signed":
        if mask is None and keep.sum() > _N_GENES:
            keep &= np.asarray((values > 0).sum(0)).ravel() >= _MIN_CELLS
            keep = _top(_excess_dispersion(mean, variance, keep), keep, _N_GENES)
        # Unit variance, but for genes seen in under a hundred cells or so: a handful of counts must not become an axis.
        scale = (variance + 100 / n) ** -0.5
    elif kind == "rna" and not sparse.issparse(values):  # Already z-scores, in which undetected is the lowest value.
        scale = (1 + 100 / np.maximum((values > values.min(0)).sum(0), 1)) ** -0.5
    elif transform == "none" and keep.any():
        scale = scale / np.sqrt(variance[keep].mean())
    return replace(
        draft,
        features=draft.features[keep],
        scale=scale[keep].astype(np.float32),
        low=draft.low[keep],
        high=draft.high[keep],
    )


def _clip_range(sample: Block, *, is_sparse: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds far outside the bulk of the values, so that a wild cell cannot take over the components."""
    p = sample.shape[1]
    if is_sparse:
        values = sparse.csr_matrix(sample).data
        top = 10 * np.quantile(values, 0.99, method="lower") if len(values) else 0
        return np.zeros(p, np.float32), np.full(p, top, np.float32)
    rows = dense(sample[:: max(1, sample.shape[0] // 2000)])
    low, high = np.quantile(rows, 0.01, axis=0, method="higher"), np.quantile(rows, 0.99, axis=0, method="lower")
    margin = 3 * (high - low).max() or np.inf
    return (low - margin).astype(np.float32), (high + margin).astype(np.float32)


def _excess_dispersion(mean: np.ndarray, variance: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Score each gene's dispersion against that of genes with a similar mean, as a robust z-score."""
    order = np.flatnonzero(usable)[np.argsort(mean[usable], kind="stable")]
    dispersion = np.log(variance[order] / mean[order])
    residual = dispersion - ndimage.median_filter(dispersion, 201, mode="mirror")
    score = np.zeros(len(mean))
    score[order] = residual / (ndimage.median_filter(np.abs(residual), 201, mode="mirror") + 1e-3)
    return score


def _top(score: np.ndarray, usable: np.ndarray, n: int) -> np.ndarray:
    keep = np.zeros_like(usable)
    keep[np.flatnonzero(usable)[np.argsort(-score[usable], kind="stable")[:n]]] = True
    return keep
