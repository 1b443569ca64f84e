"""Types that only a branch's own features show."""

from functools import cache

import mudata
import numpy as np
import pandas as pd
import pytest
from benchmarks import cases
from scipy import sparse
from support import dense, join, like, log_normalised, simulated, thinned

import mucluster as mc
from mucluster._branch._components import independent_components
from mucluster._branch._covariates import Covariates
from mucluster._space._matrix import Matrix


@cache
def _sisters(n_batches):
    return cases.nested(6000, (4, 4, 3), n_batches, n_genes=2000)


def sisters(n_batches=1):
    mdata, truth = _sisters(n_batches)
    return mdata.copy(), truth


@cache
def _reference():
    mdata, truth = sisters()
    mdata.obs["type"] = truth["type"].astype(str)
    return mc.tl.scunc(mdata[:5000], copy=True)


@pytest.fixture
def reference():
    return _reference().copy()


def is_nested(finer, coarser):
    return coarser.groupby(finer, observed=True).nunique().max() == 1


def test_three_nested_levels_hold_the_lineages_and_the_types(fit, tool):
    mdata, truth = sisters()
    types = fit(mdata)
    coarse, fine = mdata.obs[f"{tool}_coarse"], mdata.obs[f"{tool}_fine"]
    assert mc.metrics.ari(truth["lineage"], coarse) > 0.99
    assert mc.metrics.type_f1(truth["type"], types) > 0.9
    assert is_nested(fine, types)
    assert is_nested(types, coarse)
    assert mdata["adt"].obs[f"{tool}_coarse"].equals(coarse)
    assert mc.metrics.type_f1(truth["type"], fit(mdata, look_again=False)) < 0.8


def test_all_cells_are_there_whatever_max_cells(few_searched):
    mdata, truth = sisters()
    mc.tl.scunc(mdata, max_cells=2000)
    assert mc.metrics.type_f1(truth["type"], mdata.obs["scunc"]) > 0.85


def test_batches_make_no_split_and_hide_none():
    mdata, truth = sisters(3)
    mc.tl.scunc(mdata, batch_key="batch")
    assert mc.metrics.ari(truth["type"], mdata.obs["scunc"]) > 0.93
    mc.tl.ingest(mdata, mdata, key_added="again")
    assert (mdata.obs["again_fine"] == mdata.obs["scunc_fine"]).all()

    is_new = (mdata.obs["batch"] == "0").to_numpy()
    reference = mc.tl.scunc(mdata[~is_new], batch_key="batch", copy=True)
    query = mc.tl.ingest(mdata[is_new], reference, key_added="mapped", copy=True)
    assert mc.metrics.ari(truth["type"][is_new], query.obs["mapped"]) > 0.88


def test_a_number_of_clusters_takes_the_splits_that_hold_first(fit):
    mdata, truth = sisters()
    labels = fit(mdata, n_clusters=40)
    assert labels.nunique() == 40
    assert mc.metrics.ari(truth["type"], labels) > 0.9


def test_cuts_pass_through_the_levels(reference):
    for level in ("scunc_coarse", "scunc", "scunc_fine"):
        mc.tl.cut(reference, reference.obs[level].nunique(), key_added="cut")
        assert mc.metrics.ari(reference.obs[level], reference.obs["cut"]) == 1


def test_a_saved_model_sends_new_cells_down_the_branches(reference, tmp_path):
    reference.write(tmp_path / "saved.h5mu")
    reference = mudata.read_h5mu(tmp_path / "saved.h5mu")
    mdata, truth = sisters()
    mc.tl.ingest(mdata, reference, obs="type")
    for level in ("scunc_coarse", "scunc", "scunc_fine"):
        assert mdata.obs[level][:5000].astype(str).equals(reference.obs[level].astype(str))
    assert mc.metrics.accuracy(truth["type"][5000:], mdata.obs["scunc_type"][5000:]) > 0.92


@pytest.mark.parametrize("form", ["genes alone", "half the genes", "log values", "shallower"])
def test_a_query_in_another_form_finds_its_types(reference, form):
    mdata, truth = sisters()
    rna = mdata["rna"][5000:].copy()
    forms = {
        "genes alone": rna,
        "half the genes": rna[:, ::2].copy(),
        "log values": like(rna, log_normalised(rna.X)),
        "shallower": like(rna, thinned(rna.X, 0.5)),
    }
    query = mc.tl.ingest(forms[form], reference, copy=True)
    assert mc.metrics.ari(truth["type"][5000:], query.obs["scunc"]) > 0.8


def test_a_cell_without_the_genes_of_a_split_is_not_sure_of_its_side(reference):
    mdata, _ = sisters()
    query = mc.tl.ingest(join(adt=mdata["adt"][5000:].copy()), reference, copy=True)
    assert query.obs["scunc_confidence"].mean() < 0.75


def test_cells_that_lack_genes_do_not_hide_the_types_of_the_others():
    mdata, truth = sisters()
    data = join(rna=mdata["rna"][:4800].copy(), adt=mdata["adt"])
    mc.tl.scunc(data)
    assert mc.metrics.ari(truth["type"][:4800], data.obs["scunc"][truth.index[:4800]]) > 0.88


