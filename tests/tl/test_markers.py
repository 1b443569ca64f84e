"""Markers and normalised values, against scanpy, scikit-learn and textbooks."""

import muon
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from benchmarks import cases
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score
from support import dense, join, like, log_normalised, scaled, simulated, snapshot

import mucluster as mc
from mucluster._describe._ranks import RankedFeature


def by_scanpy(mdata):
    rna = mdata["rna"].copy()
    rna.obs["cell_type"] = mdata.obs["cell_type"]
    sc.pp.normalize_total(rna)
    sc.pp.log1p(rna)
    return rna


@pytest.mark.parametrize("reference", ["rest", "type3"])
@pytest.mark.parametrize("method", ["t-test", "t-test_overestim_var", "wilcoxon"])
def test_statistics_equal_scanpys_on_normalised_values(mdata, method, reference):
    rna = by_scanpy(mdata)
    sc.tl.rank_genes_groups(rna, "cell_type", method=method, reference=reference)
    mdata["rna"].layers["logs"], mdata["rna"].X = log_normalised(mdata["rna"].X), scaled(rna.X)
    table = mc.tl.markers(mdata, 5, key="cell_type", method=method, reference=reference)
    ours = table.query("cluster == 'type2' and modality == 'rna'")
    expected = sc.get.rank_genes_groups_df(rna, "type2").set_index("names").loc[ours["feature"]]
    assert len(ours) == 5
    np.testing.assert_allclose(ours[["score", "log2_fold_change"]], expected[["scores", "logfoldchanges"]], rtol=2e-3)
    if method != "wilcoxon":
        np.testing.assert_allclose(np.log(ours["p_adjusted"]), np.log(expected["pvals_adj"]), rtol=1e-3)
    compared = rna[rna.obs["cell_type"].isin(["type2", reference])] if reference != "rest" else rna
    areas = [
        roc_auc_score(compared.obs["cell_type"] == "type2", dense(compared[:, f].X)[:, 0]) for f in ours["feature"]
    ]
    np.testing.assert_allclose(ours["auc"], areas, atol=1e-3)


@given(st.integers(0, 999), st.integers(1, 4), st.booleans())
def test_the_auc_counts_the_pairs_within_batches(seed, n_batches, lists_zeros):
    rng = np.random.default_rng(seed)
    values, clusters, batches = rng.poisson(1, 80), rng.integers(3, size=80), rng.integers(n_batches, size=80)
    sizes = np.zeros((3, n_batches))
    np.add.at(sizes, (clusters, batches), 1)
    listed = (values > 0) | lists_zeros
    ranked = RankedFeature(values[listed].astype(float), clusters[listed], batches[listed], sizes)
    is_pair = (clusters[:, None] == 0) & (clusters == 2) & (batches[:, None] == batches)
    wins = (values[:, None] > values) + (values[:, None] == values) / 2
    assert ranked.compare(np.array([1, -1, 0]))[0] == pytest.approx(wins[is_pair].mean())


def test_markers_cover_every_cluster_and_modality():
    mdata = simulated(modalities=("rna", "atac", "adt"), missing={"atac": 0.2})
    mc.tl.scunc(mdata)
    before, table = snapshot(mdata), mc.tl.markers(mdata, 2)
    assert len(table.groupby(["cluster", "modality"], observed=True)) == 12
    assert (table["share_in"] >= table["share_out"]).all()
    lacking = mc.tl.markers(mdata, 2, direction="down")
    assert (lacking["auc"] < 0.5).all()
    assert lacking["cluster"].nunique() == 4
    assert snapshot(mdata) == before
    assert mc.tl.markers(mdata, 1, max_cells=30)["score"].max() < table["score"].max()
    with pytest.raises(ValueError, match="two clusters"):
        mc.tl.markers(mc.tl.cut(mdata, 1, copy=True), key="scunc_1")
    with pytest.raises(ValueError, match="'rest', 'nearest' or one of"):
        mc.tl.markers(mdata, reference="9")


def planted(batches):
    """Three types. Gene 0 marks a and its sister b, gene 1 a alone, and gene 2 the second batch."""
    types = np.repeat(list("abc"), 200)
    rates = np.ones((600, 200))
    rates[:, :3] = 0.02
    rates[types != "c", 0] = rates[types == "a", 1] = rates[batches == 1, 2] = 5
    rates[types == "c", 100:] = 3
    rna = AnnData(sparse.csr_matrix(np.random.default_rng(0).poisson(rates).astype("f4")))
    mdata = join(rna=rna)
    mdata.obs["type"], mdata.obs["batch"] = types, batches
    return mdata


def test_the_nearest_cluster_shows_what_sets_sisters_apart():
    table = mc.tl.markers(planted(np.zeros(600)), key="type", reference="nearest").query("cluster == 'a'")
    assert (list(table["feature"]), list(table["reference"])) == (["1"], ["b"])


