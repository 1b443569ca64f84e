"""A modality's values as they are plotted and tested: normalised for depth, with every feature and no scaling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from .._math._backend import Backend
from .._math._linear import BLOCK_ENTRIES, Block, per_entry, stack, widen, with_entries
from .._math._sample import evenly
from .._space._complete import read_completed
from .._space._encoding import Encoding
from .._space._normalise import Normaliser
from .._space._panels import Panels
from .._space._views import Modality

_SAMPLE = 5000  # Cells, whose median depth is within 1% of that of all.
_BLOCKS_AT_ONCE = 16  # Their results are held together.


@dataclass(frozen=True)
class Expression:
    """A modality with its normalisation. Peaks are open or closed, and are then treated as genes are."""

    modality: Modality
    normaliser: Normaliser
    usual_depth: float

    @classmethod
    def of(cls, modality: Modality, n_sampled: int = _SAMPLE) -> Expression:
        """Fit the normalisation on evenly spaced cells."""
        cells = modality.cells[evenly(len(modality.cells), n_sampled)]
        sample = read_completed(modality, cells, Backend.create())
        normaliser = Normaliser.fit(sample, modality.kind, modality.encoding)
        if normaliser.transform == "none":
            unbounded = np.full_like(normaliser.high, np.inf)
            normaliser = replace(normaliser, low=-unbounded, high=unbounded)
        depths = normaliser.unscaled(sample)[1] if normaliser.transform == "tfidf" else 1
        return cls(modality, normaliser, float(np.median(depths)))

    @property
    def panels(self) -> Panels:
        """The features that each row has."""
        modality = self.modality
        return modality.panels or Panels.whole(np.ones(len(modality.cells), bool), len(modality.feature_names))

    @property
    def is_signed(self) -> bool:
        """Whether values can be negative, so that their ratios mean nothing."""
        return self.modality.encoding.form == "signed" and self.normaliser.transform != "tfidf"

    def map[T](self, function: Callable[[Block, np.ndarray], T]) -> Iterator[T]:
        """Apply `function` to blocks of values and to their cells. What was not measured is zero."""
        for whole, has in self.modality.by_panel():
            apply = partial(_apply, function, self.normaliser.restricted(has), self.usual_depth, whole.encoding, has)
            n_parts = int(len(whole.cells) * whole.entries_per_cell / BLOCK_ENTRIES / _BLOCKS_AT_ONCE) + 1
            for rows in np.array_split(np.arange(len(whole.cells)), n_parts):
                yield from whole.matrix.keep_rows(rows).map_with(apply, whole.cells[rows])

    def read(self, features: np.ndarray) -> Block:
        """Return some features, with a row for each row of the modality."""
        parts = list(self.map(partial(_columns, features)))
        values = stack([block for block, _ in parts])
        order = np.argsort(self.modality.rows_of(np.concatenate([cells for _, cells in parts])))
        return values if (np.diff(order) > 0).all() else values[order]


def _apply[T](
    function: Callable[[Block, np.ndarray], T],
    normaliser: Normaliser,
    usual_depth: float,
    encoding: Encoding,
    has: np.ndarray,
    block: Block,
    cells: np.ndarray,
) -> T:
    values, depths = normaliser.unscaled(encoding.decode(block))
    if normaliser.transform == "tfidf":
        assert isinstance(values, sparse.csr_matrix)
        values = with_entries(values, np.log1p(np.float32(usual_depth) / per_entry(values, depths)))
    return function(widen(values, has), cells)


def _columns(features: np.ndarray, values: Block, cells: np.ndarray) -> tuple[Block, np.ndarray]:
    is_all = np.array_equal(features, np.arange(values.shape[1]))
    return (values if is_all else values[:, features]), cells
