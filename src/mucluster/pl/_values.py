"""Find what a name stands for: a column of obs, a feature, or a factor."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._checks import examples
from .._describe._expression import Expression
from .._describe._names import FeatureNames
from .._io._handler import DataHandler
from .._io._labelled import Labelled
from .._io._stored import StoredResult
from .._math._linear import dense


def cell_values(handler: DataHandler, names: Sequence[str], key: str) -> dict[str, pd.Series]:
    """Return a value for each cell, by a title for each name. Features are normalised, and NaN where not measured."""
    columns = {name: _column(handler, name, key) for name in names}
    wanted = [name for name, values in columns.items() if values is None]
    features = _features(handler, wanted, key) if wanted else {}
    found = [features[name] if values is None else values.rename(name) for name, values in columns.items()]
    return {str(values.name): values for values in found}


def _column(handler: DataHandler, name: str, key: str) -> pd.Series | None:
    if handler.has_column(name):
        return handler.obs_column(name, "color")
    match = re.fullmatch(r"factor[ _]?(\d+)", name)
    if match is None:
        return None
    is_plnmfg = handler.data.uns.get(key, {}).get("method") == "plnmfg"
    factors = StoredResult.find(handler.data, key if is_plnmfg else None, "plnmfg").embedding()
    if int(match[1]) >= factors.shape[1]:
        raise KeyError(f"`color`: there is no {name!r}. The factors are 0 to {factors.shape[1] - 1}.")
    return pd.Series(factors[:, int(match[1])], handler.data.obs_names)


def _features(handler: DataHandler, names: Sequence[str], key: str) -> dict[str, pd.Series]:
    cells = Labelled.read(handler, key, None, with_controls=True)
    modalities = cells.views.modalities
    feature_names = FeatureNames(modalities)
    features = {name: feature_names.best(name) for name in names}
    unknown = [name for name, feature in features.items() if feature is None]
    if unknown:
        raise KeyError(
            f"`color`: {examples(unknown)} is no column of obs, and no feature of {examples(modalities, 9)}."
        )
    columns = {}
    for modality in modalities.values():
        own = {name: feature for name, feature in features.items() if feature and feature.modality == modality.name}
        if own:
            expression = Expression.of(modality)
            positions = np.array([feature.position for feature in own.values()])
            is_measured = expression.panels.features[:, positions][expression.panels.of_cells]
            values = np.full((handler.data.n_obs, len(own)), np.nan, np.float32)
            values[cells.positions[modality.cells]] = np.where(is_measured, dense(expression.read(positions)), np.nan)
            for (name, feature), column in zip(own.items(), values.T, strict=True):
                columns[name] = pd.Series(column, handler.data.obs_names, name=f"{feature.name} ({modality.name})")
    return columns
