"""Running, timing and printing."""

import multiprocessing
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import pandas as pd
import scanpy as sc
import torch

import mucluster as mc

from . import peers

TOOLS = ("scunc", "plnmfg")


def label(method, mdata, **options):
    """Return the labels of a tool or a peer."""
    if method in peers.PEERS:
        return peers.PEERS[method](mdata)
    getattr(mc.tl, method)(mdata, **options)
    return mdata.obs[method].copy()


def scores(truth, labels):
    return {"ARI": mc.metrics.ari(truth, labels), "type F1": mc.metrics.type_f1(truth, labels), "k": labels.nunique()}


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def peak_gib():
    """The most memory that this process has held, on Linux."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 2**20


def forget_peak():
    with open("/proc/self/clear_refs", "w") as file:  # noqa: PTH123
        file.write("5")


def _start(threads):
    warnings.simplefilter("ignore")
    sc.settings.verbosity = 0
    if threads:
        torch.set_num_threads(threads)


def isolated(function, *arguments):
    """Call a function in a new process that has the whole machine."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (0,)) as pool:
        return pool.submit(function, *arguments).result()


def parallel(function, jobs):
    """Map over jobs on one thread each. Not for timing."""
    with ProcessPoolExecutor(peers.THREADS, multiprocessing.get_context("spawn"), _start, (1,)) as pool:
        return list(pool.map(function, *zip(*jobs, strict=True)))


def show(title, table, digits=3):
    table = pd.DataFrame(table)
    rows = [[table.index.name or "", *map(str, table.columns)], ["---"] * (table.shape[1] + 1)]
    for name, row in table.iterrows():
        rows.append([str(name), *(x if isinstance(x, str) else "" if pd.isna(x) else f"{x:.{digits}f}" for x in row)])
    print(f"\n{title}\n", *("| " + " | ".join(row) + " |" for row in rows), sep="\n", flush=True)
