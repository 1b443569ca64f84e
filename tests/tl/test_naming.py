"""annotate and subcluster."""

import mudata
import numpy as np
import pandas as pd
import pytest
from benchmarks import cases
from support import simulated, snapshot

import mucluster as mc


@pytest.fixture(scope="module")
def clustered():
    return mc.tl.scunc(simulated(800, missing={"adt": 0.1}), copy=True)


@pytest.fixture
def fitted(clustered):
    return clustered.copy()


def saved(mdata, folder):
    mdata.write(folder / "saved.h5mu")
    return mudata.read_h5mu(folder / "saved.h5mu")


def test_a_mapping_names_merges_and_drops(fitted, tmp_path):
    mc.tl.annotate(fitted, {0: "T", "1": "T", "3": None}, key_added="named")
    fitted = saved(fitted, tmp_path)
    expected = fitted.obs["scunc"].astype(object).map({"0": "T", "1": "T", "2": "2"})
    for owner in (fitted, *fitted.mod.values()):
        assert owner.obs["named"].dropna().to_dict() == expected[owner.obs_names].dropna().to_dict()
    mc.tl.annotate(fitted, pd.Series({"2": "B"}), key="named", key_added="named")
    assert set(fitted.obs["named"].cat.categories) == {"T", "B"}


@pytest.mark.parametrize("column", [{"key": "named"}, {"groupby": "named"}])
def test_tables_take_the_users_column(fitted, column):
    mc.tl.annotate(fitted, {"0": "T", "1": "B", "2": "NK", "3": "DC"}, key_added="named")
    names = {"T", "B", "NK", "DC"}
    assert set(mc.tl.markers(fitted, **column)["cluster"]) == names
    assert set(mc.tl.quality(fitted, **column).index) == names
    assert set(mc.tl.stability(fitted, n_runs=1, **column).index) == names
    assert set(mc.tl.composition(fitted, "cell_type", **column)) == names
    assert set(", ".join(mc.tl.splits(fitted, 0, **column).iloc[0][["left", "right"]]).split(", ")) == names
    assert "scunc_doublet_score" in fitted.obs


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ({"9": "T"}, {}, "no cluster '9'"),
        ({"0": 5}, {}, "needs a name"),
        ({"0": "T", 0: "B"}, {}, "twice"),
        (dict.fromkeys("0123"), {}, "drops every cluster"),
        ({}, {}, "must map"),
        ({"T": ["no such gene"]}, {}, "no list has a positive marker"),
        ({"0": "T"}, {"key_added": "cell_type"}, "overwrite=True"),
        ({"0": "T"}, {"key_added": "scunc"}, "names a fit"),
    ],
)
def test_bad_names_change_nothing(fitted, names, options, message):
    before = snapshot(fitted)
    with pytest.raises((KeyError, ValueError), match=message):
        mc.tl.annotate(fitted, names, **{"key_added": "named", **options})
    assert snapshot(fitted) == before


def test_markers_name_only_what_one_list_fits(fitted):
    best = mc.tl.markers(fitted, 2).query("modality == 'rna'").groupby("cluster", observed=True)["feature"].agg(list)
    lists = {
        "first": [name.upper() for name in best["0"]],
        "second": [*best["1"], f"{best['0'][0]}-"],
        "twin a": best["2"][:1],
        "twin b": best["2"][1:],
        "contradicted": [best["3"][0], f"rna:{best['3'][1]}-"],
    }
    mc.tl.annotate(fitted, lists, key_added="named")
    assert list(fitted.obs["named"].cat.categories) == ["first", "second", "2", "3"]
    assert list(fitted.uns["named"]["evidence"]["is_clear"]) == [True, True, False, False]


