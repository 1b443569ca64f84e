"""Doublets that are made by adding real cells, as found by `tl.quality` and by scanpy's Scrublet."""

import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.metrics import average_precision_score

import mucluster as mc

from . import cases
from .measure import parallel, show

FILES = (
    "panel/pbmc10k_cite",
    "panel/pbmc_inhouse",
    "panel/snare_cortex",
    "panel/scicar_kidney",
    "wider/triana_abseq",
    "wider/worm_neurons",
)


def with_doublets(mdata, seed, share=0.08, kept=1.0):
    """Replace pairs of cells by their sums, of whose reads some are `kept`. Also tell which cells those are."""
    rng = np.random.default_rng(seed)
    n_doublets = int(share * mdata.n_obs)
    first, second, singles = np.split(rng.permutation(mdata.n_obs), [n_doublets, 2 * n_doublets])
    matrices = {}
    for name, adata in mdata.mod.items():
        counts = sparse.csr_matrix(adata.X, dtype=np.float32)
        sums = counts[first] + counts[second]
        sums.data = rng.binomial(sums.data.astype(int), kept).astype(np.float32)
        matrices[name] = sparse.vstack([sums, counts[singles]], format="csr")
    rows = np.append(first, singles)
    variables = {name: adata.var_names for name, adata in mdata.mod.items()}
    return cases.rebuild(matrices, mdata.obs_names[rows], variables), np.arange(len(rows)) < n_doublets


def precisions(path, seed, kept=1.0):
    mdata, is_doublet = with_doublets(cases.load(path)[0], seed, kept=kept)
    mc.tl.scunc(mdata, rng=seed)
    mc.tl.quality(mdata, rng=seed)
    rna = mdata["rna"].copy()
    sc.pp.scrublet(rna, threshold=0.25, use_approx_neighbors=False, random_state=seed, verbose=False)
    found = {"tl.quality": mdata.obs["scunc_doublet_score"], "Scrublet": rna.obs["doublet_score"]}
    return {name: average_precision_score(is_doublet, values.fillna(0)) for name, values in found.items()}


def doublets(arguments):
    tables = {}
    for title, kept in {"all reads": 1.0, "three quarters": 0.75}.items():
        jobs = [(arguments.folder / f"{name}.h5mu", seed, kept) for name in FILES for seed in range(arguments.seeds)]
        tables[title] = pd.DataFrame(parallel(precisions, jobs), [job[0].stem for job in jobs]).groupby(level=0).mean()
    table = pd.concat(tables, axis=1)
    show("Average precision", table.set_axis([f"{name}, {title}" for title, name in table.columns], axis=1))
