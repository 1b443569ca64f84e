"""The parameters of PLNMFG's factorisation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

from .._checks import check_choice, check_count, check_flag, check_number

Start = Literal["merged", "kmeans"]

_SPARE_FACTORS = 5  # Beyond one for each cluster, for the background and for what varies within the clusters.


@dataclass(frozen=True, kw_only=True)
class PlnmfgSettings:
    """See :func:`mucluster.tl.plnmfg` for the meaning of each."""

    n_factors: int | Literal["auto"]
    start: Start
    background: bool
    impute: bool
    imputation_penalty: float
    pseudo_label_weight: float
    adaptive_weights: bool
    weight_priors: bool
    weight_exponent: float
    centroid_weight: float
    graph_weight: float
    binary_graph: bool
    max_iter: int
    tol: float

    def __post_init__(self) -> None:
        if self.n_factors != "auto":
            check_count("n_factors", self.n_factors, above=None)
        check_choice("start", self.start, get_args(Start))
        check_flag("background", self.background)
        check_flag("impute", self.impute)
        check_number("imputation_penalty", self.imputation_penalty)
        check_number("pseudo_label_weight", self.pseudo_label_weight)
        check_flag("adaptive_weights", self.adaptive_weights)
        check_flag("weight_priors", self.weight_priors)
        check_number("weight_exponent", self.weight_exponent, above=1)
        check_number("centroid_weight", self.centroid_weight)
        check_number("graph_weight", self.graph_weight)
        check_flag("binary_graph", self.binary_graph)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def factors_for(self, n_clusters: int) -> int:
        """Return the number of factors to fit."""
        return n_clusters + _SPARE_FACTORS if self.n_factors in {"auto", 0} else int(self.n_factors)
