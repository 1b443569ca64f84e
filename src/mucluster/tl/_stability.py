from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._io._plain import from_plain
from .._io._stored import clustered, find_result, fit_arguments
from .._math._backend import Backend
from .._plnmfg._settings import Settings as PlnmfgSettings
from .._scunc._settings import Settings as ScuncSettings
from ._fit import Method, compute
from ._parameters import check_count
from ._plnmfg import fit_plnmfg
from ._scunc import fit_scunc

_METHODS: dict[str, tuple[type, Method]] = {"scunc": (ScuncSettings, fit_scunc), "plnmfg": (PlnmfgSettings, fit_plnmfg)}


def stability(
    data: MuData | AnnData,
    *,
    key: str | None = None,
    n_runs: int = 5,
    fraction: float = 0.8,
    device: str = "auto",
    rng: int | np.random.Generator | None = 0,
) -> pd.DataFrame:
    """Measure how well each cluster repeats when the fit is run again, with other seeds, on subsamples.

    Parameters
    ----------
    data
        An object that :func:`scunc` or :func:`plnmfg` was run on. It is not changed.
    key
        The result to repeat, with its own parameters. It can be left out if the object holds one.
    n_runs
        The number of new fits.
    fraction
        The share of the cells in each. With 1, only the seed changes.
    device
        As in :func:`scunc`.
    rng
        The seed for the subsamples and the fits.

    Returns
    -------
    One row for each cluster, with `n_cells` and the mean and the lowest, over the runs, of its Jaccard index with the
    best-matching new cluster: `jaccard` and `jaccard_min`. 1 means that it came back exactly. Around 0.5, it is
    often split or merged.
    """
    key, record = find_result(data, key)
    check_count("n_runs", n_runs)
    if not 0 < fraction <= 1:
        raise ValueError(f"`fraction` must be above 0 and at most 1, not {fraction!r}.")
    backend, params, labels = Backend.create(device, rng), record["params"], data.obs[key].where(clustered(data, key))
    settings_type, method = _METHODS[record["method"]]
    arguments = fit_arguments(record) | {
        name: params.get(name) for name in ("n_clusters", "batch_key", "pseudo_labels")
    }
    if params["fixed_weights"]:
        arguments["weights"] = {name: used["weight"] for name, used in record["modalities"].items()}
    cells, runs = np.flatnonzero(labels.notna()), []
    with _log.progress("stability", "fits") as tick:
        for _ in range(n_runs):
            mask = np.zeros(data.n_obs, bool)
            mask[cells[backend.sample(len(cells), round(fraction * len(cells)))]] = True
            slots = compute(data, arguments | {"mask_obs": mask}, from_plain(settings_type, params), method, backend)
            table = pd.crosstab(labels.iloc[slots.cells].to_numpy(), slots.labels.codes)
            runs.append((table / (table.sum(axis=1).to_numpy()[:, None] + table.sum().to_numpy() - table)).max(axis=1))
            tick()
    indices, sizes = pd.concat(runs, axis=1), labels.value_counts(sort=False)
    columns = {"n_cells": sizes, "jaccard": indices.mean(axis=1), "jaccard_min": indices.min(axis=1)}
    return pd.DataFrame(columns, index=sizes.index[sizes > 0]).rename_axis("cluster")
