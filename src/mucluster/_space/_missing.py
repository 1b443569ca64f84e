"""Give each cell that lacks a modality, or a part of its features, stand-ins: similar cells that have it.

This is hot-deck imputation. A stand-in's values have the same noise as any other cell's, so cells cannot be told apart
by what they lack, as they can be when a gap is filled with a mean or a prediction. No random number is drawn, so
mapping the fitted cells again finds the same stand-ins.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from .._math._backend import Backend
from ._match import FEWEST_CANDIDATES, N_STAND_INS, match
from ._panels import Panels
from ._reduce import Reducer
from ._weigh import Weighting

_MOST_OF_THE_GAP = 0.5  # Of the features that the best panel supplies. A stand-in has measured this much itself.


@dataclass(frozen=True)
class Known:
    """What some cells have of one modality."""

    scores: torch.Tensor
    panels: Panels
    reducer: Reducer
    weighting: Weighting

    @property
    def has_gaps(self) -> bool:
        """Whether any cell needs a stand-in."""
        in_use = np.flatnonzero(np.bincount(self.panels.of_cells))
        return any(self.reducer.leaves_gap(has) for has in self.panels.features[in_use])

    def coordinates(self, cells: np.ndarray, features: np.ndarray, backend: Backend) -> torch.Tensor:
        """Return some cells' coordinates, as far as the given features tell them."""
        scores = self.scores[backend.index(cells)]
        if not features.all():
            scores = scores @ backend.tensor(self.reducer.seen(features))
        return self.weighting(scores, backend)


@dataclass(frozen=True)
class Pattern:
    """Cells that have the same features in every modality."""

    cells: np.ndarray
    features: Sequence[np.ndarray]
    """By modality."""

    @property
    def modalities(self) -> np.ndarray:
        """Those of which the cells have any feature."""
        return np.flatnonzero([has.any() for has in self.features])

    def gaps(self, known: Sequence[Known]) -> list[int]:
        """Return the modalities whose scores their features do not settle."""
        return [m for m, has in enumerate(self.features) if known[m].reducer.leaves_gap(has)]


def find_patterns(panels: Sequence[Panels]) -> Iterator[Pattern]:
    """Group the cells that have anything by what they have."""
    shape = [len(own.features) for own in panels]
    codes = np.ravel_multi_index([own.of_cells for own in panels], shape)
    for code in np.unique(codes[codes > 0]):
        numbers = np.unravel_index(code, shape)
        yield Pattern(np.flatnonzero(codes == code), [own.features[i] for own, i in zip(panels, numbers, strict=True)])


def blend(
    own: torch.Tensor, borrowed: torch.Tensor, has: np.ndarray, reducer: Reducer, backend: Backend
) -> torch.Tensor:
    """Keep cells' `own` scores in the directions that their features tell, and take the `borrowed` ones in the rest."""
    if not has.any():
        return borrowed
    return borrowed + (own - borrowed) @ backend.tensor(reducer.seen(has))


def find_stand_ins(cells: Sequence[Known], pool: Sequence[Known], backend: Backend) -> np.ndarray:
    """Return cells x modalities x stand-ins: rows of the pool, all equally likely. -1 where a cell has no gap.

    The pool's own gaps must have been filled. A cell that has nothing takes all its values from a typical cell.
    """
    stand_ins = np.full((len(cells[0].scores), len(cells), N_STAND_INS), -1, np.int32)
    for pattern in find_patterns([known.panels for known in cells]):
        own = pattern.modalities
        has_own = np.all([pool[m].panels.measured for m in own], axis=0)
        for target in pattern.gaps(cells):
            candidates = _suppliers(pool[target].panels, ~pattern.features[target])
            if (candidates & has_own).sum() >= FEWEST_CANDIDATES:  # Or else also those that match by a stand-in.
                candidates &= has_own
            rows = np.flatnonzero(candidates)
            stand_ins[pattern.cells, target] = _choose(cells, pattern, pool, rows, own, target, backend)
    empty = ~np.any([known.panels.measured for known in cells], axis=0)
    if empty.any():
        joint = torch.cat([known.weighting(known.scores, backend) for known in pool], 1)
        stand_ins[empty] = int((joint - joint.median(0).values).square().sum(1).argmin())
    return stand_ins


