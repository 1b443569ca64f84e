"""The right matrix is read, in any layout."""

import anndata
import mudata
import numpy as np
import pytest
from scipy import sparse
from support import dense, finds_types, join, like, log_normalised, scaled, table_of, tfidf, views_of

import mucluster as mc


def place(adata, kind="rna"):
    return views_of(adata, modalities={"X": kind}).modalities["X"].place


def part(counts, share):
    return sparse.csr_matrix(np.random.default_rng(0).binomial(dense(counts).astype(int), share), dtype="f4")


def regressed(counts):
    values = dense(log_normalised(counts))
    design = np.c_[np.ones(len(values)), np.log(dense(counts).sum(1))]
    return scaled(values - design @ np.linalg.lstsq(design, values)[0])


@pytest.mark.parametrize("share", [0.1, 0.7])
@pytest.mark.parametrize("transform", [log_normalised, tfidf, lambda x: scaled(log_normalised(x))])
def test_a_layer_that_holds_only_some_of_the_reads_is_passed_over(mdata, transform, share):
    counts = mdata["rna"].X
    adata = like(mdata["rna"], transform(counts), layers={"a": part(counts, share), "b": counts - part(counts, share)})
    assert place(adata) == "X"
    adata.layers["c"] = counts
    assert place(adata) == "layers/c"


@pytest.mark.parametrize("transform", [regressed, lambda x: np.log1p(dense(x)) - np.log1p(dense(x)).mean(1)[:, None]])
def test_without_zeros_the_likest_counts_are_taken(mdata, transform):
    counts = mdata["rna"].X
    unrelated = np.random.default_rng(0).poisson(1, counts.shape)
    adata = like(mdata["rna"], transform(counts), layers={"unrelated": unrelated})
    assert place(adata) == "X"
    adata.layers["spliced"] = part(counts, 0.7)
    adata.raw = like(adata, log_normalised(counts))
    assert place(adata) == "raw"


def test_counts_are_preferred_to_imputed_values(mdata):
    values = dense(log_normalised(mdata["rna"].X))
    left, sizes, right = np.linalg.svd(values, full_matrices=False)
    smooth = left[:, :5] * sizes[:5] @ right[:5]
    for imputed in (np.abs(smooth), np.where((smooth > 1) | (values > 0), np.abs(smooth), 0)):
        assert place(like(mdata["rna"], imputed, layers={"counts": mdata["rna"].X})) == "layers/counts"


def test_without_x_the_fullest_counts_are_taken(mdata):
    counts = mdata["rna"].X
    assert place(like(mdata["rna"], None, layers={"a": part(counts, 0.3), "total": counts})) == "layers/total"


@pytest.mark.parametrize(
    ("column", "names"), [("modality", ["Gene Expression", "Antibody Capture"]), ("assay", ["GEX", "ADT"])]
)
def test_any_column_that_names_modalities_tells_them_apart(mdata, column, names):
    adata = like(mdata["rna"], sparse.hstack([mdata["rna"].X, mdata["adt"].X], "csr"))
    adata.var["biotype"] = ["protein_coding", "processed_pseudogene", "IG_V_gene"] * 138
    adata.var["class"] = ["gene"] * 400 + ["pseudogene"] * 14
    assert list(views_of(adata).modalities) == ["X"]
    adata.var[column] = np.repeat(names, [400, 14])
    assert {name: m.matrix.shape[1] for name, m in views_of(adata).modalities.items()} == {"rna": 400, "adt": 14}


@pytest.mark.parametrize("link", ["position", "var", "raw.var"])
def test_loadings_reach_var_when_raw_has_other_names(mdata, link):
    expected = mc.tl.plnmfg(mdata["rna"], copy=True).varm["plnmfg_loadings"]
    ids = [f"ENSG{i}" for i in range(400)]
    raw = like(mdata["rna"], mdata["rna"].X, ids)
    adata = like(mdata["rna"], scaled(log_normalised(mdata["rna"].X)))
    if link == "var":
        adata.var["gene_ids"] = ids
    if link == "raw.var":
        raw.var["symbol"] = adata.var_names
    adata.raw = raw
    kept = slice(None) if link == "position" else slice(300, 100, -1)
    adata = adata[:, kept].copy()
    mc.tl.plnmfg(adata)
    assert adata.uns["plnmfg"]["modalities"]["X"]["matrix"] == "raw"
    np.testing.assert_allclose(adata.varm["plnmfg_loadings"], expected[kept], atol=1e-3)


def test_loadings_that_have_no_place_in_var_are_not_written_as_zeros(mdata):
    adata = like(mdata["rna"], scaled(log_normalised(mdata["rna"].X)))
    adata.raw = like(adata, mdata["rna"].X, [f"ENSG{i}" for i in range(400)])
    adata = mc.tl.plnmfg(adata[:, :100], copy=True)
    assert not adata.varm
    assert mc.tl.top_features(adata)["feature"].str.startswith("ENSG").all()


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
def test_an_object_that_was_read_lazily(fit, tool, mdata, tmp_path, suffix):
    adata = like(mdata["rna"], scaled(mdata["rna"].X), obsm={"protein_expression": table_of(mdata["adt"])})
    adata.raw = mdata["rna"].copy()
    adata.obs["batch"] = mdata.obs["batch"]
    path = tmp_path / f"cells.{suffix}"
    getattr(adata, f"write_{suffix}")(path)
    lazy = anndata.experimental.read_lazy(path)
    assert fit(lazy, batch_key="batch").to_dict() == fit(adata).to_dict()

    getattr(adata, f"write_{suffix}")(tmp_path / f"fitted.{suffix}")
    reference = anndata.experimental.read_lazy(tmp_path / f"fitted.{suffix}")
    mc.tl.ingest(lazy, reference, key_added="mapped")
    assert lazy.obs["mapped"].to_dict() == adata.obs[tool].to_dict()


def test_a_backed_file_without_x(fit, mdata, tmp_path):
    data = join(**{name: like(adata, None, layers={"counts": adata.X}) for name, adata in mdata.mod.items()})
    data.write(tmp_path / "cells.h5mu")
    data["rna"].write(tmp_path / "cells.h5ad")
    assert finds_types(fit(mudata.read_h5mu(tmp_path / "cells.h5mu", backed=True)), mdata)
    assert finds_types(fit(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r")), mdata)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize(("field", "value"), [("indices", 10**8), ("indices", -5), ("indptr", 10**8)])
def test_a_corrupt_sparse_matrix_is_refused(mdata, form, field, value):
    adata = like(mdata["rna"], form(mdata["rna"].X))
    getattr(adata.X, field)[204] = value
    with pytest.raises(ValueError, match="sparse matrix is corrupt"):
        mc.tl.scunc(adata)
