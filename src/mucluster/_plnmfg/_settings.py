"""The parameters of PLNMFG, and its presets."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Settings:
    """See :func:`mucluster.tl.plnmfg` for the meaning of each. An `n_factors` of 0 means automatic."""

    n_factors: int = 0
    impute: bool = True
    imputation_penalty: float = 1.0
    pseudo_label_weight: float = 0.02
    adaptive_weights: bool = True
    weight_exponent: float = 5.0
    centroid_weight: float = 0.1
    graph_weight: float = 0.5
    max_iter: int = 100
    tol: float = 1e-3
    n_neighbors: int = 20
    resolution: float = 3.0
    flavor: str = "igraph"
    merge_rule: str = "evidence"
    merge_threshold: float = 0.5
    max_cells: int = 15_000


PRESETS = {
    "default": Settings(),
    "paper": replace(
        Settings(),
        n_factors=40,
        imputation_penalty=0.0,
        pseudo_label_weight=0.001,
        centroid_weight=0.01,
        graph_weight=1.0,
        n_neighbors=5,
        max_iter=20,
    ),
}
