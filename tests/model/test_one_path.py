"""Fitted cells, the other cells and queries all get their labels from `Model.apply`."""

import mudata
import numpy as np
import pandas as pd
import pytest
from benchmarks import cases
from scipy import sparse
from support import dense, join, like, simulated, views_of

import mucluster as mc
from mucluster._math._backend import Backend, host
from mucluster._space._joint import JointSpace

# Types that overlap, so that many cells lie near a border.
DESIGNS = {
    "plain": ({}, {}),
    "above max_cells": ({}, {"max_cells": 300}),
    "batches": ({"n_batches": 3}, {"batch_key": "batch"}),
    "gaps": ({"missing": {"rna": 0.2, "adt": 0.3}}, {"max_cells": 600}),
    "no complete cell": (
        {"modalities": ("rna", "atac", "adt"), "missing": {"rna": 0.33, "atac": 0.33, "adt": 0.33}, "n_batches": 2},
        {"batch_key": "batch"},
    ),
}


def mapped_to_itself(fit, tool, mdata, folder, **options):
    query = mdata.copy()
    labels = fit(mdata, **options).astype(str)
    mdata.write(folder / "reference.h5mu")
    mc.tl.ingest(query, mudata.read_h5mu(folder / "reference.h5mu"))
    np.testing.assert_allclose(query.obsm[f"X_{tool}"], mdata.obsm[f"X_{tool}"], atol=2e-3)
    return (query.obs[tool].astype(str) == labels).mean()


@pytest.mark.parametrize(("design", "n_clusters"), [*((design, 7) for design in DESIGNS), ("plain", 90), ("gaps", 90)])
@pytest.mark.slow
def test_a_reference_maps_onto_itself(fit, tool, tmp_path, design, n_clusters, few_searched):
    simulation, options = DESIGNS[design]
    mdata = simulated(1200, separation=0.35, **simulation)
    assert mapped_to_itself(fit, tool, mdata, tmp_path, n_clusters=n_clusters, **options) >= 0.999
    assert mdata.obs[tool].value_counts().min() >= 2


@pytest.mark.parametrize(
    ("path", "options"),
    [
        ("panel/pbmc_2batch.h5mu", {"batch_key": "batch", "max_cells": 3000}),
        ("upstream/quickstart_pbmc_mosaic.h5mu", {"batch_key": "batch"}),
    ],
)
@pytest.mark.slow
def test_a_real_reference_maps_onto_itself(fit, tool, tmp_path, real, path, options, few_searched):
    mdata = cases.load(real / path, "batch", ["batch"])[0]
    assert mapped_to_itself(fit, tool, mdata, tmp_path, **options) >= 0.999


def test_controls_that_the_user_chose_are_read_in_the_query_too(fit, tool, tmp_path):
    mdata = simulated(separation=0.35)
    mdata["adt"].var_names = [f"Isotype_{i}" if i < 5 else f"CD{i}" for i in range(14)]
    assert mapped_to_itself(fit, tool, mdata, tmp_path, mask_var={"adt": np.ones(14, bool)}) == 1


def test_cells_that_the_axes_were_fitted_on_are_like_the_others_under_any_name(monkeypatch):
    monkeypatch.setattr("mucluster._space._reduce._LARGEST_SAMPLE", 500)
    mdata = simulated(1000, n_types=1, modalities=("atac",), n_features={"atac": 20_000})
    backend = Backend.create()
    space, cells = JointSpace.fit(views_of(mdata), backend)
    sampled = np.isin(np.arange(1000), Backend.create().sample(1000, 500))
    lengths = host(cells.scores[0].norm(dim=1))
    assert lengths[sampled].mean() < 2 * lengths[~sampled].mean()

    renamed = mdata["atac"].copy()
    renamed.obs_names = [f"other{999 - i:03d}" for i in range(1000)]
    again = space.transform(views_of(join(atac=renamed)), backend)
    np.testing.assert_allclose(host(again.joint)[::-1], cells.joint, atol=1e-4)


