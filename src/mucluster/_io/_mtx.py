"""Read a folder in 10x's mtx layout, as Cell Ranger, STARsolo and GEO supply it."""

from __future__ import annotations

import re
from pathlib import Path

import pandas as pd
import scanpy as sc
from anndata import AnnData
from anndata.utils import make_index_unique

from .._checks import examples

_MATRIX = re.compile(r"(?P<prefix>.*)matrix\.mtx(\.gz)?")
_FEATURE_COLUMNS = {0: "gene_ids", 2: "feature_types"}


def read_mtx(path: Path) -> AnnData:
    """Read the one sample in a folder, or the sample whose matrix file `path` is. Its files may share a prefix."""
    matrix = _find_matrix(path) if path.is_dir() else path
    named = _MATRIX.fullmatch(matrix.name)
    if named is None:
        raise ValueError("its name must end in matrix.mtx or matrix.mtx.gz")
    features = _read_table(matrix.parent, named["prefix"], "features", "genes")
    barcodes = _read_table(matrix.parent, named["prefix"], "barcodes")
    values = sc.read_mtx(matrix).X.T.tocsr()
    if values.shape != (len(barcodes), len(features)):
        raise ValueError(
            f"its matrix has {values.shape[1]} features and {values.shape[0]} cells, but its tables list "
            f"{len(features)} and {len(barcodes)}"
        )
    symbols = features.get(1, features[0])
    var = features.filter(_FEATURE_COLUMNS).rename(columns=_FEATURE_COLUMNS)
    var.index = make_index_unique(pd.Index(symbols.to_numpy(dtype=object)))
    return AnnData(values, obs=pd.DataFrame(index=barcodes[0].to_numpy(dtype=object)), var=var)


def _find_matrix(folder: Path) -> Path:
    by_prefix = {}
    for path in sorted(folder.iterdir()):
        named = _MATRIX.fullmatch(path.name)
        if named is not None and not path.name.startswith("."):
            by_prefix[named["prefix"]] = path
    if not by_prefix:
        raise FileNotFoundError("it has no matrix.mtx or matrix.mtx.gz")
    if len(by_prefix) > 1:
        names = [path.name for path in by_prefix.values()]
        raise ValueError(f"it holds several samples. Give one's matrix file in its place: {examples(names)}")
    return next(iter(by_prefix.values()))


def _read_table(folder: Path, prefix: str, *names: str) -> pd.DataFrame:
    for name in names:
        for path in (folder / f"{prefix}{name}.tsv", folder / f"{prefix}{name}.tsv.gz"):
            if path.is_file():
                return pd.read_csv(path, sep="\t", header=None, dtype=object, keep_default_na=False)
    raise FileNotFoundError(f"it has no {prefix}{names[0]}.tsv or {prefix}{names[0]}.tsv.gz")
