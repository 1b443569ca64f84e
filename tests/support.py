"""Small data and checks that many tests share."""

import pickle
from functools import cache

import mudata
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

import mucluster as mc
from mucluster._io._handler import DataHandler
from mucluster._io._read import read_views
from mucluster._io._selection import Selection
from mucluster._screen._screening import Screening

SMALL = {"rna": 400, "adt": 14, "atac": 1200}


def simulated(n_cells=500, *, n_types=4, modalities=("rna", "adt"), **options):
    """Return a fresh copy of a small simulation."""
    options = {"n_features": {name: SMALL[name] for name in modalities}, **options}
    return _simulated(pickle.dumps((n_cells, n_types, modalities, options))).copy()


@cache
def _simulated(arguments):
    n_cells, n_types, modalities, options = pickle.loads(arguments)
    return mc.datasets.simulate(n_cells, n_types=n_types, modalities=modalities, **options)


def views_of(data, **selection):
    views = read_views(DataHandler(data), Selection(**selection)).views
    return Screening.for_fit(views, chosen=views.modalities, optional=(), keep_empty=False).views


def like(adata, x, var_names=None, **slots):
    """Return an AnnData of the same cells with other values."""
    if var_names is None and x is not None and x.shape[1] != adata.n_vars:
        var_names = [f"f{i}" for i in range(x.shape[1])]
    var = pd.DataFrame(index=adata.var_names if var_names is None else var_names)
    return AnnData(x, obs=pd.DataFrame(index=adata.obs_names), var=var, **slots)


def join(**modalities):
    return mudata.MuData(modalities)


def dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def table_of(adata, layer=None):
    return pd.DataFrame(dense(adata.layers[layer] if layer else adata.X), adata.obs_names, adata.var_names)


def log_normalised(counts, target=1e4, base=np.e):
    counts = dense(counts).astype(float)
    return sparse.csr_matrix(np.log1p(counts / counts.sum(1, keepdims=True) * target) / np.log(base), dtype=np.float32)


def thinned(counts, shares):
    """Keep each read with its cell's chance."""
    counts = sparse.csr_matrix(counts, copy=True)
    chances = np.repeat(np.broadcast_to(shares, counts.shape[0]), np.diff(counts.indptr))
    counts.data = np.random.default_rng(0).binomial(counts.data.astype(int), chances).astype("f4")
    counts.eliminate_zeros()
    return counts


def clr(counts, axis):
    counts = dense(counts).astype(float)
    return np.log1p(counts / np.exp(np.log1p(counts).mean(axis, keepdims=True))).astype(np.float32)


def tfidf(counts):
    counts = dense(counts)
    idf = len(counts) / np.maximum(counts.sum(0), 1)
    return sparse.csr_matrix(np.log1p(counts / counts.sum(1, keepdims=True) * idf * 1e4))


def scaled(x):
    x = dense(x)
    return (x - x.mean(0)) / np.maximum(x.std(0), 1e-9)


def finds_types(labels, mdata, at_least=0.95):
    truth = mdata.obs["cell_type"]
    return labels.reindex(truth.index).notna().all() and mc.metrics.ari(truth, labels) >= at_least


def snapshot(data):
    """Return everything in an object, in a form that can be compared."""
    state = []
    for part in (data, *getattr(data, "mod", {}).values()):
        state += [part.obs.to_csv(), part.var.to_csv(), pickle.dumps(dict(part.uns))]
        slots = [part.obsm, part.obsp, part.varm]
        if isinstance(part, AnnData):
            slots += [part.layers, {"X": part.X}]
        state += [{key: dense(x).tobytes() for key, x in slot.items() if x is not None} for slot in slots]
    return state
