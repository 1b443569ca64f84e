"""The peers' pipelines, from matrices in memory to labels, as their tutorials run them."""

import os

import anndata
import mudata
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _is_counts(x):
    values = x.data[:10_000] if sparse.issparse(x) else np.ravel(x)[:10_000]
    return values.min() >= 0 and (values == np.rint(values)).all()


def _dense(x):
    return x.toarray() if sparse.issparse(x) else np.asarray(x)


def _scanpy_pca(x):
    adata = anndata.AnnData(x.astype(np.float32))
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    sc.pp.scale(adata, max_value=10)
    return sc.pp.pca(adata.X, n_comps=30)


def _lsi(x):
    x = sparse.csr_matrix(x, dtype=np.float32, copy=True)
    idf = x.shape[0] / np.maximum(np.asarray(x.sum(0)).ravel(), 1)
    x.data *= np.repeat(1e4 / np.maximum(np.asarray(x.sum(1)).ravel(), 1), np.diff(x.indptr))
    x.data *= idf[x.indices]
    np.log1p(x.data, out=x.data)
    return randomized_svd(x, 30, n_iter=4, random_state=0)[0][:, 1:]


def _clr_pca(x):
    logs = np.log1p(_dense(x))
    return sc.pp.pca(logs - logs.mean(1, keepdims=True), n_comps=min(18, x.shape[1] - 1))


def reduce(name, x):
    """Reduce a modality as the scanpy and muon tutorials do. Input that is not counts is already reduced."""
    if not _is_counts(x):
        return _dense(x)[:, :50]
    return {"rna": _scanpy_pca, "atac": _lsi, "adt": _clr_pca}[name](x)


def _scran_reduce(name, x):
    import scranpy

    if name == "atac" or not _is_counts(x):
        return reduce(name, x).T
    counts = sparse.csr_matrix(x, dtype=np.float64).T  # On float32, scranpy falls back on a slow path that can hang.
    if name == "rna":
        sizes = np.asarray(counts.sum(0), dtype=float).ravel()
    else:
        sizes = scranpy.compute_clrm1_factors(counts, num_threads=THREADS)
    logs = scranpy.normalize_counts(counts, scranpy.center_size_factors(np.maximum(sizes, 1e-3 * sizes.mean())))
    if name == "rna" and x.shape[1] > 4000:
        residuals = scranpy.model_gene_variances(logs, num_threads=THREADS)["statistics"]["residual"]
        logs = logs[scranpy.choose_highly_variable_genes(residuals), :]
    return scranpy.run_pca(logs, number=min(25, x.shape[1] - 1), num_threads=THREADS)["components"]


def scran(mdata, rng=0, reducer=_scran_reduce):
    """scranpy as shipped: PCA, scale_by_neighbors, a shared-neighbour graph and multilevel communities."""
    import scranpy

    parts = [np.asarray(reducer(name, adata.X), dtype=float) for name, adata in mdata.mod.items()]
    joint = scranpy.scale_by_neighbors(parts, num_threads=THREADS)["combined"]
    graph = scranpy.build_snn_graph(joint, num_threads=THREADS)
    labels = scranpy.cluster_graph(graph, seed=rng)["membership"]
    return pd.Series(np.asarray(labels), next(iter(mdata.mod.values())).obs_names)


def with_graphs(mdata, rng=0):
    """Return the reduced modalities, each with scanpy's graph, and muon's weighted nearest neighbours."""
    import muon

    parts = {}
    for name, adata in mdata.mod.items():
        parts[name] = part = anndata.AnnData(reduce(name, adata.X).astype(np.float32), obs=adata.obs[[]])
        sc.pp.neighbors(part, n_neighbors=20, use_rep="X", transformer="sklearn")
    joint = mudata.MuData(parts)
    muon.pp.neighbors(joint, random_state=rng)
    return joint


def muon_wnn(mdata, rng=0):
    """muon's weighted nearest neighbours, then Leiden at resolution 1."""
    joint = with_graphs(mdata, rng)
    sc.tl.leiden(joint, flavor="igraph", n_iterations=2, directed=False, random_state=rng)
    return joint.obs["leiden"]


PEERS = {"scranpy": scran, "muon_wnn": muon_wnn}
