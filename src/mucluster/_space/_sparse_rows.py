"""Get at the rows of sparse matrices: safely, quickly, and also where a file stores them by column."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

type StoredMatrix = Any
"""Whatever an X, a layer or an entry of obsm holds. The libraries share no type for it."""

STRIP_ENTRIES = 2**24
"""The values that are turned from columns into rows at once. That takes about 250 MB."""

_REMEDY = "Export the data again."


class Strips:
    """A matrix that was stored by column, copied to a temporary file as strips of columns that are stored by row."""

    def __init__(self, strips: Iterable[sparse.csc_matrix], shape: tuple[int, int]) -> None:
        self.shape = shape
        self.nnz = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as this object)
        weakref.finalize(self, self._file.close)
        self._places = [self._append(strip) for strip in strips]
        self._file.flush()

    def read(self, rows: np.ndarray) -> sparse.csr_matrix:
        """Return some rows, given as increasing positions."""
        pieces = []
        for width, arrays in self._places:
            # Mapped for this read alone, so that what has been read does not stay in the process's memory.
            data, indices, indptr = (np.memmap(self._file, dtype, "r", start, size) for start, dtype, size in arrays)
            pieces.append(take_rows(sparse.csr_matrix((data, indices, indptr), (self.shape[0], width)), rows))
        return sparse.hstack(pieces, "csr")

    def _append(self, strip: sparse.csc_matrix) -> tuple[int, list[tuple[int, np.dtype, int]]]:
        """Write a strip. Return its width, and the start, type and length of each of its arrays."""
        check_sparse(strip)
        by_row = sparse.csr_matrix(strip)
        self.nnz += by_row.nnz
        arrays = []
        for array in (by_row.data, by_row.indices, by_row.indptr):
            arrays.append((self._file.tell(), array.dtype, len(array)))
            self._file.write(array.data)
            self._file.write(bytes(-array.nbytes % 8))  # The next array is then aligned.
        return strip.shape[1], arrays


def by_rows(data: StoredMatrix) -> StoredMatrix:
    """Return a matrix that is stored by column in a form whose rows can be read, and any other as it is."""
    if sparse.issparse(data) and data.format == "csr":
        _check_offsets(data)
    elif sparse.issparse(data):
        check_sparse(data)
        return data.tocsr()
    elif getattr(data, "format", None) == "csc":
        return Strips(_backed_strips(data), data.shape)
    elif hasattr(data, "dask") and getattr(data._meta, "format", None) == "csc" and data.numblocks[1] > 1:
        return Strips((data.blocks[:, i].compute() for i in range(data.numblocks[1])), data.shape)
    return data


def _backed_strips(data: StoredMatrix) -> Iterator[sparse.csc_matrix]:
    offsets = data.group["indptr"][:-1]
    starts = np.unique(offsets // STRIP_ENTRIES, return_index=True)[1].tolist()
    for start, stop in pairwise([0, *starts[1:], data.shape[1]]):
        yield data[:, start:stop]


def take_rows(matrix: sparse.csr_matrix, rows: np.ndarray) -> sparse.csr_matrix:
    """Return some rows, given as increasing positions. scipy's own slicing would copy entry by entry."""
    start = int(rows[0])
    stop = int(rows[-1]) + 1
    if stop - start != len(rows):
        return matrix[rows]
    stretch = slice(matrix.indptr[start], matrix.indptr[stop])
    offsets = matrix.indptr[start : stop + 1] - stretch.start
    return sparse.csr_matrix((matrix.data[stretch], matrix.indices[stretch], offsets), (len(rows), matrix.shape[1]))


def check_sparse(matrix: StoredMatrix) -> None:
    """Refuse a compressed matrix that points outside itself. scipy and torch would read other memory, or crash."""
    if matrix.format not in {"csr", "csc"}:
        return
    _check_offsets(matrix)
    length = matrix.shape[1 if matrix.format == "csr" else 0]
    if matrix.indices.min(initial=0) < 0 or matrix.indices.max(initial=-1) >= length:
        raise ValueError(f"A sparse matrix is corrupt: it has an index outside its shape. {_REMEDY}")


def _check_offsets(matrix: StoredMatrix) -> None:
    offsets = matrix.indptr
    if offsets[0] != 0 or (np.diff(offsets) < 0).any() or offsets[-1] > min(len(matrix.indices), len(matrix.data)):
        raise ValueError(f"A sparse matrix is corrupt: its offsets (indptr) are out of order or range. {_REMEDY}")