def complete_pool(pool: Sequence[Known], backend: Backend) -> list[torch.Tensor]:
    """Return the scores of a pool whose cells have filled each other's gaps.

    The modalities must be linked by shared cells, directly or through others.
    """
    pool = [replace(known, scores=known.scores.clone()) for known in pool]
    is_filled = np.column_stack([known.panels.measured for known in pool])
    gaps = [(pattern, m) for pattern in find_patterns([known.panels for known in pool]) for m in pattern.gaps(pool)]
    # Where too few cells have the target and all that a group has, the group is matched on less. It is matched again
    # in the next round, when the other cells' gaps have been filled.
    for _ in pool:
        gaps = [(pattern, m) for pattern, m in gaps if not _fill_from_pool(pool, is_filled, pattern, m, backend)]
    return [known.scores for known in pool]


def _fill_from_pool(
    pool: Sequence[Known], is_filled: np.ndarray, pattern: Pattern, target: int, backend: Backend
) -> bool:
    """Fill one gap in place, from one panel after another. Tell whether all that the cells have was matched on."""
    known = pool[target]
    rows = backend.index(pattern.cells)
    in_use = np.isin(np.arange(len(known.panels.features)), known.panels.of_cells)
    offered = known.panels.features & in_use[:, None]
    has = pattern.features[target]
    is_settled = True
    while (offered & ~has).any():
        supplied = offered[(offered & ~has).sum(1).argmax()]
        has_supplied = known.panels.have_all(supplied & ~has)
        shared, candidates = _common_ground(is_filled, pattern.modalities, has_supplied)
        if not len(candidates):
            return False
        in_common = [own & supplied if m == target else own for m, own in enumerate(pattern.features)]
        chosen = _choose(pool, Pattern(pattern.cells, in_common), pool, candidates, shared, target, backend)
        borrowed = known.scores[backend.index(chosen[:, 0])]
        known.scores[rows] = blend(known.scores[rows], borrowed, has, known.reducer, backend)
        is_filled[pattern.cells, target] = True
        is_settled &= len(shared) == len(pattern.modalities)
        has = has | supplied
    return is_settled


def _suppliers(panels: Panels, wanted: np.ndarray) -> np.ndarray:
    """Tell which cells have measured much of the `wanted` features."""
    supplied = (panels.features & wanted).sum(1)[panels.of_cells]
    return panels.measured & (supplied >= _MOST_OF_THE_GAP * supplied.max())


def _common_ground(filled: np.ndarray, own: np.ndarray, has_target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return as many of the `own` modalities as enough candidates have too, and those candidates."""
    n_shared = filled[has_target][:, own].sum(0)
    shared = own[np.argsort(-n_shared, kind="stable")]
    while True:
        candidates = np.flatnonzero(has_target & filled[:, shared].all(1))
        if len(candidates) >= FEWEST_CANDIDATES or len(shared) == 1:
            return shared, candidates
        shared = shared[:-1]


def _choose(
    cells: Sequence[Known],
    pattern: Pattern,
    pool: Sequence[Known],
    candidates: np.ndarray,
    shared: np.ndarray,
    target: int,
    backend: Backend,
) -> np.ndarray:
    """Choose, for each cell of a pattern, some of the `candidates` that are near it in the `shared` modalities."""
    queries = [cells[m].coordinates(pattern.cells, pattern.features[m], backend) for m in shared]
    points = [pool[m].coordinates(candidates, pattern.features[m], backend) for m in shared]
    values = pool[target].coordinates(candidates, ~pattern.features[target], backend)
    return candidates[match(torch.cat(queries, 1), torch.cat(points, 1), values, backend)]
