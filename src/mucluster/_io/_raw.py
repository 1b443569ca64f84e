"""Relate the features of `.raw` to those of `var`, which may have been subset and renamed since."""

from __future__ import annotations

import numpy as np
from anndata import AnnData

from .._space._views import find_features


def raw_to_var(adata: AnnData) -> np.ndarray:
    """Return the row of `var` for each feature of `.raw`, or -1.

    Features are matched by name, or else through a column of either table that holds the other's names, as
    ``gene_ids`` does, or else by position if no feature was removed.
    """
    var = adata.var
    raw_var = adata.raw.var
    names = var.index.to_numpy(dtype=object)
    raw_names = raw_var.index.to_numpy(dtype=object)
    pairs = [(names, raw_names)]
    pairs += [(column.to_numpy(dtype=object), raw_names) for _, column in var.items() if column.is_unique]
    pairs += [(names, column.to_numpy(dtype=object)) for _, column in raw_var.items()]
    same_length = len(names) == len(raw_names)
    for own, theirs in pairs:
        if len(set(own).intersection(theirs)) > len(own) / 2:
            found = find_features(own, theirs)
            in_order = same_length and (found == np.arange(len(found)))[found >= 0].all()
            return np.arange(len(found)) if in_order else found
    return np.arange(len(names)) if same_length else find_features(names, raw_names)


def var_positions(adata: AnnData, place: str, columns: np.ndarray) -> np.ndarray:
    """Return the row of `var` for some columns of the matrix at `place`, or -1 for one that only `.raw` has."""
    return raw_to_var(adata)[columns] if place == "raw" else columns
