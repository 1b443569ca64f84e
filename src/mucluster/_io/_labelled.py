"""Read the cells that have a label in any column, as the fit that the labels come from read them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._screen._screening import as_measured
from .._space._views import Views
from ._handler import DataHandler
from ._read import read_views
from ._selection import Modalities, Names, Selection
from ._stored import labels_column, result_key, used_batch_key, used_matrices


@dataclass(frozen=True)
class Labelled:
    """Views of the labelled cells, and their labels."""

    column: str
    source: str
    """The key of the result that the labels go with, or else the column's name."""
    views: Views
    positions: np.ndarray
    """Of the views' cells in the object's obs."""
    clusters: np.ndarray
    """Each cell's position in `names`."""
    names: pd.Index

    @classmethod
    def read(
        cls,
        handler: DataHandler,
        key: str | None,
        groupby: str | None,
        *,
        modalities: Modalities | None = None,
        layer: Names | None = None,
        batch_key: str | None = None,
        with_controls: bool = False,
    ) -> Labelled:
        """Read the labels in `groupby`, or else in `key`."""
        data = handler.data
        column, argument = labels_column(data, key, groupby)
        labels = read_labels(handler, column, argument)
        source = result_key(data, key, groupby)
        used = {name: own for name, own in used_matrices(data, source).items() if name in handler.names}
        # A fit on an embedding says nothing about the modality's own matrices.
        read = {name: own for name, own in used.items() if own.place in handler.places(name)}
        if modalities is None:
            modalities = {name: read[name].kind if name in read else None for name in used} or None
        if layer is None:
            layer = {name: own.place.removeprefix("layers/") for name, own in read.items() if own.place != "X"}
        selection = Selection(
            modalities=modalities,
            layer=layer,
            mask_obs=labels.notna(),
            batch_key=used_batch_key(handler, source) if batch_key is None else batch_key,
            with_controls=with_controls,
        )
        reading = read_views(handler, selection, for_fit=False)
        labels = labels.iloc[reading.positions].cat.remove_unused_categories()
        clusters = labels.cat.codes.to_numpy(dtype=int)
        return cls(column, source, as_measured(reading.views), reading.positions, clusters, labels.cat.categories)

    def subset(self, cells: np.ndarray) -> Labelled:
        """Narrow to some cells, given as increasing positions."""
        views = self.views.subset(cells)
        return replace(self, views=views, positions=self.positions[cells], clusters=self.clusters[cells])


def read_labels(handler: DataHandler, column: str, argument: str) -> pd.Series:
    """Return a column as categories that are all in use. Refuse one that holds measurements, or nothing."""
    values = handler.obs_column(column, argument)
    if values.isna().all():
        raise ValueError(f"`{argument}`: no cell has a label in {column!r}.")
    if pd.api.types.is_float_dtype(values) and (values.dropna() % 1).any():
        raise ValueError(f"`{argument}`: {column!r} holds measurements, and not labels.")
    return values.astype("category").cat.remove_unused_categories()
