from __future__ import annotations

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._checks import check_count
from .._io._stored import StoredResult


def top_features(data: MuData | AnnData, n_features: int = 10, *, key: str | None = None) -> pd.DataFrame:
    """List the genes, peaks and proteins that make up each PLNMFG factor.

    Parameters
    ----------
    data
        An object that :func:`plnmfg` was run on.
    n_features
        The most features for each factor and modality.
    key
        The result to read. It can be left out if the object holds one from PLNMFG.

    Returns
    -------
    One row for each feature, with `factor` (a column of the embedding, from 0), `modality`, `rank` (from 1), `feature`
    and `loading`. Features are ranked by their loading over the root of their mean, so those that are high in every
    cell do not lead every factor. Signed values are ranked by the size of their loading. Features with no loading are
    left out.
    """
    check_count("n_features", n_features)
    stored = StoredResult.find(data, key, "plnmfg")
    parts = []
    for fitted, programmes in zip(stored.result.model.space.modalities, stored.factors.programmes, strict=True):
        best = np.argsort(-_specificity(programmes.loadings, fitted.reducer.mean), axis=0, kind="stable")[:n_features]
        ranks, factors = np.indices(best.shape).reshape(2, -1)
        columns = {
            "factor": factors,
            "modality": fitted.name,
            "rank": ranks + 1,
            "feature": fitted.chosen_features[best.ravel()],
            "loading": programmes.loadings[best.ravel(), factors],
        }
        parts.append(pd.DataFrame(columns))
    table = pd.concat(parts)
    return table[table["loading"] != 0].sort_values("factor", kind="stable", ignore_index=True)


def _specificity(loadings: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return what each factor adds to each feature, in units of the noise of counts with that `mean`."""
    if loadings.min() < 0 or mean.min() <= 0:
        return np.abs(loadings)
    return loadings / np.sqrt(mean)[:, None]
