"""The prediction of hidden proteins, beside ridge regression and a mean over neighbours."""

import numpy as np
import pandas as pd
import scanpy as sc
from mudata import MuData
from scipy import sparse
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor

import mucluster as mc

from . import cases
from .measure import TOOLS, parallel, show

FILES = ("panel/pbmc10k_cite", "wider/triana_abseq")


def centred_log_ratios(adata):
    """Seurat's and muon's CLR within each cell."""
    counts = sparse.csr_matrix(adata.X).toarray().astype(float)
    values = np.log1p(counts / np.exp(np.log1p(counts).mean(1, keepdims=True)))
    return pd.DataFrame(values, adata.obs_names, adata.var_names)


def components(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.scale(adata, max_value=10)
    return sc.pp.pca(adata.X, 30, random_state=0)


def correlations(path, seed, tools=TOOLS):
    """Hide half the cells' proteins. Return each method's mean correlation with them, over the proteins."""
    mdata = cases.load(path)[0]
    truth = centred_log_ratios(mdata["adt"])
    is_hidden = np.random.default_rng(seed).random(mdata.n_obs) < 0.5
    hidden = truth.index[is_hidden]
    part = MuData({"rna": mdata["rna"].copy(), "adt": mdata["adt"][~is_hidden].copy()})
    tables = {}
    for tool in tools:
        getattr(mc.tl, tool)(part, rng=seed)
        tables[tool] = mc.tl.predict(part, "adt", key=tool, rng=seed).loc[hidden]
    truth = truth[tables[tools[0]].columns]
    scores = components(mdata["rna"])
    for name, model in {"ridge": RidgeCV(np.logspace(-1, 4, 11)), "30 neighbours": KNeighborsRegressor(30)}.items():
        predicted = model.fit(scores[~is_hidden], truth[~is_hidden]).predict(scores[is_hidden])
        tables[name] = pd.DataFrame(predicted, hidden, truth.columns)
    return {name: table.corrwith(truth.loc[hidden]).mean() for name, table in tables.items()}


def prediction(arguments):
    jobs = [(arguments.folder / f"{name}.h5mu", seed) for name in FILES for seed in range(arguments.seeds)]
    rows = pd.DataFrame(parallel(correlations, jobs))
    show("Mean correlation with the hidden proteins", rows.groupby(np.array([path.stem for path, _ in jobs])).mean())
