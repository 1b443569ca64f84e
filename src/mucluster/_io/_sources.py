"""List the modalities of a MuData or an AnnData, with the matrices that each one offers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._prep._assay import KINDS, examples
from .._prep._matrix import Matrix
from ._kinds import role_by_features, role_by_name

Data: TypeAlias = MuData | AnnData

_TYPE_COLUMNS = ("feature_types", "feature_type")


@dataclass(frozen=True)
class Source:
    """One modality: all of an AnnData's features, those of one type, or a table in its obsm."""

    name: str
    adata: AnnData
    feature_type: str | None = None
    obsm_key: str | None = None

    @property
    def role(self) -> str | None:
        """What the names say that the modality holds: a kind, something that is not cell state, or None."""
        if self.obsm_key is not None:
            return "adt"
        var = self.adata.var[self.own_features(self.adata.var)]
        types = _feature_types(var)
        declared = role_by_name(types.mode()[0]) if types is not None and len(types) else None
        roles = [role for role in (role_by_features(var.index), declared, role_by_name(self.name)) if role]
        return next((role for role in roles if role not in KINDS), roles[0] if roles else None)

    def own_features(self, var: pd.DataFrame) -> np.ndarray:
        """Return which rows of a var table belong to this modality."""
        types = _feature_types(var)
        if self.feature_type is None or types is None:
            return np.ones(len(var), bool)
        return (types == self.feature_type).to_numpy()

    def places(self) -> list[str]:
        """Name the matrices that may hold the modality's values, the likeliest first."""
        if self.obsm_key is not None:
            return [f"obsm/{self.obsm_key}"]
        layers = sorted((key for key in self.adata.layers if key is not None), key=lambda key: key != "counts")
        # A layer of unspliced reads holds whole numbers too, but it is not the expression.
        layers = [key for key in layers if key not in {"unspliced", "ambiguous", "velocity"}] or layers
        has_x = self.adata.isbacked or self.adata.X is not None
        has_raw = self.adata.raw is not None and (self.feature_type is None or self._raw_is_typed())
        return ["X"] * has_x + [f"layers/{key}" for key in layers] + ["raw"] * has_raw

    def _raw_is_typed(self) -> bool:
        return _feature_types(self.adata.raw.var) is not None and bool(self.own_features(self.adata.raw.var).any())

    def open(self, place: str) -> tuple[Matrix, pd.Index, np.ndarray]:
        """Return a matrix, its feature names, and the positions of its columns in the table that they come from."""
        slot, _, key = place.partition("/")
        if slot == "obsm":
            table: Any = self.adata.obsm[key]
            names = getattr(table, "columns", [f"{key}_{i + 1}" for i in range(table.shape[1])])
            return Matrix.wrap(table), pd.Index(names).astype(str), np.arange(table.shape[1])
        owner = self.adata.raw if slot == "raw" else self.adata
        own = np.flatnonzero(self.own_features(owner.var))
        matrix = Matrix.wrap(owner.layers[key] if slot == "layers" else owner.X)
        return matrix.keep_columns(own), owner.var_names[own], own


def _feature_types(var: pd.DataFrame) -> pd.Series | None:
    """Return 10x's feature types. A column of that name that holds gene biotypes does not count."""
    for column in _TYPE_COLUMNS:
        if column in var and isinstance(types := var[column], pd.Series):
            types = types.astype(str)
            if not types.isin(["protein_coding", "lncRNA"]).any():
                return types
    return None


def list_sources(data: Data) -> dict[str, Source]:
    """Return the modalities by name, after checking that the object has a layout that can be clustered."""
    if isinstance(data, MuData):
        _check_layout(data)
        return {name: Source(name, adata) for name, adata in data.mod.items()}
    if not isinstance(data, AnnData):
        raise TypeError(f"Expected a MuData or an AnnData, not {type(data).__name__}.")
    types = _feature_types(data.var)
    sources: dict[str, Source] = {}
    for feature_type in [] if types is None else types.unique():
        role = role_by_name(feature_type)
        name = role if role in KINDS and role not in sources else feature_type.replace("/", "_")
        sources[name] = Source(name, data, feature_type)
    if not sources:
        sources["X"] = Source("X", data)
    for key in data.obsm:
        if key.lower() in {"protein_expression", "protein_counts", "protein", "adt"} and "adt" not in sources:
            sources["adt"] = Source("adt", data, obsm_key=key)
    return sources


def tables(data: Data) -> dict[str, AnnData]:
    """Return the modalities of a MuData that have their own obs; none for an AnnData."""
    return dict(data.mod) if isinstance(data, MuData) else {}


def _check_layout(mdata: MuData) -> None:
    if mdata.axis != 0:
        raise ValueError(
            f"This MuData has axis={mdata.axis}, but its modalities must share cells (axis=0). Build it again with "
            "`MuData(dict(mdata.mod))`, or join samples with `anndata.concat` and pass `batch_key`."
        )
    if nested := [name for name, adata in mdata.mod.items() if isinstance(adata, MuData)]:
        raise ValueError(
            f"Modality {examples(nested)} is a nested MuData. Put all modalities at one level, in one MuData."
        )
