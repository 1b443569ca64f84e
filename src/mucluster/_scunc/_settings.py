"""The parameters of scUNC, and its presets."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Settings:
    """See :func:`mucluster.tl.scunc` for the meaning of each. A `code_size` or `epoch_size` of 0 means automatic."""

    features: str = "reduced"
    hidden_layers: tuple[int, ...] = (64,)
    code_size: int = 0
    attention: bool = True
    n_landmarks: int = 64
    noise: float = 1.0
    modality_dropout: float = 0.3
    learning_rate: float = 3e-3
    batch_size: int = 256
    epoch_size: int = 2560
    pretrain_epochs: int = 20
    patience: int = 1
    clustering_weight: float = 0.1
    reconstruction_weight: float = 100.0
    n_neighbors: int = 20
    resolution: float = 3.0
    flavor: str = "igraph"
    merge_rule: str = "evidence"
    merge_threshold: float = 0.45
    max_cells: int = 15_000
    min_clusters: int = 1
    assignment: str = "student"


PRESETS = {
    "default": Settings(),
    "paper": replace(
        Settings(),
        features="scaled",
        hidden_layers=(512, 256, 128),
        code_size=100,
        n_landmarks=256,
        noise=0.0,
        modality_dropout=0.0,
        learning_rate=1e-4,
        batch_size=1024,
        epoch_size=0,
        pretrain_epochs=100,
        patience=50,
        n_neighbors=15,
        merge_rule="dip",
        merge_threshold=1.0,
        min_clusters=3,
        assignment="nearest",
    ),
}
