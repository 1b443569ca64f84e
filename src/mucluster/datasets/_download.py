"""Real data sets. Each file is downloaded once, to the user's cache or to $MUCLUSTER_CACHE, and checked by its hash."""

from __future__ import annotations

import os
from pathlib import Path

import mudata
import numpy as np
import pandas as pd
import pooch
from anndata import AnnData
from mudata import MuData
from scipy import sparse

from .._quiet import quiet_mudata

_MIDAS = "https://raw.githubusercontent.com/labomics/midas/5f0f57973bd6bea6f9ed034fffb4d9b3aa703777/src/scmidas/data/"
_SCMOMAT = "https://raw.githubusercontent.com/PeterZZQ/scMoMaT/dbd954de4b1be415cdea543baf2856df0fda6992/data/real/MOp_5batches/"
_FILES = {
    "quickstart_pbmc_mosaic.h5mu": (_MIDAS, "ba7e65819b77dca7cae0473043893a471920e25a07ee08bc91b3eb9fcc2e1cdd"),
    "GxC1.npz": (_SCMOMAT, "44e48e6243954feafe0541f33b6b116093ca1ed4a25fc2f3ca146d89d1ab1bab"),
    "RxC1.npz": (_SCMOMAT, "59d6f46dc4e908194bfc859b7773bc666d96ab74d9386b0a8f92d6b29dfcacf7"),
    "genes.txt": (_SCMOMAT, "9d722d1d281f5ff152dc8a1fb257fec883b8aa28ea3f4f79783d0595dd8b4833"),
    "regions.txt": (_SCMOMAT, "d77319b1ad8a51af2c97ffa5d23d5458e95356b1926e9ae4e0ab821cc7e492a3"),
    "meta_c1.csv": (_SCMOMAT, "05ea13be8042f66ee51516ccf9fd28ca43972498a69748a9e89b5b1ca280b037"),
}


def _fetch(name: str) -> Path:
    folder, digest = _FILES[name]
    cache = os.environ.get("MUCLUSTER_CACHE") or pooch.os_cache("mucluster")
    return Path(pooch.retrieve(folder + name, f"sha256:{digest}", fname=name, path=cache))


def pbmc_mosaic() -> MuData:
    """Load 1,600 blood cells from CITE-seq in four batches, one with RNA only and one with proteins only (3 MB).

    The cells and their labels are from Hao et al. (2021), as subset and shared by the authors of MIDAS
    (github.com/labomics/midas, MIT licence).

    Returns
    -------
    Counts of 500 genes in `"rna"` and 224 proteins in `"adt"`, with `obs["cell_type"]` and `obs["batch"]`.
    """
    with quiet_mudata():
        stored = mudata.read_h5mu(_fetch("quickstart_pbmc_mosaic.h5mu"))
        mdata = MuData({name: AnnData(a.X, obs=a.obs[[]], var=a.var[[]]) for name, a in stored.mod.items()})
    mdata.obs["cell_type"] = stored.obs["celltype"]
    mdata.obs["batch"] = stored.obs["batch"]
    return mdata


def snare_cortex() -> MuData:
    """Load 10,309 nuclei of the adult mouse cortex from SNARE-seq (6 MB).

    The cells and their labels are from Chen et al. (2019), as subset and shared by the authors of scMoMaT
    (github.com/PeterZZQ/scMoMaT, MIT licence).

    Returns
    -------
    Counts of 1,677 genes in `"rna"` and 25,734 peaks in `"atac"`, with `obs["batch"]` and `obs["cell_type"]`, which is
    missing for the cells that the study left unassigned.
    """
    cells = pd.read_csv(_fetch("meta_c1.csv"), index_col=0)
    parts = {}
    for name, values, features in (("rna", "GxC1.npz", "genes.txt"), ("atac", "RxC1.npz", "regions.txt")):
        names = pd.Index(_fetch(features).read_text().split())
        if name == "atac":
            names = names.str.replace(r"_(\d+)_(\d+)$", r":\1-\2", regex=True)
        counts = sparse.csr_matrix(sparse.load_npz(_fetch(values)).T, dtype=np.float32)
        parts[name] = AnnData(counts, obs=cells[[]], var=pd.DataFrame(index=names))
    with quiet_mudata():
        mdata = MuData(parts)
    mdata.obs["cell_type"] = cells["Ident"].mask(cells["Ident"] == "Mis").astype("category")
    mdata.obs["batch"] = cells["Batch"].astype("category")
    return mdata
