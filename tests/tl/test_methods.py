"""What is particular to each tool."""

import numpy as np
import pandas as pd
import pytest
from benchmarks import cases, programmes
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from support import clr, dense, finds_types, join, like, log_normalised, scaled, simulated, table_of

import mucluster as mc


def test_scuncs_paper_preset_is_the_published_architecture(mdata):
    mc.tl.scunc(mdata, preset="paper", pretrain_epochs=1, patience=1)
    record = mdata.uns["scunc"]
    layers = record["model"]["embedder"]["layers"]
    assert [layers[f"encoder1_layer{i}"]["weight"].shape for i in range(4)] == [
        (14, 512),
        (512, 256),
        (256, 128),
        (128, 50),
    ]
    assert mdata.obsm["X_scunc"].shape == (500, 100)
    assert (record["params"]["learning_rate"], record["params"]["batch_size"]) == (1e-4, 1024)
    assert [used["weight"] for used in record["modalities"].values()] == [0.5, 0.5]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plnmfgs_paper_preset(mdata):
    mc.tl.plnmfg(mdata, preset="paper", n_clusters=4)
    assert mdata.obsm["X_plnmfg"].shape == (500, 40)
    assert finds_types(mdata.obs["plnmfg"], mdata)


def test_a_parameter_that_is_passed_outranks_the_preset(mdata):
    mc.tl.plnmfg(mdata, preset="paper", n_clusters=4, n_factors="auto", max_iter=100, graph_weight=None)
    params = mdata.uns["plnmfg"]["params"]
    assert (params["max_iter"], params["graph_weight"], params["n_neighbors"]) == (100, 1, 6)
    assert mdata.obsm["X_plnmfg"].shape[1] == 9


def test_0_is_automatic_too(mdata):
    mc.tl.plnmfg(mdata, n_factors=0)
    mc.tl.scunc(mdata, code_size=0, epoch_size=0)
    assert (mdata.obsm["X_plnmfg"].shape[1], mdata.obsm["X_scunc"].shape[1]) == (9, 30 + 14)
    assert mc.tl.cut(mdata, 2, copy=True).obs["scunc_2"].nunique() == 2


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_heavier_modality_decides_scuncs_clusters(preset):
    parts = {name: simulated(n_types=2, modalities=("adt",), rng=seed) for seed, name in enumerate("ab")}
    mdata = join(**{name: part["adt"] for name, part in parts.items()})
    for name, part in parts.items():
        weights = {"a": 1, "b": 1, name: 300}
        mc.tl.scunc(mdata, weights=weights, preset=preset, n_clusters=2, pretrain_epochs=10, patience=1)
        assert mc.metrics.ari(part.obs["cell_type"], mdata.obs["scunc"]) > 0.9


def test_without_merging_the_micro_clusters_remain(fit, tool, mdata):
    assert fit(mdata, merge_threshold=2).nunique() == len(mdata.uns[tool]["tree"]["merges"]) + 1 > 4


def test_the_iteration_limit_warns(mdata):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        mc.tl.plnmfg(mdata, max_iter=1)
    assert not mdata.uns["plnmfg"]["model"]["converged"]


def test_planted_programmes_are_recovered():
    rng = np.random.default_rng(0)
    usage = np.eye(4)[rng.integers(4, size=800)] + rng.gamma(0.3, 0.3, (800, 4))
    planted = {"a": rng.gamma(0.2, 1, (4, 200)), "b": rng.gamma(0.3, 1, (4, 30))}
    matrices = {name: usage @ x * rng.lognormal(0, 0.1, (800, x.shape[1])) for name, x in planted.items()}
    mdata = cases.rebuild(matrices, [f"c{i}" for i in range(800)])
    mc.tl.plnmfg(mdata, n_factors=4, modalities=dict.fromkeys(planted, "generic"))
    matches = [np.corrcoef(x, mdata[name].varm["plnmfg_loadings"].T)[:4, 4:] for name, x in planted.items()]
    assert min(match.max(1).min() for match in matches) > 0.97
    assert (matches[0].argmax(1) == matches[1].argmax(1)).all()


def test_only_signed_modalities_get_signed_loadings(mdata):
    mdata = join(rna=mdata["rna"], prot=like(mdata["adt"], scaled(clr(mdata["adt"].X, 1))))
    mc.tl.plnmfg(mdata)
    assert mdata["rna"].varm["plnmfg_loadings"].min() == mdata.obsm["X_plnmfg"].min() == 0
    assert mdata["prot"].varm["plnmfg_loadings"].min() < 0


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_the_scale_of_the_data_does_not_matter(fit, mdata, factor):
    values = scaled(clr(mdata["adt"].X, 1))
    results = [fit(join(x=like(mdata["adt"], values * f))) for f in (1, factor)]
    assert mc.metrics.ari(*results) > 0.99


