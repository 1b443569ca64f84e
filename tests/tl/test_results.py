"""What both tools promise about their result."""

import inspect
import random
import tracemalloc

import mudata
import muon
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import threadpoolctl
import torch
from support import finds_types, simulated, snapshot

import mucluster as mc

COMMON = [
    "n_clusters",
    "modalities",
    "layer",
    "use_rep",
    "mask_var",
    "mask_obs",
    "batch_key",
    "weights",
    "preset",
    "device",
    "rng",
    "key_added",
    "copy",
    "overwrite",
    "keep_empty",
]


def test_signature_and_docstring(tool):
    function = getattr(mc.tl, tool)
    _, *rest = inspect.signature(function).parameters.values()
    assert [parameter.name for parameter in rest[: len(COMMON)]] == COMMON
    assert all(parameter.kind is parameter.KEYWORD_ONLY for parameter in rest)
    assert all(f"\n{parameter.name}\n" in function.__doc__ for parameter in rest)


def test_the_signature_shows_the_defaults_that_are_used(fit, tool, mdata):
    fit(mdata)
    params = mdata.uns[tool]["params"]
    parameters = list(inspect.signature(getattr(mc.tl, tool)).parameters.values())
    for parameter in parameters[len(COMMON) + 1 :]:
        assert params.get(parameter.name) == parameter.default
    assert params["method"] == mdata.uns[f"{tool}_muon"]["params"]["method"] == "jaccard"


@pytest.mark.parametrize(
    "modalities", [("rna",), ("adt",), ("atac",), ("rna", "adt"), ("rna", "atac"), ("rna", "atac", "adt")]
)
def test_every_slot(fit, tool, modalities):
    mdata = simulated(modalities=modalities)
    labels = fit(mdata)
    assert finds_types(labels, mdata, 0.9)
    assert list(labels.cat.categories) == ["0", "1", "2", "3"]
    assert labels.value_counts(sort=False).is_monotonic_decreasing
    assert all(mdata[name].obs[tool].equals(labels) for name in modalities)
    weights = mdata.obs[[f"{tool}_weight_{name}" for name in modalities]]
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)
    assert weights.min().min() >= 0
    assert mdata.obs[f"{tool}_confidence"].between(0, 1).all()
    embedding, distances = mdata.obsm[f"X_{tool}"], mdata.obsp[f"{tool}_distances"].tocoo()
    assert type(embedding) is np.ndarray
    np.testing.assert_allclose(
        distances.data, np.linalg.norm(embedding[distances.row] - embedding[distances.col], axis=1), atol=5e-3
    )
    assert (mdata.obsp[f"{tool}_connectivities"].tocsr()[distances.row, distances.col] > 0).all()
    assert {"params", "modalities", "history", "tree", "model", "format_version"} <= set(mdata.uns[tool])


def test_nothing_else_changes(tool, mdata):
    before, result = snapshot(mdata), getattr(mc.tl, tool)(mdata, copy=True, key_added="mine")
    assert snapshot(mdata) == before
    assert set(result.obs) - set(mdata.obs) == {
        f"mine{s}" for s in ("", "_coarse", "_fine", "_confidence", "_weight_rna", "_weight_adt")
    }
    assert set(result.uns) == {"mine", "mine_muon"}


def test_global_state_is_left_alone(fit, mdata):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return generators, torch.get_num_threads(), sc.settings.verbosity

    before, pools = state(), threadpoolctl.threadpool_info()
    fit(mdata)
    assert state() == before
    assert all(pool in threadpoolctl.threadpool_info() for pool in pools)


def test_a_seed_repeats_exactly(fit, tool):
    first, second = simulated(separation=0.4), simulated(separation=0.4)
    assert fit(first, rng=5).equals(fit(second, rng=np.random.default_rng(5)))
    assert (first.obsm[f"X_{tool}"] == second.obsm[f"X_{tool}"]).all()


@pytest.mark.parametrize("k", [1, 2, 4, 9, 60])
def test_an_exact_number_of_clusters(fit, mdata, k):
    sizes = fit(mdata, n_clusters=k).value_counts()
    assert len(sizes) == k
    assert sizes.min() >= 2


