"""The papers' presets beside the defaults, on data sets that the authors' code was run on."""

import pandas as pd

from . import cases
from .measure import isolated, label, parallel, scores, show, timed

FILES = {
    "scunc": ("extra/wikipedia_articles", "panel/pbmc_inhouse", "panel/snare_cellmix"),
    "plnmfg": ("extra/sim1_scmnmf", "panel/pbmc10k_cite"),
}


def _fit(path, tool, preset, seed, device):
    """PLNMFG is told the number of types, as in its paper."""
    mdata, truth = cases.load(path)
    n_clusters = truth.nunique() if tool == "plnmfg" else None
    labels, seconds = timed(label, tool, mdata, preset=preset, n_clusters=n_clusters, rng=seed, device=device)
    return {"run": f"{tool}, {path.stem}, {preset}", **scores(truth, labels), "seconds": seconds}


def papers(arguments):
    jobs = [
        (arguments.folder / f"{name}.h5mu", tool, preset, seed, arguments.device)
        for tool, names in FILES.items()
        for name in names
        for preset in ("paper", "default")
        for seed in range(arguments.seeds)
    ]
    rows = pd.DataFrame(parallel(_fit, jobs))
    show("Mean over the seeds", rows.groupby("run", sort=False)[["ARI", "type F1", "k"]].mean())
    alone = isolated(_fit, arguments.folder / "panel/pbmc10k_cite.h5mu", "scunc", "paper", 0, arguments.device)
    show("With the whole machine", pd.DataFrame([alone]).set_index("run"))
