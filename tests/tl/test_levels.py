"""The three levels, the table of splits, and what the confidence means."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from benchmarks import cases
from support import simulated

import mucluster as mc


def test_the_stages_of_a_trajectory_are_states_of_one_type(fit, tool):
    rng = np.random.default_rng(0)
    time = rng.uniform(0, 1, 600)
    adata = AnnData(np.outer(time, np.full(20, 4)) + rng.normal(size=(600, 20)))
    assert fit(adata).nunique() == 1
    assert set(mc.tl.splits(adata)[["level", "kind"]].itertuples(index=False, name=None)) == {("fine", "graded")}
    assert pd.Series(time).groupby(adata.obs[f"{tool}_fine"].to_numpy()).std().max() < 0.7 * time.std()
    assert "grade into each other" in mc.pl.dip(adata, 0, 1, level="fine", show=False).get_title()


def test_one_population_has_no_splits(fit):
    mdata = simulated(n_types=1)
    fit(mdata)
    assert mc.tl.splits(mdata).empty
    assert len(mc.pl.merge_tree(mdata, show=False).get_yticklabels()) == 1


def test_fewer_clusters_than_types_leave_the_types_at_the_fine_level(fit, tool, mdata):
    assert fit(mdata, n_clusters=2).nunique() == 2
    assert mdata.obs[f"{tool}_coarse"].nunique() <= 2
    assert mc.metrics.ari(mdata.obs["cell_type"], mdata.obs[f"{tool}_fine"]) > 0.95


def test_splits_follow_the_users_names_and_subset(fit, tool, mdata):
    labels = fit(mdata)
    mdata.obs[tool] = labels.cat.rename_categories(lambda name: f"type {name}")
    table = mc.tl.splits(mdata[labels.isin(["0", "1"]).to_numpy()].copy())
    assert len(table) == 1
    assert {*table["left"], *table["right"]} == {"type 0", "type 1"}
    assert table.filter(like="share_").sum(axis=1).item() == pytest.approx(1)


def test_another_result_keeps_the_name_of_a_level(mdata):
    mc.tl.scunc(mdata)
    mc.tl.cut(mdata, 7, key_added="scunc_fine")
    mc.tl.scunc(mdata, n_clusters=2, key_added="scunc_coarse")
    mc.tl.scunc(mdata)
    assert mdata.obs[["scunc_coarse", "scunc", "scunc_fine"]].nunique().tolist() == [2, 4, 7]


def test_a_carried_column_keeps_the_name_of_a_level(mdata):
    mdata.obs["fine"] = mdata.obs["cell_type"]
    query = mc.tl.ingest(simulated(), mc.tl.scunc(mdata, copy=True), obs="fine", copy=True)
    assert (query.obs["scunc_fine"] == mdata.obs["fine"]).mean() > 0.99


@pytest.mark.slow
@pytest.mark.parametrize(("folder", "name"), [("real", "panel/pbmc10k_cite"), ("public", "snare_cortex")])
def test_cells_given_nine_tenths_keep_their_type_about_that_often(fit, tool, request, folder, name):
    first, second = cases.halves(cases.load(request.getfixturevalue(folder) / f"{name}.h5mu")[0])
    labels = fit(first)
    mc.tl.ingest(second, first, correct_batch=False)
    kept = labels.astype(str) == second.obs[tool].astype(str)
    # About 200 cells are in that range, so the share has a standard error of 0.025.
    assert kept[first.obs[f"{tool}_confidence"].between(0.8, 0.97)].mean() == pytest.approx(0.9, abs=0.075)


@pytest.mark.slow
def test_the_top_of_the_tree_in_blood(fit, tool, real):
    mdata, truth = cases.load(real / "panel/pbmc10k_cite.h5mu")
    labels = fit(mdata)
    mc.tl.cut(mdata, 4, key_added="top")
    usual = mdata.obs["top"].groupby(truth).agg(lambda values: values.mode()[0])
    assert usual["CD16+ monocytes"] == usual["Dendritic cells"] == usual["CD14+ monocytes"] != usual["CD4+ T cells"]

    # The weights of a type do not hinge on the small clusters of poor cells around it.
    is_nk = truth == "NK cells"
    core = labels[is_nk].mode()[0]
    rest = mdata[(~is_nk | (labels == core)).to_numpy()].copy()
    fit(rest)
    weights = [data.obs[f"{tool}_weight_rna"][labels.index[labels == core]].mean() for data in (mdata, rest)]
    assert weights[0] == pytest.approx(weights[1], abs=0.15)


@pytest.mark.parametrize(("gap", "are_types"), [(3.2, True), (15, False)])
def test_stages_are_types_if_they_differ_as_much_as_the_other_types_do(fit, tool, gap, are_types):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(900, 20))
    points[:600, :10] += rng.uniform(-2.2, 2.2, (600, 1))
    points[600:, 10:] += gap
    adata = AnnData(points)
    labels = fit(adata)
    assert (labels.nunique() > 2) == are_types
    assert adata.obs[f"{tool}_fine"].nunique() > 2
    # A cell on the border between two stages is not sure of its type.
    assert (adata.obs[f"{tool}_confidence"].min() < 0.7) == are_types


@pytest.mark.slow
def test_the_lineages_of_the_cortex(fit, tool, public):
    mdata, truth = cases.load(public / "snare_cortex.h5mu")
    n_types = fit(mdata).nunique()
    lineages = mdata.obs[f"{tool}_coarse"]
    assert mc.metrics.ari(truth, mdata.obs[tool]) > 0.7
    usual = lineages.groupby(truth).agg(lambda values: values.mode()[0])
    assert lineages.nunique() < 2 / 3 * n_types
    assert usual["InP"] == usual["InS"]
    assert usual["E3Rorb"] == usual["E4Thsd7a"]
    assert usual[["InP", "E3Rorb", "Ast", "OliM"]].is_unique
