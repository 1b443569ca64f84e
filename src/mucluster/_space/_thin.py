"""Drop some of each cell's reads at random, to see what depth and counting noise do to its scores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._math._backend import Backend
from .._math._linear import Block, per_entry, take_columns
from ._encoding import Encoding
from ._normalise import Normaliser

_WORD = 32  # Bits.


def can_be_thinned(normaliser: Normaliser, encoding: Encoding) -> bool:
    """Tell whether the decoded values are reads, and are normalised as such."""
    return encoding.gives_counts and encoding.form != "linear" and normaliser.transform != "none"


def compact(normaliser: Normaliser, block: Block) -> tuple[Normaliser, sparse.csr_matrix]:
    """Return counts that have no more columns than matter, and the normaliser for them."""
    counts = sparse.csr_matrix(block)
    if normaliser.is_sparse:  # The features that were not chosen count only in a cell's total.
        chosen = normaliser.features
        others = np.ones(counts.shape[1], np.float32)
        others[chosen] = 0
        counts = sparse.hstack([take_columns(counts, chosen), sparse.csr_matrix(counts @ others[:, None])], "csr")
        normaliser = replace(normaliser, features=np.arange(len(chosen)))
    return normaliser, counts.sorted_indices()


def thin(counts: sparse.csr_matrix, shares: np.ndarray, backend: Backend) -> sparse.csr_matrix:
    """Keep each read with its cell's chance."""
    rng = backend.fork().rng  # How many numbers are drawn depends on the counts. Later draws must not.
    reads = rng.binomial(np.rint(counts.data).astype(np.int64), per_entry(counts, shares))
    return _with_reads(counts, reads)


def halve(counts: sparse.csr_matrix, backend: Backend) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """Deal the reads into two halves at random. One bit decides each, which is far quicker than a binomial draw."""
    rng = backend.fork().rng
    reads = np.rint(counts.data)
    n_spare_bits = _WORD - reads.clip(max=_WORD).astype(np.uint32)
    first = np.bitwise_count(rng.integers(2**_WORD, size=len(reads), dtype=np.uint32) >> n_spare_bits)
    first = first.astype(np.float32)
    are_many = reads > _WORD
    first[are_many] = rng.binomial(reads[are_many].astype(np.int64), 1 / 2)
    return _with_reads(counts, first), _with_reads(counts, reads - first)


def _with_reads(counts: sparse.csr_matrix, reads: np.ndarray) -> sparse.csr_matrix:
    kept = np.flatnonzero(reads > 0)
    parts = (reads.take(kept), counts.indices.take(kept), np.searchsorted(kept, counts.indptr))
    return sparse.csr_matrix(parts, counts.shape, np.float32)
