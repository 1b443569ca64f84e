"""Split each branch in two, and each side again, until no split holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from .._cluster._split import Evidence
from .._cluster._tests import SplitTest
from .._cluster._valley import valley
from .._math._backend import Backend
from .._math._modes import n_threads
from .._math._sample import sample_by_group
from .._space._cells import JointCells
from ._divider import Divider
from ._line import FOLDS, Line
from ._local import FEWEST_CELLS, Local
from ._pursuit import propose
from ._values import Values, can_split

_SAMPLE_ENTRIES = 80_000_000  # About 640 MB of values: all of 100,000 shallow cells.
_LARGEST_BRANCH = 25_000  # Cells, whose chosen genes take 100 MB.
_SMALL_BRANCH = 300  # Cells that are read of a branch, however small its share.
_N_FOLLOWED = 4  # Proposals. The skewed ones promise most, and hardly ever hold.
_PROMISING = 1.5  # Standard errors. The features' own line seldom makes a type of a fainter valley.
_SAME = 0.7  # The Jaccard index of two proposals that lead to the same split.
_CUTS = 2  # Of each component.
_ROUNDS = 3  # More change nothing on the benchmarks.
_KEPT = 0.8  # Of each side that was tested: the cells that the one stored line must put there too.


@dataclass(frozen=True)
class Division:
    """A split that holds."""

    divider: Divider
    test: SplitTest


@dataclass(frozen=True)
class _Found:
    """A division, with the cells that leave and what was then found on each side."""

    division: Division
    below: tuple[_Found | None, _Found | None]


def divide(
    cells: JointCells, branches: np.ndarray, n_branches: int, threshold: float, backend: Backend
) -> list[Division]:
    """Return the splits inside the `branches` that pass the test, and score below `threshold`.

    The branches are the first groups. Each split makes the next one, and comes after the split that made its own.
    """
    sample = _draw(cells, branches, backend)
    values = {m: Values.read(cells, m, sample) for m in range(len(cells.modalities)) if can_split(cells, m)}
    generators = [backend.fork().rng for _ in range(n_branches)]

    def search(branch: int) -> _Found | None:
        rows = np.flatnonzero(branches[sample] == branch)
        return _Searcher(values, len(cells.modalities), cells.views.batch_names, threshold, generators[branch]).search(
            rows
        )

    with ThreadPoolExecutor(n_threads()) as pool:
        waiting = list(enumerate(pool.map(search, range(n_branches))))
    divisions: list[Division] = []
    while waiting:
        group, found = waiting.pop(0)
        if found is not None:
            waiting += zip((group, n_branches + len(divisions)), found.below, strict=True)
            divisions.append(replace(found.division, divider=replace(found.division.divider, group=group)))
    return divisions


def _draw(cells: JointCells, branches: np.ndarray, backend: Backend) -> np.ndarray:
    """Draw all cells if they fit in memory, and otherwise the same share of each branch."""
    entries_per_cell = sum(modality.entries_per_cell for modality in cells.views.modalities.values())
    share = _SAMPLE_ENTRIES / entries_per_cell / len(cells)
    measured = np.where(cells.measured.any(1), branches, -1)
    limits = np.clip(share * np.bincount(measured[measured >= 0]), _SMALL_BRANCH, _LARGEST_BRANCH)
    return sample_by_group(measured, limits.astype(int), backend)


@dataclass(frozen=True)
class _Searcher:
    values: Mapping[int, Values]
    n_modalities: int
    batch_names: np.ndarray
    threshold: float
    rng: np.random.Generator

    def search(self, rows: np.ndarray) -> _Found | None:
        """Split some rows of the sample, and each side in turn."""
        split = self._split(rows) if len(rows) >= 2 * FEWEST_CELLS else None
        if split is None:
            return None
        division, sides = split
        return _Found(division, (self.search(rows[~sides]), self.search(rows[sides])))

    def _split(self, rows: np.ndarray) -> tuple[Division, np.ndarray] | None:
        """Follow the best proposals of all modalities, until one holds."""
        chosen = {m: Local.of(values.keep_rows(rows), self.rng) for m, values in self.values.items()}
        modalities = {m: local for m, local in chosen.items() if local is not None}
        proposals = [(proposal, local.rows) for local in modalities.values() for proposal in propose(local.scores)]
        proposals.sort(key=lambda pair: -pair[0].promise)
        folds = self.rng.permutation(len(rows)) % FOLDS
        followed: list[np.ndarray] = []
        for proposal, tested in proposals:
            if proposal.promise < _PROMISING or len(followed) == _N_FOLLOWED:
                break
            sides = np.zeros(len(rows), bool)
            sides[tested] = proposal.sides if proposal.sides.mean() < 1 / 2 else ~proposal.sides
            if any((sides & other).sum() > _SAME * (sides | other).sum() for other in followed):
                continue
            followed.append(sides)
            split = self._follow(modalities, sides, tested, folds, _CUTS * len(proposals))
            if split is not None:
                return split
        return None

    def _follow(
        self, modalities: dict[int, Local], sides: np.ndarray, tested: np.ndarray, folds: np.ndarray, n_tried: int
    ) -> tuple[Division, np.ndarray] | None:
        """Find the line between two sides and cut it at its valley, in turn. Then test the cells that proposed it."""
        for _ in range(_ROUNDS):
            fitted_sides = sides
            found = {m: Line.fit(local, sides[local.rows], folds[local.rows]) for m, local in modalities.items()}
            lines = {m: line for m, line in found.items() if line is not None}
            log_odds = np.zeros(len(sides))
            for line in lines.values():
                log_odds[line.local.rows] += line.log_odds
            places = log_odds[tested]
            cut = valley(places[~sides[tested]], places[sides[tested]]).place
            sides = log_odds > cut
            n_leaving = int(sides[tested].sum())
            if min(n_leaving, len(tested) - n_leaving) < FEWEST_CELLS:
                return None

        left = places[~sides[tested]]
        right = places[sides[tested]]
        evidence = Evidence.measure(left, right, n_tried=n_tried)
        if evidence.kind != "valley" or evidence.score >= self.threshold:
            return None
        shares = np.zeros(self.n_modalities)
        shares[list(lines)] = [line.gap for line in lines.values()]
        shares /= shares.sum()
        prior = math.log(len(right) / len(left))
        terms = {}
        log_odds = np.full(len(sides), prior)
        for m, line in lines.items():
            terms[m], own = line.term(fitted_sides[line.local.rows], -(cut + prior) * shares[m], self.batch_names)
            log_odds[line.local.rows] += own
        # Outliers can each lie apart on the lines of the others, without any one line that parts them all.
        is_kept = ((log_odds > 0) == sides)[tested]
        if min(is_kept[sides[tested]].mean(), is_kept[~sides[tested]].mean()) < _KEPT:
            return None
        test = SplitTest.of_places(left, right, evidence, evidence.score, shares)
        return Division(Divider(0, prior, terms), test), log_odds > 0
