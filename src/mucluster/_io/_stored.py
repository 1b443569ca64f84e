"""Find a stored result in the user's object, and read it back."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._checks import examples
from .._plnmfg._embedder import Factors, PlnmfgEmbedder
from .._screen._screening import as_measured
from .._space._views import KINDS, Kind
from ._group import Group, damaged
from ._handler import Data, DataHandler, load_annotation
from ._migrate import migrate
from ._read import Reading, read_views
from ._result import Method, Result, hash_names, hash_rows
from ._schema import FORMAT_VERSION, is_note, read_result
from ._selection import Selection


@dataclass(frozen=True)
class StoredResult:
    """A result, with the slots that belong to it in the object as it is now."""

    data: Data
    key: str
    result: Result
    groupby: str | None = None
    """A column of the user's that stands in for the labels."""

    @classmethod
    def find(cls, data: Data, key: str | None, method: Method | None = None) -> StoredResult:
        """Read a fit, which must be by `method` if that is given."""
        load_annotation(data)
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

    @classmethod
    def with_labels(
        cls, data: Data, key: str | None, groupby: str | None, method: Method | None = None
    ) -> StoredResult:
        """Read a fit, to be shown with the labels in `groupby`. `key` may name labels that were made from a fit."""
        load_annotation(data)
        source = source_key(data, key or groupby or "")
        if key is None:
            is_usable = is_record(data.uns.get(source)) and method in {None, data.uns[source].get("method")}
            return replace(cls.find(data, source if is_usable else None, method), groupby=groupby)
        return replace(cls.find(data, source, method), groupby=groupby or (key if key != source else None))

    @property
    def factors(self) -> Factors:
        """The factorisation, of a result that was found as one by PLNMFG."""
        embedder = self.result.model.embedder
        assert isinstance(embedder, PlnmfgEmbedder)
        return embedder.factors

    def column(self, suffix: str = "") -> pd.Series:
        """Return the labels, or the column whose name has the given suffix."""
        if self.groupby is not None and not suffix:
            return DataHandler(self.data).obs_column(self.groupby, "groupby")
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
        """Return each cell's leaf of the tree, or -1 if it was not fitted.

        Cells are found by their embedding, or by their names if that has been changed.
        """
        result = self.result
        covered = self.covered()
        by_name = _positions(result.cell_hashes, hash_names(self.data.obs_names.to_numpy()))
        if not covered[by_name >= 0].all() and (by_name[covered] >= 0).all() and not self._is_named_by_position():
            raise damaged(self.key, f"obsm['X_{self.key}'] has NaN or infinite values for fitted cells")
        found = _positions(result.embedding_hashes, hash_rows(self.embedding()))
        if (found[covered] >= 0).all():
            return np.where(covered, result.leaves[found], -1)
        leaves = np.where(covered, result.leaves[by_name], -1)
        if (by_name[covered] < 0).any() or (self._is_named_by_position() and not self._labels_follow(leaves)):
            raise ValueError(
                f"Cells were renamed, renumbered or added after {self.key!r} was fitted, so its tree has lost them."
            )
        return leaves

    def _is_named_by_position(self) -> bool:
        """Tell whether the names are numbers, which other cells take over whenever a table is numbered again."""
        return bool(self.data.obs_names.str.isdigit().all())

    def _labels_follow(self, leaves: np.ndarray) -> bool:
        """Tell whether each cluster's cells have one label, as they do if `leaves` belong to these cells."""
        clusters = self.result.model.hierarchy.leaf_clusters[leaves[leaves >= 0]]
        labels = pd.Series(replace(self, groupby=None).column().to_numpy()[leaves >= 0])
        return bool(labels.groupby(clusters).nunique().max() <= 1)


