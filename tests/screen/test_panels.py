"""Samples that were measured with different features, or that share no type."""

import mudata
import numpy as np
import pytest
from scipy import sparse
from support import dense, finds_types, join, like, simulated, views_of

import mucluster as mc
from mucluster._space._levels import Levels

CELLS = np.arange(600)
PROTEINS = np.arange(14)
PANELS = {
    "a part of the panel": (CELLS % 2, [PROTEINS < 0, PROTEINS % 3 == 0]),
    "overlapping": (CELLS % 2, [PROTEINS % 3 == 1, PROTEINS % 3 == 0]),
    "disjoint": (CELLS % 2, [PROTEINS % 2 == 1, PROTEINS % 2 == 0]),
    "three panels": (CELLS % 3, [i == PROTEINS % 3 for i in range(3)]),
    "a pilot": (CELLS % 15 == 0, [PROTEINS < 0, PROTEINS > 2]),
    "no antibodies": (CELLS % 3 == 0, [PROTEINS < 0, PROTEINS >= 0]),
}


def outer_join(mdata, name, samples, lacking, filler):
    x = dense(mdata[name].X).copy()
    for sample, features in enumerate(lacking):
        x[np.ix_(samples == sample, features)] = filler
    data = join(**{**mdata.mod, name: like(mdata[name], x)})
    data.obs["sample"] = samples.astype(str)
    return data


@pytest.mark.parametrize("filler", [0, np.nan])
@pytest.mark.parametrize("design", PANELS)
def test_every_cell_uses_the_antibodies_that_it_has(fit, tool, design, filler):
    mdata = simulated(600)
    data = outer_join(mdata, "adt", *PANELS[design], filler)
    assert finds_types(fit(data, batch_key="sample"), mdata)
    assert data.uns[tool]["modalities"]["adt"]["n_features"] == 14


def test_types_do_not_part_by_panel_where_no_cell_has_every_gene():
    mdata = simulated(600, modalities=("rna",), separation=1.5, n_features={"rna": 1200}, rng=3)
    features = np.arange(mdata.n_vars)
    data = outer_join(mdata, "rna", CELLS % 2, [features % 4 == 0, features % 4 == 1], np.nan)
    mc.tl.scunc(data)
    assert finds_types(data.obs["scunc"], mdata)


@pytest.mark.parametrize("name", ["rna", "atac"])
def test_genes_or_peaks_that_differ(fit, name):
    mdata = simulated(600, modalities=(name,), separation=1.5)
    features = np.arange(mdata.n_vars)
    data = outer_join(mdata, name, CELLS % 2, [features % 4 == 0, features % 4 == 1], 0)
    assert not views_of(data, batch_key="sample").modalities[name].panels.complete.any()
    assert finds_types(fit(data, batch_key="sample"), mdata)


def test_nan_needs_no_batches_and_every_later_step_takes_it(fit, tool, tmp_path):
    mdata = simulated(600)
    data = outer_join(mdata, "adt", *PANELS["overlapping"], np.nan)
    assert finds_types(fit(data), mdata)
    data.write(tmp_path / "saved.h5mu")
    data = mudata.read_h5mu(tmp_path / "saved.h5mu")
    mc.tl.ingest(data, data, key=tool, key_added="again")
    assert (data.obs["again"] == data.obs[tool]).all()
    found = mc.tl.markers(data, 2, key=tool).query("modality == 'adt'")
    assert found["share_in"].min() > 0.8  # Of the cells that were measured with the antibody.
    assert mc.tl.stability(data, key=tool, n_runs=1)["jaccard"].min() > 0.9


def test_stray_reads_change_nothing(fit):
    data = outer_join(simulated(600), "adt", *PANELS["no antibodies"], 0)
    expected = fit(data.copy(), batch_key="sample")
    data["adt"].X[[0, 3, 6], [4, 4, 9]] = 1
    assert (fit(data, batch_key="sample") == expected).all()


def test_what_only_a_pilot_has_is_left_out(fit, tool):
    data = outer_join(simulated(600), "adt", CELLS % 15 == 0, [PROTEINS < 2, PROTEINS < 0], 0)
    fit(data, batch_key="sample")
    left_out = data.uns[tool]["modalities"]["adt"]["features_left_out"]
    assert list(left_out["measured in too few cells"]) == ["protein1", "protein2"]


def test_panels_that_nothing_links_are_refused(fit):
    data = outer_join(simulated(600, modalities=("adt",)), "adt", *PANELS["disjoint"], np.nan)
    with pytest.raises(ValueError, match="share no features"):
        fit(data)


