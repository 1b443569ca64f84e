"""Read a stored result back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from .._cluster._tree import Tree
from .._prep._assay import examples
from ._plain import from_plain
from ._sources import Data

FORMAT_VERSION = 1


def _results(data: Data) -> dict[str, Mapping[str, Any]]:
    return {name: x for name, x in data.uns.items() if isinstance(x, Mapping) and {"format_version", "method"} <= {*x}}


def default_key(data: Data, method: str | None = None) -> str:
    """Return the key of the object's only result, or else the tool's own name."""
    names = [name for name, record in _results(data).items() if method in {None, record["method"]}]
    return names[0] if len(names) == 1 else method or "scunc"


def find_result(data: Data, key: str | None, method: str | None = None) -> tuple[str, Mapping[str, Any]]:
    """Return the key and the record of a fit, which must be by `method` if that is given."""
    fits, key = _results(data), default_key(data, method) if key is None else key
    if key not in fits:
        others = (
            f"It has {examples(fits, 10)}: pass one as `key`." if fits else f"Run `mc.tl.{method or 'scunc'}` first."
        )
        raise KeyError(f"The object has no mucluster result named {key!r}. {others}")
    record = fits[key]
    if record["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"Result {key!r} has format_version {record['format_version']}, and this mucluster reads up to "
            f"{FORMAT_VERSION}. Upgrade mucluster."
        )
    if record["method"] == "ingest":
        raise ValueError(f"Result {key!r} was mapped from a reference. The tree and the model are in that reference.")
    if method not in {None, record["method"]}:
        raise ValueError(f"Result {key!r} was made by {record['method']}, and this needs one from {method}.")
    return key, record


def hash_names(names: np.ndarray) -> np.ndarray:
    """Return a number for each cell name, so that a stored tree finds its cells after they are reordered or subset."""
    return pd.util.hash_array(names.astype(object), categorize=False)


def clustered(data: Data, key: str) -> np.ndarray:
    """Tell which cells a result covers. Its labels cannot: the command line gives the others a label too."""
    return np.isfinite(np.asarray(data.obsm[f"X_{key}"])[:, 0])


def read_tree(data: Data, key: str, record: Mapping[str, Any]) -> tuple[Tree, np.ndarray]:
    """Return the tree, with the leaves of the cells that are still in the object, and those cells' positions."""
    tree = from_plain(Tree, record["tree"])
    found = pd.Index(record["tree"]["cells"]).get_indexer(hash_names(data.obs_names.to_numpy()))
    cells = np.flatnonzero(found >= 0)
    if len(cells) < clustered(data, key).sum():
        raise ValueError(f"Cells were renamed or added after {key!r} was fitted, so its tree no longer finds them.")
    return Tree(tree.leaves[found[cells]], tree.merges, tree.scores), cells


def fit_arguments(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that make a tool read the same matrices as the stored fit did."""
    used, models = record["modalities"], record["model"]["modalities"]
    places = {name: entry["matrix"].partition("/") for name, entry in used.items()}
    reps = {name: key for name, (slot, _, key) in places.items() if slot == "obsm" and used[name]["kind"] == "generic"}
    return {
        "modalities": {name: entry["kind"] for name, entry in used.items()},
        "layer": {name: key or slot for name, (slot, _, key) in places.items() if slot != "obsm"},
        "use_rep": reps,
        "mask_var": {name: model["mask"] for name, model in models.items() if "mask" in model},
    }


def fitted_features(model: Mapping[str, Any], name: str) -> np.ndarray:
    """Return the names of the features that a modality's model uses."""
    modality = model["modalities"][name]
    return modality["feature_names"][modality["reducer"]["normaliser"]["features"]]
