"""Write results in forms that R and spreadsheets read correctly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from ._draft import open_draft
from ._slots import UNASSIGNED

_MISSING = "NA"
_REAL = (np.float32, np.float64)
_LARGEST_EXACT = 2**53  # Larger whole numbers, such as identifiers, would be rounded as real ones.


def _result_columns(mdata: MuData, key: str) -> list[str]:
    return [key, *(f"{key}_{suffix}" for suffix in mdata.uns[key]["columns"])]


def write_h5mu(mdata: MuData, keys: list[str], path: Path) -> None:
    """Write an .h5mu for Python and for Seurat's reader. The object is changed to match.

    That reader drops the global obs, and shifts the labels of a column that has a missing or an unused one. It cannot
    read nullable columns, or sparse whole numbers.
    """
    own = [column for key in keys for column in _result_columns(mdata, key)]
    _copy_global_columns(mdata, own)
    for owner in (*mdata.mod.values(), mdata):
        for column in own:
            values = mdata.obs[column].reindex(owner.obs_names)
            is_labels = isinstance(values.dtype, pd.CategoricalDtype)
            owner.obs[column] = _without_gaps(values, UNASSIGNED) if is_labels else values
        for table in _tables(owner):
            _plain_table(table)
        _plain_string_arrays(owner.uns)
    for adata in mdata.mod.values():
        _real_matrices(adata)
    with anndata.settings.override(allow_write_nullable_strings=False), open_draft(path) as draft:
        mdata.write(draft)


def _copy_global_columns(mdata: MuData, own: list[str]) -> None:
    """Give the first modality each of the user's columns that no modality has."""
    first = next(iter(mdata.mod.values()))
    pulled_up = tuple(f"{name}:" for name in mdata.mod)
    taken = {*own, *(name for adata in mdata.mod.values() for name in adata.obs)}
    for name, column in mdata.obs.items():
        if name in taken or str(name).startswith(pulled_up):
            continue
        values = _plain_column(column.reindex(first.obs_names))
        is_labels = isinstance(values.dtype, pd.CategoricalDtype) or (values.dtype == object and values.hasnans)
        first.obs[name] = _without_gaps(values.astype("category"), _MISSING) if is_labels else values


def _real_matrices(adata: AnnData) -> None:
    def is_whole(matrix: object) -> bool:
        return sparse.issparse(getattr(matrix, "_meta", matrix)) and getattr(matrix, "dtype", None) not in _REAL

    if is_whole(adata.X):
        adata.X = adata.X.astype(np.promote_types(adata.X.dtype, np.float32))
    for name, layer in list(adata.layers.items()):
        if name is not None and is_whole(layer):
            adata.layers[name] = layer.astype(np.promote_types(layer.dtype, np.float32))
    if adata.raw is not None and is_whole(adata.raw.X):
        raw = adata.raw.to_adata()
        _real_matrices(raw)
        adata.raw = raw


def _without_gaps(labels: pd.Series, filler: str) -> pd.Series:
    if labels.hasnans:
        names = labels.cat.categories.astype(str)
        labels = labels.cat.rename_categories(names)
        labels = labels.cat.set_categories(names.union([filler], sort=False))
        labels = labels.fillna(filler)
    return labels.cat.remove_unused_categories()


def _tables(owner: MuData | AnnData) -> Iterator[pd.DataFrame]:
    """Yield every table of an object, wherever it is kept."""
    raw = getattr(owner, "raw", None)
    waiting = [owner.obs, owner.var, owner.obsm, owner.varm, owner.uns, *([] if raw is None else [raw.var, raw.varm])]
    while waiting:
        value = waiting.pop()
        if isinstance(value, pd.DataFrame):
            yield value
        elif isinstance(value, Mapping):
            waiting += value.values()


def _plain_string_arrays(entries: MutableMapping[str, object]) -> None:
    for name, value in entries.items():
        if isinstance(value, MutableMapping):
            _plain_string_arrays(value)
        elif isinstance(value, pd.api.extensions.ExtensionArray):
            column = _plain_column(pd.Series(value))
            entries[name] = column.to_numpy() if column.dtype == object else column.array


def _plain_column(column: pd.Series) -> pd.Series:
    if isinstance(column.array, pd.arrays.BooleanArray | pd.arrays.IntegerArray | pd.arrays.FloatingArray):
        if not column.hasnans:
            column = column.astype(column.dtype.numpy_dtype)
        elif isinstance(column.array, pd.arrays.IntegerArray) and (column.abs() > _LARGEST_EXACT).any():
            column = column.astype("string")
        else:
            column = column.astype(float)
    if isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).astype("category" if column.hasnans else object)
    if isinstance(column.dtype, pd.CategoricalDtype) and isinstance(column.cat.categories.dtype, pd.StringDtype):
        column = column.cat.rename_categories(column.cat.categories.astype(object))
    return column


def _plain_table(table: pd.DataFrame) -> None:
    if isinstance(table.index.dtype, pd.StringDtype):
        table.index = table.index.astype(object)
    for name, column in table.items():
        table[name] = _plain_column(column)


def write_csv(mdata: MuData, keys: list[str], path: Path) -> None:
    """Write each cell's results. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    table = mdata.obs[[column for key in keys for column in _result_columns(mdata, key)]]
    table = table.rename_axis("cell").reset_index().rename(columns=_as_text)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype(object).map(_as_text)
    table.to_csv(path, index=False, float_format="%.6g")


def _as_text(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