@pytest.mark.parametrize("filler", [0, np.nan])
def test_a_query_with_a_smaller_panel(fit, tool, filler):
    reference = simulated(600)
    labels = fit(reference)
    query = outer_join(simulated(600), "adt", CELLS * 0, [PROTEINS % 2 == 0], filler)
    mc.tl.ingest(query, reference)
    assert (query.obs[tool] == labels).mean() > 0.98
    assert query.obs[f"{tool}_confidence"].median() > 0.8


def test_the_depth_of_a_whole_panel_is_predicted_from_a_part():
    rng = np.random.default_rng(0)
    logs = rng.normal(3, 1.5, (3, 12))[rng.integers(3, size=2000)] + rng.normal(0, 0.5, (2000, 1))
    logs += rng.normal(0, 0.3, logs.shape)
    available = np.arange(12) < 6
    weights, offset = Levels.of_logs(logs).mean_log(available)
    design = np.column_stack([logs[:, available], np.ones(2000)])
    best = design @ np.linalg.lstsq(design, logs.mean(1), rcond=None)[0]
    assert np.abs(logs[:, available] @ weights + offset - best).mean() < 0.03


@pytest.mark.parametrize("samples", [[0, 1, 2, 3], [0, 0, 1, 1], [0, 0, 0, 1]])
def test_samples_that_share_no_type_stay_apart(fit, samples):
    mdata = simulated(800, separation=1.3)
    mdata.obs["sample"] = np.array(samples)[mdata.obs["cell_type"].cat.codes].astype(str)
    assert finds_types(fit(mdata, batch_key="sample"), mdata)


def test_sorted_samples_are_aligned_to_those_of_their_own_type(fit):
    mdata = simulated(1000, n_types=3, n_batches=2, separation=1.5)
    mdata.obs["sample"] = mdata.obs["cell_type"].astype(str) + mdata.obs["batch"].astype(str)
    assert finds_types(fit(mdata, batch_key="sample"), mdata)


@pytest.mark.parametrize("share", [0.5, 0.1])
def test_no_type_splits_when_many_cells_lack_a_modality(fit, share):
    mdata = simulated(1500, n_types=3)
    has = np.random.default_rng(0).random(1500) < share
    adt = like(mdata["adt"], sparse.diags(has.astype("f4")) @ mdata["adt"].X)
    assert finds_types(fit(join(rna=mdata["rna"], adt=adt)), mdata)


def test_a_fit_with_a_mask_and_dropped_features_can_be_repeated(fit):
    data = outer_join(simulated(600), "adt", CELLS * 0, [PROTEINS == 0], np.nan)
    fit(data, mask_var={"adt": PROTEINS < 12})
    assert mc.tl.stability(data, n_runs=1)["jaccard"].min() > 0.9


def test_zeros_need_no_batches_either(fit):
    mdata = simulated(600)
    assert finds_types(fit(outer_join(mdata, "adt", *PANELS["overlapping"], 0)), mdata)


def test_zeros_that_follow_the_types_are_values():
    mdata = simulated(600)
    lacking = [i != PROTEINS % 4 for i in range(4)]
    data = outer_join(mdata, "adt", mdata.obs["cell_type"].cat.codes.to_numpy(), lacking, 0)
    assert views_of(data).modalities["adt"].panels is None


@pytest.mark.parametrize("name", ["rna", "atac", "adt"])
def test_one_population_in_three_batches_is_aligned(fit, name):
    mdata = simulated(900, n_types=1, n_batches=3, modalities=(name,))
    assert fit(mdata, batch_key="batch").nunique() == 1


@pytest.mark.parametrize("filler", [0, np.nan])
def test_imputed_counts_do_not_depend_on_the_panel(filler):
    mdata = simulated(600)
    genes = np.arange(400)
    data = outer_join(mdata, "rna", CELLS % 2, [genes < 0, genes % 2 == 0], filler)
    mc.tl.plnmfg(data, batch_key="sample")
    mc.tl.impute(data, data["rna"].var_names)
    added = dense(data["rna"].layers["plnmfg_imputed"]) - dense(data["rna"].X)
    assert added[1::2, 1::2].mean() == pytest.approx(added[::2, 1::2].mean(), rel=0.05)
    assert not np.nan_to_num(added[1::2, ::2]).any()


def test_markers_need_no_shared_cells_and_no_complete_batches():
    mdata = simulated(600)
    mdata.obs["sample"] = (CELLS % 2).astype(str)
    mc.tl.scunc(mdata, batch_key="sample")
    mdata.obs["sample"] = mdata.obs["sample"].where(CELLS > 0)
    assert mc.tl.markers(mdata, 1)["cluster"].nunique() == 4
    apart = join(rna=mdata["rna"][:300].copy(), adt=mdata["adt"][300:].copy())
    apart.obs["type"] = mdata.obs["cell_type"]
    assert set(mc.tl.markers(apart, 1, key="type")["modality"]) == {"rna", "adt"}