def test_new_cells_of_a_fitted_batch_get_its_correction_even_one_at_a_time(fit, tool):
    mdata = simulated(1200, n_batches=2)
    reference = mdata[:900].copy()
    fit(reference, batch_key="batch")
    together = mc.tl.ingest(mdata[900:], reference, copy=True)
    for i in together.obs.reset_index(drop=True).groupby("batch", observed=True).head(1).index:
        alone = mc.tl.ingest(mdata[900 + i : 901 + i], reference, copy=True)
        np.testing.assert_allclose(alone.obsm[f"X_{tool}"], together.obsm[f"X_{tool}"][[i]], atol=1e-3)
    assert together.obs.groupby("batch", observed=True)[f"{tool}_confidence"].median().min() > 0.9


def test_a_new_sample_that_has_a_fitted_batchs_name_is_aligned_anew(fit, tool):
    mdata = simulated(1200, n_batches=2)
    reference = mdata[:600].copy()
    fit(reference, batch_key="batch")
    cells = mdata[600:][mdata.obs["batch"][600:] == "batch1"]
    rng = np.random.default_rng(0)
    shifted = {name: np.rint(dense(a.X) * rng.lognormal(0, 0.8, a.n_vars)) for name, a in cells.mod.items()}
    results = []
    for name in ("batch1", "batch2", "new"):
        query = join(**{m: like(cells[m], sparse.csr_matrix(x)) for m, x in shifted.items()})
        query.obs["batch"] = name
        mc.tl.ingest(query, reference, batch_key="batch")
        results.append(query.obsm[f"X_{tool}"])
    np.testing.assert_array_equal(results[0], results[2])
    np.testing.assert_array_equal(results[1], results[2])


def test_a_subset_of_views_is_the_views_of_a_subset():
    mdata = simulated(missing={"adt": 0.3}, n_batches=2)
    chosen = np.arange(0, 500, 3)
    subset = views_of(mdata, batch_key="batch").subset(chosen)
    direct = views_of(mdata[subset.cell_names].copy(), batch_key="batch")
    assert (subset.cell_names == direct.cell_names).all()
    assert (subset.batch_names[subset.batches] == direct.batch_names[direct.batches]).all()
    for name, modality in direct.modalities.items():
        assert (dense(subset.modalities[name].read(modality.cells)) == dense(modality.read(modality.cells))).all()
    assert list(subset.subset(np.flatnonzero(~subset.measured(["adt"]))).modalities) == ["rna"]


def test_features_are_what_was_observed_and_otherwise_what_the_scores_imply():
    mdata = simulated(missing={"rna": 0.2}, n_batches=2)
    backend = Backend.create()
    space = JointSpace.fit(views_of(mdata, batch_key="batch"), backend)[0]
    query = join(rna=mdata["rna"][:, 100:].copy(), adt=mdata["adt"])
    cells = space.transform(views_of(query), backend, align=True)
    reducer = space.modalities[0].reducer
    available = np.arange(400) >= 100
    kept = available[reducer.normaliser.features]
    has = cells.measured[:, 0]

    expected = reducer.mean + host(cells.scores[0]).astype(float) @ reducer.axes.T
    counts = query["rna"][cells.views.cell_names[has]].X
    observed = dense(reducer.restricted(available).normaliser(counts)[0])
    shifts = host(cells.scores[0] - cells.raw_scores[0])[has]
    expected[np.ix_(has, kept)] = observed + shifts @ reducer.axes[kept].T
    everyone = np.arange(500)
    np.testing.assert_allclose(cells.features(0, everyone, backend).rows(everyone, backend), expected, atol=1e-4)


def test_identical_cells_cannot_be_forced_apart(fit):
    values = np.repeat(np.random.default_rng(0).normal(size=(3, 6)), 40, axis=0)
    mdata = cases.rebuild({"x": values}, pd.Index([f"c{i}" for i in range(120)]))
    assert fit(mdata).nunique() == 3
    with pytest.raises(ValueError, match="identical that they form only"):
        fit(mdata, n_clusters=5)
