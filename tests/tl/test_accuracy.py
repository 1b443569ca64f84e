"""Right answers on data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import cases
from support import finds_types, join, like, simulated

import mucluster as mc


@pytest.mark.parametrize(("n_cells", "seed"), [(800, 0), (800, 1), (800, 2), (20_000, 0)])
@pytest.mark.slow
def test_one_population_is_one_cluster(fit, n_cells, seed):
    assert fit(mc.datasets.simulate(n_cells, n_types=1, rng=seed)).nunique() == 1


@pytest.mark.parametrize("d", [1, 2, 30])
@pytest.mark.slow
def test_a_gaussian_cloud_is_one_cluster(fit, d):
    points = np.random.default_rng(0).normal(size=(4000, d))
    assert fit(cases.rebuild({"cloud": points}, [f"c{i}" for i in range(4000)])).nunique() == 1


@pytest.mark.slow
def test_fifty_cells_in_fifty_thousand_are_found(fit):
    mdata = simulated(50_000, n_types=6, rare_types=(50,), depth={"rna": 300})
    labels, rare = fit(mdata), mdata.obs["cell_type"] == "rare1"
    found = labels == labels[rare].mode()[0]
    assert 2 * (found & rare).sum() / (found.sum() + rare.sum()) >= 0.9
    assert labels.nunique() == 7


@pytest.mark.slow
def test_150_000_cells_give_no_swarm_of_tiny_clusters(fit):
    mdata = simulated(150_000, n_types=5, n_features={"rna": 200, "adt": 20}, depth={"rna": 100})
    labels = fit(mdata)
    assert labels.nunique() == 5
    assert finds_types(labels, mdata)


@pytest.mark.parametrize("kind", ["counts", "gaussian"])
@pytest.mark.slow
def test_a_modality_of_noise_is_ignored(fit, tool, kind):
    clean = simulated(1500, separation=0.5)
    noisy, truth = cases.with_noise(clean, kind), clean.obs["cell_type"]
    assert mc.metrics.ari(truth, fit(noisy)) >= mc.metrics.ari(truth, fit(clean)) - 0.02
    assert noisy.obs[f"{tool}_weight_noise"].mean() < 0.02


@pytest.mark.parametrize("second", ["adt", "atac"])
def test_types_that_only_one_modality_tells_apart(fit, second):
    a, b = simulated(1000, n_types=3, modalities=("rna",)), simulated(1000, n_types=2, modalities=(second,), rng=1)
    truth = a.obs["cell_type"].astype(str) + b.obs["cell_type"].astype(str)
    assert mc.metrics.ari(truth, fit(join(rna=a["rna"], **{second: b[second]}))) > 0.9


def test_a_wide_modality_does_not_take_over(fit, mdata):
    wide = np.random.default_rng(0).normal(0, 100, (500, 5000))
    assert finds_types(fit(join(adt=mdata["adt"], wide=like(mdata["adt"], wide))), mdata, 0.9)


def test_batches_mix_and_a_private_type_stays_apart(fit):
    mdata = simulated(1800, n_types=5, n_batches=3)
    mdata = mdata[(mdata.obs["cell_type"] != "type3") | (mdata.obs["batch"] == "batch2")].copy()
    assert fit(mdata).nunique() > 5
    assert finds_types(fit(mdata, batch_key="batch"), mdata, 0.98)


@pytest.mark.parametrize(
    ("modalities", "missing"),
    [(("rna", "adt"), {"rna": 0.3, "adt": 0.3}), (("rna", "atac", "adt"), {"rna": 0.33, "atac": 0.33, "adt": 0.33})],
)
def test_cells_do_not_group_by_what_they_lack(fit, tool, modalities, missing):
    mdata = simulated(1500, modalities=modalities, missing=missing)
    labels, lacks = fit(mdata), ~mdata.obs_names.isin(mdata["rna"].obs_names)
    assert finds_types(labels, mdata)
    assert labels.nunique() == 4
    assert (mdata.obs[f"{tool}_weight_rna"][lacks] == 0).all()
    neighbours = mdata.obsp[f"{tool}_distances"][lacks]
    assert lacks[neighbours.indices].mean() < lacks.mean() + 0.15


def test_a_type_seen_only_among_incomplete_cells_stays_whole(fit):
    mdata = simulated(1500)
    measured = (mdata.obs["cell_type"] != "type2") & (np.arange(1500) % 2 == 0)
    labels, own = fit(join(rna=mdata["rna"], adt=mdata["adt"][measured].copy())), mdata.obs["cell_type"] == "type2"
    assert mc.metrics.ari(own, labels == labels[own].mode()[0]) > 0.97


def test_subclustering_refits_on_the_subset(fit, tool, mdata):
    mdata.obs["wanted"] = wanted = mdata.obs["cell_type"].isin(["type1", "type3"])
    labels, alone = fit(mdata, mask_obs="wanted"), simulated()[wanted.to_numpy()].copy()
    assert labels[~wanted].isna().all()
    assert labels[wanted].equals(fit(alone))
    np.testing.assert_allclose(mdata.obsm[f"X_{tool}"][wanted], alone.obsm[f"X_{tool}"], atol=1e-4)
    assert mdata.obsp[f"{tool}_connectivities"][~wanted.to_numpy()].nnz == 0


def test_the_least_confident_cells_are_the_wrong_ones(fit, tool):
    mdata = simulated(3000, separation=0.4)
    labels, truth = fit(mdata, n_clusters=4), mdata.obs["cell_type"]
    wrong = labels.map(pd.crosstab(labels, truth).idxmax(axis=1)).astype(str) != truth.astype(str)
    doubtful = mdata.obs[f"{tool}_confidence"].rank(pct=True) <= 0.1
    assert wrong[doubtful].mean() > 3 * wrong[~doubtful].mean()


@pytest.mark.slow
def test_the_panel(fit, real):
    scores = []
    for path in sorted((real / "panel").glob("*.h5mu")):
        mdata, truth = cases.load(path)
        labels = fit(mdata)
        scores.append([mc.metrics.ari(truth, labels), mc.metrics.type_f1(truth, labels)])
    assert (np.mean(scores, axis=0) >= [0.73, 0.76]).all()


@pytest.mark.slow
def test_two_real_batches(fit, real):
    mdata, truth = cases.load(real / "panel/pbmc_2batch.h5mu", keep=["batch"])
    assert mc.metrics.ari(truth, fit(mdata, batch_key="batch")) >= 0.8


def test_a_real_mosaic(fit, public):
    mdata, truth = cases.load(public / "pbmc_mosaic.h5mu", keep=["batch"])
    labels = fit(mdata, batch_key="batch")
    assert labels.notna().sum() == 1600
    for name in mdata.mod:
        lacks = labels.index.difference(mdata[name].obs_names)
        assert mc.metrics.purity(truth[lacks], labels[lacks]) > 0.87
