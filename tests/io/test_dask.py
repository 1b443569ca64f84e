"""Dask arrays, on threads and on a cluster of two worker processes on loopback."""

import os

import dask.array as da
import mudata
import pytest
from distributed import Client, LocalCluster
from support import dense, join, like, simulated

from mucluster._cli import main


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
    from anndata.experimental import read_elem_lazy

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
