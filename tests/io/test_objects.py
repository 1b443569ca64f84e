"""Objects as other tools leave them, and inputs that are known to break clustering tools."""

import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse
from support import clr, dense, finds_types, join, like, log_normalised, scaled, simulated, table_of, tfidf

import mucluster as mc


def used(data, tool):
    return {name: (entry["kind"], entry["matrix"]) for name, entry in data.uns[tool]["modalities"].items()}


def tags(adata, prefix):
    rng = np.random.default_rng(0)
    counts = rng.poisson(2 + 300 * np.eye(3)[rng.integers(3, size=adata.n_obs)])
    return like(adata, sparse.csr_matrix(counts, dtype="f4"), [f"{prefix}{i}" for i in range(3)])


def test_muons_10x_readers(fit, tool, mdata):
    rna, adt, hashtags = mdata["rna"], mdata["adt"], tags(mdata["adt"], "Hashtag_")
    controls = ["IgG1_control", "Mouse IgG2a", "Isotype_3"]
    prot = like(
        adt, sparse.hstack([adt.X, hashtags.X, hashtags.X], "csr"), [*adt.var_names, *hashtags.var_names, *controls]
    )
    rna.var_names = ["TBCE", "TBCE", *rna.var_names[2:]]
    data = join(rna=rna, prot=prot, **{"Multiplexing Capture": tags(adt, "a"), "CRISPR Guide Capture": tags(adt, "b")})
    assert fit(data).equals(fit(simulated()))
    assert data.uns[tool]["left_out"] == {"Multiplexing Capture": "hashtags", "CRISPR Guide Capture": "guides"}
    assert data.uns[tool]["modalities"]["prot"]["n_features"] == 14


@pytest.mark.parametrize("logs", ["raw", "layers/lognorm", "X"])
@pytest.mark.parametrize("protein", ["dsb", "clr"])
def test_a_finished_muon_tutorial(fit, tool, logs, protein):
    mdata = simulated(modalities=("rna", "atac", "adt"))
    rna = like(mdata["rna"], log_normalised(mdata["rna"].X))
    if logs == "raw":
        rna.raw = rna.copy()
        rna = rna[:, 50:].copy()
    elif logs != "X":
        rna.layers["lognorm"] = rna.X.copy()
    rna.X = scaled(rna.X)
    values = scaled(np.log1p(mdata["adt"].X)) if protein == "dsb" else sparse.csc_matrix(clr(mdata["adt"].X, 0))
    peaks = scaled(tfidf(mdata["atac"].X)) if protein == "dsb" else tfidf(mdata["atac"].X)
    data = join(rna=rna[20:].copy(), prot=like(mdata["adt"], values)[:-30].copy(), atac=like(mdata["atac"], peaks))
    assert finds_types(fit(data), mdata)
    assert used(data, tool) == {"rna": ("rna", logs), "prot": ("adt", "X"), "atac": ("atac", "X")}


def test_a_seurat_export(fit, tool):
    mdata = simulated(modalities=("rna", "atac", "adt"))
    rna, adt, atac = mdata["rna"], mdata["adt"], mdata["atac"]
    rna.var_names, adt.var_names = ["CD4", *rna.var_names[1:]], ["CD4", *adt.var_names[1:-1], "IgG1-control"]
    z = scaled(log_normalised(rna.X)).astype(float)
    z[:, 100:] = np.nan
    data = join(
        SCT=like(rna, log_normalised(rna.X), layers={"counts": rna.X.copy()}),
        RNA=like(rna, z, layers={"counts": rna.X.astype(float)}),
        integrated=like(rna, z)[:, :100].copy(),
        ADT=like(adt, clr(adt.X, 0).astype(float)),
        HTO=tags(adt, "sample"),
        peaks=like(atac, atac.X),
        ATAC=like(atac, atac.X[:, :1100], [f"chr1-{i}000-{i}500" for i in range(1, 1101)]),
        chromvar=like(adt, scaled(adt.X), [f"MA00{i + 10}.1" for i in range(14)]),
    )
    assert finds_types(fit(data), mdata)
    assert used(data, tool) == {"RNA": ("rna", "layers/counts"), "ADT": ("adt", "X"), "peaks": ("atac", "X")}
    assert set(data.uns[tool]["left_out"]) == {"SCT", "integrated", "HTO", "ATAC", "chromvar"}
    assert data["HTO"].obs[tool].equals(data.obs[tool])


def test_scaled_values_with_nan_columns_and_nothing_else(fit, mdata):
    z = scaled(log_normalised(mdata["rna"].X))
    z[:, ::4] = np.nan
    assert finds_types(fit(join(RNA=like(mdata["rna"], z)), n_clusters=4), mdata, 0.9)


