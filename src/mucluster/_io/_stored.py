"""Find a stored result in the user's object, and read it back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._checks import examples
from .._plnmfg._embedder import Factors, PlnmfgEmbedder
from ._group import Group, damaged
from ._handler import Data
from ._migrate import migrate
from ._result import Method, Result, hash_names
from ._schema import FORMAT_VERSION, read_result


@dataclass(frozen=True)
class StoredResult:
    """A result, with the slots that belong to it in the object as it is now."""

    data: Data
    key: str
    result: Result

    @classmethod
    def find(cls, data: Data, key: str | None, method: Method | None = None) -> StoredResult:
        """Read a fit, which must be by `method` if that is given."""
        key = default_key(data, method) if key is None else key
        if not is_record(data.uns.get(key)):
            others = [name for name, record in data.uns.items() if is_record(record)]
            advice = f"It has {examples(others, 10)}: pass one as `key`."
            advice = advice if others else f"Run `mc.tl.{method or 'scunc'}` first."
            raise KeyError(f"The object has no mucluster result named {key!r}. {advice}")
        record = Group.of_result(key, data.uns[key])
        version = record.count("format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"Result {key!r} has format_version {version}, and this mucluster reads up to {FORMAT_VERSION}. "
                "Upgrade mucluster."
            )
        made_by = record.text("method")
        if made_by == "ingest":
            raise ValueError(f"Result {key!r} was mapped from a reference. The tree and the model are in that one.")
        if method not in {None, made_by}:
            raise ValueError(f"Result {key!r} was made by {made_by}, and this needs one from {method}.")
        return cls(data, key, read_result(migrate(record)))

    @property
    def factors(self) -> Factors:
        """The factorisation, of a result that was found as one by PLNMFG."""
        embedder = self.result.model.embedder
        assert isinstance(embedder, PlnmfgEmbedder)
        return embedder.factors

    def column(self, suffix: str = "") -> pd.Series:
        """Return the labels, or the column whose name has the given suffix."""
        name = f"{self.key}{suffix}"
        if name not in self.data.obs:
            raise damaged(self.key, f"obs[{name!r}] is missing")
        return self.data.obs[name]

    def embedding(self) -> np.ndarray:
        """Return the embedding, which is NaN for the cells that the result does not cover."""
        return read_embedding(self.data, self.key)

    def covered(self) -> np.ndarray:
        """Tell which cells the result covers. Its labels cannot: the command line gives the others a label too."""
        return np.isfinite(self.embedding()).all(1)

    def leaves(self) -> np.ndarray:
        """Return each cell's leaf of the tree, or -1 if it was not fitted."""
        found = pd.Index(self.result.cell_hashes).get_indexer(hash_names(self.data.obs_names.to_numpy()))
        is_fitted = found >= 0
        covered = self.covered()
        if (covered & ~is_fitted).any():
            raise ValueError(f"Cells were renamed or added after {self.key!r} was fitted, so its tree has lost them.")
        if (is_fitted & ~covered).any():
            raise damaged(self.key, f"obsm['X_{self.key}'] has NaN or infinite values for fitted cells")
        return np.where(is_fitted, self.result.leaves[found], -1)


def is_record(value: object) -> bool:
    """Tell whether an entry of uns is a result, even if it has lost a field."""
    if not isinstance(value, Mapping):
        return False
    return {"format_version", "method", "modalities"} <= set(value) or {"tree", "model", "params"} <= set(value)


def default_key(data: Data, method: Method | None = None) -> str:
    """Return the key of the object's only result, or else the tool's own name."""
    keys = [key for key, record in data.uns.items() if is_record(record) and method in {None, record.get("method")}]
    return keys[0] if len(keys) == 1 else method or "scunc"


def used_modalities(data: Data, key: str) -> list[str] | None:
    """Return the modalities that a fit or a mapping used, or None if `key` names neither."""
    if not is_record(data.uns.get(key)):
        return None
    return Group.of_result(key, data.uns[key]).group("modalities").names


def read_embedding(data: Data, key: str) -> np.ndarray:
    """Return the embedding of a fit or a mapping."""
    if f"X_{key}" in data.obsm:
        return np.asarray(data.obsm[f"X_{key}"])
    if is_record(data.uns.get(key)):
        raise damaged(key, f"obsm['X_{key}'] is missing")
    raise KeyError(f"There is no 'X_{key}' in obsm. It has {list(data.obsm)}.")
