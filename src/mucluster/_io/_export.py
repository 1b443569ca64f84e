"""Write results in forms that R and spreadsheets read correctly."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from pathlib import Path

import anndata
import pandas as pd
from anndata import AnnData
from mudata import MuData

from ._slots import UNASSIGNED


def _result_columns(mdata: MuData, key: str) -> list[str]:
    return [key, *(f"{key}_{suffix}" for suffix in mdata.uns[key]["columns"])]


def write_h5mu(mdata: MuData, keys: list[str], path: Path) -> None:
    """Write an .h5mu for Python and for Seurat's reader. The object is changed to match.

    That reader drops the global obs, shifts every label of a column that has a missing one, and cannot read nullable
    strings.
    """
    for owner in (*mdata.mod.values(), mdata):
        for column in (column for key in keys for column in _result_columns(mdata, key)):
            values = mdata.obs[column].reindex(owner.obs_names)
            is_labels = isinstance(values.dtype, pd.CategoricalDtype)
            owner.obs[column] = _without_gaps(values) if is_labels else values
        for table in _tables(owner):
            _plain_strings(table)
        _plain_string_arrays(owner.uns)
    with anndata.settings.override(allow_write_nullable_strings=False):
        mdata.write(path)


def _without_gaps(labels: pd.Series) -> pd.Series:
    if labels.hasnans:
        names = labels.cat.categories.astype(str)
        labels = labels.cat.rename_categories(names)
        labels = labels.cat.set_categories(names.union([UNASSIGNED], sort=False))
        labels = labels.fillna(UNASSIGNED)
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
    if isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object).astype("category" if column.hasnans else object)
    if isinstance(column.dtype, pd.CategoricalDtype) and isinstance(column.cat.categories.dtype, pd.StringDtype):
        column = column.cat.rename_categories(column.cat.categories.astype(object))
    return column


def _plain_strings(table: pd.DataFrame) -> None:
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
