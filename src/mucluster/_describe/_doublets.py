"""Score doublets: add pairs of real cells, and learn to tell those from single ones (as scDblFinder does)."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from .._math._backend import Backend, host
from .._math._neighbors import nearest
from .._space._encoding import Encoding
from .._space._joint import JointSpace
from .._space._matrix import Matrix
from .._space._views import Modality, Views
from ._depths import measure_cells

_MOST_REAL = 8000  # Cells to learn from. They and the pairs bound the search for neighbours.
_FEWEST_PAIRS = 2000  # Enough for the classifier, however few cells there are.
_NEIGHBORS = (3, 10, 30)  # The share of pairs is read at each scale.
_TREES = 40


@dataclass(frozen=True)
class Doublets:
    """Each cell's score, and the added pair that it is most like."""

    scores: np.ndarray
    """From 0 to 1. At 0.5, such a cell is as common among the pairs as among the real cells."""
    parents: np.ndarray
    """Cells x 2: the cells of that pair, or -1."""

    @classmethod
    def find(cls, views: Views, measures: Iterable[pd.DataFrame], backend: Backend) -> Doublets:
        """Score all cells, given what :func:`measure_cells` says of each modality. No batch is corrected."""
        samples = _samples(views)
        as_one = replace(views, batches=np.zeros(len(views), np.int64), batch_names=np.array([""], object))
        space, cells = JointSpace.fit(as_one, backend)
        real = backend.sample(len(views), _MOST_REAL)
        pairs = _draw_pairs(samples, max(len(real), _FEWEST_PAIRS), backend)
        added = _add(views, pairs)
        points = torch.cat([cells.joint, space.transform(added, backend, align=False).joint])

        known = np.append(real, len(views) + np.arange(len(pairs)))
        is_pair = known >= len(views)
        table, nearest_pairs = _neighborhoods(points, known, is_pair, backend)
        added_measures = [measure_cells(modality, len(added)) for modality in added.modalities.values()]
        all_depths = pd.concat([_log_depths(views, measures), _log_depths(added, added_measures)]).to_numpy(float)
        table = np.hstack([table, _beside_the_sample(all_depths, np.append(samples, samples[pairs[:, 0]]), len(views))])
        scores = _classify(table, known, is_pair, backend)[: len(views)]
        parents = np.vstack([np.full((len(real), 2), -1), pairs])
        return cls(scores, parents[nearest_pairs[: len(views)]])


def _log_depths(views: Views, measures: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Return the logs of each cell's reads and detected features, for each modality of counts."""
    tables = {name: own.filter(["depth", "features"]) for name, own in zip(views.modalities, measures, strict=True)}
    return np.log1p(pd.concat(tables, axis=1))


def _samples(views: Views) -> np.ndarray:
    """Group the cells that could have shared a droplet: those of one batch and the same features."""
    keys = np.zeros((len(views), len(views.modalities) + 1), np.int64)
    keys[:, -1] = views.batches
    for m, modality in enumerate(views.modalities.values()):
        keys[modality.cells, m] = 1 if modality.panels is None else modality.panels.of_cells
    return np.unique(np.ravel_multi_index(keys.T, keys.max(0) + 1), return_inverse=True)[1]


def _draw_pairs(samples: np.ndarray, n_pairs: int, backend: Backend) -> np.ndarray:
    order = np.argsort(samples, kind="stable")
    sizes = np.bincount(samples)
    first = backend.rng.integers(len(samples), size=n_pairs)
    own = samples[first]
    second = order[(np.cumsum(sizes) - sizes)[own] + backend.rng.integers(sizes[own])]
    return np.column_stack([first, second])


def _add(views: Views, pairs: np.ndarray) -> Views:
    """Return the pairs as cells. Values that are not counts are averaged."""
    modalities = {name: _add_modality(modality, pairs) for name, modality in views.modalities.items()}
    return Views(
        modalities={name: modality for name, modality in modalities.items() if modality is not None},
        cell_names=np.arange(len(pairs)).astype(object),
        batches=np.zeros(len(pairs), np.int64),
        batch_names=np.array([""], object),
    )


def _add_modality(modality: Modality, pairs: np.ndarray) -> Modality | None:
    having = np.flatnonzero(np.isin(pairs[:, 0], modality.cells))
    if not len(having):
        return None
    parents, rows = np.unique(pairs[having], return_inverse=True)
    values = modality.read(parents)
    first, second = rows.reshape(-1, 2).T
    sums = values[first] + values[second]
    are_counts = modality.encoding.gives_counts
    return replace(
        modality,
        matrix=Matrix.wrap(sums if are_counts else sums / 2),
        encoding=Encoding("counts") if are_counts else modality.encoding,
        cells=having,
        panels=None if modality.panels is None else modality.panels.keep_cells(modality.rows_of(pairs[having, 0])),
    )


def _neighborhoods(
    points: torch.Tensor, known: np.ndarray, is_pair: np.ndarray, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """Describe each point by its neighbours among the `known` ones. Also return its nearest pair there, if any."""
    k = min(max(_NEIGHBORS) + 1, len(known))
    distances, neighbors = map(host, nearest(points, points[backend.index(known)], k))
    is_known = np.isin(np.arange(len(points)), known)[:, None]  # Its own nearest neighbour, which does not count.
    distances = np.where(is_known, distances[:, 1:], distances[:, :-1])
    neighbors = np.where(is_known, neighbors[:, 1:], neighbors[:, :-1])
    are_pairs = is_pair[neighbors]
    shares = [are_pairs[:, :n].mean(1) for n in _NEIGHBORS]
    to_pair = np.where(are_pairs, distances, distances[:, -1:]).min(1)
    table = np.column_stack([*shares, distances[:, -1], to_pair / distances[:, -1].clip(min=1e-9)])
    return table, neighbors[np.arange(len(points)), are_pairs.argmax(1)]


def _beside_the_sample(depths: np.ndarray, samples: np.ndarray, n_real: int) -> np.ndarray:
    """Subtract from each column its median in the real cells of the same sample."""
    medians = pd.DataFrame(depths[:n_real]).groupby(samples[:n_real]).median().to_numpy()
    return np.nan_to_num(depths - medians[samples])


def _classify(table: np.ndarray, known: np.ndarray, is_pair: np.ndarray, backend: Backend) -> np.ndarray:
    classifier = HistGradientBoostingClassifier(
        max_iter=_TREES,
        learning_rate=0.2,
        max_depth=4,
        early_stopping=False,
        class_weight="balanced",
        random_state=int(backend.rng.integers(2**31)),
    )
    with threadpool_limits(1, "openmp"):  # Its threads wait for each other at every node.
        return classifier.fit(table[known], is_pair).predict_proba(table)[:, 1].astype(np.float32)