def _positions(known: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return a position in `known` for each of the `hashes`, or -1. Identical cells share theirs."""
    first = np.flatnonzero(~pd.Index(known).duplicated())
    found = pd.Index(known[first]).get_indexer(hashes)
    return np.where(found >= 0, first[found], -1)


def is_record(value: object) -> bool:
    """Tell whether an entry of uns is a result, even if it has lost a field."""
    if not isinstance(value, Mapping):
        return False
    return {"format_version", "method", "modalities"} <= set(value) or {"tree", "model", "params"} <= set(value)


def default_key(data: Data, method: Method | None = None) -> str:
    """Return the key of the object's only result, or else the tool's own name."""
    keys = [key for key, record in data.uns.items() if is_record(record) and method in {None, record.get("method")}]
    return keys[0] if len(keys) == 1 else method or "scunc"


def source_key(data: Data, column: str) -> str:
    """Return the key of the fit or mapping that a column of labels comes from, or else the column's own name."""
    record = data.uns.get(column)
    if is_note(record):
        return str(record["params"]["key"])
    for key, other in data.uns.items() if record is None else ():
        if is_record(other) and column in (f"{key}_{suffix}" for suffix in other.get("columns", ())):
            return key
    return column


def labels_column(data: Data, key: str | None, groupby: str | None) -> tuple[str, str]:
    """Return the column of labels that is meant, and the argument that names it."""
    if groupby is not None:
        return groupby, "groupby"
    return default_key(data) if key is None else key, "key"


def result_key(data: Data, key: str | None, groupby: str | None) -> str:
    """Return the result that such labels go with. A `groupby` of the user's own goes with the object's usual one."""
    source = source_key(data, key or groupby or default_key(data))
    is_users = key is None and not is_record(data.uns.get(source))
    return default_key(data) if is_users and is_record(data.uns.get(default_key(data))) else source


class UsedMatrix(NamedTuple):
    """What a fit or a mapping read for a modality."""

    kind: Kind
    place: str


def used_matrices(data: Data, key: str) -> dict[str, UsedMatrix]:
    """Return that for each modality that was used. It is empty if `key` names neither."""
    if not is_record(data.uns.get(key)):
        return {}
    modalities = Group.of_result(key, data.uns[key]).group("modalities")
    used = {name: modalities.group(name) for name in modalities.names}
    return {name: UsedMatrix(own.choice("kind", KINDS), own.text("matrix")) for name, own in used.items()}


def used_batch_key(handler: DataHandler, key: str) -> str | None:
    """Return the batches that a fit or a mapping was given, if the object still has them."""
    data = handler.data
    if not is_record(data.uns.get(key)):
        return None
    name = Group.of_result(key, data.uns[key]).group("params").optional_text("batch_key")
    return name if any(name in owner.obs for owner in (data, *handler.tables.values())) else None


def read_as_fitted(stored: StoredResult, handler: DataHandler, names: Container[str] | None = None) -> Reading:
    """Read the matrices that a fit read, as far as the object still has them, with each cell's panel.

    With `names`, only those modalities are scanned and returned.
    """
    usage = {name: own for name, own in stored.result.usage.items() if name in handler.names}
    usage = {name: own for name, own in usage.items() if names is None or name in names}
    selection = Selection(
        modalities={name: own.kind for name, own in usage.items()},
        batch_key=used_batch_key(handler, stored.key),
        layer={name: own.layer for name, own in usage.items()},
        use_rep={name: own.representation for name, own in usage.items()},
    )
    reading = read_views(handler, selection, for_fit=False)
    return replace(reading, views=as_measured(reading.views))


def read_embedding(data: Data, key: str) -> np.ndarray:
    """Return the embedding of a fit or a mapping."""
    if f"X_{key}" in data.obsm:
        return np.asarray(data.obsm[f"X_{key}"])
    if is_record(data.uns.get(key)):
        raise damaged(key, f"obsm['X_{key}'] is missing")
    raise KeyError(f"There is no 'X_{key}' in obsm. It has {list(data.obsm)}.")