@pytest.mark.slow
def test_blood_is_named_and_its_faults_are_found(real, tmp_path):
    mdata, truth = cases.load(real / "panel/pbmc10k_cite.h5mu")
    mc.tl.scunc(mdata)
    lists = {
        "T cells": ["CD3"],
        "CD4+ T cells": ["CD3", "CD4", "CD8a-"],
        "CD8+ T cells": ["CD3", "CD8a", "CD4-"],
        "NK cells": ["NKG7", "GNLY", "CD56", "CD3-"],
        "B cells": ["MS4A1", "CD79A", "CD19"],
        "CD14+ monocytes": ["CD14", "LYZ", "S100A8"],
        "CD16+ monocytes": ["FCGR3A", "MS4A7", "CDKN1C"],
        "Dendritic cells": ["FCER1A", "CD1C"],
        "platelets": ["PPBP", "PF4"],
    }
    mc.tl.annotate(mdata, lists)
    names = saved(mdata, tmp_path).obs["cell_type"].astype(str)
    assert (names == truth.astype(str)).mean() > 0.93
    assert "platelets" not in set(names)

    table = mc.tl.quality(mdata)
    verdicts = table["verdict"]
    assert verdicts.str.startswith("doublets of").sum() >= 3
    assert verdicts.str.startswith("stray antibody signal").sum() >= 3
    assert (verdicts[table["n_cells"] > 150] == "ok").all()


def is_nested(inner, outer):
    return outer.groupby(inner, observed=True).nunique().max() == 1


def test_parts_reach_the_labels_the_tree_and_the_model(fit, tool, tmp_path):
    mdata = simulated(1200, n_types=5, n_batches=2)
    query = mdata.copy()
    fit(mdata, n_clusters=3, batch_key="batch")
    mc.tl.subcluster(mdata, 0)
    mc.tl.subcluster(mdata, "0.0", 3)
    mdata = saved(mdata, tmp_path)
    labels = mdata.obs[tool]
    assert list(labels.cat.categories)[:4] == ["0.0.0", "0.0.1", "0.0.2", "0.1"]
    assert mdata["adt"].obs[tool].equals(labels)
    assert is_nested(mdata.obs[f"{tool}_fine"], labels)
    assert is_nested(labels, mdata.obs[f"{tool}_coarse"])
    assert mc.metrics.ari(labels, mc.tl.cut(mdata, labels.nunique(), copy=True).obs[f"{tool}_{labels.nunique()}"]) == 1
    splits = mc.tl.splits(mdata)
    assert (splits["level"] != "fine").sum() == labels.nunique() - 1
    assert splits["significance"].notna().all()
    mc.tl.ingest(query, mdata)
    assert (query.obs[tool].astype(str) == labels.astype(str)).mean() > 0.995
    assert mc.metrics.ari(query.obs[f"{tool}_fine"], mdata.obs[f"{tool}_fine"]) > 0.99


def test_a_cluster_of_sister_types_is_divided_between_them():
    mdata = simulated(900, n_types=2, separation=0.5)
    mc.tl.scunc(mdata, n_clusters=1)
    mc.tl.subcluster(mdata, 0)
    assert mc.metrics.ari(mdata.obs["cell_type"], mdata.obs["scunc"]) > 0.8


def test_a_cluster_that_cannot_be_divided_is_left_as_it_is(fitted):
    merged = fitted.copy()
    merged.obs["scunc"] = merged.obs["scunc"].astype(str).replace({"1": "0"})
    before = snapshot(fitted)
    with pytest.raises(KeyError, match="no cluster '7'"):
        mc.tl.subcluster(fitted, 7)
    with pytest.raises(ValueError, match="too few cells"):
        mc.tl.subcluster(fitted, 3, 40)
    with pytest.raises(ValueError, match="no longer one cluster"):
        mc.tl.subcluster(merged, 0)
    assert snapshot(fitted) == before


def test_a_subset_with_dropped_cells_is_divided(fitted):
    subset = fitted[(fitted.obs["scunc"] != "1") & (np.arange(800) % 5 > 0)].copy()
    divided = mc.tl.subcluster(subset, 0, copy=True)
    assert list(divided.obs["scunc"].cat.categories) == ["0.0", "0.1", "2", "3"]
    assert subset.obs["scunc"].nunique() == 3
