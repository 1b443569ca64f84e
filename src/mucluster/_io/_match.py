"""Find, in a query, the modalities that a stored model was fitted on."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._checks import examples
from .._space._fitted import FittedModality
from .._space._views import KINDS, Modality, Views
from ._cells import check_shared, pair, read_batches
from ._handler import DataHandler
from ._matrices import read_modality
from ._read import Reading
from ._result import Result, Usage
from ._selection import Names, Selection

_FEWEST_FEATURES = 0.2  # Of those that were fitted. With fewer, a cell's scores would be mostly noise.


def read_query(handler: DataHandler, reference: Result, layer: Names | None, batch_key: str | None) -> Reading:
    """Return the query's views, under the reference's names and with only the reference's features.

    Without `batch_key`, the reference's own column is read if it names the same batches in the query.
    """
    handler.check_cell_names()
    matches: dict[str, Modality] = {}
    left_out = {}
    for fitted in reference.model.space.modalities:
        taken = {modality.name for modality in matches.values()}
        free = [name for name in handler.names if name not in taken]
        modality = _match(handler, free, fitted, reference.usage[fitted.name], layer)
        if modality is None:
            left_out[fitted.name] = "nothing in the query matches it"
        else:
            matches[fitted.name] = modality
    if not matches:
        first = reference.model.space.modalities[0]
        raise ValueError(
            "The query shares too few features with the reference. They are matched by name, and the reference's "
            f"{first.name!r} has {examples(first.feature_names)}."
        )
    check_shared(handler, list(matches.values()))
    positions, paired = pair(handler, list(matches.values()))
    batches, batch_names = _query_batches(handler, reference, batch_key, positions)
    views = Views(
        modalities={name: replace(modality, name=name) for name, modality in zip(matches, paired, strict=True)},
        cell_names=handler.data.obs_names[positions].to_numpy(dtype=object),
        batches=batches,
        batch_names=batch_names,
    )
    return Reading(views, positions, left_out)


def _match(
    handler: DataHandler, names: list[str], fitted: FittedModality, usage: Usage, layer: Names | None
) -> Modality | None:
    """Read the modality that has the fitted one's name and enough of its features, or else the one that has most."""
    shares = {name: _share(handler, name, fitted, usage.representation) for name in names}
    enough = [name for name in names if shares[name] >= _FEWEST_FEATURES]
    if not enough:
        return None
    name = fitted.name if fitted.name in enough else max(enough, key=shares.__getitem__)
    if isinstance(layer, str) and layer not in {*handler.adata(name).layers, "X", "raw"}:
        layer = None
    places = Selection(layer=layer, use_rep={name: usage.representation}).places(handler, [name])
    modality = read_modality(handler, name, fitted.kind, places.get(name))
    from_counts = fitted.reducer.normaliser.transform != "none"
    if fitted.kind in {"rna", "adt"} and modality.encoding.gives_counts != from_counts:
        raise ValueError(
            f"Modality {name!r} holds {modality.encoding.form} values, but the reference was fitted on "
            f"{usage.values} values. Give both as counts, or both normalised in the same way."
        )
    return modality.matching(fitted.feature_names)[0]


def _share(handler: DataHandler, name: str, fitted: FittedModality, representation: str | None) -> float:
    """Return the share of the fitted features that a modality offers."""
    adata = handler.adata(name)
    wanted = fitted.chosen_features
    if adata.n_obs == 0:
        return 0.0
    if representation is not None:
        return float(representation in adata.obsm and adata.obsm[representation].shape[1] >= len(wanted))
    role = handler.role(name)
    if role in KINDS and fitted.kind not in {role, "generic"}:
        return 0.0
    if handler.is_in_obsm(name):
        offered = handler.open(name, handler.places(name)[0])[1]
    else:
        offered = adata.var_names if adata.raw is None else adata.raw.var_names
    return len(set(wanted).intersection(offered)) / len(wanted)


def _query_batches(
    handler: DataHandler, reference: Result, batch_key: str | None, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if batch_key is None and reference.options.batch_key is not None:
        known = {name for fitted in reference.model.space.modalities for name in fitted.batches}
        try:
            batches, names = read_batches(handler, reference.options.batch_key, positions)
        except (KeyError, ValueError):  # The query has no such batches, and was not asked to.
            return read_batches(handler, None, positions)
        if known.issuperset(names):
            return batches, names
    return read_batches(handler, batch_key, positions)
