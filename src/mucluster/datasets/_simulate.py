from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._quiet import quiet_mudata


@dataclass(frozen=True)
class _Parameters:
    """How one kind of modality is simulated."""

    n_features: int
    depth: float
    """Median counts in a cell."""
    spread: float
    """Standard deviation of the features' log abundances."""
    marker_share: float
    fold: float
    """Typical log fold change of a marker."""
    burst: float
    """Variance of the gamma noise on each rate."""


_KINDS = {
    "rna": _Parameters(2000, 600, 1.4, 0.04, 1.5, 0.3),
    "atac": _Parameters(5000, 400, 0.7, 0.05, 1.5, 0.0),
    "adt": _Parameters(30, 1500, 0.6, 0.2, 2.0, 0.12),
}
_BLOCK_READS = 4_000_000  # About 200 MB of working arrays.
_N_STATES = 3
_SIZE_RATIO = 4  # Of the largest common type to the smallest.
_FOLD_SHAPE = 8  # Of the gamma distribution of log fold changes, which then vary by about a third.

# Standard deviations of logarithms, of about the size that droplet data has.
_CELL_DEPTH = 0.35
_BATCH_DEPTH = 0.2
_BATCH_EFFECT = 0.4
_STATE_EFFECT = 0.12


def simulate(
    n_cells: int = 2000,
    *,
    n_types: int = 6,
    modalities: Sequence[str] = ("rna", "adt"),
    n_features: Mapping[str, int] | None = None,
    depth: Mapping[str, float] | None = None,
    rare_types: Sequence[int] = (),
    n_batches: int = 1,
    missing: Mapping[str, float] | None = None,
    separation: float = 1.0,
    rng: int | np.random.Generator | None = 0,
) -> MuData:
    """Simulate sparse counts of cells of known types.

    Each type raises its own markers in each modality. Cells also differ in depth and along three continuous states
    that all modalities share, and their counts are overdispersed.

    Parameters
    ----------
    n_cells
        The number of cells, rare ones included.
    n_types
        The number of common types. The largest has about four times the cells of the smallest.
    modalities
        Any of `"rna"`, `"atac"` and `"adt"`.
    n_features
        Features by modality, in place of 2,000 genes, 5,000 peaks and 30 proteins.
    depth
        Median counts in a cell by modality, in place of 600, 400 and 1,500.
    rare_types
        The number of cells of each further type.
    n_batches
        The number of batches. Each one scales every feature, and the depth.
    missing
        The share of cells that lack each modality. No cell lacks two.
    separation
        A factor on the markers' log fold changes.
    rng
        A seed or a numpy generator.

    Returns
    -------
    Counts in each modality's `X`, with the truth in `obs["cell_type"]` and `obs["batch"]`.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(300, modalities=["rna", "atac"], rare_types=[10])
    >>> mdata["atac"].shape
    (300, 5000)
    >>> int((mdata.obs["cell_type"] == "rare1").sum())
    10
    """
    modalities = [modalities] if isinstance(modalities, str) else list(modalities)
    n_features = n_features or {}
    depth = depth or {}
    missing = missing or {}
    if not modalities or not {*n_features, *depth, *missing} <= set(modalities) <= set(_KINDS):
        raise ValueError(f"`modalities` must be among {list(_KINDS)}, and include each one named in other arguments.")
    if min(n_types, n_batches, *rare_types, *n_features.values()) < 1 or n_cells - sum(rare_types) < n_types:
        raise ValueError("Each number must be at least 1, and `n_cells` must leave a cell for each type.")
    if min(missing.values(), default=0) < 0 or sum(missing.values()) >= 1 or (missing and len(modalities) == 1):
        raise ValueError("The shares in `missing` must be non-negative, sum to less than 1, and leave a modality.")
    random = np.random.default_rng(rng)
    shares = np.geomspace(_SIZE_RATIO, 1, n_types)
    sizes = 1 + random.multinomial(n_cells - sum(rare_types) - n_types, shares / shares.sum())
    types = random.permutation(np.repeat(np.arange(n_types + len(rare_types)), [*sizes, *rare_types]))
    batches = random.integers(n_batches, size=n_cells)
    states = random.standard_normal((n_cells, _N_STATES), dtype=np.float32)
    lacks = random.choice([*missing, ""], n_cells, p=[*missing.values(), 1 - sum(missing.values())])
    names = pd.Index([f"cell{i:0{len(str(n_cells))}d}" for i in range(n_cells)])
    tables = {}
    for name in modalities:
        kind = _KINDS[name]
        has = lacks != name
        p = n_features.get(name, kind.n_features)
        profiles = _profiles(kind, p, types.max() + 1, n_batches, separation, random)
        batch_depths = random.normal(0, _BATCH_DEPTH * (n_batches > 1), n_batches)
        depths = depth.get(name, kind.depth) * random.lognormal(batch_depths[batches], _CELL_DEPTH)
        groups = types * n_batches + batches
        counts = _counts(kind, profiles, groups[has], states[has], depths[has], random)
        tables[name] = AnnData(counts, obs=pd.DataFrame(index=names[has]), var=pd.DataFrame(index=_names(name, p)))
    with quiet_mudata():
        mdata = MuData(tables)
    order = names.get_indexer(mdata.obs_names)
    type_names = [f"type{i + 1}" for i in range(n_types)] + [f"rare{i + 1}" for i in range(len(rare_types))]
    mdata.obs["cell_type"] = pd.Categorical.from_codes(types[order], type_names)
    mdata.obs["batch"] = pd.Categorical.from_codes(batches[order], [f"batch{i + 1}" for i in range(n_batches)])
    return mdata


