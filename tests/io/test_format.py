"""The stored format: files of each released version, and damaged records."""

import lzma
from copy import deepcopy
from pathlib import Path

import mudata
import numpy as np
import pytest
from matplotlib import pyplot as plt
from support import join, like, simulated, snapshot

import mucluster as mc
from mucluster._io._schema import write_result
from mucluster._io._stored import StoredResult

DATA = Path(__file__).parents[1] / "data"
# What repeats the model for users to read, belongs to scanpy, or is absent when its argument was None.
NOT_NEEDED = {"columns", "connectivities_key", "distances_key", "n_clusters"}
NOT_NEEDED |= {f"params/{name}" for name in ("method", "metric", "use_rep", "batch_key", "rng")}
NOT_NEEDED |= {f"modalities/{m}/{name}" for m in ("rna", "adt") for name in ("transform", "n_features", "weight")}


def fields(group, path=""):
    for name, value in group.items():
        yield f"{path}{name}", group, name
        if isinstance(value, dict):
            yield from fields(value, f"{path}{name}/")


def as_query(reference):
    query = join(**{name: like(adata, adata.X) for name, adata in reference.mod.items()})
    query.obs["batch"] = reference.obs.get("batch")
    return query


def test_a_plain_file_of_version_1_maps_as_it_did(tool):
    reference = mudata.read_h5mu(DATA / "reference_format1.h5mu")
    query = mc.tl.ingest(as_query(reference), reference, key=tool, copy=True)
    assert query.obs[tool].to_dict() == reference.obs[tool].to_dict()
    np.testing.assert_allclose(query.obsm[f"X_{tool}"], reference.obsm[f"X_{tool}"], atol=1e-3)


def test_a_file_of_version_2_gives_what_it_gave(tool, tmp_path):
    """It has batches, gaps, splits inside branches and a cluster that was divided afterwards."""
    (tmp_path / "stored.h5mu").write_bytes(lzma.decompress((DATA / "mosaic_format2.h5mu.xz").read_bytes()))
    reference = mudata.read_h5mu(tmp_path / "stored.h5mu")
    query = mc.tl.ingest(as_query(reference), reference, key=tool, batch_key="batch", copy=True)
    for column in (f"{tool}_coarse", tool, f"{tool}_fine"):
        assert (query.obs[column].astype(str) == reference.obs[column].astype(str)).mean() >= 0.99
    mc.tl.cut(reference, 3, key=tool, key_added="cut")
    assert reference.obs["cut"].to_dict() == reference.obs[f"{tool}_cut"].to_dict()


def test_a_cluster_of_version_1_can_be_divided(tool, tmp_path):
    reference = mudata.read_h5mu(DATA / "reference_format1.h5mu")
    mc.tl.subcluster(reference, 0, key=tool)
    reference.write(tmp_path / "divided.h5mu")
    query = mc.tl.ingest(as_query(reference), mudata.read_h5mu(tmp_path / "divided.h5mu"), key=tool, copy=True)
    assert query.obs[tool].to_dict() == reference.obs[tool].to_dict()
    assert {"0.0", "0.1"} < set(query.obs[tool])


@pytest.mark.parametrize("key", ["scunc", "plnmfg", "features"])
def test_a_file_of_version_1_with_batches_and_gaps_gives_what_it_gave(key, tmp_path):
    """Its columns `*_mapped` and `*_cut` were written by the same release."""
    reference = mudata.read_h5mu(DATA / "mosaic_format1.h5mu")
    before = snapshot(reference)
    query = mc.tl.ingest(as_query(reference), reference, key=key, batch_key="batch", obs="cell_type", copy=True)
    assert (query.obs[key].astype(str) == reference.obs[f"{key}_mapped"].astype(str)).mean() >= 0.98
    plots = [mc.pl.merge_tree, mc.pl.convergence, mc.pl.modality_weights, *[mc.pl.loadings] * (key == "plnmfg")]
    assert all(plot(reference, key=key, show=False).has_data() for plot in plots)
    assert "no test" in mc.pl.dip(reference, 0, 1, key=key, show=False).get_title()
    plt.close("all")
    assert mc.tl.markers(reference, key=key)["cluster"].nunique() == reference.obs[key].nunique()
    # The network that reads features is tiny, and its clusters vary from fit to fit.
    assert mc.tl.stability(reference, key=key, n_runs=3)["jaccard"].median() > (0.5 if key == "features" else 0.8)
    assert snapshot(reference) == before

    mc.tl.cut(reference, 6, key=key, key_added="cut")
    assert reference.obs["cut"].to_dict() == reference.obs[f"{key}_cut"].to_dict()
    if key == "plnmfg":
        mc.tl.impute(reference, list(reference["rna"].var_names))
        assert reference["rna"].layers["plnmfg_imputed"].nnz > reference["rna"].X.nnz
    reference.write(tmp_path / "again.h5mu")


