"""Normalise each kind of modality in its own way."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse

from .._math._linear import (
    Block,
    count_detected,
    dense,
    entries,
    per_column,
    per_entry,
    row_sums,
    stack,
    take_columns,
    take_logs,
    widen,
    with_entries,
)
from ._encoding import Encoding
from ._levels import Levels
from ._views import Kind, Modality

Transform = Literal["tfidf", "log-normalise", "clr", "log", "none"]

_SMALLEST_CLR_PANEL = 5  # With fewer antibodies, a cell's mean is its signal and not its depth.
_PSEUDOCOUNT_SHARE = 0.25  # Of the geometric mean count, which lies between background and signal: near background.

# Values that arrive normalised are clipped far outside their bulk, so that a wild cell cannot become a component.
_TAIL = 0.01
_SPARSE_CLIP = 10  # Times the upper quantile of the non-zero values.
_DENSE_CLIP = 3  # Times the widest range between the quantiles: Tukey's fence for values that are "far out".
_QUANTILE_ROWS = 2000  # Twenty rows in each tail.


def choose_transform(kind: Kind, encoding: Encoding, n_features: int) -> Transform:
    """Name the normalisation for a modality whose values have the given encoding."""
    if kind == "atac":
        return "tfidf"
    if kind == "generic" or not encoding.gives_counts:
        return "none"
    if kind == "rna":
        return "log-normalise"
    return "clr" if n_features >= _SMALLEST_CLR_PANEL else "log"


@dataclass(frozen=True)
class Normaliser:
    """A fitted map from a block of decoded values to the features that the methods see. It treats each row alone."""

    transform: Transform
    features: np.ndarray
    """Positions of the chosen features."""
    scale: np.ndarray
    """The factor for each chosen feature: an inverse spread, or an inverse document frequency."""
    target: float
    """The depth that cells are brought to, or the pseudocount of a small panel.

    Under CLR and TF-IDF it is 1, unless only some features are there: then it makes up for the others.
    """
    levels: Levels
    low: np.ndarray
    """For each chosen feature: the value that means "closed" under TF-IDF, and the lower clip under "none"."""
    high: np.ndarray
    is_sparse: bool
    log_weights: np.ndarray | None = None
    """Under CLR, each column's weight in the mean log count, if only some features are there."""

    @classmethod
    def fit(cls, sample: Block, kind: Kind, encoding: Encoding, mask: np.ndarray | None = None) -> Normaliser:
        """Fit the transform on a sample of decoded rows. It keeps the features in `mask`, or all, and scales none."""
        n_cells, n_features = sample.shape
        transform = choose_transform(kind, encoding, n_features)
        signed = encoding.form == "signed"
        if transform == "none":
            is_sparse = not signed and np.count_nonzero(entries(sample)) < n_cells * n_features / 2
        else:
            is_sparse = transform in {"tfidf", "log-normalise"}
        features = np.arange(n_features) if mask is None else np.flatnonzero(mask)
        low = np.zeros(len(features), np.float32)
        high = np.zeros(len(features), np.float32)
        target = 1.0
        if transform == "none":
            low, high = _sparse_clip_range(sample[:, features]) if is_sparse else clip_range(sample[:, features])
        elif transform == "tfidf" and signed:
            low = dense(sample).min(0)[features]
        elif transform == "log-normalise":
            target = float(np.median(_totals(sample)))
        elif transform == "log":
            target = _PSEUDOCOUNT_SHARE * float(np.exp(np.log1p(dense(sample)).mean()))
        scale = np.ones(len(features), np.float32)
        levels = _levels(sample, transform, signed=signed)
        return cls(transform, features, scale, target, levels, low, high, bool(is_sparse))

    @property
    def is_logarithmic(self) -> bool:
        """Whether differences between unscaled values are log fold changes."""
        return self.transform not in {"tfidf", "none"}

    def keep_features(self, keep: np.ndarray) -> Normaliser:
        """Narrow to some of the chosen features."""
        return replace(
            self,
            features=self.features[keep],
            scale=self.scale[keep],
            low=self.low[keep],
            high=self.high[keep],
        )

    def restricted(self, available: np.ndarray) -> Normaliser:
        """Adapt to a matrix that has only the `available` columns, so that their values stay about the same."""
        if available.all():
            return self
        kept = available[self.features]
        narrowed = self.keep_features(kept)
        new_positions = np.cumsum(available) - 1
        narrowed = replace(narrowed, features=new_positions[narrowed.features], levels=self.levels.keep(available))
        if self.transform == "clr":
            weights, offset = self.levels.mean_log(available)
            return replace(narrowed, target=float(np.exp(-offset)), log_weights=weights)
        means = self.levels.means
        if self.transform == "log-normalise":
            return replace(narrowed, target=self.target * float(means[available].sum() / means.sum()))
        if self.transform == "tfidf":
            return replace(narrowed, target=float(means[self.features[kept]].sum() / means[self.features].sum()))
        return narrowed

    def __call__(self, block: Block) -> tuple[Block, np.ndarray]:
        """Return the normalised features and each cell's depth."""
        values, depth = self.unscaled(block)
        if isinstance(values, np.ndarray):
            return values * self.scale, depth
        if (self.scale != 1).any():
            values.data *= per_column(values, self.scale)
        if self.transform == "tfidf":
            lengths = np.sqrt(row_sums(values, values.data**2) / np.float32(self.target))
            values.data /= per_entry(values, lengths)
        return values, depth

    def unscaled(self, block: Block) -> tuple[Block, np.ndarray]:
        """Normalise without the factors per feature. Return new values, and each cell's depth."""
        chosen = block if len(self.features) == block.shape[1] else take_columns(block, self.features)
        if self.transform == "tfidf":
            opened = self._opened(chosen)
            return opened, np.diff(opened.indptr).astype(np.float32) / np.float32(self.target)
        if self.transform == "none":
            return self._clipped(chosen), np.ones(block.shape[0], np.float32)
        sizes = self._size_factors(block)
        if not self.is_sparse:
            return take_logs(dense(chosen) / sizes[:, None]), sizes
        counts = sparse.csr_matrix(chosen)
        values = counts.data / per_entry(counts, sizes)
        return with_entries(counts, take_logs(values)), sizes

    def restore(self, values: np.ndarray, chosen: np.ndarray, block: Block) -> np.ndarray:
        """Map normalised values of the `chosen` features back to the decoded units of the cells in `block`."""
        values = values / self.scale[chosen]
        if self.transform == "none":
            return values
        if self.transform != "tfidf":
            return np.expm1(values) * self._size_factors(block)[:, None]
        peaks = block[:, self.features]
        opened = self._opened(peaks)
        lengths = np.sqrt(row_sums(opened, self.scale[opened.indices] ** 2) / np.float32(self.target))
        chance_of_open = np.minimum(values * lengths[:, None], 1)
        value_if_open = _totals(peaks) / np.maximum(np.diff(opened.indptr), 1)
        return chance_of_open * value_if_open[:, None]

    def _opened(self, peaks: Block) -> sparse.csr_matrix:
        """Return a 1 for each open peak, which counts, TF-IDF and scaled values all still tell."""
        opened = sparse.csr_matrix(dense(peaks) > self.low if self.low.any() else peaks)
        return with_entries(opened, np.ones(opened.nnz, np.float32))

    def _clipped(self, block: Block) -> Block:
        if not self.is_sparse:
            return np.clip(dense(block), self.low, self.high)
        values = sparse.csr_matrix(block)
        return with_entries(values, np.minimum(values.data, self.high[values.indices]))

    def _size_factors(self, block: Block) -> np.ndarray:
        if self.transform == "clr":
            logs = take_logs(dense(block).copy())
            mean_log = logs.mean(1) if self.log_weights is None else np.einsum("ij,j->i", logs, self.log_weights)
            return np.exp(mean_log) / np.float32(self.target)
        if self.transform == "log":
            return np.full(block.shape[0], self.target, np.float32)
        return _totals(block) / np.float32(self.target)


