"""Names that Seurat can take."""

from __future__ import annotations

import re

import anndata
import numpy as np
from anndata import AnnData
from mudata import MuData

from ._assemble import GLOBAL_SLOTS, with_slots


def r_name(name: str) -> str:
    """Return a modality's name as Seurat can take it for an assay's."""
    valid = re.sub(r"[^\w.]", "_", name)
    return valid if valid[:1].isalpha() else f"X{valid}"


def with_r_names(mdata: MuData) -> MuData:
    """Give the modalities names that Seurat can take, and number repeated feature names as scanpy does.

    That is done before a fit, so that its record speaks of the same names.
    """
    names = {name: r_name(name) for name in mdata.mod}
    if len(set(names.values())) < len(names):
        raise ValueError(f"The modalities {list(names)} differ only in their punctuation. Rename them.")
    tables = [adata for adata in mdata.mod.values() if isinstance(adata, AnnData)]
    variables = [owner.var for adata in tables for owner in (adata, adata.raw) if owner is not None]
    if list(names) == list(names.values()) and all(var.index.is_unique for var in variables):
        return mdata
    # The global var may list the modalities' features in any order.
    columns = np.concatenate([np.flatnonzero(own)[np.argsort(own[own > 0])] for own in _feature_maps(mdata)])
    for var in variables:
        var.index = anndata.utils.make_index_unique(var.index.astype(object))
    renamed = MuData({names[name]: adata for name, adata in mdata.mod.items()})
    slots = {name: getattr(mdata, name) for name in GLOBAL_SLOTS}
    for name in ("obsm", "varm"):  # mudata keeps each modality's mask there, under its old name.
        slots[name] = {key: table for key, table in slots[name].items() if key not in mdata.mod}
    return with_slots(renamed, slots, columns)


def _feature_maps(mdata: MuData) -> list[np.ndarray]:
    return [np.asarray(mdata.varmap[name]).ravel() for name in mdata.mod]
