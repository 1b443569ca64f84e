"""Send any cells down the splits of their branches, in one pass over each matrix."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import expit

from .._math._backend import TINY
from .._math._linear import Block, per_entry, widen
from .._space._cells import JointCells
from .._space._encoding import Encoding
from .._space._normalise import Normaliser, normalise_block
from .._space._panels import Panels
from .._space._views import MIN_CELLS
from ._divider import Divider, Subdivision, Term, branches_of_groups
from ._values import log_depths

_ALIGNING_STEPS = 5  # A batch's shift decides its cells' sides, and those its shift. Few change sides after the first.


@dataclass(frozen=True)
class Descent:
    """Where some cells ended, and how."""

    groups: np.ndarray
    probability: np.ndarray
    """That each of a cell's turns was right."""
    shares: np.ndarray
    """Cells x modalities: of the evidence at its splits, each weighted by the other side's share of the cells."""
    turns: np.ndarray
    """Cells x steps: the probability of the second side at each split that it passed."""


def descend(
    dividers: Sequence[Divider], cells: JointCells, branches: np.ndarray, n_branches: int, *, align: bool | None
) -> Descent:
    """Find each cell's group. With `align` as False, no cell depends on its batch."""
    roots = branches_of_groups(dividers, n_branches)[n_branches:].tolist()
    slots = [roots[:i].count(root) for i, root in enumerate(roots)]
    used = {m for divider in dividers for m in divider.terms}
    projections = {m: _Projection.read(dividers, roots, slots, cells, m, branches, align=align) for m in used}
    steps = [0] * n_branches

    groups = branches.copy()
    probability = np.ones(len(cells), np.float32)
    shares = np.zeros((len(cells), len(cells.modalities)), np.float32)
    turns = np.zeros((len(cells), max(slots, default=-1) + 1), np.float32)
    for i, (divider, slot) in enumerate(zip(dividers, slots, strict=True)):
        rows = np.flatnonzero(groups == divider.group)
        log_odds = np.full(len(rows), divider.prior)
        gaps = np.zeros((len(rows), len(cells.modalities)))
        for m, term in divider.terms.items():
            own, gaps[:, m] = projections[m].log_odds(term, slot, rows)
            log_odds += own
        if align is not False:
            log_odds -= _new_batch_effects(divider, log_odds, gaps.sum(1), cells, rows, projections)
        groups[rows[log_odds > 0]] = n_branches + i
        other_side = expit(np.where(log_odds > 0, -divider.prior, divider.prior))
        shares[rows] += gaps * (other_side / (gaps.sum(1) + TINY))[:, None]
        probability[rows] *= expit(np.abs(log_odds))
        turns[rows, steps[divider.group]] = expit(log_odds)
        steps[divider.group] += 1
        steps.append(steps[divider.group])
    return Descent(groups, probability, shares, turns[:, : max(steps)])


def subdivide(
    subdivision: Subdivision, cells: JointCells, leaves: np.ndarray, *, align: bool | None
) -> tuple[np.ndarray, np.ndarray]:
    """Tell which cells go to the new leaf, and the probability that each is on the right side."""
    is_other = ~np.isin(leaves, subdivision.leaves)
    descent = descend([subdivision.divider], cells, is_other.astype(np.int64), 2, align=align)
    return descent.groups == 2, descent.probability


@dataclass(frozen=True)
class _Projection:
    """One modality's products with the weights of each split in a cell's branch, and what else its log odds need."""

    products: np.ndarray
    """Cells x splits of the branch."""
    log_depths: np.ndarray
    panels: Panels
    batches: np.ndarray
    fitted_names: Sequence[str | None]
    """For each batch: its name, if it is the fitted batch of that name."""

    @classmethod
    def read(
        cls,
        dividers: Sequence[Divider],
        roots: Sequence[int],
        slots: Sequence[int],
        cells: JointCells,
        m: int,
        branches: np.ndarray,
        *,
        align: bool | None,
    ) -> _Projection:
        """Read modality `m` for the cells whose branches use it."""
        fitted = cells.modalities[m].with_all_genes()
        normaliser = fitted.reducer.normaliser
        users = [i for i, divider in enumerate(dividers) if m in divider.terms]
        used = np.unique([roots[i] for i in users])
        weights = np.zeros((len(used), len(normaliser.features), max(slots) + 1), np.float32)
        for i in users:
            term = dividers[i].terms[m]
            weights[np.searchsorted(used, roots[i]), term.features, slots[i]] = term.weights

        table = np.zeros((len(cells), weights.shape[2] + 1), np.float32)
        for whole, available in fitted.by_panel(cells.views):
            part = whole.keep_rows(np.isin(branches[whole.cells], used))
            if len(part.cells):
                has = available[normaliser.features]
                project = partial(_project, normaliser.restricted(available), part.encoding, has, weights)
                blocks = part.matrix.map_with(project, np.searchsorted(used, branches[part.cells]))
                table[part.cells] = np.concatenate(blocks)
        is_fitted = cells.fitted_batches(m) & (align is None)
        names = [name if own else None for name, own in zip(cells.views.batch_names, is_fitted, strict=True)]
        return cls(table[:, 1:], table[:, 0], fitted.panels(cells.views), cells.views.batches, names)

    def log_odds(self, term: Term, slot: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a term's value for some cells, and the gap that their features make."""
        by_batch = [
            term.offset if name is None else term.batch_offsets.get(name, term.offset) for name in self.fitted_names
        ]
        offsets = np.array(by_batch)[self.batches[rows]]
        log_odds = self.products[rows, slot].astype(np.float64)
        gaps = np.zeros(len(rows))
        for own, has in self.panels.keep_cells(rows).groups():
            log_odds[own] += term.intercepts(has, self.log_depths[rows[own]], offsets[own])
            gaps[own] = term.share(has) * term.gaps.sum()
        return log_odds, gaps


def _project(
    normaliser: Normaliser, encoding: Encoding, has: np.ndarray, weights: np.ndarray, block: Block, branches: np.ndarray
) -> np.ndarray:
    """Return each row's log depth, and its products with its own branch's weights."""
    values, depths = normalise_block(normaliser, encoding, block)
    values = sparse.csr_matrix(widen(values, has))
    n_branches, n_features, n_slots = weights.shape
    columns = values.indices + per_entry(values, (branches * n_features).astype(values.indices.dtype))
    spread = sparse.csr_matrix((values.data, columns, values.indptr), (len(depths), n_branches * n_features))
    return np.column_stack([log_depths(depths), spread @ weights.reshape(-1, n_slots)])


def _new_batch_effects(
    divider: Divider,
    log_odds: np.ndarray,
    gaps: np.ndarray,
    cells: JointCells,
    rows: np.ndarray,
    projections: Mapping[int, _Projection],
) -> np.ndarray:
    """Return, for the cells of batches that were aligned anew, how far their batch lies from the nearer sides."""
    effects = np.zeros(len(rows))
    batches = cells.views.batches[rows]
    for batch in np.flatnonzero(np.bincount(batches) >= MIN_CELLS).tolist():
        own = batches == batch
        new = [m for m in divider.terms if projections[m].fitted_names[batch] is None]
        if cells.was_moved[rows[own]][:, new].any():
            for _ in range(_ALIGNING_STEPS):
                moved = log_odds[own] - effects[own]
                effects[own] += np.median(moved - divider.prior - np.sign(moved) * gaps[own] / 2)
    return effects