def test_a_bioconductor_export(fit, tool, mdata):
    rna = like(mdata["rna"], mdata["rna"].X, layers={"logcounts": log_normalised(mdata["rna"].X, 600, 2)})
    rna.obsm["PCA"] = np.linalg.svd(scaled(rna.layers["logcounts"]), full_matrices=False)[0][:, :5]
    data = join(scRNAseq=rna, scADT=like(mdata["adt"], mdata["adt"].X, layers={"clr": clr(mdata["adt"].X, 1)}))
    assert fit(data).equals(fit(mdata))
    assert finds_types(fit(data, use_rep="PCA"), mdata)
    assert used(data, tool) == {"scRNAseq": ("generic", "obsm/PCA"), "scADT": ("adt", "X")}


def test_an_anndatar_export_without_x(fit, tool, mdata):
    layers = {
        name: {"scale.data": scaled(a.X), "data": log_normalised(a.X), "counts": a.X.tocsc()}
        for name, a in mdata.mod.items()
    }
    data = join(**{name: like(mdata[name], None, layers=layers[name]) for name in layers})
    assert fit(data).equals(fit(mdata))
    assert used(data, tool)["rna"] == ("rna", "layers/counts")


@pytest.mark.parametrize("layout", ["feature_types", "obsm"])
def test_one_anndata(fit, tool, mdata, layout, tmp_path):
    rna, adt = mdata["rna"], mdata["adt"]
    if layout == "obsm":
        adata = like(rna, rna.X, obsm={"protein_expression": table_of(adt)})
    else:
        adata = like(rna, sparse.hstack([adt.X, rna.X], "csr"), [*adt.var_names, *rna.var_names])
        adata.var["feature_types"] = ["Antibody Capture"] * adt.n_vars + ["Gene Expression"] * rna.n_vars
    assert fit(adata).equals(fit(mdata))
    if tool == "plnmfg":
        np.testing.assert_allclose(adata.varm["plnmfg_loadings"][-400:], rna.varm["plnmfg_loadings"], atol=1e-3)
        mc.tl.impute(adata, rna.var_names)
        mc.tl.impute(mdata, rna.var_names)
        np.testing.assert_allclose(
            dense(adata.layers["plnmfg_imputed"])[:, -400:], dense(rna.layers["plnmfg_imputed"]), atol=0.01
        )
    mc.tl.cut(adata, 2)
    adata.write(tmp_path / "result.h5ad")


def test_a_layer_named_counts_that_holds_logs(fit, tool, mdata):
    logs = log_normalised(mdata["rna"].X)
    data = join(rna=like(mdata["rna"], logs, layers={"counts": logs}), adt=mdata["adt"].copy())
    assert fit(data, layer={"rna": "counts"}).equals(fit(mdata))
    assert data.uns[tool]["modalities"]["rna"]["values"] == "log counts"


