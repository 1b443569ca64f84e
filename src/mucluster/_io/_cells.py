"""Pair cells by name, and read columns of annotation for them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._prep._assay import Assay, examples
from .._prep._space import MIN_CELLS
from ._choose import Choice
from ._sources import Data, tables


def check_names_unique(data: Data) -> None:
    """Refuse repeated barcodes, which cannot be paired."""
    for name, owner in [*tables(data).items(), (None, data)]:
        if not owner.obs_names.is_unique:
            where = "The object" if name is None else f"Modality {name!r}"
            raise ValueError(
                f"{where} has repeated cell names (barcodes): "
                f"{examples(owner.obs_names[owner.obs_names.duplicated()].unique())}. Cells are paired by name, so "
                "make the names unique, in the same way in every modality: add the sample's name, for example."
            )


def pair(data: Data, choices: list[Choice], mask_obs: Any = None) -> tuple[np.ndarray, list[Assay]]:
    """Return the positions in `data.obs` of the cells to cluster, and the assays with their rows numbered to match.

    Cells are numbered in the order of their names, so the order of the rows never affects a result.
    """
    _check_shared(choices)
    positions = [data.obs_names.get_indexer(choice.source.adata.obs_names) for choice in choices]
    wanted = np.zeros(data.n_obs, bool)
    for choice, found in zip(choices, positions, strict=True):
        if (found < 0).any():
            raise ValueError(
                f"Modality {choice.assay.name!r} has cells that the MuData does not list: "
                f"{examples(choice.source.adata.obs_names[found < 0])}. Call `mdata.update()` first."
            )
        wanted[found] = True
    if mask_obs is not None:
        wanted &= _cell_mask(data, mask_obs)
    cells = np.flatnonzero(wanted)
    cells = cells[np.argsort(data.obs_names[cells].to_numpy(dtype=str), kind="stable")]
    number = np.full(data.n_obs, -1)
    number[cells] = np.arange(len(cells))
    assays = [replace(choice.assay, cells=number[found]) for choice, found in zip(choices, positions, strict=True)]
    return cells, [assay.keep_rows(assay.cells >= 0) for assay in assays]


def check_enough(n_cells: int) -> None:
    """Refuse too few cells."""
    if n_cells < MIN_CELLS:
        raise ValueError(f"Too few cells: there are {n_cells}, and clustering needs at least {MIN_CELLS}.")


def _check_shared(choices: list[Choice]) -> None:
    names = {choice.assay.name: choice.source.adata.obs_names for choice in choices}
    for name, own in names.items():
        others = {other: cells for other, cells in names.items() if other != name}
        if others and not any(own.equals(cells) or own.isin(cells).any() for cells in others.values()):
            other, cells = next(iter(others.items()))
            stems = [{re.sub(r"[-_.]\d+$", "", cell) for cell in index[:5000]} for index in (own, cells)]
            cause = " They differ by a suffix." if stems[0] & stems[1] else ""
            raise ValueError(
                f"Modalities {name!r} and {other!r} share no cells: one has {examples(own)} and the other "
                f"{examples(cells)}.{cause} Cells are paired by name, so give each cell one name in all modalities."
            )


def _cell_mask(data: Data, mask: Any) -> np.ndarray:
    if isinstance(mask, str):
        mask = obs_column(data, mask, "mask_obs")
    if isinstance(mask, pd.Series):
        if mask.index.is_unique and mask.index.isin(data.obs_names).all():
            mask = mask.reindex(data.obs_names)
        if pd.api.types.infer_dtype(mask.astype(object), skipna=True) == "boolean":
            mask = mask.astype(object).eq(True)
    values = np.asarray(mask)
    if values.dtype != bool or values.shape != (data.n_obs,):
        raise ValueError(f"`mask_obs` must be boolean, with one value for each of the {data.n_obs} cells.")
    return values


def obs_column(data: Data, key: str, argument: str) -> pd.Series:
    """Return a column for all cells: from the global obs, with its gaps filled from the modalities' own."""
    found = [data.obs[key]] if key in data.obs else []
    for name, adata in tables(data).items():
        column = key.removeprefix(f"{name}:")
        if column in adata.obs:
            found.append(adata.obs[column].reindex(data.obs_names))
        elif f"{name}:{key}" in data.obs:
            found.append(data.obs[f"{name}:{key}"])
    if not found:
        raise KeyError(
            f"`{argument}`: there is no column {key!r} in obs, nor in any modality's. "
            f"The columns are {examples(data.obs.columns, 12) or 'none'}."
        )
    if len(found) == 1 or (key in data.obs and not found[0].hasnans):
        return found[0]
    merged = found[0].astype(object)
    for other in (column.astype(object) for column in found[1:]):
        clash = merged.notna() & other.notna() & (merged != other)
        if clash.any() and key not in data.obs:
            raise ValueError(
                f"`{argument}`: the modalities disagree on {key!r} for {examples(data.obs_names[clash])}. "
                f"Name one, as in '{next(iter(tables(data)))}:{key}'."
            )
        merged = merged.where(merged.notna(), other)
    return merged


def batch_codes(data: Data, key: str, cells: np.ndarray) -> np.ndarray:
    """Return the batch of each of the given cells, as a number."""
    column = obs_column(data, key, "batch_key").iloc[cells]
    if column.hasnans:
        raise ValueError(f"`batch_key`: column {key!r} has no value for {examples(column.index[column.isna()])}.")
    codes, names = pd.factorize(column)
    if len(names) > max(1, len(cells) / 5):
        raise ValueError(f"`batch_key`: column {key!r} has {len(names)} values for {len(cells)} cells. Is it a batch?")
    return codes
