"""Barcodes that carry little or nothing new."""

from dataclasses import replace

import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse
from support import dense, finds_types, join, simulated, thinned, views_of

import mucluster as mc
from mucluster._math._backend import Backend
from mucluster._space._depth import DepthBias
from mucluster._space._reduce import Reducer


def rebuilt(mdata, matrices):
    names = pd.Index([f"c{i:05d}" for i in range(next(iter(matrices.values())).shape[0])])
    parts = {name: sparse.csr_matrix(x, dtype="f4") for name, x in matrices.items()}
    return join(**{name: AnnData(x, obs={"obs_names": names}, var=mdata[name].var) for name, x in parts.items()})


def unfiltered(mdata, n_empty, *, skew=0.0):
    """Add empty droplets. With `skew`, their profile is unlike the cells' mean and varies a little."""
    rng = np.random.default_rng(0)
    is_tiny = rng.random(n_empty) < 0.5
    matrices = {}
    for name, adata in mdata.mod.items():
        profile = dense(adata.X).sum(0) * rng.lognormal(0, skew, adata.n_vars)
        reads = np.where(is_tiny, 1.5, rng.lognormal(np.log(30), 0.4, n_empty))
        rates = np.outer(reads, profile / profile.sum()) * rng.lognormal(0, skew / 10, (n_empty, adata.n_vars))
        matrices[name] = np.vstack([dense(adata.X), rng.poisson(rates)])
    return rebuilt(mdata, matrices)


@pytest.mark.parametrize(
    ("modalities", "n_empty", "skew"), [(("rna", "adt"), 300, 0), (("rna", "adt"), 4000, 1), (("atac",), 1500, 0)]
)
def test_empty_droplets_are_set_aside(fit, tool, modalities, n_empty, skew):
    n_features = {name: {"rna": 400, "adt": 14, "atac": 5000}[name] for name in modalities}
    mdata = simulated(modalities=modalities, n_features=n_features, separation=1.5)
    data = unfiltered(mdata, n_empty, skew=skew)
    labels = fit(data)
    assert finds_types(labels[:500].set_axis(mdata.obs_names), mdata)
    assert labels[500:].isna().mean() > 0.99
    assert (data.obs[f"{tool}_confidence"][labels.isna()] == 0).all()
    assert data.uns[tool]["set_aside"] == {"empty droplets": labels.isna().sum()}
    mc.tl.ingest(data, data, key=tool, key_added="again")
    assert data.obs["again"].equals(labels)
    mc.tl.cut(data, 2, key=tool)
    assert data.obs[f"{tool}_2"].isna().equals(labels.isna())


def test_empty_droplets_can_be_kept(fit):
    assert fit(unfiltered(simulated(), 300), keep_empty=True).notna().all()


@pytest.mark.parametrize("which", ["one type", "half of each", "one population"])
def test_shallow_cells_are_not_empty_droplets(fit, tool, which):
    mdata = simulated(600, n_types=1 if which == "one population" else 4)
    is_shallow = mdata.obs["cell_type"] == "type1" if which == "one type" else np.arange(600) % 2 == 0
    data = rebuilt(mdata, {name: thinned(a.X, np.where(is_shallow, 0.06, 1)) for name, a in mdata.mod.items()})
    assert fit(data).notna().all()
    assert not data.uns[tool]["set_aside"]


def test_repeated_cells_count_once(fit, tool):
    mdata = simulated()
    rows = np.r_[0:500, np.random.default_rng(0).integers(500, size=2000)]
    data = rebuilt(mdata, {name: adata.X[rows] for name, adata in mdata.mod.items()})
    labels = fit(data)
    assert mc.metrics.ari(fit(mdata).iloc[rows].to_numpy(), labels.to_numpy()) == 1
    assert labels.value_counts(sort=False).is_monotonic_decreasing
    assert data.uns[tool]["set_aside"] == {"exact copies of other cells": 2000}
    graph = data.obsp[f"{tool}_connectivities"]
    assert (graph != graph.T).nnz == 0
    assert graph.getnnz(1).min() > 10
    mc.tl.cut(data, 2, key=tool)
    assert data.obs[f"{tool}_2"].notna().all()


def test_cells_that_agree_by_chance_are_no_copies(fit, tool):
    mdata = simulated(1000, n_types=2, modalities=("adt",), n_features={"adt": 3}, depth={"adt": 20})
    fit(mdata)
    assert not mdata.uns[tool]["set_aside"]


def test_shallow_cells_lie_where_their_type_does():
    mdata = simulated(2000, modalities=("rna",), separation=2, depth={"rna": 1000})
    is_shallow = np.arange(2000) % 2 == 0
    data = rebuilt(mdata, {"rna": thinned(mdata["rna"].X, np.where(is_shallow, 0.1, 1))})
    modality = views_of(data).modalities["rna"]
    reducer = Reducer.fit(modality, Backend.create())[0]

    def gap(reducer):
        scores = pd.DataFrame(reducer.project(modality, Backend.create()).numpy())
        means = scores.groupby([is_shallow, mdata.obs["cell_type"].to_numpy()]).mean()
        return np.linalg.norm(means.loc[True] - means.loc[False])

    assert gap(reducer) < 0.4 * gap(replace(reducer, depth_bias=DepthBias.none(30)))


def test_no_cluster_is_about_depth(fit, real):
    mdata = mudata.read_h5mu(real / "panel" / "pbmc10k_cite.h5mu")
    is_shallow = np.arange(mdata.n_obs) % 2 == 0
    data = rebuilt(mdata, {name: thinned(a.X, np.where(is_shallow, 0.1, 1)) for name, a in mdata.mod.items()})
    assert mc.metrics.purity(is_shallow, fit(data).to_numpy()) < 0.56
