"""Build the joint space that both methods start from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components

from .._math._backend import Backend
from .._math._linear import Block
from ._assay import Assay, scan
from ._batch import correct_batches
from ._missing import find_donors
from ._reduce import Reducer, reduce
from ._sample import sample_with_rare
from ._weigh import Weighting, fit_weightings, shape

MIN_CELLS = 20
_WEIGHING_SAMPLE = 2000


@dataclass(frozen=True)
class Modality:
    """An assay with its fitted maps, and its scores for every cell."""

    assay: Assay
    reducer: Reducer
    weighting: Weighting
    scores: torch.Tensor
    """Batch-corrected; a donor's where the cell lacks the modality."""
    shifts: torch.Tensor | None
    """What batch correction added to the scores."""
    donors: np.ndarray

    def features(self, cells: np.ndarray) -> tuple[Block, np.ndarray]:
        """Read the normalised features and the depths of some cells, or of their donors."""
        return self.reducer.features(self.assay, self.donors[cells])


@dataclass(frozen=True)
class Space:
    """All cells in one space, in which distance means the same in every modality."""

    modalities: list[Modality]
    joint: torch.Tensor
    present: np.ndarray
    """Cells x modalities: whether the cell has its own values."""
    core: np.ndarray
    """The cells that the methods are fitted on. The others are placed by the fitted model."""

    @property
    def widths(self) -> list[int]:
        """The number of columns of the joint space that each modality has."""
        return [modality.weighting.projection.shape[1] for modality in self.modalities]


def build_space(
    assays: list[Assay],
    cell_names: np.ndarray,
    batches: np.ndarray | None,
    weights: list[float] | None,
    max_cells: int,
    backend: Backend,
) -> Space:
    """Check, normalise, reduce, correct and weigh the assays."""
    scanned = [scan(assay, cell_names) for assay in assays]
    assays = [assay for assay, _ in scanned]
    present = presence(assays, len(cell_names))
    _check_overlap(assays, present)
    reducers, raw = [], []
    for assay, entries_per_cell in scanned:
        reducer, rows = reduce(assay, entries_per_cell, backend)
        reducers.append(reducer)
        raw.append(by_cell(rows, assay, len(cell_names), backend))
    corrected = raw if batches is None else [_correct(x, batches, present[:, m], backend) for m, x in enumerate(raw)]
    complete, known = np.flatnonzero(present.all(1)), np.flatnonzero(present.any(1))
    donors, scores = np.tile(np.arange(len(present))[:, None], len(assays)), corrected
    if len(complete) < len(present):
        alone = [
            _weigh([x], [r], np.flatnonzero(has), None, backend)[0]
            for x, r, has in zip(corrected, reducers, present.T, strict=True)
        ]
        donors = find_donors(_views(alone, corrected, backend), present, backend)
        scores = [x[backend.index(donors[:, m])] for m, x in enumerate(corrected)]
    # Donated values agree with the rest of the cell by construction, which would flatter a noisy modality.
    witnesses = complete if len(complete) >= min(300, len(known) // 2) else known
    weightings = _weigh(scores, reducers, witnesses, weights, backend)
    joint = torch.cat(_views(weightings, scores, backend), 1)
    modalities = [
        Modality(
            assays[m],
            reducers[m],
            weightings[m],
            scores[m],
            None if batches is None else scores[m] - raw[m][backend.index(donors[:, m])],
            donors[:, m],
        )
        for m in range(len(assays))
    ]
    return Space(modalities, joint, present, known[sample_with_rare(joint[backend.index(known)], max_cells, backend)])


def presence(assays: list[Assay], n_cells: int) -> np.ndarray:
    """Return which cells have which assays."""
    present = np.zeros((n_cells, len(assays)), bool)
    for m, assay in enumerate(assays):
        present[assay.cells, m] = True
    return present


def by_cell(rows: np.ndarray, assay: Assay, n_cells: int, backend: Backend) -> torch.Tensor:
    """Reorder an assay's rows by cell, with zeros for the cells that lack it."""
    table = np.zeros((n_cells, rows.shape[1]), np.float32)
    table[assay.cells] = rows
    return backend.tensor(table)


def _weigh(
    scores: list[torch.Tensor], reducers: list[Reducer], cells: np.ndarray, fixed: list[float] | None, backend: Backend
) -> list[Weighting]:
    """Fit the weightings on a sample of `cells` that has the rare ones, or their components would pass for noise."""
    cells = cells[backend.sample(len(cells), 100 * _WEIGHING_SAMPLE)]
    views = [shape(x[backend.index(cells)], r.needs_unit_length) for x, r in zip(scores, reducers, strict=True)]
    rough = torch.cat([view / view.norm(dim=1).mean() for view in views], 1)
    chosen = backend.index(cells[sample_with_rare(rough, _WEIGHING_SAMPLE, backend)])
    return fit_weightings([x[chosen] for x in scores], reducers, fixed, backend)


def _views(weightings: list[Weighting], scores: list[torch.Tensor], backend: Backend) -> list[torch.Tensor]:
    return [weighting(x, backend) for weighting, x in zip(weightings, scores, strict=True)]


def _correct(scores: torch.Tensor, batches: np.ndarray, has: np.ndarray, backend: Backend) -> torch.Tensor:
    cells = backend.index(np.flatnonzero(has))
    return scores.index_copy(0, cells, correct_batches(scores[cells], batches[has], backend))


def _check_overlap(assays: list[Assay], present: np.ndarray) -> None:
    for assay in assays:
        if len(assay.cells) < MIN_CELLS:
            raise ValueError(
                f"Too few cells: modality {assay.name!r} has {len(assay.cells)} with non-zero values, "
                f"and clustering needs at least {MIN_CELLS}."
            )
    n_groups, group = connected_components(np.array([present[has].any(0) for has in present.T]))
    if n_groups > 1:
        first, other = assays[0], assays[int(np.argmax(group != group[0]))]
        raise ValueError(
            f"Modalities {first.name!r} and {other.name!r} share no cells with non-zero values, so nothing links "
            "them. Cluster them one at a time with `modalities`."
        )
