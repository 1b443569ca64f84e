"""Find the barcodes that hold only ambient reads, as the empty droplets of an unfiltered matrix do.

Few reads alone do not show that, since small and poorly sequenced cells have few too. But cells differ from each other,
and empty droplets are all samples of one profile (Lun et al. 2019), which is a mixture of the cells'.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from .._math._backend import TINY, Backend, host
from .._math._linear import Block, dense, principal_axes, with_entries
from .._math._sample import evenly
from .._space._views import MIN_CELLS, Modality

SHALLOW = 0.1
"""Of the usual depth. Cell Ranger, too, starts by taking all barcodes within a factor of ten for cells."""
DEEPEST_EMPTY = 0.25
"""Of the usual depth. The tail of the empty droplets reaches above `SHALLOW`."""

_SAMPLE = 1000  # Barcodes of each kind.
_FEATURES = 1000  # Those with the most reads, of which a barcode with a few dozen has any.
_FEWEST = 0.02  # Of the barcodes. Any filtered matrix has a tail of poor cells, which is for the user to judge.
_AXES = 10  # Enough for the lineages.
_UNIFORM = 0.2  # Of the variation between cells. Real ambient profiles vary a little, with the lane and the fragments.
_MOSTLY = 0.5  # A group that varies less than this is mostly empty droplets.
_SURE = 4  # Standard errors.
_AMBIENT_READS = 100  # What Lun et al. take to be surely empty.
_OUTNUMBER = 3  # Droplets are loaded so that at most one in ten holds a cell, and some empty ones have no read.


def usual_depth(depths: np.ndarray) -> float:
    """Return the depth of the barcode that a typical read is in. Unlike the median, it is a cell's."""
    ordered = np.sort(depths)
    return float(ordered[np.searchsorted(ordered.cumsum(dtype=np.float64), ordered.sum(dtype=np.float64) / 2)])


@dataclass(frozen=True)
class _Reads:
    """Sums over each barcode's reads, each of which is a point in the space in which cells differ most."""

    n: np.ndarray
    sums: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> _Reads:
        return cls(table[:, 0].astype(float), table[:, 2:].astype(float), table[:, 1].astype(float))

    def keep(self, rows: np.ndarray) -> _Reads:
        return _Reads(self.n[rows], self.sums[rows], self.squares[rows])

    @property
    def centre(self) -> np.ndarray:
        return self.sums.sum(0) / max(self.n.sum(), 1)

    @property
    def n_pairs(self) -> np.ndarray:
        return np.maximum(self.n * (self.n - 1), TINY)

    def distances(self, centre: np.ndarray) -> np.ndarray:
        """Estimate each barcode's squared distance from a profile. Over pairs of reads, counting noise cancels."""
        offsets = self.sums - self.n[:, None] * centre
        with_itself = self.squares - 2 * self.sums @ centre + self.n * (centre @ centre)
        return np.where(self.n > 1, (np.square(offsets).sum(1) - with_itself) / self.n_pairs, 0)

    def errors(self, n_pairs: np.ndarray) -> np.ndarray:
        """Return the standard error of a distance from so many pairs, for samples of one profile."""
        variance = self.squares.sum() / max(self.n.sum(), 1) - self.centre @ self.centre
        return variance * np.sqrt(2 / self.sums.shape[1] / n_pairs)


