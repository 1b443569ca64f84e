"""The prediction of hidden proteins, beside ridge regression and a mean over neighbours."""

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from mudata import MuData
from scipy import sparse
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsRegressor

import mucluster as mc

from . import cases
from .measure import TOOLS, show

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


def by_totalvi(mdata, is_hidden, seed):
    """scvi-tools' tutorial for missing proteins: the hidden cells are a batch whose proteins are all zero."""
    import scvi

    scvi.settings.seed = seed
    adata = mdata["rna"].copy()
    counts = sparse.csr_matrix(mdata["adt"].X).toarray() * ~is_hidden[:, None]
    adata.obsm["proteins"] = pd.DataFrame(counts, adata.obs_names, mdata["adt"].var_names)
    adata.obs["batch"] = np.where(is_hidden, "hidden", "measured")
    scvi.model.TOTALVI.setup_anndata(adata, "proteins", batch_key="batch")
    model = scvi.model.TOTALVI(adata, n_layers_decoder=2)
    model.train(enable_progress_bar=False)
    # With the background, as the values that it is compared with have it.
    options = {"transform_batch": "measured", "include_protein_background": True, "n_samples": 25, "return_mean": True}
    expected = model.get_normalized_expression(gene_list=list(adata.var_names[:1]), **options)[1]
    return centred_log_ratios(AnnData(expected))


def correlations(path, seed, tools=TOOLS, with_totalvi=False):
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
    if with_totalvi:
        tables["totalVI"] = by_totalvi(mdata, is_hidden, seed).loc[hidden, truth.columns]
    return {name: table.corrwith(truth.loc[hidden]).mean() for name, table in tables.items()}


def prediction(arguments):
    options = (TOOLS, "totalvi" in arguments.methods)
    files = [name for name in FILES if not arguments.only or name.split("/")[1] in arguments.only]
    jobs = [(arguments.folder / f"{name}.h5mu", seed, *options) for name in files for seed in range(arguments.seeds)]
    # totalVI takes every core, whatever it is told, and two at once slow each other sixfold.
    rows = pd.DataFrame([correlations(*job) for job in jobs])
    show("Mean correlation with the hidden proteins", rows.groupby(np.array([path.stem for path, *_ in jobs])).mean())
