"""Fill and check the methods' parameters, and document the arguments that both tools share."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

import numpy as np

from .._cluster._classify import ASSIGNMENTS
from .._cluster._merge import RULES

S = TypeVar("S")
F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = {
    "features": ("reduced", "scaled"),
    "flavor": ("igraph", "leidenalg"),
    "merge_rule": RULES,
    "assignment": ASSIGNMENTS,
}
_ABOVE = {  # Any other number may be 0.
    **dict.fromkeys(("n_landmarks", "learning_rate", "batch_size", "patience", "min_clusters", "resolution"), 0),
    "max_iter": 0,
    "weight_exponent": 1,
    "n_neighbors": 2,
    "max_cells": 99,
}


def fill_settings(presets: Mapping[str, S], preset: str, arguments: Mapping[str, Any]) -> S:
    """Return a preset with each of the `arguments` that was given in place of its own value."""
    if preset not in presets:
        raise ValueError(f"Unknown preset {preset!r}: use {' or '.join(map(repr, presets))}.")
    base: Any = presets[preset]
    given = {name: (arguments[name], usual) for name, usual in asdict(base).items() if arguments[name] is not None}
    return replace(base, **{name: _checked(name, value, usual) for name, (value, usual) in given.items()})


def _checked(name: str, value: Any, usual: Any) -> Any:
    valid: Any
    if isinstance(usual, str):
        valid, wanted = value in _OPTIONS[name], " or ".join(map(repr, _OPTIONS[name]))
    elif isinstance(usual, bool):
        valid, wanted = isinstance(value, bool | np.bool_), "True or False"
    elif isinstance(usual, tuple):
        valid = np.ndim(value) == 1 and all(isinstance(width, int | np.integer) and width > 0 for width in value)
        wanted = "a sequence of whole numbers above 0"
    else:
        types = (int, np.integer) if isinstance(usual, int) else (int, float, np.number)
        valid = isinstance(value, types) and math.isfinite(value) and value >= 0 and value > _ABOVE.get(name, -1)
        wanted = "a whole number" if isinstance(usual, int) else "a number"
        wanted += f" above {_ABOVE[name]}" if name in _ABOVE else ", 0 or more"
    if not valid:
        raise ValueError(f"`{name}` must be {wanted}, not {value!r}.")
    return type(usual)(value)


_COMMON = """\
data
    A MuData, or an AnnData whose `var["feature_types"]` or `obsm["protein_expression"]` tells modalities apart.
n_clusters
    The exact number of clusters. None finds it from the data.
modalities
    The modalities to use, or a mapping from each to its kind: `"rna"`, `"atac"`, `"adt"` or `"generic"`. None uses
    all that describe cell state, and detects their kinds.
layer
    The layer to read, or a mapping by modality; `"X"` and `"raw"` name those slots. None takes the matrix that is
    nearest to raw counts. A single name applies to the modalities that have it, as in the next two.
use_rep
    An entry of a modality's `obsm` to use as it is, or a mapping by modality.
mask_var
    The features to use, as a boolean array or the name of a `var` column, or a mapping by modality. None chooses.
mask_obs
    The cells to cluster, as a boolean array or the name of an `obs` column. Features are chosen and reduced on
    those cells alone, and the other cells get missing values.
batch_key
    An `obs` column, global or in a modality, whose effect is to be removed.
weights
    A fixed weight for each modality. None learns them.
preset
    `"default"`, or `"paper"` for the published settings. It fills each method parameter that is left as None.
device
    `"cpu"`, `"cuda"`, `"cuda:<index>"`, or `"auto"` for a GPU if one works.
rng
    A seed or a numpy generator. The same seed on the same machine gives the same labels.
key_added
    The name of the result, by default that of the tool.
copy
    Whether to return a changed copy, and leave `data` as it is."""

_GRAPH = """\
n_neighbors
    The neighbours of each cell in the Jaccard graph, counting itself.
resolution
    The Leiden resolution of the micro-clusters. It need only be too high.
flavor
    The Leiden implementation: `"igraph"` or `"leidenalg"`.
merge_rule
    How a pair of clusters is scored, from 0 to 1: `"evidence"` adds the graph and the depth of the valley to the
    dip, and `"dip"` is the dip test's p-value on the line through the centres.
merge_threshold
    Pairs merge while their score reaches this. Lower gives fewer clusters; above 1, nothing merges.
max_cells
    The model is fitted on this many cells, plus the rare groups that such a sample would miss, and places the rest."""

_RETURNS = """\
A changed copy if `copy=True`, otherwise None. With `key` for `key_added`, it sets:

`obs[key]`
    The labels, `"0"` for the largest cluster; also in each modality's `obs`.
`obs[f"{key}_confidence"]`, `obs[f"{key}_weight_{modality}"]`
    How sure each label is, and how much of the evidence for it each modality gave, from 0 to 1.
`obsm[f"X_{key}"]`
    The joint embedding.
`obsp[f"{key}_connectivities"]`, `obsp[f"{key}_distances"]`
    Its graph. Pass `neighbors_key=key` to scanpy, and `neighbors_key=f"{key}_muon"` to `muon.tl.umap`.
`uns[key]`
    The parameters, what each modality used, the loss history, the merge tree and the fitted model."""


def shared_docs(function: F) -> F:
    """Fill in the parts of a docstring that both tools share."""
    text = inspect.getdoc(function) or ""
    for name, part in {"common": _COMMON, "graph": _GRAPH, "returns": _RETURNS}.items():
        text = text.replace(f"<{name}>", part)
    function.__doc__ = text
    return function


def check_count(name: str, value: object) -> None:
    """Refuse anything but a whole number above 0."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"`{name}` must be a whole number above 0, not {value!r}.")
