"""Pair cells by name, and read what the user knows about them."""

from __future__ import annotations

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy import sparse

from .._checks import examples
from .._cluster._graph import without_loops
from .._space._views import Modality
from ._handler import Data, DataHandler
from ._selection import Mask

_CELLS_PER_BATCH = 5  # A column with more values than that allows is an identifier or a measurement.
_NAME_SAMPLE = 5000


def pair(
    handler: DataHandler, modalities: list[Modality], mask_obs: Mask | None = None
) -> tuple[np.ndarray, list[Modality]]:
    """Return the positions in obs of the cells to use, and the modalities with their rows numbered to match.

    Cells are numbered in the order of their names, so the order of the rows never affects a result.
    """
    all_names = handler.data.obs_names
    names = {modality.name: handler.adata(modality.name).obs_names for modality in modalities}
    found = {name: all_names.get_indexer(own) for name, own in names.items()}
    wanted = np.zeros(len(all_names), bool)
    for name, rows in found.items():
        if (rows < 0).any():
            raise ValueError(
                f"Modality {name!r} has cells that the MuData does not list: {examples(names[name][rows < 0])}. "
                "Call `mdata.update()` first."
            )
        wanted[rows] = True
    if mask_obs is not None:
        wanted &= _cell_mask(handler, mask_obs)
    positions = np.flatnonzero(wanted)
    positions = positions[np.argsort(all_names[positions].to_numpy(dtype=str), kind="stable")]
    numbers = np.full(len(all_names), -1)
    numbers[positions] = np.arange(len(positions))
    return positions, [modality.renumbered(numbers[found[modality.name]]) for modality in modalities]


def read_batches(
    handler: DataHandler, key: str | None, positions: np.ndarray, *, checked: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Return the batch of each of the given cells as a number, and the batches' names.

    Unless `checked`, any column will do, and the cells that have no value form a batch.
    """
    if key is None:
        return np.zeros(len(positions), np.int64), np.array([""], dtype=object)
    column = handler.obs_column(key, "batch_key").iloc[positions]
    if checked and column.hasnans:
        raise ValueError(f"`batch_key`: column {key!r} has no value for {examples(column.index[column.isna()])}.")
    codes, names = pd.factorize(column.astype(str), use_na_sentinel=False)
    if checked and len(names) > max(1, len(positions) / _CELLS_PER_BATCH):
        raise ValueError(
            f"`batch_key`: column {key!r} has {len(names)} values for {len(positions)} cells. Is it a batch?"
        )
    return codes, names.to_numpy(dtype=object)


def read_graph(handler: DataHandler, key: str, positions: np.ndarray) -> sparse.csr_matrix:
    """Return the symmetric graph between the given cells that scanpy or muon has stored under `key`."""
    owner, record = _find_graph(handler, key)
    slot = record["connectivities_key"]
    if slot not in owner.obsp:
        raise KeyError(f"`neighbors_key`: {key!r} refers to obsp[{slot!r}], which is missing.")
    names = handler.data.obs_names[positions]
    rows = owner.obs_names.get_indexer(names)
    if (rows < 0).any():
        raise ValueError(
            f"`neighbors_key`: graph {key!r} lacks the cells {examples(names[rows < 0])}. "
            "Leave them out with `mask_obs`, or give a graph of all cells."
        )
    graph = sparse.csr_matrix(owner.obsp[slot], dtype=np.float32)[rows][:, rows]
    if not np.isfinite(graph.data).all() or (graph.data < 0).any():
        raise ValueError(f"`neighbors_key`: obsp[{slot!r}] has weights that are negative, NaN or infinite.")
    graph = without_loops((graph + graph.T) / 2)
    if np.median(np.diff(graph.indptr)) == 0:
        raise ValueError(f"`neighbors_key`: most cells have no neighbour in obsp[{slot!r}]. Compute the graph again.")
    return graph


def _find_graph(handler: DataHandler, key: str) -> tuple[Data, Mapping[str, str]]:
    """Return the object that holds a graph, and its record. A modality's may go by ``"modality:key"``, as in muon."""
    graphs = {}
    owners = {"": handler.data} | {f"{name}:": adata for name, adata in handler.tables.items()}
    for prefix, owner in owners.items():
        for name, record in owner.uns.items():
            if isinstance(record, Mapping) and "connectivities_key" in record:
                graphs[f"{prefix}{name}"] = (owner, record)
    if key in graphs:
        return graphs[key]
    in_modalities = [f"{prefix}{key}" for prefix in owners if f"{prefix}{key}" in graphs]
    if len(in_modalities) == 1:
        return graphs[in_modalities[0]]
    if in_modalities:
        raise ValueError(f"`neighbors_key`: several modalities have {key!r}. Name one: {examples(in_modalities, 10)}.")
    others = (
        f"The graphs are {examples(graphs, 10)}." if graphs else "Run `sc.pp.neighbors` or `mu.pp.neighbors` first."
    )
    raise KeyError(f"`neighbors_key`: there is no graph {key!r} in uns, nor in any modality's. {others}")


def check_shared(handler: DataHandler, modalities: list[Modality]) -> None:
    """Refuse a modality that shares no cell with any other."""
    names = {modality.name: handler.adata(modality.name).obs_names for modality in modalities}
    for name, own in names.items():
        others = {other: cells for other, cells in names.items() if other != name}
        if not others or any(own.equals(cells) or own.isin(cells).any() for cells in others.values()):
            continue
        other, cells = next(iter(others.items()))
        cause = " They differ by a suffix." if _stems(own) & _stems(cells) else ""
        raise ValueError(
            f"Modalities {name!r} and {other!r} share no cells: one has {examples(own)} and the other "
            f"{examples(cells)}.{cause} Cells are paired by name, so give each cell one name in all modalities."
        )


def _stems(names: pd.Index) -> set[str]:
    return {re.sub(r"[-_.]\d+$", "", name) for name in names[:_NAME_SAMPLE]}


def _cell_mask(handler: DataHandler, mask: Mask) -> np.ndarray:
    names = handler.data.obs_names
    if isinstance(mask, str):
        mask = handler.obs_column(mask, "mask_obs")
    if isinstance(mask, pd.Series):
        if mask.index.is_unique and mask.index.isin(names).all():
            mask = mask.reindex(names)
        if pd.api.types.infer_dtype(mask.astype(object), skipna=True) == "boolean":
            mask = mask.astype(object).eq(True)
    values = np.asarray(mask)
    if values.dtype != bool or values.shape != (len(names),):
        raise ValueError(f"`mask_obs` must be boolean, with one value for each of the {len(names)} cells.")
    return values
