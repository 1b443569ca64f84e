"""Name clusters from lists of markers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._math._backend import TINY
from ._names import Feature, FeatureNames
from ._sums import Moments

_OFF = 0.2  # Ambient reads and doublets give a cluster up to this much of a marker.
_ON = 0.6
_SEEN = 0.1  # Of a cluster's cells must have a gene, or it is only where the ambient reads are commonest.
_ABSENT = 0.05  # What a missing marker counts as. A list of five then survives one, and a shorter list does not.
_ENOUGH = 0.5
_LEAD = 0.15  # What one of three markers loses when it is only half there is a little more.


@dataclass(frozen=True)
class Marker:
    """An entry of a list: what it was called, the features of that name, and whether they must be there."""

    name: str
    features: tuple[Feature, ...]
    is_positive: bool

    @classmethod
    def parse(cls, text: str, names: FeatureNames) -> Marker:
        """Read a name that may end in + or -."""
        text = text.strip()
        has_sign = text.endswith(("+", "-", "\N{MINUS SIGN}")) and not names.find(text)
        name = text[:-1].strip() if has_sign else text
        return cls(name, tuple(names.find(name)), not has_sign or text.endswith("+"))


def name_clusters(
    lists: Mapping[str, Sequence[Marker]], moments: Mapping[str, Moments], antibodies: Sequence[str]
) -> pd.DataFrame:
    """Return each cluster's best name and its rival, with their scores, and whether that name is clear."""
    names = list(lists)
    scores = np.column_stack([_score(markers, moments, antibodies) for markers in lists.values()])
    sets = [{(marker.features, marker.is_positive) for marker in markers} for markers in lists.values()]
    is_within = np.array([[first < second for second in sets] for first in sets])
    rows = []
    for own in scores:
        # A list that holds all of another's markers names a subtype. Where it fits about as well, it says more.
        has_subtype = (is_within & (own >= _ENOUGH) & (own > own[:, None] - _LEAD)).any(1)
        best = np.where(has_subtype, -1, own).argmax()
        rivals = np.where(is_within[:, best] | is_within[best], 0, own)
        rivals[best] = 0
        is_clear = own[best] >= max(_ENOUGH, rivals.max() + _LEAD)
        rows.append((names[best], own[best], names[rivals.argmax()] if rivals.any() else "", rivals.max(), is_clear))
    return pd.DataFrame(rows, columns=["best", "score", "rival", "rival_score", "is_clear"])


def _score(markers: Sequence[Marker], moments: Mapping[str, Moments], antibodies: Sequence[str]) -> np.ndarray:
    """Return the geometric mean of the positive markers' levels, less the share that the worst negative one takes."""
    levels = np.array([_level(marker, moments, antibodies) for marker in markers])
    is_positive = np.array([marker.is_positive for marker in markers])
    positive = np.exp(np.log(levels[is_positive].clip(min=_ABSENT)).mean(0))
    return positive * (1 - levels[~is_positive].max(0, initial=0))


def _level(marker: Marker, moments: Mapping[str, Moments], antibodies: Sequence[str]) -> np.ndarray:
    """Return how far each cluster has a marker, from 0 to 1. An antibody that works decides, where it was measured."""
    level = np.zeros(len(next(iter(moments.values())).mean))
    for feature in sorted(marker.features, key=lambda feature: feature.modality in antibodies):
        own = moments[feature.modality]
        share = own.share[:, feature.position]
        mean = own.mean[:, feature.position]
        is_measured = own.n_cells[:, feature.position] > 0
        if feature.modality in antibodies:
            level = np.where(is_measured & (share.max() > _OFF), _ramp(share), level)
        else:
            above = mean - mean.min(initial=0)
            relative = _ramp(above / (above.max() + TINY)) * np.minimum(share / _SEEN, 1)
            level = np.maximum(level, relative * is_measured)
    return level


def _ramp(values: np.ndarray) -> np.ndarray:
    return ((values - _OFF) / (_ON - _OFF)).clip(0, 1)
