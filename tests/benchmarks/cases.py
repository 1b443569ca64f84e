"""Labelled data for the benchmarks, and harder versions of it."""

import warnings

import anndata
import mudata
import numpy as np
import pandas as pd
from scipy import sparse


def rebuild(matrices, names, variables=None):
    """Make a MuData that holds values and names, and no annotation."""
    parts = {}
    for name, x in matrices.items():
        parts[name] = anndata.AnnData(x)
        parts[name].obs_names = names[name] if isinstance(names, dict) else names
        if variables and name in variables:
            parts[name].var_names = variables[name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return mudata.MuData(parts)


def _with(mdata, matrices, names=None):
    names = {name: mdata.mod[name].obs_names for name in matrices} if names is None else names
    return rebuild(matrices, names, {name: adata.var_names for name, adata in mdata.mod.items()})


def load(path, label="cell_type", keep=()):
    """Return a file's data without its annotation, except the columns to `keep`, and the labels."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stored = mudata.read_h5mu(path)
    mdata = _with(stored, {name: adata.X for name, adata in stored.mod.items()})
    for column in keep:
        mdata.obs[column] = stored.obs[column]
    return mdata, stored.obs[label]


def thinned(mdata, share=0.25):
    """Keep each count with the given chance. Values that are not counts stay as they are."""
    rng, matrices = np.random.default_rng(0), {}
    for name, adata in mdata.mod.items():
        matrices[name] = x = adata.X.copy()
        if sparse.issparse(x) and (x.data == np.rint(x.data)).all():
            x.data = rng.binomial(x.data.astype(int), share).astype(x.dtype)
            x.eliminate_zeros()
    return _with(mdata, matrices)


def subsampled(mdata, share=0.2):
    """Keep a share of the cells."""
    names = mdata.obs_names[np.random.default_rng(0).random(mdata.n_obs) < share]
    return _with(mdata, {name: adata[names].X.copy() for name, adata in mdata.mod.items()}, names)


def with_noise(mdata, kind="counts"):
    """Add a modality of pure noise: Poisson counts of varying depth, or Gaussian values."""
    rng, n = np.random.default_rng(0), mdata.n_obs
    if kind == "counts":
        rates = rng.lognormal(-2.5, 1, 1000) * rng.lognormal(0, 0.5, (n, 1))
        noise = sparse.csr_matrix(rng.poisson(rates).astype(np.float32))
    else:
        noise = rng.standard_normal((n, 30), dtype=np.float32)
    matrices = {name: adata[mdata.obs_names].X.copy() for name, adata in mdata.mod.items()}
    return _with(mdata, {**matrices, "noise": noise}, mdata.obs_names)


def _named(matrices):
    n_cells = next(iter(matrices.values())).shape[0]
    variables = {name: [f"{name}_{j}" for j in range(x.shape[1])] for name, x in matrices.items()}
    return rebuild(matrices, [f"cell{i:07d}" for i in range(n_cells)], variables)


def nested(n_cells, shape=(6, 5, 4), n_batches=1, n_genes=3000, seed=0):
    """Simulate lineages that hold families of sister types. Return the data, and each cell's lineage and type.

    Sisters differ in 80 genes and in no protein. Three continuous states move both, and the proteins more.
    """
    rng = np.random.default_rng(seed)
    n_types = int(np.prod(shape))
    abundance = rng.permutation(np.geomspace(1, 40, n_types))
    types = rng.choice(n_types, n_cells, p=abundance / abundance.sum())
    ancestors = np.unravel_index(np.arange(n_types), shape)
    states = rng.standard_normal((n_cells, 3), np.float32)
    batches = rng.integers(n_batches, size=n_cells)
    matrices = {}
    for name, width, depth, n_markers, drift in (
        ("rna", n_genes, 900, (160, 80, 40), 0.12),
        ("adt", 30, 900, (6, 2, 0), 0.2),
    ):
        profiles = np.tile(rng.normal(0, 1.2, width), (n_types, 1)).astype(np.float32)
        for level, n_raised in enumerate(n_markers):
            groups = np.ravel_multi_index(ancestors[: level + 1], shape[: level + 1])
            for group in np.unique(groups):
                profiles[np.ix_(groups == group, rng.choice(width, n_raised, replace=False))] += np.log(5)
        responses = rng.normal(0, drift, (3, width)).astype(np.float32)
        effects = rng.normal(0, 0.25 * (n_batches > 1), (n_batches, width)).astype(np.float32)
        blocks = []
        for rows in np.array_split(np.arange(n_cells), n_cells // 4000 + 1):
            rates = np.exp(profiles[types[rows]] + states[rows] @ responses + effects[batches[rows]])
            rates *= depth * rng.lognormal(0, 0.35, (len(rows), 1)) / rates.sum(1, keepdims=True)
            blocks.append(sparse.csr_matrix(rng.poisson(rates), dtype=np.float32))
        matrices[name] = sparse.vstack(blocks, "csr")
    mdata = _named(matrices)
    mdata.obs["batch"] = batches.astype(str)
    return mdata, pd.DataFrame({"lineage": ancestors[0][types], "type": types}, mdata.obs_names)


def shuffled(mdata, seed):
    """Make one population of real counts: shuffle each feature among the twenty cells that are nearest in depth."""
    rng = np.random.default_rng(seed)
    matrices = {}
    for name, adata in mdata.mod.items():
        if not adata.n_vars:
            continue
        counts = sparse.csr_matrix(adata.X).toarray()
        counts = counts[np.argsort(counts.sum(1))]
        blocks = np.array_split(counts, len(counts) // 20)
        matrices[name] = sparse.csr_matrix(np.vstack([rng.permuted(block, axis=0) for block in blocks]))
    return _named(matrices)


def disturbed(mdata, design, seed):
    """Drop reads of one population in a way that makes no types."""
    rng = np.random.default_rng(seed)
    n_cells = mdata.n_obs
    halves = rng.integers(2, size=n_cells)
    phases = rng.uniform(0, 2 * np.pi, (n_cells, 1))
    matrices = {}
    for name, adata in mdata.mod.items():
        width = adata.n_vars
        is_cycling = (rng.random(width) < 0.05) & (name == "rna")
        kept = {
            "plain": 1.0,
            "two depths": np.where(halves, 0.2, 1)[:, None],
            "cell cycle": np.exp(is_cycling * (np.cos(phases - rng.uniform(0, 2 * np.pi, width)) - 1)),
            "batches": np.exp(-np.abs(rng.normal(0, 0.5, (2, width))))[halves],
        }[design]
        counts = sparse.csr_matrix(adata.X).toarray().astype(int)
        matrices[name] = sparse.csr_matrix(rng.binomial(counts, kept), dtype=np.float32)
    result = _named(matrices)
    result.obs["batch"] = (halves * (design == "batches")).astype(str)
    return result


def halves(mdata):
    """Deal each cell's reads into two independent halves."""
    first = thinned(mdata, 0.5)
    return first, _with(mdata, {name: adata.X - first[name].X for name, adata in mdata.mod.items()})
