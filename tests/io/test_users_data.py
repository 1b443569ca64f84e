"""The user's own slots are kept, and the user's changes to a result are followed."""

from pathlib import Path

import mudata
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import sparse
from support import finds_types, join, simulated, snapshot

import mucluster as mc
from mucluster._cli import main

VERSION_1 = Path(__file__).parents[1] / "data" / "mosaic_format1.h5mu"


@pytest.mark.parametrize(
    ("modality", "attribute", "name", "value"),
    [
        (None, "obs", "mine", pd.Categorical(["0"] * 500)),
        (None, "obs", "mine_confidence", 1),
        (None, "obs", "mine_weight_adt", 1),
        (None, "obs", "rna:mine", 1),
        (None, "obsm", "X_mine", np.ones((500, 2))),
        (None, "obsm", "X_mine_umap", np.ones((500, 2))),
        (None, "obsp", "mine_distances", sparse.eye(500, format="csr")),
        (None, "uns", "mine", {"params": {}}),
        ("adt", "obs", "mine", "a"),
        ("adt", "varm", "mine_loadings", np.ones((14, 2))),
    ],
)
def test_a_slot_of_the_users_is_replaced_only_if_asked(mdata, modality, attribute, name, value):
    getattr(mdata if modality is None else mdata[modality], attribute)[name] = value
    before = snapshot(mdata)
    with pytest.raises(ValueError, match=rf"{attribute}\['{name}'\], which mucluster has no record.*overwrite=True"):
        mc.tl.plnmfg(mdata, key_added="mine")
    assert snapshot(mdata) == before
    mc.tl.plnmfg(mdata, key_added="mine", overwrite=True)
    assert snapshot(mdata) == snapshot(mc.tl.plnmfg(simulated(), key_added="mine", copy=True))


def test_a_tools_own_name_is_no_licence(fit, tool, mdata):
    mdata.obs[tool] = mdata.obs["cell_type"]
    with pytest.raises(ValueError, match="overwrite=True"):
        fit(mdata)


def test_a_modality_that_left_its_mudata_can_be_clustered_again(fit, mdata):
    fit(mdata)
    assert finds_types(fit(mdata["rna"].copy()), mdata)
    assert finds_types(fit(join(adt=mdata["adt"])), mdata)


def test_cut_impute_and_ingest_replace_only_their_own(mdata):
    mc.tl.plnmfg(mdata)
    mdata["rna"].layers["logs"] = mdata["rna"].X.log1p()
    query = simulated()
    query.obs["plnmfg_batch"] = "mine"
    calls = [
        lambda name="cell_type", **options: mc.tl.cut(mdata, 2, key_added=name, **options),
        lambda name="plnmfg_confidence", **options: mc.tl.cut(mdata, 2, key_added=name, **options),
        lambda name="logs", **options: mc.tl.impute(mdata, "gene1", layer_added=name, **options),
        lambda **options: mc.tl.ingest(query, mdata, obs="batch", **options),
    ]
    for call in calls:
        before = snapshot(mdata), snapshot(query)
        with pytest.raises(ValueError, match="overwrite=True"):
            call()
        assert (snapshot(mdata), snapshot(query)) == before
        call(overwrite=True)
        call()
    mdata.obs["confidence"] = 0.0
    with pytest.raises(ValueError, match="would replace the mapping's own"):
        mc.tl.ingest(query, mdata, obs="confidence", overwrite=True)


def test_a_cut_without_a_record_can_be_repeated():
    mdata = mudata.read_h5mu(VERSION_1)
    with pytest.raises(ValueError, match="overwrite=True"):
        mc.tl.cut(mdata, 5, key_added="scunc_cut")
    mc.tl.cut(mdata, 6, key_added="scunc_cut")
    assert mdata.uns["scunc_cut"]["method"] == "cut"


def test_the_command_keeps_the_inputs_columns(mdata, tmp_path, capsys):
    mdata.write(tmp_path / "in.h5mu")
    command = ["run", str(tmp_path / "in.h5mu"), "-o", str(tmp_path / "out.h5mu"), "--key-added", "batch", "--force"]
    assert main(command) == 1
    assert "obs['batch']" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    command[1] = command[3]
    assert main(command) == 0


@pytest.mark.parametrize("names", ["{}", "cell{:03d}", "other{}"])
def test_a_cut_follows_cells_that_were_numbered_again(fit, names):
    adata = simulated(separation=0.5)["rna"].copy()
    adata.obs_names = [names.format(i) for i in range(500)]
    fit(adata)
    mc.tl.cut(adata, 7, key_added="before")
    part = adata[np.random.default_rng(0).permutation(500)[:400]].copy()
    part.obs_names = [names.replace("other", "new").format(i) for i in range(400)]
    mc.tl.cut(part, 7, key_added="after")
    assert mc.metrics.ari(part.obs["before"], part.obs["after"]) == 1


def test_with_another_embedding_cells_are_found_by_name_unless_that_is_a_position(fit, tool):
    adata = simulated()["rna"].copy()
    adata.obs_names = [str(i) for i in range(500)]
    fit(adata)
    adata.obsm[f"X_{tool}"] = adata.obsm[f"X_{tool}"].round(2)
    part = adata[3:].copy()
    mc.tl.cut(part, 4)
    assert mc.metrics.ari(part.obs[tool], part.obs[f"{tool}_4"]) == 1
    part.obs_names = [str(i) for i in range(497)]
    with pytest.raises(ValueError, match="renumbered"):
        mc.tl.cut(part, 4)


@pytest.mark.parametrize("dtype", ["category", object])
def test_renamed_and_merged_clusters_are_mapped_and_drawn(fit, tool, mdata, dtype):
    names = {"0": "T", "1": "B", "2": "T", "3": "NK"}
    mdata.obs[tool] = fit(mdata).astype(str).map(names).astype(dtype)
    query = mc.tl.ingest(simulated(), mdata, copy=True)
    assert query.obs[tool].to_dict() == query["adt"].obs[tool].to_dict() == mdata.obs[tool].to_dict()
    ticks = mc.pl.merge_tree(mdata, show=False).get_yticklabels()
    assert sorted(tick.get_text().split()[0] for tick in ticks) == sorted(names.values())
    plt.close("all")


def test_a_cluster_that_was_divided_is_mapped_by_its_parts(fit, tool, mdata):
    fit(mdata, n_clusters=2)
    mdata.obs[tool] = mdata.obs["cell_type"]
    query = mc.tl.ingest(simulated(), mdata, copy=True)
    assert (query.obs[tool] == query.obs["cell_type"]).mean() > 0.99


@pytest.mark.parametrize("how", ["removed", "unlabelled"])
def test_cells_of_a_dropped_cluster_get_no_label(fit, tool, mdata, how):
    gone = (fit(mdata) == "1").to_numpy()
    mdata.obs["number"] = 1.0
    mdata.obs[tool] = mdata.obs[tool].mask(gone)
    reference = mdata[~gone].copy() if how == "removed" else mdata
    query = mc.tl.ingest(simulated(), reference, obs=["cell_type", "number"], copy=True)
    for column in (tool, f"{tool}_cell_type", f"{tool}_number"):
        assert (query.obs[column].isna() == gone).all()
    assert ((query.obs[f"{tool}_confidence"] == 0) == gone).all()
