"""Give a MuData that was built anew from its modalities the global slots of the original."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
from mudata import MuData

from .._space._sparse_rows import StoredMatrix

GLOBAL_SLOTS = ("obs", "var", "obsm", "obsp", "varm", "varp", "uns")


def with_slots(mdata: MuData, slots: Mapping[str, StoredMatrix], columns: np.ndarray | None) -> MuData:
    """Fill in the `slots`. Cells are found by name, and features at `columns` if those are known."""
    mdata.uns = slots.get("uns", {})
    axes = {"obs": slots["obs"].index.get_indexer(mdata.obs_names), "var": columns}
    for axis, positions in axes.items():
        if positions is None:
            continue
        names = getattr(mdata, f"{axis}_names")
        setattr(mdata, axis, _take(slots[axis], positions, names))
        for name, table in slots.get(f"{axis}m", {}).items():
            getattr(mdata, f"{axis}m")[name] = _take(table, positions, names)
        for name, graph in slots.get(f"{axis}p", {}).items():
            getattr(mdata, f"{axis}p")[name] = graph[positions][:, positions]
    return mdata


def _take(table: StoredMatrix, positions: np.ndarray, names: pd.Index) -> StoredMatrix:
    if isinstance(table, pd.DataFrame):
        return table.reset_index(drop=True).reindex(positions).set_axis(names)
    return table[positions]
