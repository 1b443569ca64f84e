"""One way to reach the modalities of a MuData or an AnnData, by name."""

from __future__ import annotations

from itertools import chain

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._checks import examples
from .._space._matrix import Matrix
from .._space._views import KINDS
from ._kinds import role_by_features, role_by_name

type Data = MuData | AnnData

_TYPE_COLUMNS = ("feature_types", "feature_type")
_BIOTYPES = ("protein_coding", "lncRNA")
_PROTEIN_TABLES = {"protein_expression", "protein_counts", "protein", "adt"}
_MOST_TYPES = 20  # A column with more values describes single features.


class DataHandler:
    """The user's object, whose layout has been checked.

    A modality is an entry of a MuData. In an AnnData it is the features of one type, or a table of proteins in obsm.
    """

    def __init__(self, data: Data) -> None:
        if not isinstance(data, MuData | AnnData):
            raise TypeError(f"Expected a MuData or an AnnData, not {type(data).__name__}.")
        self.data = data
        self.tables: dict[str, AnnData] = {}
        """The modalities that have an obs of their own: those of a MuData."""
        self._feature_types: dict[str, str] = {}
        self._obsm_keys: dict[str, str] = {}
        if isinstance(data, MuData):
            _check_layout(data)
            self.tables = dict(data.mod)
        for owner in (data, *self.tables.values()):
            load_annotation(owner)
        if isinstance(data, MuData):
            self.names = list(data.mod)
            return
        self._feature_types = _name_feature_types(data.var)
        self.names = list(self._feature_types) or ["X"]
        proteins = [key for key in data.obsm if key.lower() in _PROTEIN_TABLES]
        if proteins and "adt" not in self.names:
            self._obsm_keys["adt"] = proteins[0]
            self.names.append("adt")

    def adata(self, name: str) -> AnnData:
        """Return the AnnData that holds a modality, perhaps among others."""
        return self.tables.get(name, self.data)

    def owner(self, name: str) -> str:
        """Return one name for all the modalities that share an AnnData."""
        return name if self.tables else self.names[0]

    def is_in_obsm(self, name: str) -> bool:
        """Tell whether a modality is a table in obsm."""
        return name in self._obsm_keys

    def is_feature_type(self, name: str) -> bool:
        """Tell whether a modality is one feature type of an AnnData."""
        return name in self._feature_types

    def has_feature_type(self, name: str) -> bool:
        """Tell whether a modality's var gives its features a type."""
        return not self.is_in_obsm(name) and _type_column(self.adata(name).var) is not None

    def role(self, name: str) -> str | None:
        """Return what the names say that a modality holds: a kind, something that is not cell state, or None."""
        if self.is_in_obsm(name):
            return "adt"
        var = self.adata(name).var
        own = self.own_features(name, var)
        types = _type_column(var)
        declared = role_by_name(types[own].mode()[0]) if types is not None and own.any() else None
        roles = [role for role in (role_by_features(var.index[own]), declared, role_by_name(name)) if role]
        not_cell_state = [role for role in roles if role not in KINDS]
        return next(iter(not_cell_state + roles), None)

    def own_features(self, name: str, var: pd.DataFrame) -> np.ndarray:
        """Return which rows of a var table belong to a modality."""
        types = _type_column(var)
        if types is None or not self.is_feature_type(name):
            return np.ones(len(var), bool)
        return (types == self._feature_types[name]).to_numpy()

    def places(self, name: str) -> list[str]:
        """Name the matrices that may hold a modality's values, X first."""
        if self.is_in_obsm(name):
            return [f"obsm/{self._obsm_keys[name]}"]
        adata = self.adata(name)
        places = [f"layers/{key}" for key in adata.layers if key is not None]
        if _has_x(adata):
            places.insert(0, "X")
        if self._has_raw(name):
            places.append("raw")
        return places

    def open(self, name: str, place: str) -> tuple[Matrix, pd.Index, np.ndarray]:
        """Return a matrix, its feature names, and the positions of its columns in the table that they come from."""
        adata = self.adata(name)
        slot, _, key = place.partition("/")
        if slot == "obsm":
            table = adata.obsm[key]
            if hasattr(table, "columns") and not isinstance(table, pd.DataFrame):  # Left in its file by `read_lazy`.
                table = table.to_memory()
            names = getattr(table, "columns", [f"{key}_{i + 1}" for i in range(table.shape[1])])
            return Matrix.wrap(table), pd.Index(names).astype(str), np.arange(table.shape[1])
        owner = adata.raw if slot == "raw" else adata
        columns = np.flatnonzero(self.own_features(name, owner.var))
        matrix = Matrix.wrap(owner.layers[key] if slot == "layers" else owner.X)
        return matrix.keep_columns(columns), owner.var_names[columns], columns

    def has_column(self, key: str) -> bool:
        """Tell whether :meth:`obs_column` finds a column."""
        obs = self.data.obs
        tables = self.tables.items()
        return key in obs or any(
            key.removeprefix(f"{name}:") in own.obs or f"{name}:{key}" in obs for name, own in tables
        )

    def obs_column(self, key: str, argument: str) -> pd.Series:
        """Return a column for all cells: from the global obs, with its gaps filled from the modalities' own."""
        obs = self.data.obs
        found = [obs[key]] if key in obs else []
        for name, adata in self.tables.items():
            column = key.removeprefix(f"{name}:")
            if column in adata.obs:
                found.append(adata.obs[column].reindex(obs.index))
            elif f"{name}:{key}" in obs:
                found.append(obs[f"{name}:{key}"])
        if not found:
            raise KeyError(
                f"`{argument}`: there is no column {key!r} in obs, nor in any modality's. "
                f"The columns are {examples(obs.columns, 12) or 'none'}."
            )
        if len(found) == 1 or (key in obs and not found[0].hasnans):
            return found[0]
        merged = found[0].astype(object)
        for other in (column.astype(object) for column in found[1:]):
            clash = merged.notna() & other.notna() & (merged != other)
            if clash.any() and key not in obs:
                raise ValueError(
                    f"`{argument}`: the modalities disagree on {key!r} for {examples(obs.index[clash])}. "
                    f"Name one, as in '{self.names[0]}:{key}'."
                )
            merged = merged.where(merged.notna(), other)
        return merged

    def check_cell_names(self) -> None:
        """Refuse repeated barcodes, which cannot be paired."""
        owners = {f"Modality {name!r}": adata for name, adata in self.tables.items()} | {"The object": self.data}
        for where, owner in owners.items():
            names = owner.obs_names
            if not names.is_unique:
                raise ValueError(
                    f"{where} has repeated cell names (barcodes): {examples(names[names.duplicated()].unique())}. "
                    "Cells are paired by name, so make the names unique, in the same way in every modality: add the "
                    "sample's name, for example."
                )

    def _has_raw(self, name: str) -> bool:
        raw = self.adata(name).raw
        if raw is None or not self.is_feature_type(name):
            return raw is not None
        return _type_column(raw.var) is not None and bool(self.own_features(name, raw.var).any())


