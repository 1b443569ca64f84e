"""What each cell's reads say about its quality, before any normalisation."""

from __future__ import annotations

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from .._math._backend import TINY
from .._math._linear import Block, dense
from .._space._encoding import Encoding
from .._space._views import Modality

_MITOCHONDRIAL = r"(?i)^(?:[a-z0-9]+_+)?mt[-:.]"  # Perhaps after the name of a genome. MT1A and MTOR are nuclear.
_FEWEST_ANTIBODIES = 5  # With fewer, even the lowest may be signal.
_BACKGROUND_SHARE = 1 / 3  # A cell is negative for at least this much of a panel.


def measure_cells(modality: Modality, n_cells: int) -> pd.DataFrame:
    """Return each cell's `depth`, `features`, `mitochondrial` share and antibody `background`, where those apply."""
    if not modality.encoding.gives_counts:
        return pd.DataFrame(index=range(n_cells))
    table = np.full((n_cells, 4), np.nan)
    is_mitochondrial = mitochondrial_genes(modality)
    has_background = modality.kind == "adt" and len(is_mitochondrial) >= _FEWEST_ANTIBODIES
    for part, has in modality.by_panel():
        measure = partial(_measure_block, part.encoding, is_mitochondrial[has], has_background=has_background)
        table[part.cells] = np.concatenate(part.matrix.map(measure))
    applies = [True, modality.kind != "adt", modality.kind == "rna" and is_mitochondrial.any(), has_background]
    return pd.DataFrame(table, columns=["depth", "features", "mitochondrial", "background"]).loc[:, applies]


def mitochondrial_genes(modality: Modality) -> np.ndarray:
    """Tell which features are mitochondrial genes, by their names."""
    return pd.Series(modality.feature_names).astype(str).str.contains(_MITOCHONDRIAL).to_numpy(dtype=bool)


def _measure_block(
    encoding: Encoding, is_mitochondrial: np.ndarray, block: Block, *, has_background: bool
) -> np.ndarray:
    """Return those four columns for some rows."""
    counts = sparse.csr_matrix(encoding.decode(block))
    depth, mitochondrial = (counts @ np.column_stack([np.ones(counts.shape[1]), is_mitochondrial]).astype("f4")).T
    background = np.zeros(len(depth))
    if has_background:
        lowest = np.sort(dense(counts), axis=1)[:, : int(_BACKGROUND_SHARE * counts.shape[1])]
        background = np.expm1(np.log1p(lowest).mean(1))
    return np.column_stack([depth, np.diff(counts.indptr), mitochondrial / (depth + TINY), background])
