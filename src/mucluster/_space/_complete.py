"""Complete a sample of rows that have different panels, so that one set of components can be fitted to it."""

from __future__ import annotations

import numpy as np
from scipy import sparse, stats

from .._math._backend import Backend
from .._math._linear import Block, dense
from ._views import Modality


def read_completed(modality: Modality, cells: np.ndarray, backend: Backend) -> Block:
    """Read some cells, and copy what each one lacks from a cell of the same rank in depth that has it.

    Every feature then has the mean and the spread that it has where it was measured.
    """
    sample = modality.read(cells)
    if modality.panels is None:
        return sample
    panels = modality.panels.keep_cells(modality.rows_of(cells))
    if panels.complete.all():
        return sample
    values = sparse.csr_matrix(sample)
    depths = np.asarray(values.sum(1)).ravel()
    ranks = np.zeros(len(cells))
    for rows, _ in panels.groups():
        ranks[rows] = (stats.rankdata(depths[rows]) - backend.rng.random(len(rows))) / len(rows)

    completed = values
    for has, features in panels.blocks():
        if has.all() or not has.any():
            continue
        sources = np.flatnonzero(has)[np.argsort(ranks[has])]
        lacking = np.flatnonzero(~has)
        chosen = sources[(ranks[lacking] * len(sources)).astype(int)]
        copying = sparse.csr_matrix((np.ones(len(lacking), np.float32), (lacking, chosen)), (len(cells), len(cells)))
        completed = completed + copying @ values @ sparse.diags(features.astype(np.float32))
    completed.sort_indices()
    return dense(completed) if isinstance(sample, np.ndarray) else completed
