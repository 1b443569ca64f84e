"""ingest and stability."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import cases
from scipy import sparse
from sklearn.metrics import roc_auc_score
from support import dense, join, like, log_normalised, scaled, simulated, snapshot

import mucluster as mc
from mucluster._io._stored import source_key


@pytest.fixture
def halves(fit):
    mdata = simulated(1200)
    reference, query = mdata[:600].copy(), mdata[600:].copy()
    fit(reference)
    return reference, query


def right(query, tool, truth):
    return (query.obs[f"{tool}_cell_type"].astype(str) == truth.reindex(query.obs_names).astype(str)).mean()


def test_the_reference_maps_onto_itself(halves, tool):
    reference, _ = halves
    before = snapshot(reference)
    mapped = mc.tl.ingest(simulated(1200)[:600].copy(), reference, copy=True)
    assert mapped.obs[tool].equals(reference.obs[tool])
    np.testing.assert_allclose(mapped.obsm[f"X_{tool}"], reference.obsm[f"X_{tool}"], atol=1e-3)
    assert snapshot(reference) == before
    with pytest.raises(ValueError, match="its own fit"):
        mc.tl.ingest(reference, reference)


def test_a_cells_result_ignores_the_other_cells(halves, tool):
    reference, query = halves
    one = mc.tl.ingest(query[7:8], reference, copy=True)
    mc.tl.ingest(query, reference)
    np.testing.assert_allclose(one.obsm[f"X_{tool}"], query.obsm[f"X_{tool}"][7:8], atol=1e-3)


CHANGES = {
    "nothing": lambda q: dict(q.mod),
    "features shuffled and lost": lambda q: {"rna": q["rna"][:, ::-2].copy(), "adt": q["adt"][:, :3:-1].copy()},
    "no proteins": lambda q: {"rna": q["rna"]},
    "proteins for no cell": lambda q: {"rna": q["rna"], "adt": q["adt"][:0].copy()},
    "some without genes": lambda q: {"rna": q["rna"][200:].copy(), "adt": q["adt"]},
    "logs under other names": lambda q: {"a": like(q["rna"], log_normalised(q["rna"].X)), "b": q["adt"]},
    "a new batch": lambda q: {
        name: like(a, sparse.csr_matrix(np.rint(dense(a.X) * np.random.default_rng(0).lognormal(0, 0.8, a.n_vars))))
        for name, a in q.mod.items()
    },
}


@pytest.mark.parametrize("change", CHANGES)
def test_new_cells_get_the_right_type(halves, tool, change, tmp_path):
    reference, query = halves
    reference.obs["number"] = reference.obs["cell_type"].cat.codes * 1.0
    data = join(**CHANGES[change](query))
    mc.tl.ingest(data, reference, key=tool, obs=["cell_type", "number"])
    assert right(data, tool, query.obs["cell_type"]) > 0.97
    assert (data.obs[f"{tool}_number"] - query.obs["cell_type"].cat.codes).abs().mean() < 0.1
    assert data.obs[f"{tool}_confidence"].median() > 0.7
    data.write(tmp_path / "mapped.h5mu")


def test_the_paper_network_maps_an_incomplete_query():
    mdata = simulated(1200, n_batches=2)
    reference, query = mdata[:600].copy(), mdata[600:].copy()
    mc.tl.scunc(reference, preset="paper", batch_key="batch", pretrain_epochs=30, patience=1)
    data = join(rna=query["rna"][100:, 50:].copy(), adt=query["adt"])
    data.obs["batch"] = query.obs["batch"]
    mc.tl.ingest(data, reference, obs="cell_type", batch_key="batch")
    assert right(data, "scunc", query.obs["cell_type"]) > 0.85  # Five seeds give 0.89 to 0.92.


@pytest.mark.parametrize("alone", [False, True])
def test_an_unknown_type_gets_low_confidence(fit, tool, alone):
    mdata = simulated(1600, n_types=5)
    new, first = (mdata.obs["cell_type"] == "type2").to_numpy(), np.arange(1600) < 800
    reference, query = mdata[first & ~new].copy(), mdata[~first & (new | (not alone))].copy()
    fit(reference)
    mc.tl.ingest(query, reference)
    confidence = query.obs[f"{tool}_confidence"]
    assert confidence[query.obs["cell_type"] == "type2"].quantile(0.9) < 0.5
    assert alone or roc_auc_score(query.obs["cell_type"] == "type2", -confidence) > 0.95


def test_stand_ins_do_not_vouch_for_an_unknown_type(fit, tool):
    mdata = simulated(1600, n_types=5)
    new = (mdata.obs["cell_type"] == "type2").to_numpy()
    reference = mdata[(np.arange(1600) < 800) & ~new].copy()
    fit(reference)
    query = mdata["adt"][800:].copy()
    mc.tl.ingest(query, reference)
    confidence = query.obs[f"{tool}_confidence"]
    assert confidence[new[800:]].median() < 0.3
    assert confidence[~new[800:]].median() > 0.9


def test_a_query_that_does_not_fit_is_refused(halves):
    reference, query = halves
    with pytest.raises(ValueError, match="too few features"):
        mc.tl.ingest(join(rna=like(query["rna"], query["rna"].X[:, :50])), reference)
    with pytest.raises(ValueError, match="signed values, but the reference was fitted on counts"):
        mc.tl.ingest(join(rna=like(query["rna"], scaled(query["rna"].X))), reference)


@pytest.mark.slow
def test_real_halves(fit, tool, real):
    mdata, truth = cases.load(real / "panel/pbmc10k_cite.h5mu", keep=["cell_type"])
    reference, query = mdata[::2].copy(), mdata[1::2].copy()
    fit(reference)
    mc.tl.ingest(query, reference, obs="cell_type")
    assert right(query, tool, truth) >= 0.95
    reference = mdata[(np.arange(mdata.n_obs) % 2 == 0) & (truth != "NK cells").to_numpy()].copy()
    fit(reference)
    mc.tl.ingest(query, reference)
    assert roc_auc_score(query.obs["cell_type"] == "NK cells", -query.obs[f"{tool}_confidence"]) >= 0.9


def test_a_query_lands_on_the_references_umap_and_strangers_stay_unlabelled():
    mdata = simulated(1500, n_types=5)
    truth = mdata.obs["cell_type"]
    is_reference = np.arange(1500) % 2 == 0
    reference = mdata[is_reference & (truth != "type2").to_numpy()].copy()
    mc.tl.scunc(reference)
    codes = reference.obs["cell_type"].cat.codes.to_numpy()
    reference.obsm["X_umap"] = 10.0 * codes[:, None] + np.random.default_rng(0).random((len(codes), 2))
    reference.obs["coin"] = np.random.default_rng(0).choice(["heads", "tails"], len(codes))
    mc.tl.annotate(reference, {"0": "first", "1": None}, key_added="named")
    query = mdata[~is_reference].copy()
    mc.tl.ingest(query, reference, obs=["cell_type", "coin", "named"], min_confidence=0.25)

    is_stranger = query.obs["cell_type"] == "type2"
    known = query.obs[~is_stranger].dropna(subset="scunc")
    assert query.obs.loc[is_stranger, ["scunc", "scunc_coarse", "scunc_cell_type"]].isna().mean().min() > 0.9
    assert len(known) > 0.95 * (~is_stranger).sum()
    assert known["scunc_cell_type_confidence"].median() > 0.9 > 0.7 > known["scunc_coin_confidence"].median()
    assert known.groupby("scunc", observed=True)["scunc_named"].count().tolist()[:2] == [
        (known["scunc"] == "0").sum(),
        0,
    ]
    assert source_key(query, "scunc_cell_type") == "scunc"
    places = pd.Series(query.obsm["X_scunc_umap"][:, 0] // 10, query.obs_names)[known.index]
    assert (places == reference.obs["cell_type"].cat.categories.get_indexer(known["cell_type"])).all()


def test_stability_tells_real_clusters_from_forced_ones(fit, tool, mdata):
    fit(mdata, weights={"rna": 1, "adt": 1}, mask_var={"rna": np.arange(400) > 10})
    before, table = snapshot(mdata), mc.tl.stability(mdata, n_runs=2)
    assert snapshot(mdata) == before
    pd.testing.assert_series_equal(table["n_cells"], mdata.obs[tool].value_counts(), check_names=False)
    assert table["jaccard_min"].min() > 0.97
    fit(mdata, n_clusters=20)
    assert mc.tl.stability(mdata, n_runs=2)["jaccard"].median() < 0.7


@pytest.mark.parametrize("n_batches", [1, 2])
def test_genes_alone_show_a_type_that_the_reference_lacks(fit, tool, n_batches):
    mdata = simulated(1500, n_types=5, n_batches=n_batches, n_features={"rna": 1000, "adt": 14})
    is_new = mdata.obs["cell_type"] == "type3"
    in_reference = (mdata.obs["batch"] == "batch1") & (np.arange(1500) % 2 < n_batches)
    reference = mdata[in_reference & ~is_new].copy()
    fit(reference)
    query = mc.tl.ingest(mdata["rna"][~in_reference], reference, copy=True)
    confidence = query.obs[f"{tool}_confidence"].groupby(is_new).median()
    assert confidence[True] < (0.1 if n_batches == 1 else 0.5)
    assert confidence[False] > 0.8