def test_a_saved_result_works_with_scanpy_and_muon(fit, tool, tmp_path):
    mdata = simulated(missing={"adt": 0.1})
    labels = fit(mdata).copy()
    mdata.write(tmp_path / "result.h5mu")
    mdata = mudata.read_h5mu(tmp_path / "result.h5mu")
    assert mdata.obs[tool].astype(str).to_dict() == labels.astype(str).to_dict()
    sc.tl.umap(mdata, neighbors_key=tool, maxiter=20)
    assert np.isfinite(mdata.obsm.pop("X_umap")).all()
    muon.tl.umap(mdata, neighbors_key=f"{tool}_muon", maxiter=20)
    assert len(muon.pl.embedding(mdata, "X_umap", color=tool, show=False).collections[0].get_offsets()) == 500
    sc.tl.leiden(mdata, neighbors_key=tool, flavor="igraph", resolution=0.1, n_iterations=2, directed=False)
    assert mc.metrics.ari(mdata.obs["leiden"], labels) > 0.95
    sc.tl.paga(mdata, tool, neighbors_key=tool)
    assert mdata.uns["paga"]["connectivities"].shape == (4, 4)
    sc.pp.log1p(mdata["rna"])
    sc.tl.rank_genes_groups(mdata["rna"], tool)
    assert mdata["rna"].uns["rank_genes_groups"]["names"].dtype.names == ("0", "1", "2", "3")
    mc.tl.cut(mdata, 6)
    mdata.write(tmp_path / "again.h5mu")


def test_muons_umap_takes_many_separate_clusters(fit, tool):
    mdata = simulated(900, n_types=9, separation=2)
    fit(mdata)
    muon.tl.umap(mdata, neighbors_key=f"{tool}_muon")
    assert np.isfinite(mdata.obsm["X_umap"]).all()


def test_a_rerun_leaves_nothing_stale(fit, tool, mdata):
    fit(mdata)
    mdata.uns[f"{tool}_colors"] = mdata["rna"].uns[f"{tool}_colors"] = ["red"] * 4
    mdata.obs[f"rna:{tool}"] = "old"
    fit(mdata, modalities=["rna"], n_clusters=2)
    assert not {f"{tool}_weight_adt", f"rna:{tool}"} & set(mdata.obs)
    assert f"{tool}_colors" not in {*mdata.uns, *mdata["rna"].uns}
    assert not mdata["adt"].varm
    assert mdata["adt"].obs[tool].nunique() == 2


def test_stored_values_are_plain(fit, tool, mdata):
    fit(mdata, rng=None, weights={"rna": 1, "adt": 3}, modalities=("rna", "adt"), mask_obs=np.arange(500) > 20)

    def plain(value):
        if isinstance(value, dict):
            return all(isinstance(key, str) and plain(item) for key, item in value.items())
        return type(value) in {str, int, float, bool, np.ndarray}

    assert plain(mdata.uns[tool])
    assert mdata.obs[f"{tool}_weight_adt"].dropna().to_numpy() == pytest.approx(0.75)


def test_the_log_says_what_was_used(fit, mdata, monkeypatch):
    lines = []
    monkeypatch.setattr("mucluster._log.info", lambda message, **_: lines.append(message))
    fit(mdata)
    assert any("'adt': adt from X (counts), transform clr, 14 features" in line for line in lines)


@pytest.mark.slow
def test_cells_beyond_the_core_are_placed_without_a_square_matrix(fit, few_searched):
    mdata = simulated(20_000, modalities=("adt",), n_features={"adt": 30})
    with torch.profiler.profile(profile_memory=True, activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        tracemalloc.start()  # Only now, since the profiler's imports would take a minute under it.
        labels = fit(mdata, max_cells=2000, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert finds_types(labels, mdata, 0.99)
    assert max(peak, *(event.self_cpu_memory_usage for event in profile.events())) < 20_000**2 / 2


def test_cuts_are_exact_and_nested(fit, tool, mdata):
    labels = fit(mdata)
    previous = pd.Series("all", mdata.obs_names)
    for k in (1, 2, 3, 4, 5, 12, 80):
        mc.tl.cut(mdata, k, key=tool, key_added="cut")
        current = mdata.obs["cut"].copy()
        assert current.nunique() == k
        assert current.value_counts().min() >= 2
        assert (previous.groupby(current, observed=True).nunique() == 1).all()
        assert current.equals(labels) == (k == 4)
        assert mdata["adt"].obs["cut"].equals(current)
        previous = current


def test_a_cut_follows_cells_that_were_reordered_and_subset(fit, tool, mdata):
    labels = fit(mdata)
    subset = mdata[labels.index[labels != "0"][::-1]].copy()
    mc.tl.cut(subset, 3)
    assert mc.metrics.ari(subset.obs[f"{tool}_3"], labels) == 1


def test_cut_refuses_what_it_cannot_do(fit, tool, mdata):
    with pytest.raises(KeyError, match=r"Run `mc\.tl\.scunc` first"):
        mc.tl.cut(mdata, 3)
    fit(mdata)
    with pytest.raises(ValueError, match="from 1 to 166"):
        mc.tl.cut(mdata, 400)
    with pytest.raises(ValueError, match="names a fit"):
        mc.tl.cut(mdata, 3, key_added=tool)
    mdata.obs.index = "x" + mdata.obs_names
    mdata.obsm[f"X_{tool}"] *= 2
    with pytest.raises(ValueError, match="renamed"):
        mc.tl.cut(mdata, 3)