def test_a_batchs_gene_is_no_marker_within_batches():
    mdata = planted(1 * (np.arange(600) % 10 < np.repeat([8, 2, 2], 200)))

    def of_a(**options):
        return set(mc.tl.markers(mdata, 3, key="type", batch_key="batch", **options).query("cluster == 'a'")["feature"])

    assert "2" in of_a(within_batches=False) - of_a()


def test_sorted_samples_are_compared_across_batches():
    table = mc.tl.markers(planted(np.repeat([2, 0, 0], 200)), 1, key="type", batch_key="batch")
    assert list(table.query("cluster == 'a'")["feature"]) == ["1"]


@pytest.mark.slow
def test_textbook_markers_of_blood(real):
    mdata = cases.load(real / "panel/pbmc_2batch.h5mu", keep=["cell_type", "batch"])[0]
    table = mc.tl.markers(mdata, 4, key="cell_type", batch_key="batch")
    found = table.groupby("cluster", observed=True)["feature"].agg(set)
    assert found["naive CD4"] >= {"CCR7", "LEF1", "CD4_ADT"}
    assert found["Treg"] >= {"FOXP3", "CD25_ADT"}
    assert found["B"] >= {"MS4A1", "CD79A", "CD19_ADT"}
    assert found["CD16+ NK"] >= {"KLRF1", "CD56_ADT", "CD16_ADT"}
    assert "CD15_ADT" not in found["B"] | found["CD16+ NK"]


@pytest.mark.slow
def test_textbook_markers_of_the_cortex(public):
    mdata = cases.load(public / "snare_cortex.h5mu", keep=["cell_type"])[0]
    table = mc.tl.markers(mdata, 5, key="cell_type")
    found = table.groupby("cluster", observed=True)["feature"].agg(set)
    expected = {
        "E2Rasgrf2": "Rasgrf2",
        "E3Rorb": "Rorb",
        "E6Tle4": "Foxp2",
        "InS": "Sst",
        "InV": "Vip",
        "Ast": "Slc1a3",
    }
    assert all(gene in found[name] for name, gene in expected.items())
    assert table.query("modality == 'rna'")["share_out"].max() < 0.6


def test_normalised_values_are_scanpys_and_muons(mdata):
    before = dense(mdata["rna"].X).copy()
    mc.pp.normalize(mdata)
    mc.pp.normalize(mdata)
    adt = like(mdata["adt"], dense(mdata["adt"].X))
    muon.prot.pp.clr(adt, axis=1)
    np.testing.assert_allclose(dense(mdata["rna"].layers["normalized"]), dense(by_scanpy(mdata).X), atol=1e-5)
    np.testing.assert_allclose(mdata["adt"].layers["normalized"], adt.X, atol=1e-5)
    np.testing.assert_array_equal(dense(mdata["rna"].X), before)


def test_normalising_one_table_of_several_feature_types_and_one_in_obsm(mdata):
    mc.pp.normalize(mdata)
    rna, adt = mdata["rna"], mdata["adt"]
    types = ["Gene Expression"] * rna.n_vars + ["Antibody Capture"] * adt.n_vars
    var = pd.DataFrame({"feature_types": types}, [*rna.var_names, *adt.var_names])
    joined = AnnData(sparse.hstack([rna.X, sparse.csr_matrix(adt.X)], "csr"), rna.obs[[]], var)
    apart = AnnData(rna.X, rna.obs[[]], rna.var[[]], obsm={"protein_counts": adt.to_df()})
    mc.pp.normalize(joined)
    mc.pp.normalize(apart)
    expected = np.hstack([dense(rna.layers["normalized"]), adt.layers["normalized"]])
    np.testing.assert_allclose(dense(joined.layers["normalized"]), expected, atol=1e-5)
    np.testing.assert_allclose(apart.obsm["protein_counts_normalized"], adt.layers["normalized"], atol=1e-5)


def test_normalising_keeps_a_layer_of_the_users(mdata):
    mdata["adt"].layers["normalized"] = mdata["adt"].X.copy()
    before = snapshot(mdata)
    with pytest.raises(ValueError, match="overwrite=True"):
        mc.pp.normalize(mdata)
    assert snapshot(mdata) == before


def test_scanpy_works_on_a_modality(mdata):
    mc.tl.scunc(mdata)
    mc.pp.normalize(mdata)
    sc.tl.dendrogram(mdata["rna"], "scunc", use_rep="X_scunc")
    sc.tl.rank_genes_groups(mdata["rna"], "scunc", layer="normalized")
    assert len(mdata["rna"].uns["dendrogram_scunc"]["categories_ordered"]) == 4
    np.testing.assert_array_equal(mdata["adt"].obsm["X_scunc"], mdata.obsm["X_scunc"])