def find_ambient(modality: Modality, relative_depths: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """Tell which cells have only ambient reads in a modality. The arrays, and the result, are by cell."""
    is_ambient = np.zeros(len(batches), bool)
    cells = np.sort(modality.cells)
    depths = relative_depths[cells]
    shallow = cells[depths < SHALLOW]
    deep = cells[depths >= DEEPEST_EMPTY]
    if min(len(shallow), len(deep)) < MIN_CELLS or len(shallow) < _FEWEST * len(cells):
        return is_ambient
    is_binary = modality.kind == "atac"  # The two ends of one fragment are not independent reads.
    deep_counts = _counts(modality.read(deep[evenly(len(deep), _SAMPLE)]), is_binary)
    shallow_counts = _counts(modality.read(shallow[evenly(len(shallow), _SAMPLE)]), is_binary)
    if not shallow_counts.nnz:
        return is_ambient
    points, gap = _read_space(deep_counts[::2], shallow_counts)
    held_out = _Reads.of(deep_counts[1::2] @ points)
    variation = float(np.median(held_out.distances(held_out.centre)))

    is_mixture = gap < variation
    is_few_reads = np.asarray(shallow_counts.sum(1)).ravel() <= _AMBIENT_READS
    are_many = is_few_reads.mean() * len(shallow) > _OUTNUMBER * (len(cells) - len(shallow))
    if not (is_mixture or are_many):
        return is_ambient
    for part, has in modality.keep_rows(relative_depths[modality.cells] < DEEPEST_EMPTY).by_panel():
        reads = _Reads.of(part.matrix.read(partial(_sum_reads, part.encoding.decode, points[has], is_binary)))
        for batch in np.unique(batches[part.cells]):
            rows = np.flatnonzero(batches[part.cells] == batch)
            own = part.cells[rows]
            is_ambient[own] = _uniform(reads.keep(rows), relative_depths[own], variation, is_known=bool(are_many))
    return is_ambient & (is_ambient.sum() >= _FEWEST * len(cells))


def _counts(block: Block, is_binary: bool) -> sparse.csr_matrix:
    counts = sparse.csr_matrix(block)
    return with_entries(counts, np.ones_like(counts.data)) if is_binary else counts


def _sum_reads(decode: Callable[[Block], Block], points: np.ndarray, is_binary: bool, block: Block) -> np.ndarray:
    return _counts(decode(block), is_binary) @ points


def _read_space(deep: sparse.csr_matrix, shallow: sparse.csr_matrix) -> tuple[np.ndarray, float]:
    """Return what a read of each feature adds to :class:`_Reads`, and how far the two pooled profiles are apart.

    Distances are chi-squared, so that every direction has about the same counting noise.
    """
    totals = [np.asarray(counts.sum(0), float).ravel() for counts in (deep, shallow)]
    chosen = np.sort(np.argsort(-totals[0] - totals[1], kind="stable")[:_FEATURES])
    of_deep, of_shallow = (total[chosen] / max(total[chosen].sum(), 1) for total in totals)
    weights = 1 / np.sqrt(of_deep + 1 / len(chosen))
    counting_noise = of_shallow @ weights**2 / max(totals[1][chosen].sum(), 1)
    gap = np.square((of_shallow - of_deep) * weights).sum() - counting_noise

    counts = dense(deep[:, chosen])
    profiles = (counts / np.maximum(counts.sum(1, keepdims=True), 1) * weights).astype(np.float32)
    axes = host(principal_axes(profiles, profiles.mean(0), _AXES, Backend.create())[0]) * weights[:, None]
    points = np.zeros((deep.shape[1], 2 + axes.shape[1]))
    points[chosen] = np.column_stack([np.ones(len(chosen)), np.square(axes).sum(1), axes])
    return points, float(gap)


def _uniform(reads: _Reads, depths: np.ndarray, variation: float, *, is_known: bool) -> np.ndarray:
    """Find one batch's empty droplets, given the `variation` between cells, and whether it `is_known` to have any."""
    is_ambient = np.zeros(len(depths), bool)
    is_shallow = depths < SHALLOW
    distances = reads.distances(reads.keep(is_shallow).centre)

    def spread(rows: np.ndarray) -> tuple[float, float]:
        """Return the mean distance of some barcodes, and what chance could add to it."""
        n_pairs = reads.n_pairs[rows]
        return np.average(distances[rows], weights=n_pairs), _SURE * float(reads.errors(n_pairs.sum()))

    # From the shallowest up, by factors of two, for as long as the barcodes are mostly alike.
    steps = np.floor(np.log2(depths / DEEPEST_EMPTY))
    for step in np.unique(steps):
        mean, margin = spread(steps == step)
        if mean > _MOSTLY * max(variation, 0) + margin:
            break
        is_ambient |= steps == step
    is_ambient &= distances < _UNIFORM * max(variation, 0) + _SURE * reads.errors(reads.n_pairs)
    if (is_ambient & is_shallow).sum() < MIN_CELLS:
        return np.zeros_like(is_ambient)
    mean, margin = spread(is_ambient & is_shallow)
    return is_ambient & (is_known or mean + margin < _UNIFORM * variation)
