"""The parameters of scUNC's network and its training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from .._checks import check_choice, check_count, check_flag, check_number
from ._network import Network
from ._transformer import Transformer

InputFeatures = Literal["reduced", "scaled"]
Architecture = Literal["attention", "transformer"]


@dataclass(frozen=True, kw_only=True)
class ScuncSettings:
    """See :func:`mucluster.tl.scunc` for the meaning of each."""

    features: InputFeatures
    architecture: Architecture
    hidden_layers: Sequence[int]
    code_size: int | Literal["auto"]
    attention: bool
    n_landmarks: int
    noise: float
    modality_dropout: float
    learning_rate: float
    batch_size: int
    epoch_size: int | Literal["all"]
    pretrain_epochs: int
    clustering_weight: float
    reconstruction_weight: float

    def __post_init__(self) -> None:
        check_choice("features", self.features, get_args(InputFeatures))
        check_choice("architecture", self.architecture, get_args(Architecture))
        widths = self.hidden_layers
        if np.ndim(widths) != 1 or not all(isinstance(width, int | np.integer) and width > 0 for width in widths):
            raise ValueError(f"`hidden_layers` must be a sequence of whole numbers above 0, not {widths!r}.")
        if self.code_size != "auto":
            check_count("code_size", self.code_size, above=None)
        check_flag("attention", self.attention)
        check_count("n_landmarks", self.n_landmarks)
        check_number("noise", self.noise)
        check_number("modality_dropout", self.modality_dropout)
        check_number("learning_rate", self.learning_rate, above=0)
        check_count("batch_size", self.batch_size)
        if self.epoch_size != "all":
            check_count("epoch_size", self.epoch_size, above=None)
        check_count("pretrain_epochs", self.pretrain_epochs, above=None)
        check_number("clustering_weight", self.clustering_weight)
        check_number("reconstruction_weight", self.reconstruction_weight)

    @property
    def network(self) -> type[Network]:
        """The class of the network."""
        return Transformer if self.architecture == "transformer" else Network

    @property
    def fixed_code_size(self) -> int | None:
        """The size of the joint code, or None if it is that of the input."""
        return None if self.code_size in {"auto", 0} else int(self.code_size)

    @property
    def epoch_limit(self) -> int | None:
        """The most cells in an epoch, or None for all."""
        return None if self.epoch_size in {"all", 0} else int(self.epoch_size)
