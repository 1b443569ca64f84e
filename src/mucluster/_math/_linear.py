"""Products with sparse or dense matrices, and principal components."""

from __future__ import annotations

import math
from functools import cached_property, partial
from itertools import pairwise

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from ._backend import Backend
from ._threads import in_parallel

type Block = sparse.csr_matrix | np.ndarray
"""Rows of float32 values on the host."""

BLOCK_ENTRIES = 2**21
"""The values in a block of work: 8 MiB, about a core's share of a processor's last cache."""
BLOCK_ROWS = 2**15
"""The rows in such a block, for a table of cells by clusters or by coordinates."""
GPU_BLOCK_FACTOR = 32
"""A GPU is faster on fewer, larger blocks."""

_PART_PRODUCTS = 2**26  # Multiplications: about 5 ms, which is worth handing to another thread.
_MOST_PARTS = 16

# Subspace iteration (Halko et al. 2011). Counts have a flat spectrum, which needs more of both than is usual.
_EXTRA_AXES = 18
_POWER_STEPS = 6
_LEAST_VARIANCE = 1e-6  # Relative to the first axis. Anything smaller is the rounding of float32.


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    """Share an array's memory, unless it is read-only, which torch would warn about."""
    return torch.from_numpy(np.require(array, requirements="W"))


def dense(block: Block) -> np.ndarray:
    """Return a block as an array."""
    return block if isinstance(block, np.ndarray) else block.toarray()


def entries(block: Block) -> np.ndarray:
    """Return a block's stored values."""
    return block if isinstance(block, np.ndarray) else block.data


def with_entries(block: sparse.csr_matrix, values: np.ndarray) -> sparse.csr_matrix:
    """Return a sparse block that has other values in the same places."""
    return sparse.csr_matrix((values, block.indices, block.indptr), block.shape)


def squared(block: Block) -> Block:
    """Square each value."""
    return block**2 if isinstance(block, np.ndarray) else with_entries(block, block.data**2)


def with_columns(block: sparse.csr_matrix, columns: np.ndarray, width: int) -> sparse.csr_matrix:
    """Move the columns of a sparse block to the given places in a wider one."""
    return sparse.csr_matrix((block.data, columns[block.indices], block.indptr), (block.shape[0], width))


def widen(block: Block, has_column: np.ndarray) -> Block:
    """Put the columns of a block at the places that a mask gives, with zeros in the others."""
    if has_column.all():
        return block
    if not isinstance(block, np.ndarray):
        return with_columns(block, np.flatnonzero(has_column), len(has_column))
    wide = np.zeros((len(block), len(has_column)), np.float32)
    wide[:, has_column] = block
    return wide


def per_entry(block: sparse.csr_matrix, by_row: np.ndarray) -> np.ndarray:
    """Repeat each row's value for each of its entries."""
    return np.repeat(by_row, np.diff(block.indptr), axis=0)


def per_column(block: sparse.csr_matrix, by_column: np.ndarray) -> np.ndarray:
    """Repeat each column's value for each of its entries. numpy would first widen the indices."""
    return _as_tensor(by_column).index_select(0, _as_tensor(block.indices)).numpy()


def take_columns(block: Block, columns: np.ndarray) -> Block:
    """Return some columns, given as increasing positions."""
    if isinstance(block, np.ndarray) or len(columns) > block.shape[1] / 2:
        return block[:, columns]
    # scipy branches on each entry, which costs twice as much when the processor cannot guess the way.
    new_columns = np.full(block.shape[1], -1, np.int32)
    new_columns[columns] = np.arange(len(columns))
    moved = per_column(block, new_columns)
    kept = np.flatnonzero(moved >= 0)
    parts = (block.data.take(kept), moved.take(kept), np.searchsorted(kept, block.indptr))
    return sparse.csr_matrix(parts, (block.shape[0], len(columns)))


def take_logs(values: np.ndarray) -> np.ndarray:
    """Replace each value by its log1p. Without AVX-512, numpy takes seven times as long as torch."""
    return torch.from_numpy(values).log1p_().numpy()


def row_sums(block: sparse.csr_matrix, values: np.ndarray) -> np.ndarray:
    """Sum, by row, `values` that stand in the place of a block's entries."""
    sums = np.zeros(block.shape[0], values.dtype)
    filled = np.diff(block.indptr) > 0
    sums[filled] = np.add.reduceat(values, block.indptr[:-1][filled])
    return sums


def stack(blocks: list[Block]) -> Block:
    """Join blocks of rows. Sparse ones may fill much of the memory, so each leaves the list once it is copied."""
    if len(blocks) == 1:
        return blocks[0]
    return np.concatenate(blocks) if isinstance(blocks[0], np.ndarray) else _stack_sparse(blocks)