def load_annotation(owner: Data) -> None:
    """Load the tables that `anndata.experimental.read_lazy` leaves in the file. The matrices stay there."""
    if not isinstance(owner.obs, pd.DataFrame):
        owner.obs = owner.obs.to_memory()
    if not isinstance(owner.var, pd.DataFrame):
        owner.var = owner.var.to_memory()
    raw = getattr(owner, "raw", None)
    if raw is not None and not isinstance(raw.var, pd.DataFrame):
        owner.raw = AnnData(raw.X, var=raw.var.to_memory())


def _has_x(adata: AnnData) -> bool:
    """Tell whether there is an X. A file without one has no such entry, or one without a shape."""
    try:
        return getattr(adata.X, "shape", None) is not None
    except KeyError:
        return False


def _type_column(var: pd.DataFrame) -> pd.Series | None:
    """Return the features' types: 10x's column, or any whose values name several modalities. Biotypes do not count."""
    declared = [var[name] for name in _TYPE_COLUMNS if isinstance(var.get(name), pd.Series)]
    others = (column for _, column in var.items() if _names_modalities(column))
    for column in chain(declared, others):
        types = column.astype(object).fillna("nan").astype(str)
        if not types.isin(_BIOTYPES).any():
            return types
    return None


def _names_modalities(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return False
    shares = column.value_counts(normalize=True)
    if len(shares) > _MOST_TYPES:
        return False
    roles = shares.groupby(lambda value: role_by_name(str(value)) or "").sum().drop("", errors="ignore")
    return (roles > 0).sum() > 1 and roles.sum() > 1 / 2


def _name_feature_types(var: pd.DataFrame) -> dict[str, str]:
    """Return each feature type by the name of its modality: its kind, if no other has taken that."""
    types = _type_column(var)
    named: dict[str, str] = {}
    for feature_type in [] if types is None else types.unique():
        role = role_by_name(feature_type)
        name = role if role in KINDS and role not in named else feature_type.replace("/", "_")
        named[name] = feature_type
    return named


def _check_layout(mdata: MuData) -> None:
    if mdata.axis != 0:
        raise ValueError(
            f"This MuData has axis={mdata.axis}, but its modalities must share cells (axis=0). Build it again with "
            "`MuData(dict(mdata.mod))`, or join samples with `anndata.concat` and pass `batch_key`."
        )
    nested = [name for name, adata in mdata.mod.items() if isinstance(adata, MuData)]
    if nested:
        raise ValueError(
            f"Modality {examples(nested)} is a nested MuData. Put all modalities at one level, in one MuData."
        )
