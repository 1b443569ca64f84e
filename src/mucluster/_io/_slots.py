"""Where a call writes, and whether it may: what mucluster did not write belongs to the user."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import get_args

import pandas as pd

from ._handler import Data, DataHandler
from ._result import Method
from ._schema import is_note
from ._stored import is_record

LEVELS = ("coarse", "fine")
"""The suffixes of the labels above and below the types."""

UNASSIGNED = "unassigned"
"""The label that the command line gives the cells that were not clustered."""


@dataclass(frozen=True)
class Slot:
    """A named place in the object, or in one of its modalities."""

    owner: Data
    prefix: str
    """How a message names the owner."""
    attribute: str
    name: str

    def __str__(self) -> str:
        return f"{self.prefix}{self.attribute}[{self.name!r}]"

    @property
    def is_taken(self) -> bool:
        """Whether something is there."""
        return self.name in self._entries

    def clear(self) -> None:
        """Remove what is there."""
        if self.is_taken and self.attribute == "obs":  # A new table, since a modality may be a view.
            self.owner.obs = self.owner.obs.drop(columns=self.name)
        elif self.is_taken:
            del self._entries[self.name]

    @property
    def _entries(self) -> MutableMapping[str, object]:
        return getattr(self.owner, self.attribute)


def label_slots(handler: DataHandler, key: str) -> list[Slot]:
    """List the slots that any labels take: their columns, and their record."""
    return [*_column_slots(handler, key), Slot(handler.data, "", "uns", key)]


def result_slots(handler: DataHandler, key: str, suffixes: Sequence[str]) -> list[Slot]:
    """List the slots of a fit or a mapping whose further columns have the given suffixes."""
    data = handler.data
    slots = label_slots(handler, key)
    for suffix in suffixes:
        slots += _column_slots(handler, f"{key}_{suffix}")
    slots += [Slot(data, "", "uns", f"{key}_muon")]
    slots += [Slot(owner, prefix, "obsm", f"X_{key}") for prefix, owner in _owners(handler)]
    slots += [Slot(data, "", "obsm", f"X_{key}_umap")]
    slots += [Slot(data, "", "obsp", name) for name in (f"{key}_connectivities", f"{key}_distances")]
    return slots + [Slot(owner, prefix, "varm", f"{key}_loadings") for prefix, owner in _owners(handler)]


def layer_slots(handler: DataHandler, name: str, layer: str) -> list[Slot]:
    """List the slots that a layer of a modality takes: itself, and its record."""
    prefix = f"mod[{name!r}]." if handler.tables else ""
    return [Slot(handler.adata(name), prefix, attribute, layer) for attribute in ("layers", "uns")]


def earlier_slots(handler: DataHandler, key: str) -> list[Slot]:
    """List the slots that an earlier call with the same key wrote."""
    record = handler.data.uns.get(key)
    if is_record(record):
        return result_slots(handler, key, own_suffixes(handler, key))
    if is_note(record):
        return label_slots(handler, key)
    parent, _, suffix = key.rpartition("_")
    if record is None and suffix in LEVELS and is_record(handler.data.uns.get(parent)):
        return _column_slots(handler, key) if suffix in handler.data.uns[parent].get("columns", ()) else []
    if record is None and _has_detached_labels(handler, key):
        columns = [name for _, owner in _owners(handler) for name in owner.obs if isinstance(name, str)]
        suffixes = [name.removeprefix(f"{key}_") for name in columns]
        own = [suffix for suffix in suffixes if suffix in {"confidence", *LEVELS} or suffix.startswith("weight_")]
        slots = result_slots(handler, key, own)
        return [slot for slot in slots if slot.attribute in {"obs", "varm"} or slot.name == f"X_{key}"]
    return []


def own_suffixes(handler: DataHandler, key: str) -> list[str]:
    """List the further columns that a fit or a mapping wrote, and that no other result has taken over."""
    record = handler.data.uns[key]
    usual = ["confidence", *(f"weight_{name}" for name in handler.names)]
    usual += LEVELS if record.get("format_version") != 1 else ()
    return [suffix for suffix in record.get("columns", usual) if not _is_taken_over(handler, key, suffix)]


def free_levels(handler: DataHandler, key: str) -> list[str]:
    """List the levels that a result can write: those whose names no other result has been given."""
    return [level for level in LEVELS if not _is_taken_over(handler, key, level)]


def check_writable(handler: DataHandler, key: object, *, copy: bool, argument: str = "key_added") -> None:
    """Refuse, before any work is done, a key or an object that the result could not be written to."""
    if not isinstance(key, str) or not key.strip(".") or "/" in key or key == "_index":
        raise ValueError(f"`{argument}` must be a non-empty string without '/', not {key!r}.")
    if key in handler.tables:
        raise ValueError(f"`{argument}` {key!r} is the name of a modality. Choose another.")
    if handler.data.is_view and not copy:
        raise ValueError(
            "This object is a view of another, and writing to it would detach it. Pass `copy=True`, call `.copy()` "
            "first, or pass the whole object with `mask_obs`."
        )
    if copy and handler.data.isbacked:
        raise ValueError("A backed object cannot be copied. Pass `copy=False`.")


def check_free(wanted: Sequence[Slot], own: Sequence[Slot], *, argument: str = "key_added") -> None:
    """Refuse to replace anything but mucluster's `own` slots."""
    own_names = set(map(str, own))
    taken = [str(slot) for slot in wanted if slot.is_taken and str(slot) not in own_names]
    if taken:
        raise ValueError(
            f"The result would replace {', '.join(taken)}, which mucluster has no record of writing under that name. "
            f"Choose another `{argument}`, or pass `overwrite=True`."
        )


def _is_taken_over(handler: DataHandler, key: str, suffix: str) -> bool:
    other = handler.data.uns.get(f"{key}_{suffix}")
    return is_record(other) or is_note(other)


def _owners(handler: DataHandler) -> Iterator[tuple[str, Data]]:
    yield "", handler.data
    for name, adata in handler.tables.items():
        yield f"mod[{name!r}].", adata


def _column_slots(handler: DataHandler, name: str) -> list[Slot]:
    """List a column in the object and in each modality, with the copies that mudata pulls up from those."""
    slots = [Slot(owner, prefix, "obs", name) for prefix, owner in _owners(handler)]
    return slots + [Slot(handler.data, "", "obs", f"{modality}:{name}") for modality in handler.tables]


def _has_detached_labels(handler: DataHandler, key: str) -> bool:
    """Tell whether a tool's labels have lost their record, as in a modality that was taken out of its MuData."""
    columns = [owner.obs[key] for _, owner in _owners(handler) if key in owner.obs]
    return key in get_args(Method) and bool(columns) and all(map(_is_numbered, columns))


def _is_numbered(column: pd.Series) -> bool:
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return False
    return all(isinstance(name, str) and (name.isdigit() or name == UNASSIGNED) for name in column.cat.categories)