@pytest.fixture
def fitted(fit):
    mdata = simulated(300, n_batches=2, missing={"adt": 0.1}, separation=0.5)
    fit(mdata, batch_key="batch")
    return mdata


def test_what_is_read_is_what_was_written(fitted, tool, tmp_path):
    fitted.write(tmp_path / "saved.h5mu")
    result = StoredResult.find(mudata.read_h5mu(tmp_path / "saved.h5mu"), tool).result
    written = {path: group[name] for path, group, name in fields(fitted.uns[tool])}
    assert written["format_version"] == 2
    for path, group, name in fields(write_result(result)):
        if not isinstance(group[name], dict):
            np.testing.assert_array_equal(group[name], written[path], path)


@pytest.mark.parametrize("version", [1, 2])
def test_a_missing_or_broken_field_is_named(fitted, tool, version):
    mdata = fitted if version == 2 else mudata.read_h5mu(DATA / "mosaic_format1.h5mu")
    pristine = deepcopy(mdata.uns[tool])
    for path, group, name in list(fields(mdata.uns[tool])):
        if path in NOT_NEEDED or (version == 1 and path in {"model/embedder/scaling/features", "model/numbers"}):
            continue
        value = group.pop(name)
        with pytest.raises(ValueError, match=rf"'{tool}' is damaged: uns.*\['{name}'\] is missing"):
            mc.tl.cut(mdata, 2, key=tool)
        if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size):
            group[name] = value * np.nan
            with pytest.raises(ValueError, match=rf"is damaged: uns.*\['{name}'\] (has NaN|does not hold whole)"):
                mc.tl.ingest(mdata, mdata, key=tool, key_added="mapped")
        if isinstance(value, np.ndarray) and value.ndim == 2 and len(value) > 1 and "landmarks" not in name:
            group[name] = value[1:]
            with pytest.raises(ValueError, match="is damaged"):
                mc.tl.cut(mdata, 2, key=tool)
        group[name] = value
    np.testing.assert_equal(mdata.uns[tool], pristine)


@pytest.mark.parametrize(
    "call",
    [
        lambda mdata: mc.tl.cut(mdata, 2),
        lambda mdata: mc.tl.ingest(as_query(mdata), mdata, obs="cell_type"),
        mc.tl.stability,
        mc.pl.embedding,
        mc.pl.merge_tree,
        lambda mdata: mc.pl.dip(mdata, 0, 1),
    ],
)
def test_a_deleted_embedding_is_named(fitted, tool, call):
    del fitted.obsm[f"X_{tool}"]
    with pytest.raises(ValueError, match=rf"is damaged: obsm\['X_{tool}'\] is missing"):
        call(fitted)


def test_a_damaged_result_can_be_fitted_again(fitted, fit, tool):
    del fitted.uns[tool]["columns"], fitted.uns[tool]["model"], fitted.obsm[f"X_{tool}"]
    fit(fitted)
    mc.tl.cut(fitted, 2)
    assert fitted.obs[f"{tool}_2"].nunique() == 2


def test_a_newer_version_is_refused(fitted, tool):
    fitted.uns[tool]["format_version"] = 3
    with pytest.raises(ValueError, match=r"format_version 3.*Upgrade"):
        mc.tl.cut(fitted, 2)
