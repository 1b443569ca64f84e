"""Turn the user's object and arguments into views."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._math._linear import Block
from .._space._views import MIN_CELLS, Modality, Views
from ._cells import pair, read_batches, read_graph
from ._choose import choose
from ._handler import DataHandler
from ._selection import Selection


@dataclass(frozen=True)
class Reading:
    """Views, and how they relate to the object."""

    views: Views
    positions: np.ndarray
    """Of the views' cells in the object's obs."""
    left_out: Mapping[str, str]
    """The reason for each modality that is not among the views."""


def read_views(handler: DataHandler, selection: Selection) -> Reading:
    """Validate the arguments against the object, choose the matrices and pair the cells."""
    handler.check_cell_names()
    modalities, left_out = choose(handler, selection)
    positions, modalities = pair(handler, modalities, selection.mask_obs)
    if len(positions) < MIN_CELLS:
        raise ValueError(f"Too few cells: there are {len(positions)}, and clustering needs at least {MIN_CELLS}.")
    # A subset may lie wholly among the cells that lack a modality.
    left_out |= {modality.name: "not measured in these cells" for modality in modalities if not len(modality.cells)}
    modalities = [modality for modality in modalities if len(modality.cells)]

    batches, batch_names = read_batches(handler, selection.batch_key, positions)
    if selection.batch_key is not None:
        modalities = [_without_unmeasured(modality, batches) for modality in modalities]
    classes = None
    if selection.pseudo_labels is not None:
        classes = pd.factorize(handler.obs_column(selection.pseudo_labels, "pseudo_labels").iloc[positions])[0]
    views = Views(
        modalities={modality.name: modality for modality in modalities},
        cell_names=handler.data.obs_names[positions].to_numpy(dtype=object),
        batches=batches,
        batch_names=batch_names,
        classes=classes,
        graph=None if selection.neighbors_key is None else read_graph(handler, selection.neighbors_key, positions),
    )
    return Reading(views, positions, left_out)


def _without_unmeasured(modality: Modality, batches: np.ndarray) -> Modality:
    """Leave out the proteins that are all zero in a batch: they were not in its panel."""
    if modality.kind != "adt":
        return modality
    unmeasured = np.zeros(modality.matrix.shape[1], bool)
    row_batches = batches[modality.cells]
    for batch in np.flatnonzero(np.bincount(row_batches) >= MIN_CELLS):
        seen = np.any(modality.matrix.keep_rows(row_batches == batch).map(_detected), axis=0)
        unmeasured |= ~seen & seen.any()
    return modality.without(unmeasured, "all zero in a batch")


def _detected(block: Block) -> np.ndarray:
    return np.asarray((block != 0).sum(0)).ravel() > 0
