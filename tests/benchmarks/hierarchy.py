"""Benchmarks of the tree: many types, false splits, the number of clusters, and confidence."""

import time

import numpy as np
import pandas as pd

import mucluster as mc

from . import cases
from .measure import TOOLS, label, parallel, scores, show

ATLASES = {
    "100,000 cells": {"n_cells": 100_000},
    "100,000 cells in 8 batches": {"n_cells": 100_000, "n_batches": 8},
    "20,000 cells": {"n_cells": 20_000},
}
DESIGNS = ("plain", "two depths", "cell cycle", "batches")
N_POPULATIONS = 20
REAL_TYPES = {"pbmc10k_cite": "CD14+ monocytes", "snare_cortex": "E2Rasgrf2"}
SETTINGS = {
    "bmnc_reduced": ("max_cells", (5000, 15_000, 30_011)),
    "pbmc10k_cite": ("n_neighbors", (10, 20, 40)),
    "pbmc_2batch": ("rng", range(5)),
}
COUNTS = ("pbmc10k_cite", "pbmc_2batch", "scicar_kidney", "snare_cortex")


def atlas(arguments):
    rows = {}
    for name, options in ATLASES.items():
        mdata, truth = cases.nested(**options)
        for tool in TOOLS:
            for look_again in (True, False) if tool == "scunc" else (True,):
                start = time.perf_counter()
                labels = label(tool, mdata, batch_key="batch", look_again=look_again, device=arguments.device)
                seconds = time.perf_counter() - start
                lineages = mc.metrics.ari(truth["lineage"], mdata.obs[f"{tool}_coarse"])
                row = {**scores(truth["type"], labels), "lineages, ARI": lineages, "seconds": seconds}
                rows[f"{name}, {tool}" + ", `look_again=False`" * (not look_again)] = row
    show("120 simulated types", pd.DataFrame(rows).T)


def _one_population(folder, source, design, seed):
    n_cells = round(np.geomspace(200, 3000, N_POPULATIONS)[seed])
    if source == "simulated":
        mdata = mc.datasets.simulate(n_cells, n_types=1, rng=seed)
    else:
        name = list(REAL_TYPES)[seed % len(REAL_TYPES)]
        mdata, truth = cases.load(folder / f"panel/{name}.h5mu")
        cells = truth.index[truth == REAL_TYPES[name]][:n_cells]
        # The antibodies are left out: the doublets among these cells give them second modes, which shuffling keeps.
        mdata = cases.shuffled(mdata[cells, ~mdata.var_names.str.endswith("_ADT")], seed)
    mdata = cases.disturbed(mdata, design, seed)
    tool = TOOLS[seed // 2 % 2]
    n_types = label(tool, mdata, batch_key="batch", rng=seed).nunique()
    return {"population": f"{source}, {design}", "types": n_types > 1, "fine": mdata.obs[f"{tool}_fine"].nunique() > 1}


def nulls(arguments):
    jobs = [
        (arguments.folder, source, design, seed)
        for source in ("simulated", "real counts")
        for design in DESIGNS
        for seed in range(N_POPULATIONS)
    ]
    rows = pd.DataFrame(parallel(_one_population, jobs))
    show(f"Runs of {N_POPULATIONS} that split one population", rows.groupby("population", sort=False).sum(), 0)


def _count(path, tool, parameter, value):
    mdata = cases.load(path)[0]
    return {
        "data": f"{path.stem}, `{parameter}`",
        "tool": tool,
        "k": label(tool, mdata, **{parameter: value}).nunique(),
    }


def _calibration(path, tool):
    first, second = cases.halves(cases.load(path)[0])
    labels = label(tool, first)
    mc.tl.ingest(second, first, correct_batch=False)
    confidence = first.obs[f"{tool}_confidence"]
    kept = labels.astype(str) == second.obs[tool].astype(str)
    bins = {f"{middle:g}": (confidence - middle).abs() < 0.05 for middle in (0.5, 0.7, 0.9)} | {
        "over 0.95": confidence > 0.95
    }
    return {"data": f"{path.stem}, {tool}", **{name: kept[cells].mean() for name, cells in bins.items()}}


def steadiness(arguments):
    panel = arguments.folder / "panel"
    jobs = [
        (panel / f"{name}.h5mu", tool, parameter, value)
        for name, (parameter, values) in SETTINGS.items()
        for tool in TOOLS
        for value in values
    ]
    counts = pd.DataFrame(parallel(_count, jobs)).groupby(["data", "tool"])["k"]
    show("The number of types", counts.agg(lambda k: ", ".join(map(str, k))).unstack())
    rows = pd.DataFrame(parallel(_calibration, [(panel / f"{name}.h5mu", tool) for name in COUNTS for tool in TOOLS]))
    show("The share of cells that keep their type, by confidence", rows.set_index("data"), 2)
