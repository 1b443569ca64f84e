"""Find, in a query, the modalities and features that a stored model was fitted on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._prep._assay import KINDS, examples
from ._choose import Choice, choose
from ._sources import Data, Source, list_sources
from ._stored import fit_arguments, fitted_features

_FEWEST_FEATURES = 0.2


def match_modalities(query: Data, record: Mapping[str, Any], layer: Any) -> dict[str, tuple[Choice, np.ndarray]]:
    """Return, by the reference's names, the query's matrix and which of the reference's features it has."""
    sources, reps, matches = list_sources(query), fit_arguments(record)["use_rep"], {}
    free = dict(sources)
    for name in record["model"]["order"]:
        used, stored = record["modalities"][name], record["model"]["modalities"][name]
        fitted = fitted_features(record["model"], name)
        shares = {other: _share(source, used["kind"], fitted, reps.get(name)) for other, source in free.items()}
        best = name if shares.get(name, 0) >= _FEWEST_FEATURES else max(shares, key=shares.__getitem__, default="")
        if shares.get(best, 0) < _FEWEST_FEATURES:
            continue
        del free[best]
        own_layer = layer if not isinstance(layer, str) or layer in {*sources[best].adata.layers, "X", "raw"} else None
        (choice,), _ = choose(sources, {best: used["kind"]}, own_layer, {best: reps.get(name)}, None)
        from_counts = used["transform"] != "none"
        if used["kind"] in {"rna", "adt"} and choice.assay.encoding.gives_counts != from_counts:
            raise ValueError(
                f"Modality {best!r} holds {choice.assay.encoding.form} values, but the reference was fitted on "
                f"{used['values']} values. Give both as counts, or both normalised in the same way."
            )
        matches[name] = choice.matching(stored["feature_names"])
    if not matches:
        first = record["model"]["order"][0]
        raise ValueError(
            "The query shares too few features with the reference. They are matched by name, and the reference's "
            f"{first!r} has {examples(record['model']['modalities'][first]['feature_names'])}."
        )
    return matches


def _share(source: Source, kind: str, fitted: np.ndarray, rep: str | None) -> float:
    """Return the share of the fitted features that a source offers."""
    if source.adata.n_obs == 0:
        return 0.0
    if rep is not None:
        return float(rep in source.adata.obsm and source.adata.obsm[rep].shape[1] >= len(fitted))
    if source.role in KINDS and kind not in {source.role, "generic"}:
        return 0.0
    if source.obsm_key is not None:
        names = source.open(source.places()[0])[1]
    else:
        names = source.adata.var_names if source.adata.raw is None else source.adata.raw.var_names
    return len(set(fitted).intersection(names)) / len(fitted)