def test_top_features_are_the_largest_loadings_for_their_means(mdata):
    mc.tl.plnmfg(mdata)
    table = mc.tl.top_features(mdata, 3)
    assert list(table) == ["factor", "modality", "rank", "feature", "loading"]
    assert table["factor"].nunique() == 9
    for (factor, name), rows in table.groupby(["factor", "modality"]):
        loadings = pd.Series(mdata[name].varm["plnmfg_loadings"][:, factor], mdata[name].var_names)
        assert list(rows["loading"]) == list(loadings[rows["feature"]])
        if name == "adt":
            logs = np.log1p(dense(mdata[name].X))
            means = np.log1p(np.expm1(logs) / np.exp(logs.mean(1, keepdims=True))).mean(0)
            assert list(rows["feature"]) == list((loadings / np.sqrt(means)).nlargest(len(rows)).index)


def test_overlapping_programmes_are_recovered_and_the_background_is_one_factor():
    mdata, usage, members = programmes.planted(0, n_cells=2000)
    factors, ranks = programmes.by_plnmfg(mdata, 0)
    assert min(programmes.recovery(usage, members, factors, ranks).values()) > 0.85
    assert (factors[:, -1] > 0).all()
    assert (factors[:, -1].std() / factors[:, -1].mean()) < (factors[:, :-1].std(0) / factors[:, :-1].mean(0)).min()


@pytest.mark.slow
def test_the_factors_of_the_cortex_are_led_by_markers(public):
    mdata = cases.load(public / "snare_cortex.h5mu")[0]
    mc.tl.plnmfg(mdata)
    genes = mc.tl.top_features(mdata, 3).query("modality == 'rna'")
    assert genes.loc[genes["feature"] == "Malat1", "factor"].tolist() in ([], [genes["factor"].max()])
    assert {"Rorb", "Foxp2", "Pvalb", "Sst"} <= set(genes["feature"])


@pytest.mark.parametrize(
    ("name", "transform"),
    [("rna", lambda x: x), ("rna", log_normalised), ("rna", dense), ("atac", lambda x: (x > 0).astype("f4"))],
)
def test_imputation_beats_the_mean_and_keeps_what_was_observed(name, transform):
    full = simulated(800, modalities=("rna", "atac", "adt"))
    counts = dense(full[name].X)
    hidden = (counts > 0) & (np.random.default_rng(0).random(counts.shape) < 0.05)
    values, truth = transform(sparse.csr_matrix(counts * ~hidden)), dense(transform(full[name].X))
    mdata = join(**{**full.mod, name: like(full[name], values)})
    mc.tl.plnmfg(mdata)
    mc.tl.impute(mdata, {name: mdata[name].var_names})
    layer, observed = dense(mdata[name].layers["plnmfg_imputed"]), dense(values)
    assert (layer[observed != 0] == observed[observed != 0]).all()
    assert (dense(mdata[name].X) == observed).all()
    assert np.mean((layer - truth)[hidden] ** 2) < np.mean((observed.mean(0) - truth)[hidden] ** 2)


def test_imputation_touches_only_the_chosen_features(mdata):
    mc.tl.plnmfg(mdata)
    gene = ((table_of(mdata["rna"]) > 0).mean() - 0.6).abs().idxmin()
    mc.tl.impute(mdata, gene, layer_added="all")
    mc.tl.impute(mdata, gene, layer_added="sparse", threshold=True)
    added = {name: table_of(mdata["rna"], name) - table_of(mdata["rna"]) for name in ("all", "sparse")}
    assert list(added["all"].columns[added["all"].any()]) == [gene]
    assert (added["sparse"] <= added["all"]).all().all()
    assert (added["sparse"][gene] > 0).sum() < (added["all"][gene] > 0).sum()
    assert "all" not in mdata["adt"].layers
    with pytest.raises(KeyError, match="'nope'"):
        mc.tl.impute(mdata, ["nope"])


def test_a_rare_type_is_found_however_few_cells_the_method_learns_from(fit):
    mdata = simulated(3000, n_types=8)
    is_rare = mdata.obs["cell_type"] == mdata.obs["cell_type"].iloc[0]
    mdata = mdata[~is_rare | (is_rare.cumsum() <= 20)].copy()
    assert mc.metrics.type_f1(mdata.obs["cell_type"], fit(mdata, max_cells=200, look_again=False)) > 0.95
