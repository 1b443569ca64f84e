"""Drop some of each cell's reads at random, to see what depth and counting noise do to its scores."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._math._backend import Backend
from .._math._linear import Block, per_entry, with_entries
from ._encoding import Encoding
from ._normalise import Normaliser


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
        counts = sparse.hstack([counts[:, chosen], sparse.csr_matrix(counts @ others[:, None])], "csr")
        normaliser = replace(normaliser, features=np.arange(len(chosen)))
    return normaliser, counts.sorted_indices()


def thin(counts: sparse.csr_matrix, shares: np.ndarray, backend: Backend) -> sparse.csr_matrix:
    """Keep each read with its cell's chance."""
    rng = backend.fork().rng  # How many numbers are drawn depends on the counts. Later draws must not.
    reads = rng.binomial(np.rint(counts.data).astype(np.int64), per_entry(counts, shares))
    thinned = with_entries(counts, reads.astype(np.float32)).copy()
    thinned.eliminate_zeros()
    return thinned
