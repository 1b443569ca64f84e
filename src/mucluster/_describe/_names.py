"""Find the features that a user means by a name."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .._space._views import Modality

# What vendors and pipelines add to an antibody's target, so that it differs from the gene's name.
_AFFIXES = re.compile(r"^(?:adt|prot|hu|ms|anti)[-_.]|[-_.](?:adt|ab|prot(?:ein)?|total_?seq[-_]?[a-d]?)$")
_CLONE = re.compile(r"(?<=\d)[-_.]\d$")  # A panel with two antibodies for CD4 numbers them, as in CD4-1.


@dataclass(frozen=True)
class Feature:
    """A column of a modality."""

    modality: str
    position: int
    name: str


class FeatureNames:
    """The names of all modalities' features. Of a repeated name, the first counts."""

    def __init__(self, modalities: Mapping[str, Modality]) -> None:
        self._exact: dict[str, dict[str, Feature]] = {}
        self._loose: dict[str, dict[str, Feature]] = {}
        for name, modality in modalities.items():
            features = [Feature(name, i, str(own)) for i, own in enumerate(modality.feature_names)][::-1]
            self._exact[name] = {feature.name: feature for feature in features}
            self._loose[name] = {feature.name.casefold(): feature for feature in features}
            if modality.kind == "adt":
                targets = {_AFFIXES.sub("", feature.name.casefold()): feature for feature in features}
                clones = {_CLONE.sub("", target): feature for target, feature in targets.items()}
                self._loose[name] = clones | targets | self._loose[name]

    def find(self, text: str) -> list[Feature]:
        """Return the feature of each modality that has the name, whatever its case and an antibody's affixes.

        ``adt:CD4`` looks in one modality alone.
        """
        prefix, _, rest = text.partition(":")
        is_prefixed = prefix in self._exact and not any(text in names for names in self._exact.values())
        name = rest if is_prefixed else text
        modalities = [prefix] if is_prefixed else list(self._exact)
        found = [self._exact[own].get(name) or self._loose[own].get(name.casefold()) for own in modalities]
        return [feature for feature in found if feature is not None]

    def best(self, text: str) -> Feature | None:
        """Return the one that has the very name, or else the first."""
        return min(self.find(text), key=lambda feature: feature.name != text, default=None)
