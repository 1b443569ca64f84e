"""Turn the user's object and arguments into views."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._space._views import MIN_CELLS, Views
from ._cells import check_shared, pair, read_batches, read_graph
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
    chosen: Collection[str] = ()
    """The modalities that the user named."""
    optional: Collection[str] = ()
    """Those that came unasked, as a type of 10x's features or under a name that promises nothing."""


def read_views(handler: DataHandler, selection: Selection, *, for_fit: bool = True) -> Reading:
    """Validate the arguments against the object, choose the matrices and pair the cells.

    Only a fit needs enough cells, modalities that share some, and a batch for each.
    """
    handler.check_cell_names()
    modalities, left_out = choose(handler, selection)
    if for_fit:
        check_shared(handler, modalities)
    positions, modalities = pair(handler, modalities, selection.mask_obs)
    if for_fit and len(positions) < MIN_CELLS:
        raise ValueError(f"Too few cells: there are {len(positions)}, and clustering needs at least {MIN_CELLS}.")
    # A subset may lie wholly among the cells that lack a modality.
    left_out |= {modality.name: "not measured in these cells" for modality in modalities if not len(modality.cells)}
    modalities = [modality for modality in modalities if len(modality.cells)]

    batches, batch_names = read_batches(handler, selection.batch_key, positions, checked=for_fit)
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
    if selection.modalities is not None:
        return Reading(views, positions, left_out, chosen=list(views.modalities))
    optional = [name for name in views.modalities if handler.has_feature_type(name) or handler.role(name) is None]
    return Reading(views, positions, left_out, optional=optional)
