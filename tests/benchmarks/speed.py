"""Benchmarks that time. Nothing else should run beside them."""

import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from matplotlib import pyplot as plt

import mucluster as mc

from . import cases
from .measure import TOOLS, forget_peak, isolated, label, peak_gib, scores, show, timed


def time_method(paths, method, seeds, told_k, device, batch_key=None):
    """Time one method on each file, after a small run that loads its code. Memory includes the input and imports."""
    warm = mc.datasets.simulate(1000)
    first, later = (timed(label, method, warm, device=device)[1] for _ in range(2))
    rows = []
    for path in paths:
        for seed in range(seeds if method in TOOLS else 1):
            mdata, truth = cases.load(path, keep=[batch_key] if batch_key else [])
            options = {
                "batch_key": batch_key,
                "rng": seed,
                "device": device,
                "n_clusters": truth.nunique() if told_k else None,
            }
            forget_peak()
            before = peak_gib()
            labels, seconds = timed(label, method, mdata, **options)
            memory = {"peak GiB": peak_gib(), "extra GiB": peak_gib() - before, "first call": first - later}
            rows.append({"data": path.stem, "method": method, "seconds": seconds, **memory, **scores(truth, labels)})
            del mdata
    return rows


def tables(rows, measures):
    for measure, digits in measures.items():
        table = rows.pivot_table(index="data", columns="method", values=measure, sort=False)
        if measure in {"ARI", "type F1"}:
            table.loc["mean"] = table.mean()
        show(measure, table, digits)


def compare(arguments):
    paths = [path for path in sorted(arguments.folder.glob("*.h5mu")) if path.stem in (arguments.only or [path.stem])]
    methods = [method for method in arguments.methods if method in TOOLS or not arguments.told_k]
    rows = [
        row
        for m in methods
        for row in isolated(time_method, paths, m, arguments.seeds, arguments.told_k, arguments.device)
    ]
    tables(pd.DataFrame(rows), {"ARI": 3, "type F1": 3, "k": 0, "seconds": 2, "peak GiB": 2})


def _command(*words):
    subprocess.run([sys.executable, "-m", "mucluster", *map(str, words), "--quiet", "--force"], check=True)


def _draw(plot, *arguments, **options):
    plot(*arguments, show=False, **options).figure.canvas.draw()
    plt.close("all")


def _paths(n, device, folder):
    def simulate(**options):
        return mc.datasets.simulate(n, n_types=9, rng=11, **options)

    mdata, times = simulate(), {}
    mdata.write(folder / "in.h5mu")
    for tool in (mc.tl.scunc, mc.tl.plnmfg):
        name = tool.__name__
        times[name] = timed(tool, mdata, device=device)[1]
        times[f"ingest, {name}"] = timed(mc.tl.ingest, mdata, mdata, key=name, key_added="mapped", device=device)[1]
    designs = {
        "4 batches": (simulate(n_batches=4), {"batch_key": "batch"}),
        "half the cells lack a modality": (simulate(missing={"rna": 0.25, "adt": 0.25}), {}),
        "three modalities": (simulate(modalities=["rna", "atac", "adt"]), {}),
    }
    for design, (data, options) in designs.items():
        times |= {f"{tool}, {design}": timed(label, tool, data, device=device, **options)[1] for tool in TOOLS}
    times["plnmfg, paper preset"] = timed(mc.tl.plnmfg, mdata, preset="paper", key_added="paper", device=device)[1]
    few = {"pretrain_epochs": 2, "patience": 1, "merge_threshold": 2}
    times["scunc, paper preset, 3 epochs of its 150 or more"] = timed(
        mc.tl.scunc, mdata, preset="paper", key_added="paper", device=device, **few
    )[1]
    genes = mc.tl.top_features(mdata, key="plnmfg").query("modality == 'rna'")["feature"].unique()[:20]
    lists = {f"name {i}": [gene] for i, gene in enumerate(genes)}
    calls = {
        "cut": lambda: mc.tl.cut(mdata, 20),
        "splits": lambda: mc.tl.splits(mdata),
        "impute, 20 genes": lambda: mc.tl.impute(mdata, genes),
        "markers": lambda: mc.tl.markers(mdata),
        "quality": lambda: mc.tl.quality(mdata),
        "annotate, from markers": lambda: mc.tl.annotate(mdata, lists, key_added="named"),
        "subcluster": lambda: mc.tl.subcluster(mdata, 0, copy=True),
        "predict": lambda: mc.tl.predict(mdata, "adt"),
        "pp.normalize": lambda: mc.pp.normalize(mdata),
        "pl.dotplot": lambda: _draw(mc.pl.dotplot, mdata),
        "pl.composition": lambda: _draw(mc.pl.composition, mdata, "cell_type"),
        "pl.factors": lambda: _draw(mc.pl.factors, mdata),
        "stability, 2 runs": lambda: mc.tl.stability(mdata, n_runs=2, device=device),
        "pl.merge_tree": lambda: _draw(mc.pl.merge_tree, mdata),
        "pl.dip": lambda: _draw(mc.pl.dip, mdata, 0, 1),
        "pl.modality_weights": lambda: _draw(mc.pl.modality_weights, mdata),
        "pl.loadings": lambda: _draw(mc.pl.loadings, mdata),
        "pl.convergence": lambda: _draw(mc.pl.convergence, mdata),
        "pl.compare": lambda: _draw(mc.pl.compare, mdata, "scunc", "plnmfg"),
        "pl.embedding, given coordinates": lambda: _draw(mc.pl.embedding, mdata, basis="scunc"),
        "mucluster run, with imports, reading and writing": lambda: _command(
            "run", folder / "in.h5mu", "-o", folder / "out.h5mu"
        ),
        "mucluster run --report": lambda: _command(
            "run", folder / "in.h5mu", "-o", folder / "out.h5mu", "--report", folder / "report.html"
        ),
        "mucluster ingest": lambda: _command(
            "ingest", folder / "in.h5mu", "-r", folder / "out.h5mu", "-o", folder / "new.h5mu"
        ),
    }
    return times | {name: timed(call)[1] for name, call in calls.items()}


def width(arguments):
    plt.switch_backend("agg")
    mc.tl.markers(mc.tl.scunc(mc.datasets.simulate(), copy=True))
    with tempfile.TemporaryDirectory() as folder:
        show("seconds", {f"{n:,} cells": _paths(n, arguments.device, Path(folder)) for n in (10_000, 100_000)}, 2)


def startup(arguments):
    with tempfile.TemporaryDirectory() as folder:
        run = ("run", arguments.folder / "panel/pbmc10k_cite.h5mu", "-o", Path(folder, "out.h5mu"))
        imports = [sys.executable, "-c", "import torch, mudata, scanpy"]
        calls = {
            "`import torch, mudata, scanpy`": lambda: subprocess.run(imports, check=True),
            "`mucluster run`": lambda: _command(*run),
            "`mucluster run --report`": lambda: _command(*run, "--report", Path(folder, "report.html")),
        }
        runs = pd.DataFrame([{name: timed(call)[1] for name, call in calls.items()} for _ in range(arguments.seeds)])
    show("pbmc10k_cite, in a new process", {"seconds": runs.median()}, 1)
