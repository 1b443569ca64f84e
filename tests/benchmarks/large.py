"""Benchmarks of large inputs: time and memory, also when they are streamed. Nothing else should run beside them."""

import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd

import mucluster as mc

from . import cases, peers
from .measure import TOOLS, isolated, peak_gib, scores, show, timed
from .speed import tables, time_method

MEMORY_CAP = 4 * 2**30  # It also counts what the libraries reserve and never touch.


def _atlas(n_cells, **options):
    mdata, truth = cases.nested(n_cells, **options)
    mdata.obs["cell_type"] = truth["type"]
    return mdata


_simulate = partial(mc.datasets.simulate, n_types=20, rng=7)
INPUTS = {
    "100k": partial(_simulate, 100_000),
    "1m": partial(_simulate, 1_000_000),
    "atlas": partial(_atlas, 100_000),
    "atlas_1m": partial(_atlas, 1_000_000),
    "atlas_batches": partial(_atlas, 100_000, n_batches=100),
    "multiome": partial(
        _simulate,
        100_000,
        modalities=["rna", "atac"],
        n_features={"rna": 30_000, "atac": 150_000},
        depth={"rna": 1500, "atac": 2000},
    ),
}


def _write(name, path):
    INPUTS[name]().write(path)


def _scanpy_then_scran(path):
    mdata, truth = cases.load(path)
    labels, seconds = timed(peers.scran, mdata, reducer=lambda name, x: peers.reduce(name, x).T)
    return [
        {"data": path.stem, "method": "scranpy", "seconds": seconds, "peak GiB": peak_gib(), **scores(truth, labels)}
    ]


def scale(arguments):
    rows = []
    for name in arguments.only or INPUTS:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(arguments.folder or scratch, f"{name}.h5mu")
            if not path.exists():
                isolated(_write, name, path)
            print(f"{name}: {path.stat().st_size / 2**30:.2f} GiB", flush=True)
            batch_key = "batch" if name == "atlas_batches" else None
            for method in arguments.methods:
                if method in TOOLS or (method == "scranpy" and name in {"100k", "atlas"}):
                    rows += isolated(time_method, [path], method, 1, False, arguments.device, batch_key)
                elif method == "scranpy" and name == "multiome":
                    rows += isolated(_scanpy_then_scran, path)
    tables(pd.DataFrame(rows), {"seconds": 2, "peak GiB": 2, "extra GiB": 2, "ARI": 3, "k": 0})


def _write_deep(path, copies=14, n=10_000):
    """Repeat a deep simulation down a file. Return the cells' types."""
    part = mc.datasets.simulate(n, n_features={"rna": 12_000}, depth={"rna": 12_000})
    names = [f"cell{i}" for i in range(copies * n)]
    rng = np.random.default_rng(0)
    cases.rebuild({name: np.zeros((len(names), 0)) for name in part.mod}, names).write(path)
    with h5py.File(path, "r+") as file:
        for name, adata in part.mod.items():
            group = file["mod"][name]
            del group["X"], group["var"]
            anndata.io.write_elem(group, "var", adata.var)
            for _ in range(copies):
                x = adata.X.copy()
                x.data = (rng.binomial(x.data.astype(int) - 1, 0.7) + 1).astype("f4")
                if "X" in group:
                    anndata.io.sparse_dataset(group["X"]).append(x)
                else:
                    anndata.io.write_elem(group, "X", x, dataset_kwargs={"indptr_dtype": "int64"})
    return np.tile(part.obs["cell_type"], copies)


def _store_by_column(source, path):
    mdata = mudata.read_h5mu(source)
    for adata in mdata.mod.values():
        adata.X = adata.X.tocsc()
    mdata.write(path)


def _run_capped(path, out, device):
    """Run the command in a process whose allocations fail beyond the cap. Return its peak of resident GiB."""
    words = ["run", path, "-o", out, "--stream", "--device", device, "--quiet", "--force"]
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    with subprocess.Popen([sys.executable, "-m", "mucluster", *words], preexec_fn=cap) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"The command failed on {path}.")
    return usage.ru_maxrss / 2**20


def stream(arguments):
    rows = {}
    with tempfile.TemporaryDirectory() as scratch:
        by_row, by_column, out = (Path(scratch, f"{name}.h5mu") for name in ("CSR", "CSC", "out"))
        truth = isolated(_write_deep, by_row)
        isolated(_store_by_column, by_row, by_column)
        for path in (by_row, by_column):
            peak, seconds = timed(_run_capped, path, out, arguments.device)
            with h5py.File(out) as file:
                labels = anndata.io.read_elem(file["obs"])["scunc"].to_numpy()
            size = path.stat().st_size / 2**30
            ari = mc.metrics.ari(truth, labels)
            rows[path.stem] = {"file GiB": size, "peak GiB": peak, "seconds": seconds, "ARI": ari}
    show(f"{len(truth):,} cells, streamed", pd.DataFrame(rows).T, 2)