def read_normalised(
    parts: Iterable[tuple[Modality, np.ndarray]], normaliser: Normaliser, cells: np.ndarray
) -> tuple[Block, np.ndarray]:
    """Return the features and the depths of distinct cells, from each panel's rows. What was not measured is zero."""
    values, rows, depths = read_as_stored(parts, normaliser, cells)
    return (values if (np.diff(rows) > 0).all() else values[rows]), depths


def read_as_stored(
    parts: Iterable[tuple[Modality, np.ndarray]], normaliser: Normaliser, cells: np.ndarray
) -> tuple[Block, np.ndarray, np.ndarray]:
    """Do the same without a second copy: return the features as they were read, each cell's row, and its depth."""
    blocks = []
    positions = []
    depths = np.zeros(len(cells), np.float32)
    is_lacking = np.ones(len(cells), bool)
    for part, available in parts:
        own = np.flatnonzero(np.isin(cells, part.cells))
        if not len(own):
            continue
        own = own[np.argsort(part.rows_of(cells[own]))]
        normalise = partial(normalise_block, normaliser.restricted(available), part.encoding)
        results = part.matrix.keep_rows(part.rows_of(cells[own])).map(normalise)
        depths[own] = np.concatenate([depth for _, depth in results])
        blocks += [widen(results.pop(0)[0], available[normaliser.features]) for _ in range(len(results))]
        positions.append(own)
        is_lacking[own] = False
    if is_lacking.any():
        zeros = sparse.csr_matrix((is_lacking.sum(), len(normaliser.features)), dtype=np.float32)
        blocks.append(zeros if normaliser.is_sparse else dense(zeros))
    rows = np.argsort(np.concatenate([*positions, np.flatnonzero(is_lacking)]))
    return stack(blocks), rows, depths