def test_a_file_is_read_as_often_for_many_branches_as_for_few(monkeypatch):
    mdata, _ = sisters()
    reads = []
    map_with = Matrix.map_with
    monkeypatch.setattr(Matrix, "map_with", lambda *arguments: reads.append(1) or map_with(*arguments))
    mc.tl.scunc(mdata, look_again=False)
    n_without = len(reads)
    mc.tl.scunc(mdata)
    assert len(reads) <= 2 * n_without + 2 * len(mdata.mod)


def test_dask_gives_the_same_types(reference):
    dask_array = pytest.importorskip("dask.array")
    lazy = {name: like(own, dask_array.from_array(dense(own.X), (900, -1))) for name, own in reference.mod.items()}
    query = mc.tl.ingest(join(**lazy), reference, copy=True)
    assert query.obs["scunc"].equals(reference.obs["scunc"])


def test_the_branches_keep_to_one_device(cuda, reference):
    mdata, truth = sisters()
    query = mc.tl.ingest(mdata[5000:], reference, obs="type", device=cuda, copy=True)
    assert mc.metrics.accuracy(truth["type"][5000:], query.obs["scunc_type"]) > 0.92
    mc.tl.scunc(mdata, device=cuda)
    assert mc.metrics.type_f1(truth["type"], mdata.obs["scunc"]) > 0.9


def test_samples_with_different_genes_are_split_together():
    mdata, truth = sisters()
    counts = dense(mdata["rna"].X)
    counts[::3, ::4] = np.nan
    data = mc.tl.scunc(join(rna=like(mdata["rna"], counts), adt=mdata["adt"]), copy=True)
    assert mc.metrics.ari(truth["type"], data.obs["scunc"]) > 0.9


def test_peaks_split_a_branch_too():
    mdata, truth = sisters()
    options = {"modalities": {"rna": "atac", "adt": "adt"}, "copy": True}
    found = [mc.tl.scunc(mdata, look_again=again, **options).obs["scunc"] for again in (False, True)]
    assert mc.metrics.ari(truth["type"], found[1]) > mc.metrics.ari(truth["type"], found[0]) + 0.05


def test_the_graph_keeps_sisters_apart(reference):
    graph = reference.obsp["scunc_connectivities"].tocoo()
    labels = reference.obs["scunc"].cat.codes.to_numpy()
    assert np.average(labels[graph.row] == labels[graph.col], weights=graph.data) > 0.95


def test_splits_name_the_genes_and_the_modality(reference):
    table = mc.tl.splits(reference)
    assert len(table) == reference.obs["scunc_fine"].nunique() - 1
    assert (table["level"] == "coarse").sum() == 3
    inside = table.query("found_in == 'branch'")
    assert inside["share_rna"].median() > 0.9
    assert inside["overlap"].isna().all()
    for row in inside[:5].itertuples():
        left, right = (reference.obs["scunc"].isin(side.split(", ")).to_numpy() for side in (row.left, row.right))
        assert (left.sum(), right.sum()) == (row.n_left, row.n_right)
        counts = dense(reference["rna"][:, row.features_right.split(", ")[0]].X)
        assert counts[right].mean() > 2 * counts[left].mean()
        title = mc.pl.dip(reference, row.left.split(", ")[0], row.right.split(", ")[0], show=False).get_title()
        assert f"significance {row.significance:.1f}" in title


def test_one_marker_alone_makes_no_type():
    mdata = simulated(1500, n_types=2)
    rng = np.random.default_rng(0)
    counts = dense(mdata["rna"].X).copy()
    counts[:, 0] = rng.poisson(12, 1500) * rng.integers(2, size=1500)
    data = mc.tl.scunc(join(rna=like(mdata["rna"], sparse.csr_matrix(counts)), adt=mdata["adt"]), copy=True)
    assert data.obs["scunc"].nunique() == 2


@pytest.mark.parametrize("design", ["two depths", "cell cycle", "batches"])
def test_depth_a_cycle_and_batches_make_no_type(fit, design):
    mdata = cases.disturbed(mc.datasets.simulate(1500, n_types=1), design, 0)
    assert fit(mdata, batch_key="batch").nunique() == 1


def test_covariates_are_a_least_squares_fit():
    rng = np.random.default_rng(0)
    batches = np.r_[rng.integers(3, size=96), 3, 3, 4, 4]
    depths = rng.normal(size=100).astype("f4")
    values = rng.normal(size=(100, 2)).astype("f4")
    design = np.column_stack([pd.get_dummies(batches.clip(max=3)), depths]).astype(float)
    expected = values - design @ np.linalg.lstsq(design, values, rcond=None)[0]
    np.testing.assert_allclose(Covariates.of(batches, depths).remove(values), expected, atol=1e-5)


def test_components_leave_out_noise_and_unmix_the_rest():
    rng = np.random.default_rng(0)
    sources = np.column_stack([rng.choice([-1, 1], 2000), rng.uniform(-1.7, 1.7, 2000)])
    block = (sources @ rng.normal(0, 0.3, (2, 300)) + rng.normal(size=(2000, 300))).astype("f4")
    covariates = Covariates.of(np.zeros(2000, int), np.zeros(2000, "f4"))
    axes, scores = independent_components(block, covariates, float(block.var(0).mean()), rng)
    assert scores.shape[1] == 2
    assert np.abs(np.corrcoef(sources.T, scores.T)[:2, 2:]).max(1).min() > 0.95
    np.testing.assert_allclose((block - block.mean(0)) @ axes, scores, atol=1e-3)
