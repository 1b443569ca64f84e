"""Products with sparse or dense matrices, and principal components."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import torch
from scipy import sparse
from torch.nn.functional import embedding_bag

from ._backend import Backend

Block: TypeAlias = Any
"""Rows of float32 values on the host: a `csr_matrix` or an `ndarray`."""


def dense(block: Block) -> np.ndarray:
    """Return a block as an array."""
    return block.toarray() if sparse.issparse(block) else block


def entries(block: Block) -> np.ndarray:
    """Return a block's stored values."""
    return block.data if sparse.issparse(block) else block


def stack(blocks: list[Block]) -> Block:
    """Join blocks of rows."""
    if len(blocks) == 1:
        return blocks[0]
    return sparse.vstack(blocks, format="csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def column_moments(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and variance."""
    if not sparse.issparse(block):
        return block.mean(0, dtype=np.float64), block.var(0, dtype=np.float64)
    n = block.shape[0]
    squares = sparse.csr_matrix((block.data**2, block.indices, block.indptr), block.shape)
    share = np.full(n, 1 / n, np.float32)
    mean = (share @ block).astype(np.float64)
    return mean, np.maximum(share @ squares - mean**2, 0)


class Operator:
    """A block on a device, to be multiplied with dense matrices. Sparse stays sparse."""

    def __init__(self, block: Block, backend: Backend) -> None:
        self.block, self.backend = block, backend
        self.values = backend.tensor(entries(block))
        if sparse.issparse(block):
            self.columns = torch.from_numpy(block.indices).to(backend.device)
            self.offsets = torch.from_numpy(block.indptr).to(self.columns)

    @cached_property
    def T(self) -> Operator | torch.Tensor:
        """The transpose."""
        return Operator(self.block.T.tocsr(), self.backend) if sparse.issparse(self.block) else self.values.T

    def __matmul__(self, other: torch.Tensor) -> torch.Tensor:
        if not sparse.issparse(self.block):
            return self.values @ other
        # A weighted bag of rows is a CSR product. It is faster than torch.sparse, and deterministic on CUDA.
        return embedding_bag(
            self.columns,
            other.contiguous(),
            self.offsets,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


def principal_axes(block: Block, mean: np.ndarray, n_axes: int, backend: Backend) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the leading axes (features x axes) of the centred block and their variances, by subspace iteration."""
    n, p = block.shape
    centre = backend.tensor(mean)
    if sparse.issparse(block):
        matrix = Operator(block, backend)
    else:  # Centring first keeps float32 accurate when the mean dwarfs the spread.
        matrix, centre = Operator(block - mean.astype(np.float32), backend), centre * 0
    width = n_axes + 18
    if p <= 2 * width:
        basis = torch.eye(p, dtype=torch.float32, device=backend.device)
    else:
        basis = backend.normal(p, width)
        for _ in range(6):
            basis = torch.linalg.qr(matrix.T @ (matrix @ basis - centre @ basis)).Q
    scores = (matrix @ basis - centre @ basis).double()
    variances, rotation = torch.linalg.eigh(scores.T @ scores / n)
    variances, rotation = variances.flip(0)[:n_axes].float(), rotation.flip(1)[:, :n_axes].float()
    rank = max(1, int((variances > 1e-6 * variances[0]).sum()))
    axes = basis @ rotation[:, :rank]
    # An axis has no sign of its own; fixing one makes results repeat across input formats.
    return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign(), variances[:rank].clamp(min=0)
