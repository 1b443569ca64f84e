"""Turn the user's object and the common arguments into assays that are ready to fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .._math._linear import Block
from .._prep._assay import Assay
from ._cells import batch_codes, check_enough, check_names_unique, obs_column, pair
from ._choose import Choice, check_names, choose
from ._sources import Data, list_sources


@dataclass(frozen=True)
class Request:
    """What is to be clustered."""

    choices: list[Choice]
    left_out: dict[str, str]
    assays: list[Assay]
    cells: np.ndarray
    """Positions in the object's obs."""
    cell_names: np.ndarray
    batches: np.ndarray | None
    weights: list[float] | None
    classes: np.ndarray | None
    """The user's pseudo-labels as numbers, -1 for none."""


def read_request(
    data: Data,
    *,
    modalities: Any,
    layer: Any,
    use_rep: Any,
    mask_var: Any,
    mask_obs: Any,
    batch_key: str | None,
    weights: Any,
    pseudo_labels: str | None = None,
) -> Request:
    """Validate the arguments against the object, choose the matrices and pair the cells."""
    sources = list_sources(data)
    check_names_unique(data)
    choices, left_out = choose(sources, modalities, layer, use_rep, mask_var)
    if weights is not None:
        order = [name for name in sources if name not in left_out] if modalities is None else modalities
        fixed = _fixed_weights(weights, [order] if isinstance(order, str) else list(order), list(sources))
        left_out |= {name: "given a weight of 0" for name, weight in fixed.items() if weight == 0}
        choices = [choice for choice in choices if fixed[choice.assay.name] > 0]
    cells, assays = pair(data, choices, mask_obs)
    check_enough(len(cells))
    # A subset may lie wholly among the cells that lack a modality.
    left_out |= {assay.name: "not measured in these cells" for assay in assays if not len(assay.cells)}
    choices = [choice for choice in choices if choice.assay.name not in left_out]
    assays = [assay for assay in assays if assay.name not in left_out]
    batches = None if batch_key is None else batch_codes(data, batch_key, cells)
    if batches is not None:
        choices = [_without_unmeasured(choice, assay, batches) for choice, assay in zip(choices, assays, strict=True)]
        assays = pair(data, choices, mask_obs)[1]
    names = data.obs_names[cells].to_numpy(dtype=object)
    by_assay = None if weights is None else [fixed[assay.name] for assay in assays]
    classes = None
    if pseudo_labels is not None:
        classes = pd.factorize(obs_column(data, pseudo_labels, "pseudo_labels").iloc[cells])[0]
    return Request(choices, left_out, assays, cells, names, batches, by_assay, classes)


def _fixed_weights(weights: Any, used: list[str], known: list[str]) -> dict[str, float]:
    if not isinstance(weights, Mapping):
        values = np.atleast_1d(weights)
        weights = dict(zip(used, values, strict=True)) if len(values) == len(used) else {}
    check_names("weights", weights, known)
    numbers = [weights.get(name) for name in used]
    if not all(isinstance(w, int | float | np.number) and 0 <= w < np.inf for w in numbers) or not any(numbers):
        raise ValueError(f"`weights` needs a non-negative number for each of {used}, and one of them above 0.")
    return {name: float(weights[name]) for name in used}


def _without_unmeasured(choice: Choice, assay: Assay, batches: np.ndarray) -> Choice:
    """Leave out the proteins that are all zero in a batch: they were not in its panel."""
    if assay.kind != "adt":
        return choice
    unmeasured = np.zeros(assay.matrix.shape[1], bool)
    for batch in np.unique(own := batches[assay.cells]):
        if (own == batch).sum() >= 20:
            seen = np.any(assay.matrix.keep_rows(own == batch).map(_detected), axis=0)
            unmeasured |= ~seen & seen.any()
    return choice.without(unmeasured, "all zero in a batch")


def _detected(block: Block) -> np.ndarray:
    return np.asarray((block != 0).sum(0)).ravel() > 0