FORMS = {
    "log": {"rna": log_normalised},
    "cpm": {"rna": lambda x: log_normalised(x, 1e6).expm1()},
    "clr by cell": {"adt": lambda x: clr(x, 1)},
    "clr by feature": {"adt": lambda x: clr(x, 0)},
    "tfidf": {"atac": tfidf},
    "csc": dict.fromkeys(["rna", "atac", "adt"], sparse.csc_matrix),
    "dense float64": dict.fromkeys(["rna", "atac", "adt"], lambda x: dense(x).astype(float)),
    "integers": dict.fromkeys(["rna", "atac", "adt"], lambda x: sparse.csr_array(x, dtype=np.uint16)),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_same_cells_in_another_form_give_the_same_clusters(fit, form):
    mdata = simulated(modalities=("rna", "atac", "adt"), separation=0.45)
    other = join(**{name: like(a, FORMS[form].get(name, lambda x: x)(a.X)) for name, a in mdata.mod.items()})
    # Two clusters more than there are types show any difference. CLR by cell hides the counts, and so their noise.
    k = 4 if form == "clr by cell" else 6
    assert mc.metrics.ari(fit(mdata, n_clusters=k), fit(other, n_clusters=k)) > 0.97


def test_names_and_orders_do_not_matter(fit, tool):
    mdata = simulated(modalities=("rna", "atac", "adt"), n_features={"atac": 6000}, separation=0.4)
    order = np.random.default_rng(0).permutation(500)
    parts = {"z": mdata["adt"][order], "y": mdata["atac"][::-1], "x": mdata["rna"]}
    other = join(**{name: like(a, a.X.copy(), [f"{name}{i}" for i in range(a.n_vars)]) for name, a in parts.items()})
    labels = fit(mdata)
    assert fit(other).to_dict() == other["y"].obs[tool].to_dict() == labels.to_dict()
    assert used(other, tool) == {"x": ("rna", "X"), "y": ("atac", "X"), "z": ("adt", "X")}
    rows = other.obs_names.get_indexer(mdata.obs_names)
    assert (other.obsp[f"{tool}_distances"][rows][:, rows] != mdata.obsp[f"{tool}_distances"]).nnz == 0


def test_arguments_override_the_choices(fit, tool, mdata):
    mdata["rna"].var["chosen"] = np.arange(400) < 150
    mdata["adt"].layers["other"] = clr(mdata["adt"].X, 1)
    data = join(rna=mdata["rna"], adt=mdata["adt"], HTO=tags(mdata["adt"], "HTO"))
    fit(data, modalities={"rna": "rna", "adt": "generic", "HTO": "adt"}, layer="other", mask_var="chosen")
    assert used(data, tool) == {"rna": ("rna", "X"), "adt": ("generic", "layers/other"), "HTO": ("adt", "X")}
    assert 140 < data.uns[tool]["modalities"]["rna"]["n_features"] <= 150
    fit(data, weights={"rna": 0, "adt": 1})
    assert list(used(data, tool)) == ["adt"]


def test_a_modality_filtered_without_an_update(fit, mdata):
    mdata.mod["adt"] = mdata["adt"][50:]
    assert finds_types(fit(mdata), mdata)


@pytest.mark.parametrize("place", ["global", "modality", "prefixed"])
def test_the_batch_column_is_found_wherever_it_is(fit, place):
    mdata = simulated(800, n_batches=2)
    batches = mdata.obs.pop("batch")
    (mdata["rna"] if place == "modality" else mdata).obs["rna:run" if place == "prefixed" else "run"] = batches
    assert finds_types(fit(mdata, batch_key="run"), mdata)


def test_many_identical_protein_values(fit, mdata):
    x, first = dense(mdata["adt"].X), (mdata.obs["cell_type"] == "type1").to_numpy()
    x[first] = x[first][0]
    assert finds_types(fit(join(rna=mdata["rna"], adt=like(mdata["adt"], x))), mdata)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_a_panel_of_very_few_antibodies(fit, n):
    mdata = simulated(n_features={"rna": 1000, "adt": n})
    assert finds_types(fit(mdata), mdata)


@pytest.mark.parametrize("n", [20, 54])
def test_very_few_cells(fit, n):
    mdata = simulated(n, n_types=2, separation=1.5)
    assert finds_types(fit(mdata), mdata, 0.9)


def test_a_protein_that_is_all_zero_in_one_batch(fit, tool):
    mdata = simulated(800)
    x, second = dense(mdata["adt"].X), np.arange(800) % 2 == 0
    x[second, 5:8] = 0
    data = join(rna=mdata["rna"], adt=like(mdata["adt"], x))
    data.obs["run"] = second
    assert finds_types(fit(data, batch_key="run"), mdata)
    assert data.uns[tool]["modalities"]["adt"]["n_features"] == 14


def test_corrected_embeddings_stay_corrected(fit):
    mdata, rng = simulated(800, n_batches=2), np.random.default_rng(0)
    for adata in mdata.mod.values():
        adata.obsm["X_harmony"] = 8 * np.eye(4, 10)[mdata.obs["cell_type"].cat.codes] + rng.normal(size=(800, 10))
    assert finds_types(fit(mdata, use_rep="X_harmony"), mdata, 0.99)


def test_empty_and_wild_cells_get_a_result_and_distort_nothing(fit, tool, mdata):
    rna, values = dense(mdata["rna"].X), scaled(clr(mdata["adt"].X, 1))
    rna[:40], values[:30] = 0, 0
    rna[50, 3], values[51], values[52, 2] = 1e9, 1e7, -1e12
    data = join(rna=like(mdata["rna"], sparse.csr_matrix(rna)), other=like(mdata["adt"], values))
    labels = fit(data)
    assert labels.notna().all()
    assert labels.nunique() == 4
    assert mc.metrics.ari(mdata.obs["cell_type"][30:], labels) > 0.95
    assert (data.obs[f"{tool}_confidence"][:30] == 0).all()
    assert np.isfinite(data.obsm[f"X_{tool}"]).all()
    assert np.isfinite(data.obs.select_dtypes("number")).all().all()


@pytest.mark.parametrize("seed", range(8))
def test_finite_input_never_gives_nan(fit, tool, seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(40, 200), rng.integers(1, 60)
    values = [
        rng.poisson(0.7, (n, p)),
        rng.standard_cauchy((n, p)),
        rng.integers(2, size=(n, p)),
        np.eye(2)[np.arange(n) % 2],
    ]
    cells = pd.DataFrame(index=[f"c{i}" for i in range(n)])
    data = join(
        a=AnnData(values[seed % 4].astype("f4"), obs=cells), b=AnnData(values[seed // 2].astype("f4"), obs=cells)
    )
    assert fit(data).value_counts().min() >= 2
    assert np.isfinite(data.obsm[f"X_{tool}"]).all()
    assert np.isfinite(data.obs.select_dtypes("number")).all().all()


def test_a_backed_file(fit, mdata, tmp_path):
    join(rna=mdata["rna"], adt=like(mdata["adt"], dense(mdata["adt"].X))).write(tmp_path / "data.h5mu")
    assert fit(mudata.read_h5mu(tmp_path / "data.h5mu", backed=True)).to_dict() == fit(mdata).to_dict()
