"""Split each branch in two, and each side again, until no split holds."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .._cluster._split import Evidence
from .._cluster._tests import SplitTest
from .._cluster._tree import split_until
from .._cluster._valley import valley
from .._math._backend import Backend, host
from .._math._sample import sample_by_group
from .._math._threads import in_parallel
from .._space._cells import JointCells
from ._divider import Divider, Term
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
_ROUNDS = 3  # Of line and cut. Each moves fewer cells than the last, and costs a pass over the branch.
_KEPT = 0.8  # Of each side that was tested: the cells that the one stored line must put there too.


@dataclass(frozen=True)
class Division:
    """A split that holds."""

    divider: Divider
    test: SplitTest


@dataclass(frozen=True)
class _Split:
    """A split that holds, before its group has a number."""

    prior: float
    terms: Mapping[int, Term]
    test: SplitTest
    sides: np.ndarray
    """Which of the searched cells leave."""


@dataclass(frozen=True)
class _Found:
    """A split, and what was then found on each side."""

    split: _Split
    below: tuple[_Found | None, _Found | None]


@dataclass(frozen=True)
class _Cut:
    """Each modality's line between two sides, and the valley along their sum."""

    lines: Mapping[int, Line]
    fitted_sides: np.ndarray
    """The sides that the lines were fitted to."""
    log_odds: np.ndarray
    valley: float

    @property
    def sides(self) -> np.ndarray:
        """Which cells lie beyond the valley."""
        return self.log_odds > self.valley


def divide(
    cells: JointCells, branches: np.ndarray, n_branches: int, threshold: float, backend: Backend
) -> list[Division]:
    """Return the splits inside the `branches` that pass the test, and score below `threshold`.

    The branches are the first groups. Each split makes the next one, and comes after the split that made its own.
    """
    sample = _draw(cells, branches, backend)
    values = _read(cells, sample)
    generators = [backend.fork().rng for _ in range(n_branches)]

    def search(branch: int) -> _Found | None:
        rows = np.flatnonzero(branches[sample] == branch)
        searcher = _Searcher(values, len(cells.modalities), cells.views.batch_names, threshold, generators[branch])
        return searcher.search(rows)

    largest_first = np.argsort(-np.bincount(branches, minlength=n_branches)).tolist()
    results = dict(zip(largest_first, in_parallel(search, largest_first), strict=True))
    waiting = [(branch, results[branch]) for branch in range(n_branches)]
    divisions: list[Division] = []
    while waiting:
        group, found = waiting.pop(0)
        if found is not None:
            waiting += zip((group, n_branches + len(divisions)), found.below, strict=True)
            divisions.append(Division(Divider(group, found.split.prior, found.split.terms), found.split.test))
    return divisions


def divide_once(cells: JointCells, is_member: np.ndarray, backend: Backend) -> Division | None:
    """Split some cells at a valley, however faint, or else across their longest axis. None if no line parts them."""
    sample = _draw(cells, np.where(is_member, 0, -1), backend)
    if len(sample) < 2 * FEWEST_CELLS:
        return None
    searcher = _Searcher(_read(cells, sample), len(cells.modalities), cells.views.batch_names, math.inf, backend.rng)
    halves = split_until(host(cells.joint)[sample], np.zeros(len(sample), np.int64), 2) > 0
    split = searcher.split(np.arange(len(sample)), otherwise=halves)
    return None if split is None else Division(Divider(0, split.prior, split.terms), split.test)


def _read(cells: JointCells, sample: np.ndarray) -> dict[int, Values]:
    return {m: Values.read(cells, m, sample) for m in range(len(cells.modalities)) if can_split(cells, m)}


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
        split = self.split(rows) if len(rows) >= 2 * FEWEST_CELLS else None
        if split is None:
            return None
        return _Found(split, (self.search(rows[~split.sides]), self.search(rows[split.sides])))

    def split(self, rows: np.ndarray, otherwise: np.ndarray | None = None) -> _Split | None:
        """Follow the best proposals of all modalities, until one holds. If none does, part the sides in `otherwise`."""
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
            cut = _follow(modalities, sides, tested, folds)
            split = None if cut is None else self._test(cut, tested, _CUTS * len(proposals))
            if split is not None:
                return split
        if otherwise is None:
            return None
        lines, log_odds = _fit_lines(modalities, otherwise, folds)
        tested = np.flatnonzero(log_odds)
        cut = _Cut(lines, otherwise, log_odds, 0)
        if min(cut.sides[tested].sum(), (~cut.sides[tested]).sum()) < FEWEST_CELLS:
            return None
        return self._test(cut, tested, _CUTS * len(proposals) + 1, must_hold=False)

    def _test(self, cut: _Cut, tested: np.ndarray, n_tried: int, *, must_hold: bool = True) -> _Split | None:
        """Test the cells that proposed a cut. Return the split if it holds, and one rule can make it."""
        is_leaving = cut.sides[tested]
        left = cut.log_odds[tested[~is_leaving]]
        right = cut.log_odds[tested[is_leaving]]
        evidence = Evidence.measure(left, right, n_tried=n_tried)
        if must_hold and (evidence.kind != "valley" or evidence.score >= self.threshold):
            return None
        shares = np.zeros(self.n_modalities)
        shares[list(cut.lines)] = [line.gap for line in cut.lines.values()]
        shares /= shares.sum()
        prior = math.log(len(right) / len(left))
        terms, sides = self._rule(cut, prior, shares)
        # Outliers can each lie apart on the lines of the others, without any one line that parts them all.
        is_kept = sides[tested] == is_leaving
        if must_hold and min(is_kept[is_leaving].mean(), is_kept[~is_leaving].mean()) < _KEPT:
            return None
        return _Split(prior, terms, SplitTest.of_places(left, right, evidence, evidence.score, shares), sides)

    def _rule(self, cut: _Cut, prior: float, shares: np.ndarray) -> tuple[dict[int, Term], np.ndarray]:
        """Return the terms whose sum with `prior` is zero at the valley, and the sides that they give."""
        terms = {}
        log_odds = np.full(len(cut.log_odds), prior)
        for m, line in cut.lines.items():
            shift = -(cut.valley + prior) * shares[m]
            terms[m], own = line.term(cut.fitted_sides[line.local.rows], shift, self.batch_names)
            log_odds[line.local.rows] += own
        return terms, log_odds > 0


def _follow(modalities: Mapping[int, Local], sides: np.ndarray, tested: np.ndarray, folds: np.ndarray) -> _Cut | None:
    """Find the line between two sides and cut it at its valley, in turn. None if a side all but empties."""
    for _ in range(_ROUNDS):
        lines, log_odds = _fit_lines(modalities, sides, folds)
        places = log_odds[tested]
        cut = _Cut(lines, sides, log_odds, valley(places[~sides[tested]], places[sides[tested]]).place)
        sides = cut.sides
        n_leaving = int(sides[tested].sum())
        if min(n_leaving, len(tested) - n_leaving) < FEWEST_CELLS:
            return None
        if np.array_equal(sides, cut.fitted_sides):
            break
    return cut


def _fit_lines(
    modalities: Mapping[int, Local], sides: np.ndarray, folds: np.ndarray
) -> tuple[dict[int, Line], np.ndarray]:
    """Return the line of each modality that tells the sides apart, and each cell's log odds by all of them."""
    found = {m: Line.fit(local, sides[local.rows], folds[local.rows]) for m, local in modalities.items()}
    lines = {m: line for m, line in found.items() if line is not None}
    log_odds = np.zeros(len(sides))
    for line in lines.values():
        log_odds[line.local.rows] += line.log_odds
    return lines, log_odds
