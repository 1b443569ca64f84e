"""Dask arrays, on threads and on a cluster of two worker processes on loopback."""

import os

import anndata
import dask.array as da
import h5py
import mudata
import numpy as np
import pytest
from anndata.experimental import read_elem_lazy
from benchmarks import cases
from distributed import Client, LocalCluster
from scipy import sparse
from support import dense, join, like, simulated

import mucluster as mc
from mucluster._cli import main
from mucluster._space._matrix import Matrix


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local:
        yield local


def lazy(mdata):
    rna, adt = (
        da.from_array(mdata["rna"].X, chunks=(120, -1), asarray=False),
        da.from_array(dense(mdata["adt"].X), chunks=(170, 5)),
    )
    return join(rna=like(mdata["rna"], rna), adt=like(mdata["adt"], adt))


def test_dask_arrays_give_the_same_clusters(fit):
    mdata = simulated(separation=0.4)
    assert fit(lazy(mdata)).equals(fit(mdata))


def test_zarr_gives_the_same_clusters(fit, mdata, tmp_path):
    import zarr

    parts = {}
    for name, adata in mdata.mod.items():
        adata.write_zarr(tmp_path / name)
        parts[name] = like(adata, read_elem_lazy(zarr.open(tmp_path / name, mode="r")["X"]))
    assert fit(join(**parts)).equals(fit(mdata))


def test_a_worker_is_killed_during_the_run(fit, mdata, cluster, tmp_path):
    def die_once(block):
        (tmp_path / f"pid{os.getpid()}").touch()
        try:
            (tmp_path / "killed").mkdir()
        except FileExistsError:
            return block
        os._exit(1)

    data = lazy(mdata)
    x = data["rna"].X
    data["rna"].X = x.map_blocks(die_once, meta=x._meta)
    with Client(cluster):
        labels = fit(data)
    assert (tmp_path / "killed").exists()
    assert not (tmp_path / f"pid{os.getpid()}").exists()
    assert labels.equals(fit(mdata))


def test_the_command_streams_on_a_cluster(mdata, cluster, tmp_path):
    mdata["adt"].layers["dense"] = dense(mdata["adt"].X)
    mdata["rna"].raw = mdata["rna"].copy()
    mdata.obsm["mine"], mdata.uns["note"] = dense(mdata["adt"].X), "kept"
    mdata.write(tmp_path / "in.h5mu")
    results = []
    for name, options in {"a": [], "b": ["--stream"], "c": ["--scheduler", cluster.scheduler_address]}.items():
        assert main(["run", str(tmp_path / "in.h5mu"), "-o", str(tmp_path / f"{name}.h5mu"), *options]) == 0
        results.append(mudata.read_h5mu(tmp_path / f"{name}.h5mu"))
    for result in results[1:]:
        assert result.obs.equals(results[0].obs)
        assert result.uns["note"] == "kept"
        assert (result["rna"].raw.X != mdata["rna"].X).nnz == (result["rna"].X != mdata["rna"].X).nnz == 0
        assert (result.obsm["mine"] == result["adt"].layers["dense"]).all()


@pytest.mark.parametrize("way", ["backed", "dask"])
def test_a_file_stored_by_column_is_read_in_strips(tmp_path, monkeypatch, way):
    monkeypatch.setattr("mucluster._space._sparse_rows.STRIP_ENTRIES", 60)
    monkeypatch.setattr("mucluster._space._matrix.BLOCK_ENTRIES", 400)
    x = np.random.default_rng(0).poisson(0.4, (91, 20)).astype(np.uint8)
    x[:, :4] = x[:, -8:] = 0
    with h5py.File(tmp_path / "x.h5", "w") as file:
        anndata.io.write_elem(file, "X", sparse.csc_matrix(x))
    with h5py.File(tmp_path / "x.h5") as file:
        stored = anndata.io.sparse_dataset(file["X"]) if way == "backed" else read_elem_lazy(file["X"], (91, 4))
        matrix = Matrix.wrap(stored)
    rows = np.r_[0:30, 55, 70:91:3]
    assert len(matrix.data._places) > 3
    assert len(matrix.map(np.shape)) > 3
    assert (dense(matrix.read()) == x).all()
    assert (dense(matrix.keep_rows(rows).read()) == x[rows]).all()


def test_the_command_streams_a_file_stored_by_column(mdata, tmp_path, monkeypatch):
    monkeypatch.setattr("mucluster._io._files.STRIP_ENTRIES", 10_000)
    for adata in mdata.mod.values():
        adata.X = adata.X.tocsc()
    mdata.write(tmp_path / "in.h5mu")
    assert main(["run", str(tmp_path / "in.h5mu"), "-o", str(tmp_path / "out.h5mu"), "--stream"]) == 0
    result = mudata.read_h5mu(tmp_path / "out.h5mu")
    mc.tl.scunc(mdata)
    assert list(result.obs["scunc"]) == list(mdata.obs["scunc"])
    assert (result["rna"].X != mdata["rna"].X).nnz == 0


def test_looking_inside_the_branches_costs_two_reads_however_many_there_are():
    mdata = cases.nested(2400, shape=(3, 3, 2), n_genes=600)[0]
    reads = []
    x = da.from_array(mdata["rna"].X, chunks=(-1, -1), asarray=False)
    mdata["rna"].X = x.map_blocks(lambda block: reads.append(1) or block, meta=x._meta)
    counts = []
    for look_again in (False, True):
        reads.clear()
        mc.tl.scunc(mdata, look_again=look_again)
        counts.append(len(reads))
    assert mdata.obs["scunc"].nunique() >= 9
    assert 1 <= counts[1] - counts[0] <= 2
