"""Benchmarks of accuracy alone."""

import contextlib
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import mucluster as mc
from mucluster._cluster._linear import LinearEmbedder
from mucluster._model._model import Model

from . import cases, peers
from .measure import TOOLS, label, parallel, scores, show

CHANGES = {"as is": lambda x: x, "thinned": cases.thinned, "subsampled": cases.subsampled, "noise": cases.with_noise}
ABLATIONS = {
    "scunc": [
        {"attention": False},
        {"clustering_weight": 0},
        {"reconstruction_weight": 0},
        {"modality_dropout": 0},
        {"merge_threshold": 2},
        {"merge_rule": "dip", "merge_threshold": 0.05},
        {"assignment": "nearest"},
        {"merge_threshold": 0.3},
        {"merge_threshold": 0.6},
        {"resolution": 6},
        {"look_again": False},
        {"noise": 0},
    ],
    "plnmfg": [
        {"pseudo_label_weight": 0},
        {"graph_weight": 0},
        {"impute": False},
        {"adaptive_weights": False},
        {"centroid_weight": 0},
        {"pseudo_label_weight": 1},
        {"imputation_penalty": 0.2},
        {"n_factors": 60},
        {"background": False},
        {"start": "kmeans"},
        {"weight_priors": False},
        {"binary_graph": True},
        {"preset": "paper"},
    ],
}


def _files(folder):
    return [*sorted((folder / "panel").glob("*.h5mu")), *sorted((folder / "shallow").glob("*.h5mu"))]


def _fit(path, method, change, options):
    mdata, truth = cases.load(path)
    mdata = CHANGES[change](mdata)
    labels = label(method, mdata, **options)
    row = {"data": path.stem, "method": method, "change": change, "labels": labels, **scores(truth, labels)}
    if method in TOOLS:
        truth = truth.reindex(labels.index).dropna().astype(str)
        known = labels[truth.index].astype(str)
        wrong = known.map(pd.crosstab(known, truth).idxmax(axis=1)) != truth
        doubtful = mdata.obs[f"{method}_confidence"][truth.index].rank(pct=True) <= 0.1
        row["error ratio"] = wrong[doubtful].mean() / max(wrong[~doubtful].mean(), 1 / len(truth))
        row["noise weight"] = mdata.obs[f"{method}_weight_noise"].mean() if change == "noise" else np.nan
        row["steps"] = len(next(iter(mdata.uns[method]["history"].values()))) - (method == "plnmfg")
    return row


def _both(rows):
    return rows["ARI"].map("{:.2f}".format) + " / " + rows["type F1"].map("{:.2f}".format)


def robustness(arguments):
    files, device = _files(arguments.folder), {"device": arguments.device}
    jobs = [
        (path, tool, change, device) for path in files for tool in TOOLS for change in ("as is", "thinned", "noise")
    ]
    rows = pd.DataFrame(parallel(_fit, jobs + [(path, "scranpy", "thinned", {}) for path in files]))
    thin = rows[rows["change"] == "thinned"]
    show(
        "ARI / type F1 with a quarter of the counts",
        thin.assign(x=_both(thin)).pivot(index="data", columns="method", values="x"),
    )
    clean, noisy = (rows[rows["change"] == change].set_index(["method", "data"]) for change in ("as is", "noise"))
    again = pd.DataFrame(
        parallel(_fit, [(path, tool, "as is", {**device, "rng": 1}) for path in files for tool in TOOLS])
    )
    other = again.set_index(["method", "data"])["labels"]
    measures = {
        "ARI lost to a modality of noise": clean["ARI"] - noisy["ARI"],
        "weight of that modality": noisy["noise weight"],
        "ARI between two seeds": pd.Series({key: mc.metrics.ari(x, other[key]) for key, x in clean["labels"].items()}),
        "error rate of the least confident tenth, over that of the rest": clean["error ratio"],
    }
    text = {
        name: x.groupby(level=0).agg(lambda v: f"{v.mean():.3f} ({v.min():.3f} to {v.max():.3f})")
        for name, x in measures.items()
    }
    show("Mean (range) over the data sets", pd.DataFrame(text).T)
    jobs = [(arguments.folder, tool, seed, arguments.device) for tool in TOOLS for seed in range(arguments.seeds)]
    show("Batches, a mosaic and mapping", pd.DataFrame(parallel(_designs, jobs)).groupby("tool").mean().T)


def _designs(folder, tool, seed, device):
    options = {"rng": seed, "device": device}
    mdata, truth = cases.load(folder / "panel/pbmc_2batch.h5mu", keep=["batch"])
    row = {
        "tool": tool,
        "pbmc_2batch with batch_key, ARI": mc.metrics.ari(truth, label(tool, mdata, batch_key="batch", **options)),
    }
    mdata, truth = cases.load(folder / "upstream/quickstart_pbmc_mosaic.h5mu", "celltype", ["batch"])
    labels = label(tool, mdata, batch_key="batch", **options)
    rna, adt = (mdata.obs_names.isin(mdata[name].obs_names) for name in ("rna", "adt"))
    for name, cells in {"paired": rna & adt, "RNA-only": ~adt, "ADT-only": ~rna}.items():
        row[f"mosaic, {name} cells, ARI"] = mc.metrics.ari(truth, labels[cells])
    mdata, truth = cases.load(folder / "panel/pbmc10k_cite.h5mu", keep=["cell_type"])
    half = np.random.default_rng(seed).random(mdata.n_obs) < 0.5
    query, areas = mdata[~half].copy(), []
    for removed in (None, *truth.value_counts().index[:5]):
        label(tool, reference := mdata[half & (truth != removed).to_numpy()].copy(), **options)
        mc.tl.ingest(query, reference, obs="cell_type", **options)
        if removed is None:
            row["ingest, share with the right type"] = (
                query.obs[f"{tool}_cell_type"].astype(str) == truth[~half].astype(str)
            ).mean()
        else:
            areas.append(roc_auc_score(truth[~half] == removed, -query.obs[f"{tool}_confidence"]))
    return row | {"ingest, removed type, mean AUROC": np.mean(areas), "ingest, removed type, lowest AUROC": min(areas)}