def _profiles(
    kind: _Parameters, p: int, n_types: int, n_batches: int, separation: float, random: np.random.Generator
) -> np.ndarray:
    """Return the log abundance of each feature for each pair of type and batch."""
    markers = random.random((n_types, p)) < kind.marker_share
    markers[np.arange(n_types), np.arange(n_types) % p] = True
    folds = markers * random.gamma(_FOLD_SHAPE, kind.fold * separation / _FOLD_SHAPE, (n_types, p))
    effects = random.normal(0, _BATCH_EFFECT * (n_batches > 1), (n_batches, p))
    return (random.normal(0, kind.spread, p) + folds[:, None] + effects).reshape(-1, p).astype(np.float32)


def _counts(
    kind: _Parameters,
    profiles: np.ndarray,
    groups: np.ndarray,
    states: np.ndarray,
    depths: np.ndarray,
    random: np.random.Generator,
) -> sparse.csr_matrix:
    """Draw counts in blocks of cells, at a cost that follows the reads and not the number of features."""
    p = profiles.shape[1]
    responses = random.normal(0, _STATE_EFFECT, (p, _N_STATES)).astype(np.float32)
    shares = np.exp(profiles) / np.exp(profiles).sum(1, keepdims=True)
    cumulative = shares.cumsum(1, dtype=np.float64)
    blocks = []
    for rows in np.array_split(np.arange(len(groups)), int(min(depths.sum(), len(groups) * p)) // _BLOCK_READS + 1):
        if p < np.median(depths):
            rates = shares[groups[rows]] * depths[rows, None] * np.exp(states[rows] @ responses.T)
            rates *= random.gamma(1 / kind.burst, kind.burst, rates.shape) if kind.burst else 1
            blocks.append(sparse.csr_matrix(random.poisson(rates).astype(np.float32)))
            continue
        # Draw twice the reads, and keep each with a chance that depends on the cell's state.
        cells = np.repeat(np.arange(len(rows)), random.poisson(2 * depths[rows]))
        features = np.empty(len(cells), np.int32)
        read_groups = groups[rows][cells]
        for group in np.unique(groups[rows]):
            reads = read_groups == group
            features[reads] = np.searchsorted(cumulative[group], random.random(reads.sum())).clip(max=p - 1)
        block = sparse.csr_matrix((np.ones(len(cells), np.int32), (cells, features)), (len(rows), p))
        state = np.repeat(states[rows], np.diff(block.indptr), axis=0)
        chance = 0.5 * np.exp(np.einsum("ij,ij->i", state, responses[block.indices]))
        chance *= random.gamma(1 / kind.burst, kind.burst, block.nnz) if kind.burst else 1
        block.data = random.binomial(block.data, chance.clip(max=1)).astype(np.float32)
        block.eliminate_zeros()
        blocks.append(block.copy())
    return sparse.vstack(blocks, format="csr")


def _names(modality: str, p: int) -> list[str]:
    if modality == "atac":
        return [f"chr{i % 22 + 1}:{10_000 * (i // 22 + 1)}-{10_000 * (i // 22 + 1) + 500}" for i in range(p)]
    return [f"{'gene' if modality == 'rna' else 'protein'}{i + 1}" for i in range(p)]
