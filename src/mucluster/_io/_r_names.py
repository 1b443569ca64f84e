"""Names that Seurat can take."""

from __future__ import annotations

import re

import anndata
from anndata import AnnData
from mudata import MuData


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
    for var in variables:
        var.index = anndata.utils.make_index_unique(var.index.astype(object))
    renamed = MuData({names[name]: adata for name, adata in mdata.mod.items()})
    rows = mdata.obs_names.get_indexer(renamed.obs_names)
    renamed.obs = mdata.obs.iloc[rows]
    renamed.uns = mdata.uns
    for name, table in mdata.obsm.items():
        if name not in mdata.mod:
            renamed.obsm[name] = table.iloc[rows] if hasattr(table, "iloc") else table[rows]
    renamed.obsp.update({name: graph[rows][:, rows] for name, graph in mdata.obsp.items()})
    renamed.var = mdata.var.set_axis(renamed.var_names)
    for name, table in mdata.varm.items():
        if name not in mdata.mod:
            renamed.varm[name] = table.set_axis(renamed.var_names) if hasattr(table, "iloc") else table
    renamed.varp.update(mdata.varp)
    return renamed
