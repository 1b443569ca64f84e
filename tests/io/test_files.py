"""Files as users have them, through the command line."""

import gzip

import anndata
import h5py
import mudata
import pandas as pd
import pytest
from scipy import io, sparse
from support import finds_types, join, like, simulated

from mucluster._cli import main
from mucluster._io._draft import open_draft
from mucluster._io._export import write_h5mu
from mucluster._io._r_names import with_r_names


def run(path, *options):
    output = path.parent / "out.h5mu"
    return mudata.read_h5mu(output) if main(["run", str(path), "-o", str(output), "-f", *options]) == 0 else None


def write_mtx(mdata, folder, prefix="", features="features", n_columns=3, compress=False):
    folder.mkdir(exist_ok=True)
    io.mmwrite(folder / f"{prefix}matrix.mtx", sparse.hstack([adata.X for adata in mdata.mod.values()]).T)
    types = ["Gene Expression"] * 400 + ["Antibody Capture"] * 14
    names = ["NA", "TBCE", "TBCE", *mdata.var_names[3:]]
    tables = {
        features: pd.DataFrame([mdata.var_names, names, types][:n_columns]).T,
        "barcodes": mdata.obs_names.to_frame(),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{prefix}{name}.tsv", sep="\t", header=False, index=False)
    for path in list(folder.iterdir()) if compress else ():
        path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"prefix": "GSM123_donor.1_", "compress": True},
        {"features": "genes", "n_columns": 2, "compress": True},
        {"n_columns": 1},
    ],
)
def test_mtx_folders(mdata, tmp_path, layout):
    if "n_columns" in layout:  # Without a column of feature types, a folder holds genes alone.
        mdata = simulated(modalities=("rna",))
    write_mtx(mdata, tmp_path / "sample", **layout)
    result = run(tmp_path / "sample")
    assert finds_types(result.obs["scunc"], mdata)
    assert list(result.mod) == (["rna"] if "n_columns" in layout else ["rna", "adt"])
    assert layout.get("n_columns") == 1 or list(result["rna"].var_names[:3]) == ["NA", "TBCE", "TBCE-1"]


def test_a_folder_of_several_samples_needs_one_to_be_named(mdata, tmp_path, capsys):
    write_mtx(mdata, tmp_path / "geo", "a_")
    write_mtx(mdata[:300], tmp_path / "geo", "b_")
    assert run(tmp_path / "geo") is None
    assert "several samples" in capsys.readouterr().err
    assert run(tmp_path / "geo" / "b_matrix.mtx").n_obs == 300
    (tmp_path / "geo" / "a_barcodes.tsv").replace(tmp_path / "geo" / "b_barcodes.tsv")
    assert run(tmp_path / "geo" / "b_matrix.mtx") is None
    assert "300 cells, but its tables list 414 and 500" in capsys.readouterr().err


def test_zarr_stores(mdata, tmp_path):
    mdata.write_zarr(tmp_path / "both.zarr")
    mdata["rna"].write_zarr(tmp_path / "genes")
    assert finds_types(run(tmp_path / "both.zarr").obs["scunc"], mdata)
    assert finds_types(run(tmp_path / "genes").obs["scunc"], mdata)


def test_a_streamed_file_without_x(mdata, tmp_path):
    join(**{name: like(a, None, layers={"counts": a.X}) for name, a in mdata.mod.items()}).write(tmp_path / "in.h5mu")
    assert finds_types(run(tmp_path / "in.h5mu", "--stream").obs["scunc"], mdata)


def test_nullable_strings_are_written_wherever_they_are(mdata, tmp_path):
    def table(index):
        columns = {"full": [f"a{i}" for i in range(len(index))], "gaps": ["a", None] * (len(index) // 2)}
        return pd.DataFrame(columns, index, dtype="string")

    rna = mdata["rna"]
    rna.raw = anndata.AnnData(rna.X, var=table(rna.var_names))
    rna.obsm["table"] = table(rna.obs_names)
    rna.varm["table"] = table(rna.var_names)
    mdata.uns["deep"] = {"table": table(pd.Index(["x", "y"], dtype="string")), "names": pd.array(["a", "b"], "string")}
    with anndata.settings.override(allow_write_nullable_strings=True):
        mdata.write(tmp_path / "in.h5mu")
    result = run(tmp_path / "in.h5mu")
    assert list(result.uns["deep"]["names"]) == ["a", "b"]
    for kept in (result["rna"].raw.var, result["rna"].obsm["table"], result.uns["deep"]["table"]):
        assert (kept["full"].iloc[1], kept["gaps"].iloc[0], pd.isna(kept["gaps"].iloc[1])) == ("a1", "a", True)


@pytest.mark.parametrize("options", [(), ("--stream",)])
def test_an_index_out_of_range_is_one_message(mdata, tmp_path, capsys, options):
    mdata.write(tmp_path / "in.h5mu")
    with h5py.File(tmp_path / "in.h5mu", "r+") as file:
        file["mod/rna/X/indices"][5000] = 10**8
    assert run(tmp_path / "in.h5mu", *options) is None
    assert "sparse matrix is corrupt" in capsys.readouterr().err


def test_a_draft_reads_zeros_where_nothing_was_written(tmp_path):
    buffer = bytearray(b"garbage")
    with open_draft(tmp_path / "draft") as draft:
        draft.write(b"ab")
        draft.seek(0)
        assert draft.readinto(buffer) == len(buffer)
    assert buffer == b"ab" + bytes(5)


def test_new_names_keep_each_feature_with_its_annotation(mdata):
    data = join(**{"Gene Expression": mdata["rna"], "adt": mdata["adt"]})
    data = data[:, data.var_names[::-1]].copy()
    data.var["own"] = data.var_names
    data.varm["own"] = data.var[["own"]]
    renamed = with_r_names(data)
    assert list(renamed.var["own"]) == list(renamed.varm["own"]["own"]) == list(renamed.var_names)


def test_large_identifiers_with_gaps_are_not_rounded(mdata, tmp_path):
    mdata.obs["identifier"] = pd.array([2**53 + 1, None] * 250, "Int64")
    write_h5mu(mdata, [], tmp_path / "out.h5mu")
    assert mudata.read_h5mu(tmp_path / "out.h5mu").obs["identifier"].iloc[0] == str(2**53 + 1)
