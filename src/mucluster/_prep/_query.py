"""Place new cells in a stored joint space."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._linear import Block, dense
from .._math._neighbors import nearest
from ._assay import Assay
from ._batch import align
from ._missing import find_donors
from ._reduce import Reducer
from ._space import Modality, Space, by_cell
from ._weigh import Weighting

_NEIGHBORS = 10


@dataclass(frozen=True)
class Stored:
    """A modality of the reference."""

    reducer: Reducer
    weighting: Weighting
    pool: np.ndarray
    """The scores of a sample of its cells."""


@dataclass(frozen=True)
class Match:
    """The query's assay for a stored modality."""

    assay: Assay
    available: np.ndarray
    """Which of the reference's features it has."""


@dataclass(frozen=True)
class QueryModality(Modality):
    """A modality whose gaps, be they features or cells, are filled from its scores."""

    match: Match | None
    raw: np.ndarray

    def features(self, cells: np.ndarray) -> tuple[Block, np.ndarray]:
        """Return corrected features, in the reference's layout."""
        mean, axes = self.reducer.mean, self.reducer.axes
        values = mean + host(self.scores[cells]) @ axes.T
        if self.match is not None and (own := np.isin(cells, self.match.assay.cells)).any():
            kept = self.match.available[self.reducer.normaliser.features]
            observed = self.reducer.restricted(self.match.available).features(self.match.assay, cells[own])[0]
            values[np.ix_(own, kept)] += dense(observed) - mean[kept] - self.raw[cells[own]] @ axes[kept].T
        return values, np.ones(len(cells), np.float32)


def query_space(
    stored: list[Stored], matches: list[Match | None], batches: np.ndarray, correct: bool | None, backend: Backend
) -> tuple[Space, torch.Tensor]:
    """Return the query's cells in the reference's space, and the reference's pool in it too."""
    n, n_pool = len(batches), len(stored[0].pool)
    present, raws, tables = np.zeros((n, len(stored)), bool), [], []
    for m, (known, match) in enumerate(zip(stored, matches, strict=True)):
        pool = backend.tensor(known.pool)
        raw = pool.new_zeros(n, pool.shape[1])
        if match is not None:
            present[match.assay.cells, m] = True
            rows = known.reducer.restricted(match.available).project(match.assay, backend)
            raw = by_cell(rows, match.assay, n, backend)
        scores = raw.clone()
        for batch in np.unique(batches[present[:, m]]) if correct is not False else ():
            cells = backend.index(np.flatnonzero(present[:, m] & (batches == batch)))
            moved = align(raw[cells], pool, backend)
            if correct or _is_batch_effect(raw[cells], moved, pool, backend):
                scores[cells] = moved
        raws.append(host(raw))
        tables.append(torch.cat([pool, scores]))
    views = [known.weighting(table, backend) for known, table in zip(stored, tables, strict=True)]
    donors = backend.index(find_donors(views, np.vstack([np.ones((n_pool, len(stored)), bool), present]), backend))
    joint = torch.cat([view[donors[:, m]] for m, view in enumerate(views)], 1)
    modalities: list[Modality] = [
        QueryModality(None, known.reducer, known.weighting, table[donors[n_pool:, m]], None, None, match, raw)  # type: ignore[arg-type]
        for m, (known, table, match, raw) in enumerate(zip(stored, tables, matches, raws, strict=True))
    ]
    return Space(modalities, joint[n_pool:], present, np.arange(0)), joint[:n_pool]


def _is_batch_effect(before: torch.Tensor, after: torch.Tensor, pool: torch.Tensor, backend: Backend) -> bool:
    """Tell whether aligning brought cells of varied types clearly closer to the reference.

    A sample of one type cannot show that: it may as well be a type that the reference lacks.
    """
    rows = backend.index(backend.sample(len(before), 1000))
    if len(rows) < 100 or before[rows].var(0).sum() < 0.4 * pool.var(0).sum():
        return False
    old, new = (nearest(points[rows], pool, 1)[0] for points in (before, after))
    moved = (after[rows] - before[rows]).norm(dim=1).median()
    return bool((new / old.clamp(min=1e-20)).median() < 0.95 and moved > 0.45 * new.median())


def familiarity(points: torch.Tensor, pool: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return how much each point resembles the pool, from 0 to 1, and its neighbours there.

    A point's distance to its neighbours is compared with those neighbours' distances to theirs, and with the pool's
    typical distance, since outliers in the pool should not vouch for a stranger.
    """
    k = min(_NEIGHBORS, len(pool) - 1)
    usual = nearest(pool, pool, k + 1)[0][:, 1:].mean(1)
    distances, found = nearest(points, pool, k)
    ratio = distances.mean(1) / ((usual[found].mean(1) * usual.median()).sqrt() + 1e-20)
    return host(1 / (1 + (ratio / 2) ** 6)), host(found)
