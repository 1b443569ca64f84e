"""Read a cells x features matrix in blocks of rows, whether it is in memory, backed by a file, or a Dask array."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from scipy import sparse

from .._math._linear import BLOCK_ENTRIES, Block, stack, with_entries
from .._math._threads import in_parallel
from ._sparse_rows import StoredMatrix, Strips, by_rows, check_sparse, take_rows

_NARROWEST = 16  # A row costs about this many entries even if it is empty.


@dataclass(frozen=True)
class Matrix:
    """Some rows and columns of a stored matrix. Nothing is read until it is mapped over."""

    data: StoredMatrix
    rows: np.ndarray
    """Increasing positions in `data`."""
    columns: np.ndarray | None = None

    @classmethod
    def wrap(cls, data: StoredMatrix, columns: np.ndarray | None = None) -> Matrix:
        """Take every row of what an X, layer or obsm entry holds."""
        if hasattr(data, "to_numpy"):
            data = data.to_numpy()
        return cls(by_rows(data), np.arange(data.shape[0]), columns)

    @property
    def shape(self) -> tuple[int, int]:
        """The number of rows and columns in use."""
        n_columns = self.data.shape[1] if self.columns is None else len(self.columns)
        return len(self.rows), n_columns

    @property
    def is_dask(self) -> bool:
        """Whether blocks are computed by Dask, possibly on other machines."""
        return hasattr(self.data, "dask")

    def keep_rows(self, positions: np.ndarray) -> Matrix:
        """Narrow to some rows, given as a mask or as increasing positions."""
        return replace(self, rows=self.rows[positions])

    def keep_columns(self, positions: np.ndarray) -> Matrix:
        """Narrow to some columns."""
        if np.array_equal(positions, np.arange(self.shape[1])):
            return self
        return replace(self, columns=positions if self.columns is None else self.columns[positions])

    def map[T](self, function: Callable[[Block], T]) -> list[T]:
        """Apply `function` to each block, in parallel, and return the results in order. Blocks are read-only."""
        return self.map_with(partial(_without_labels, function), self.rows)

    def map_with[T](self, function: Callable[[Block, np.ndarray], T], labels: np.ndarray) -> list[T]:
        """Do the same, and also give `function` the `labels` of each block's rows."""
        if self.is_dask:
            return self._map_dask(function, labels)
        starts = np.arange(0, self.data.shape[0], self._block_rows())
        pieces = list(self._split(starts).values())

        def work(piece: slice) -> T:
            return function(_read_block(self.data, self.columns, self.rows[piece]), labels[piece])

        return in_parallel(work, pieces)

    def read(self, function: Callable[[Block], Block] = lambda block: block) -> Block:
        """Apply `function` to each block and join the results."""
        return stack(self.map(function))

    def _block_rows(self) -> int:
        n_rows, per_row = self.data.shape
        if hasattr(self.data, "nnz"):
            per_row = self.data.nnz // n_rows
        elif hasattr(self.data, "group"):  # a backed sparse matrix
            per_row = self.data.group["data"].shape[0] // n_rows
        return max(1, BLOCK_ENTRIES // max(per_row, _NARROWEST))

    def _split(self, starts: np.ndarray) -> dict[int, slice]:
        """Group the rows by the stretch of `data` that they fall in, skipping empty stretches."""
        bounds = [*np.searchsorted(self.rows, starts), len(self.rows)]
        return {i: slice(first, last) for i, (first, last) in enumerate(pairwise(bounds)) if last > first}

    def _map_dask[T](self, function: Callable[[Block, np.ndarray], T], labels: np.ndarray) -> list[T]:
        import dask

        data = self.data.rechunk({1: -1})
        chunks = data.to_delayed().ravel()
        starts = np.cumsum([0, *data.chunks[0][:-1]])
        # Wrapped once, the function and the model inside it travel to each worker once.
        work = dask.delayed(partial(_map_chunk, function, self.columns), traverse=False)
        tasks = [
            dask.delayed(_call)(work, chunks[i], self.rows[piece] - starts[i], labels[piece])
            for i, piece in self._split(starts).items()
        ]
        return [result for results in dask.compute(*tasks) for result in results]


def _call[T](function: Callable[..., T], *arguments: object) -> T:
    return function(*arguments)


def _without_labels[T](function: Callable[[Block], T], block: Block, _: np.ndarray) -> T:
    return function(block)


def _map_chunk[T](
    function: Callable[[Block, np.ndarray], T],
    columns: np.ndarray | None,
    chunk: Block,
    rows: np.ndarray,
    labels: np.ndarray,
) -> list[T]:
    return Matrix.wrap(chunk, columns).keep_rows(rows).map_with(function, labels)


def _read_block(data: StoredMatrix, columns: np.ndarray | None, rows: np.ndarray) -> Block:
    block = _read_rows(data, rows)
    if sparse.issparse(block):
        check_sparse(block)
    if columns is not None:
        block = block[:, columns]
    if not sparse.issparse(block):
        return np.ascontiguousarray(block, dtype=np.float32)
    block = with_entries(block, block.data.astype(np.float32, copy=False))
    if not (block.has_canonical_format and block.data.all()):
        block = block.copy()
        block.sum_duplicates()
        block.eliminate_zeros()
    return block


def _read_rows(data: StoredMatrix, rows: np.ndarray) -> StoredMatrix:
    if isinstance(data, Strips):
        return data.read(rows)
    if sparse.issparse(data):
        return take_rows(data, rows)
    start = int(rows[0])
    block = data[start : int(rows[-1]) + 1]
    return block if block.shape[0] == len(rows) else block[rows - start]