def analyses(arguments):
    files, device = _files(arguments.folder), {"device": arguments.device}
    for tool, changes in ABLATIONS.items():
        names = {", ".join(f"`{k}={v!r}`" for k, v in change.items()) or "default": change for change in [{}, *changes]}
        rows = pd.DataFrame(
            parallel(_fit, [(path, tool, "as is", change | device) for change in names.values() for path in files])
        )
        show(
            f"{tool}: mean over the data sets",
            rows.groupby(np.repeat(list(names), len(files)), sort=False)[["ARI", "type F1", "k", "steps"]].mean(),
        )


def _linear_labels(mdata, **options):
    """Cluster the joint space itself, with scUNC's settings. Such a result has no stored form."""
    found = {}

    def fit_model(views, method, clustering, backend):
        placement = Model.fit(views, LinearEmbedder(), clustering, backend)[1]
        found["labels"] = pd.Series(placement.clusters, views.cell_names)
        raise StopIteration

    with mock.patch("mucluster.tl._fit.fit_model", fit_model), contextlib.suppress(StopIteration):
        mc.tl.scunc(mdata, **options)
    return found["labels"].reindex(mdata.obs_names, fill_value=-1)


def _beside_linear(path, method, change, options):
    mdata, truth = cases.load(path)
    mdata = CHANGES[change](mdata)
    labels = _linear_labels(mdata, **options) if method == "linear" else label(method, mdata, **options)
    return {"data": path.stem, "method": f"{method}, {change}", **scores(truth, labels)}


def learning(arguments):
    """Compare each method with the space that it starts from, on the sets of counts."""
    jobs = [
        (path, method, change, {"rng": seed, "device": arguments.device})
        for change in ("as is", "thinned")
        for method in ("linear", *TOOLS)
        for path in _files(arguments.folder)
        for seed in range(arguments.seeds)
        if "reduced" not in path.stem
    ]
    rows = pd.DataFrame(parallel(_beside_linear, jobs))
    show("Mean over the sets of counts", rows.groupby("method", sort=False)[["ARI", "type F1", "k"]].mean())


def _own_graph(path):
    mdata, truth = cases.load(path)
    graphs = peers.with_graphs(mdata)
    mdata.obsp["wnn"] = graphs.obsp["connectivities"]
    mdata.obsp["first"] = next(iter(graphs.mod.values())).obsp["connectivities"]
    mdata.uns.update({key: {"connectivities_key": key} for key in ("wnn", "first")})
    names = {"ours": None, "muon's WNN": "wnn", "scanpy's, of the first modality": "first"}
    return [
        {"graph": name, "method": tool, **scores(truth, label(tool, mdata, neighbors_key=key))}
        for name, key in names.items()
        for tool in TOOLS
    ]


def graphs(arguments):
    """Cluster in graphs that scanpy and muon have built."""
    paths = [arguments.folder / f"panel/{name}.h5mu" for name in ("pbmc_inhouse", "pbmc10k_cite", "snare_cellmix")]
    rows = pd.DataFrame([row for path in paths for row in _own_graph(path)])
    show("Mean over the data sets", rows.groupby(["graph", "method"], sort=False).mean())


def _harmony(fitted, scores, panels, views, reference, align, backend):
    import harmonypy

    batches = pd.DataFrame({"batch": views.batches.astype(str)})
    return backend.tensor(harmonypy.run_harmony(scores.cpu().numpy(), batches, "batch", verbose=False).Z_corr)


def batches(arguments):
    """Swap only the correction, on two real batches, and again with one type taken out of each."""
    from mucluster._space._fitted import FittedModality

    mdata, truth = cases.load(arguments.folder / "panel/pbmc_2batch.h5mu", keep=["batch"])
    first = mdata.obs["batch"] == mdata.obs["batch"].iloc[0]
    private = ~((first & (truth == "B")) | (~first & (truth == "CD16+ NK"))).to_numpy()
    table = {}
    for name, correct in {"mucluster": FittedModality.correct, "harmonypy": _harmony}.items():
        FittedModality.correct = correct
        for design, data in {"all cells": mdata, "a private type in each batch": mdata[private].copy()}.items():
            runs = [scores(truth, label("scunc", data, batch_key="batch", rng=seed)) for seed in range(arguments.seeds)]
            table[f"{name}, {design}"] = pd.DataFrame(runs).mean()
    show("scunc on pbmc_2batch", pd.DataFrame(table).T)
