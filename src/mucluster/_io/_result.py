"""A fit as it is stored: the model, how it was made, and where its cells lie in the tree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from .._model._model import Model
from .._plnmfg._embedder import PlnmfgEmbedder
from .._space._views import Kind, Modality
from ._selection import Selection

Method = Literal["scunc", "plnmfg"]
Preset = Literal["default", "paper"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of a fit that are not parameters of its model."""

    preset: Preset
    batch_key: str | None
    neighbors_key: str | None
    pseudo_labels: str | None
    fixed_weights: bool
    seed: int | None
    device: str


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What was read for a modality."""

    kind: Kind
    place: str
    values: str
    """What the matrix held, such as counts."""
    n_cells: int
    features_left_out: Mapping[str, Sequence[str]]

    @classmethod
    def of(cls, modality: Modality) -> Usage:
        """Describe a modality that has been scanned."""
        return cls(
            kind=modality.kind,
            place=modality.place,
            values="generic" if modality.kind == "generic" else modality.encoding.form,
            n_cells=len(modality.cells),
            features_left_out=modality.features_left_out,
        )

    @property
    def representation(self) -> str | None:
        """The entry of obsm that was given as `use_rep`, if any."""
        slot, _, key = self.place.partition("/")
        return key if slot == "obsm" and self.kind == "generic" else None

    @property
    def layer(self) -> str | None:
        """The `layer` that reads the same matrix, if any does."""
        slot, _, key = self.place.partition("/")
        return None if slot == "obsm" else key or slot


@dataclass(frozen=True, kw_only=True)
class Result:
    """What `uns[key]` holds."""

    model: Model
    options: Options
    usage: Mapping[str, Usage]
    left_out: Mapping[str, str]
    """The reason for each modality that was not used."""
    set_aside: Mapping[str, int]
    """The number of cells that did not shape the fit, by reason."""
    cell_hashes: np.ndarray
    """Of the fitted cells' names."""
    embedding_hashes: np.ndarray
    """Of their rows of the embedding, which stay with them however they are renamed."""
    leaves: np.ndarray

    @property
    def method(self) -> Method:
        """The tool that made it."""
        return "plnmfg" if isinstance(self.model.embedder, PlnmfgEmbedder) else "scunc"

    @property
    def n_clusters(self) -> int:
        """The number of labels that the fitted cells got."""
        return len(np.unique(self.model.hierarchy.leaf_clusters[self.leaves]))

    def selection(self) -> Selection:
        """Return the arguments that read the same views again."""
        space = self.model.space
        weights = {name: weighting.weight for name, weighting in zip(space.names, space.weightings, strict=True)}
        masked = [fitted for fitted in space.modalities if fitted.mask is not None]
        masks = {fitted.name: pd.Series(fitted.mask, fitted.feature_names) for fitted in masked}
        return Selection(
            modalities={name: usage.kind for name, usage in self.usage.items()},
            layer={name: usage.layer for name, usage in self.usage.items()},
            use_rep={name: usage.representation for name, usage in self.usage.items()},
            mask_var=masks,
            batch_key=self.options.batch_key,
            weights=weights if self.options.fixed_weights else None,
            neighbors_key=self.options.neighbors_key,
            pseudo_labels=self.options.pseudo_labels,
        )


def hash_rows(embedding: np.ndarray) -> np.ndarray:
    """Return a number for each row of an embedding."""
    bits = np.ascontiguousarray(embedding, np.float32).view(np.uint32)
    # The raw stream of a bit generator is the same in every version of numpy.
    return np.einsum("ij,j->i", bits, np.random.PCG64(0).random_raw(bits.shape[1]))


def hash_names(names: np.ndarray) -> np.ndarray:
    """Return a number for each cell name."""
    return pd.util.hash_array(names.astype(object), categorize=False)