def _stack_sparse(blocks: list[sparse.csr_matrix]) -> sparse.csr_matrix:
    width = blocks[0].shape[1]
    offsets = np.concatenate([[0], *(block.getnnz(1) for block in blocks)]).cumsum()
    stop = offsets[-1]
    values = np.empty(stop, np.float32)
    columns = np.empty(stop, np.int32)
    while blocks:
        block = blocks.pop()
        values[stop - block.nnz : stop] = block.data
        columns[stop - block.nnz : stop] = block.indices
        stop -= block.nnz
    return sparse.csr_matrix((values, columns, offsets), (len(offsets) - 1, width))


def indicator(labels: np.ndarray, n_groups: int) -> sparse.csr_matrix:
    """Return the sparse points x groups matrix that has a 1 for each point's group."""
    ones = np.ones(len(labels), np.float32)
    return sparse.csr_matrix((ones, labels, np.arange(len(labels) + 1)), (len(labels), n_groups))


def count_detected(block: Block) -> np.ndarray:
    """Return the number of values in each column that are not zero."""
    if isinstance(block, np.ndarray):
        return np.count_nonzero(block, axis=0)
    return torch.bincount(_as_tensor(block.indices), minlength=block.shape[1]).numpy()


def column_moments(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and variance."""
    if isinstance(block, np.ndarray):
        return block.mean(0, dtype=np.float64), block.var(0, dtype=np.float64)
    share = np.full(block.shape[0], 1 / block.shape[0], np.float32)
    mean = (share @ block).astype(np.float64)
    mean_square = share @ squared(block)
    return mean, np.maximum(mean_square - mean**2, 0)


def noise_edge(variance: float, n_rows: int, n_columns: int) -> float:
    """Return the largest variance that noise of the given one has along any axis (Marchenko and Pastur 1967)."""
    return variance * (1 + math.sqrt(n_columns / n_rows)) ** 2


class Operator:
    """A block on a device, to be multiplied with dense matrices. Sparse stays sparse."""

    def __init__(self, block: Block, backend: Backend) -> None:
        self.block = block
        self.backend = backend
        self.values = backend.tensor(entries(block))
        if not isinstance(block, np.ndarray):
            self.columns = _as_tensor(block.indices).to(backend.device)
            self.offsets = _as_tensor(block.indptr).to(backend.device, self.columns.dtype)

    @cached_property
    def T(self) -> Operator | torch.Tensor:
        """The transpose."""
        if isinstance(self.block, np.ndarray):
            return self.values.T
        return Operator(self.block.T.tocsr(), self.backend)

    def __matmul__(self, other: torch.Tensor) -> torch.Tensor:
        n_rows = self.block.shape[0]
        n_parts = 1 if other.is_cuda else self.values.numel() * other[0:1].numel() // _PART_PRODUCTS + 1
        bounds = np.linspace(0, n_rows, min(n_parts, _MOST_PARTS, max(n_rows, 1)) + 1).astype(int).tolist()
        parts = in_parallel(partial(self._times, other.contiguous()), pairwise(bounds))
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _times(self, other: torch.Tensor, rows: tuple[int, int]) -> torch.Tensor:
        start, stop = rows
        if isinstance(self.block, np.ndarray):
            return self.values[start:stop] @ other
        stretch = slice(int(self.block.indptr[start]), int(self.block.indptr[stop]))
        # A weighted bag of rows is a CSR product. It is faster than torch.sparse, and deterministic on CUDA.
        return embedding_bag(
            self.columns[stretch],
            other,
            self.offsets[start : stop + 1] - stretch.start,
            mode="sum",
            per_sample_weights=self.values[stretch],
            include_last_offset=True,
        )


def principal_axes(block: Block, mean: np.ndarray, n_axes: int, backend: Backend) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the leading axes (features x axes) of the centred block and their variances, by subspace iteration."""
    n_rows, n_columns = block.shape
    if isinstance(block, np.ndarray):  # Centring first keeps float32 accurate when the mean dwarfs the spread.
        block = block - mean.astype(np.float32)
        mean = np.zeros_like(mean)
    matrix = Operator(block, backend)
    centre = backend.tensor(mean)
    width = n_axes + _EXTRA_AXES
    if n_columns <= 2 * width:
        basis = backend.identity(n_columns)
    else:
        basis = backend.normal(n_columns, width)
        for _ in range(_POWER_STEPS):
            basis = torch.linalg.qr(matrix.T @ (matrix @ basis - centre @ basis)).Q
    scores = (matrix @ basis - centre @ basis).double()
    variances, rotation = torch.linalg.eigh(scores.T @ scores / n_rows)
    variances = variances.flip(0)[:n_axes].float()
    rank = max(1, int((variances > _LEAST_VARIANCE * variances[0]).sum()))
    axes = basis @ rotation.flip(1)[:, :rank].float()
    # An axis has no sign of its own; fixing one makes results repeat across input formats.
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
    return axes * signs, variances[:rank].clamp(min=0)
