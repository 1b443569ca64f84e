"""The arguments that say what is to be read, and their meaning for each modality."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._checks import check_modality_names, examples
from .._space._views import KINDS, Kind
from ._handler import DataHandler

Modalities = str | Sequence[str] | Mapping[str, Kind | None]
Names = str | Mapping[str, str | None]
type Mask = str | np.ndarray | pd.Series


@dataclass(frozen=True, kw_only=True)
class Selection:
    """See :func:`mucluster.tl.scunc` for the meaning of each."""

    modalities: Modalities | None = None
    layer: Names | None = None
    use_rep: Names | None = None
    mask_var: Mask | Mapping[str, Mask] | None = None
    mask_obs: Mask | None = None
    batch_key: str | None = None
    weights: Mapping[str, float] | None = None
    neighbors_key: str | None = None
    pseudo_labels: str | None = None
    with_controls: bool = False
    """Whether isotype controls, spike-ins and the like are read too."""

    def kinds(self, handler: DataHandler) -> tuple[dict[str, Kind | None], dict[str, str]]:
        """Return the modalities to use, with any kind that was given, and the reason for each that is left out."""
        left_out = {}
        kinds: dict[str, Kind | None]
        if self.modalities is None:
            roles = {name: handler.role(name) for name in handler.names}
            left_out = {name: role for name, role in roles.items() if role and role not in KINDS}
            kinds = {name: None for name in handler.names if name not in left_out}
        elif isinstance(self.modalities, Mapping):
            kinds = dict(self.modalities)
        else:
            kinds = dict.fromkeys([self.modalities] if isinstance(self.modalities, str) else self.modalities)
        check_modality_names("modalities", kinds, handler.names)
        for kind in kinds.values():
            if kind is not None and kind not in KINDS:
                raise ValueError(f"Unknown kind {kind!r} in `modalities`: use one of {examples(KINDS, len(KINDS))}.")
        if not kinds:
            found = "; ".join(f"{name!r} holds {role}" for name, role in left_out.items()) or "none was given"
            raise ValueError(f"There is no modality to cluster: {found}. Name those to use in `modalities`.")
        return kinds, left_out

    def places(self, handler: DataHandler, used: Sequence[str]) -> dict[str, str]:
        """Return the matrix to read, for each modality that `layer` or `use_rep` applies to."""

        def has_layer(name: str, key: str) -> bool:
            return key in {*handler.adata(name).layers, "X", "raw"}

        def has_rep(name: str, key: str) -> bool:
            return key in {*handler.adata(name).obsm, "X"}

        layers = _by_modality("layer", self.layer, handler, used, has_layer)
        reps = _by_modality("use_rep", self.use_rep, handler, used, has_rep)
        places = {}
        for name in used:
            if name in layers and name in reps:
                raise ValueError(f"Both `layer` and `use_rep` were given for modality {name!r}. Choose one.")
            key = layers.get(name) or reps.get(name)
            if name in reps and key != "X":
                places[name] = f"obsm/{key}"
            elif key is not None and not handler.is_in_obsm(name):
                places[name] = _matrix_place(handler, name, key)
        return places

    def feature_masks(self, handler: DataHandler, used: Sequence[str]) -> dict[str, Mask]:
        """Return the mask of each modality that has one."""
        return _by_modality("mask_var", self.mask_var, handler, used, lambda name, key: key in handler.adata(name).var)

    def fixed_weights(self, handler: DataHandler, used: Sequence[str]) -> dict[str, float]:
        """Return each modality's weight, or nothing if they are to be learned. A sequence is in the order of `used`."""
        weights = self.weights
        if weights is None:
            return {}
        if not isinstance(weights, Mapping):
            values = np.atleast_1d(weights)
            weights = dict(zip(used, values, strict=True)) if len(values) == len(used) else {}
        check_modality_names("weights", weights, handler.names)
        numbers = [weights.get(name) for name in used]
        are_valid = all(isinstance(number, int | float | np.number) and 0 <= number < np.inf for number in numbers)
        if not are_valid or not any(numbers):
            raise ValueError(f"`weights` needs a non-negative number for each of {used}, and one of them above 0.")
        return {name: float(weights[name]) for name in used}


def _by_modality[T](
    argument: str,
    value: T | Mapping[str, T | None] | None,
    handler: DataHandler,
    used: Sequence[str],
    has: Callable[[str, str], bool],
) -> dict[str, T]:
    """Expand an argument to a mapping. A single name applies to the modalities that have it; one of them must."""
    if value is None:
        return {}
    if isinstance(value, Mapping):
        check_modality_names(argument, value, handler.names)
        given = {name: item for name, item in value.items() if item is not None and name in used}
    else:
        having = [name for name in used if isinstance(value, str) and has(name, value)]
        given = dict.fromkeys(having or used, value)
    for name, item in given.items():
        if not isinstance(item, str) and argument != "mask_var":
            raise TypeError(f"`{argument}` must be a name, or a mapping from modality to name.")
        if isinstance(item, str) and not has(name, item):
            raise KeyError(f"`{argument}`: modality {name!r} has no {item!r}.")
    return given


def _matrix_place(handler: DataHandler, name: str, key: str) -> str:
    if key in handler.adata(name).layers:
        return f"layers/{key}"
    if key not in handler.places(name):
        raise KeyError(f"Modality {name!r} has no {key}.")
    return key
