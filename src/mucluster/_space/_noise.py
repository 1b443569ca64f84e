"""Measure the counting noise in the joint space, from two halves of each cell's reads."""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from scipy import sparse

from .._math._backend import Backend, host
from .._math._threads import in_parallel
from ._cells import JointCells
from ._normalise import Normaliser
from ._reduce import Reducer
from ._thin import can_be_thinned, compact, halve


def counting_noise(cells: JointCells, chosen: np.ndarray, backend: Backend, *, only_genes: bool = False) -> np.ndarray:
    """Return a draw of the noise in each chosen cell's coordinates. It is zero where the values are not reads.

    A cell is the mean of its halves, so half their difference is as large as its own noise.
    """
    backend = backend.fork()  # Later draws must not depend on which modalities hold reads.
    parts = []
    for fitted, weighting in zip(cells.modalities, cells.weightings, strict=True):
        noise = np.zeros((len(chosen), weighting.width), np.float32)
        parts.append(noise)
        if only_genes and fitted.kind != "rna":
            continue
        for part, available in fitted.by_panel(cells.views):
            reducer = fitted.reducer.restricted(available)
            rows = np.flatnonzero(np.isin(chosen, part.cells))
            if not len(rows) or not can_be_thinned(reducer.normaliser, part.encoding):
                continue
            normaliser, counts = compact(reducer.normaliser, part.read(chosen[rows]))
            first, second = halve(counts, backend)
            has_both = (first.getnnz(1) > 0) & (second.getnnz(1) > 0)
            if not has_both.any():
                continue
            scores = in_parallel(partial(_scores, reducer, normaliser, has_both, backend), (first, second))
            points = [weighting(own, backend) for own in scores]
            noise[rows[has_both]] = host(points[0] - points[1]) / 2
    return np.hstack(parts)


def _scores(
    reducer: Reducer, normaliser: Normaliser, rows: np.ndarray, backend: Backend, half: sparse.csr_matrix
) -> torch.Tensor:
    return reducer.scores(*normaliser(half if rows.all() else half[rows]), backend)
