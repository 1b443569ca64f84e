"""Labelled data for the benchmarks, and harder versions of it."""

import warnings

import anndata
import mudata
import numpy as np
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