def normalise_block(normaliser: Normaliser, encoding: Encoding, block: Block) -> tuple[Block, np.ndarray]:
    """Decode and normalise some rows as they are stored."""
    return normaliser(encoding.decode(block))


def _levels(sample: Block, transform: Transform, *, signed: bool) -> Levels:
    n_cells = sample.shape[0]
    if transform == "clr":
        return Levels.of_logs(np.log1p(dense(sample)))
    if transform == "tfidf" and signed:
        return Levels.of_means((dense(sample) > dense(sample).min(0)).mean(0))
    if transform == "tfidf":
        return Levels.of_means(count_detected(sample) / n_cells)
    return Levels.of_means(np.full(n_cells, 1 / n_cells, np.float32) @ sample)


def _totals(block: Block) -> np.ndarray:
    """Sum the rows, with the same rounding whether they arrive sparse or dense."""
    values = sparse.csr_matrix(block)
    return row_sums(values, values.data)


def _sparse_clip_range(sample: Block) -> tuple[np.ndarray, np.ndarray]:
    values = sparse.csr_matrix(sample).data
    top = _SPARSE_CLIP * np.quantile(values, 1 - _TAIL, method="lower") if len(values) else 0
    return np.zeros(sample.shape[1], np.float32), np.full(sample.shape[1], top, np.float32)


def clip_range(sample: Block, *, by_column: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds far outside the bulk of each column: by its own range, or by the widest one."""
    rows = dense(sample[:: max(1, sample.shape[0] // _QUANTILE_ROWS)])
    low = np.quantile(rows, _TAIL, axis=0, method="higher")
    high = np.quantile(rows, 1 - _TAIL, axis=0, method="lower")
    ranges = high - low if by_column else (high - low).max()
    margin = np.where(ranges > 0, _DENSE_CLIP * ranges, np.inf)
    return (low - margin).astype(np.float32), (high + margin).astype(np.float32)
