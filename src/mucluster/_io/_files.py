"""Read users' files through the ecosystem's readers."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import anndata
import h5py
import mudata
import scanpy as sc
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._math._linear import BLOCK_ENTRIES
from .._space._sparse_rows import STRIP_ENTRIES, StoredMatrix, check_sparse
from .._space._views import find_features
from ._assemble import GLOBAL_SLOTS, with_slots
from ._handler import Data, DataHandler
from ._matrices import read_modality
from ._mtx import read_mtx

_CHUNK_ENTRIES = 2 * BLOCK_ENTRIES  # Each chunk is a task for Dask, which has a cost of its own.

type _MatrixReader = Callable[[h5py.Group | h5py.Dataset], StoredMatrix]


def read_any(path: Path, *, backed: bool = False) -> Data:
    """Read an .h5mu, an .h5ad, a zarr store of either, a 10x .h5 or a 10x mtx folder."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    readers = {
        ".h5mu": lambda: _read_h5mu(path, backed=backed),
        ".h5ad": lambda: anndata.read_h5ad(path, backed="r" if backed else None),
        ".h5": lambda: sc.read_10x_h5(path, gex_only=False),
        "a zarr store": lambda: mudata.read_zarr(path) if (path / "mod").is_dir() else anndata.read_zarr(path),
        "a 10x mtx folder": lambda: read_mtx(path),
    }
    kind = _file_kind(path)
    if kind not in readers:
        raise ValueError(
            f"Cannot read {path}: expected an .h5mu, .h5ad or 10x .h5 file, a zarr store, or a 10x mtx folder. "
            "Save a Seurat object with MuDataSeurat::WriteH5MU first."
        )
    try:
        return _checked(readers[kind]())
    except Exception as error:  # The readers raise all sorts, for a truncated file or one of another format.
        if kind == ".h5mu" and "`var` must have as many rows as `X` has columns" in str(error):
            raise ValueError(
                f"{path} is malformed: a modality's X has fewer features than its var. MuDataSeurat writes this after "
                "ScaleData on the variable features only. In R, keep the counts alone, with CreateAssayObject(counts "
                "= LayerData(object, assay = name, layer = 'counts')) for each assay, and export again."
            ) from error
        raise ValueError(f"Cannot read {path} as {kind}: {error}") from error


def _file_kind(path: Path) -> str:
    if any((path / name).is_file() for name in ("zarr.json", ".zgroup")):
        return "a zarr store"
    if path.is_dir() or ".mtx" in path.suffixes:
        return "a 10x mtx folder"
    return path.suffix.lower()


def _checked(data: Data) -> Data:
    """Check the sparse matrices, before splitting or writing them could crash."""
    for adata in data.mod.values() if isinstance(data, MuData) else [data]:
        if not isinstance(adata, AnnData) or adata.isbacked:
            continue
        for matrix in (adata.X, *adata.layers.values(), None if adata.raw is None else adata.raw.X):
            if sparse.issparse(matrix):
                check_sparse(matrix)
    return data


def _read_h5mu(path: Path, *, backed: bool) -> MuData:
    with h5py.File(path, "r") as file:
        typed = all("encoding-type" in group.attrs for group in file.get("mod", {}).values())
    # mudata 0.4 no longer opens the layout of 2020, whose modalities do not say that they are AnnData.
    return mudata.read_h5mu(path, backed=backed) if typed else _read_elements(path, anndata.io.read_elem)


def as_mudata(data: Data) -> MuData:
    """Split an AnnData into its modalities. Its cells' annotation stays with the first."""
    if isinstance(data, MuData):
        return data
    handler = DataHandler(data)
    parts = {}
    for name in handler.names:
        if handler.is_in_obsm(name):
            matrix, feature_names, _ = handler.open(name, handler.places(name)[0])
            parts[name] = AnnData(matrix.data, obs=data.obs[[]], var={"var_names": feature_names})
        elif handler.is_feature_type(name):
            parts[name] = _one_feature_type(handler, name, is_first=not parts)
        else:
            kind = read_modality(handler, name).kind if len(handler.names) == 1 else "rna"
            parts[kind] = data
    for name in filter(handler.is_in_obsm, handler.names):  # It is a modality now, and Seurat reads no table in obsm.
        del next(iter(parts.values())).obsm[handler.places(name)[0].removeprefix("obsm/")]
    return MuData(parts)


def _one_feature_type(handler: DataHandler, name: str, *, is_first: bool) -> AnnData:
    data = handler.data
    part = data[:, handler.own_features(name, data.var)].copy()
    if "raw" in handler.places(name):
        part.raw = data.raw.to_adata()[:, handler.own_features(name, data.raw.var)]
    elif not is_first:
        part.raw = None
    if not is_first:
        part.obs = data.obs[[]]
        part.obsm = {}
        part.obsp = {}
        part.uns = {}
    return part


def read_streamed(path: Path) -> MuData:
    """Read an .h5mu's annotation, and leave its matrices in the file as Dask arrays."""
    if find_spec("distributed") is None:
        raise ImportError("Streaming needs Dask. Install mucluster with its `dask` extra.")
    if path.suffix.lower() != ".h5mu" or not path.is_file() or not h5py.is_hdf5(path):
        raise ValueError(f"Only an .h5mu file can be streamed, and {path} is not one.")
    return _read_elements(path, _lazy)


def _read_elements(path: Path, read_matrix: _MatrixReader) -> MuData:
    with h5py.File(path.resolve(), "r") as file:
        order = file["mod"].attrs.get("mod-order", list(file["mod"]))
        parts = {name: AnnData(**_read_group(file["mod"][name], read_matrix)) for name in order}
        slots = {name: anndata.io.read_elem(file[name]) for name in GLOBAL_SLOTS if name in file}
    mdata = MuData(parts)
    columns = find_features(slots["var"].index.to_numpy(), mdata.var_names.to_numpy())
    return with_slots(mdata, slots, columns if (columns >= 0).all() else None)


def _read_group(group: h5py.Group, read_matrix: _MatrixReader) -> dict[str, object]:
    slots = {name: anndata.io.read_elem(group[name]) for name in group if name not in {"X", "layers", "raw"}}
    if "X" in group:
        slots["X"] = read_matrix(group["X"])
    if "layers" in group:
        slots["layers"] = {name: read_matrix(layer) for name, layer in group["layers"].items()}
    if isinstance(group.get("raw"), h5py.Group):
        slots["raw"] = _read_group(group["raw"], read_matrix)
    return slots


def _lazy(element: h5py.Group | h5py.Dataset) -> StoredMatrix:
    encoding = element.attrs.get("encoding-type")
    if encoding == "null":
        return None
    is_sparse = isinstance(element, h5py.Group)
    n_rows, n_columns = map(int, element.attrs["shape"] if is_sparse else element.shape)
    n_entries = max(element["data"].size if is_sparse else element.size, 1)
    if encoding == "csc_matrix":
        chunks = (n_rows, min(n_columns, STRIP_ENTRIES * n_columns // n_entries + 1))
    else:
        chunks = (min(n_rows, _CHUNK_ENTRIES * n_rows // n_entries + 1), n_columns)
    return anndata.experimental.read_elem_lazy(element, chunks=chunks)
