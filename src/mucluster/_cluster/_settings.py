"""The parameters of the clustering procedure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from .._checks import check_choice, check_count, check_flag, check_number

Flavor = Literal["igraph", "leidenalg"]
MergeRule = Literal["evidence", "dip"]
Assignment = Literal["student", "nearest"]

_CELLS_PER_CLUSTER = 3  # The largest cluster can then always be split into two of at least 2 cells.
_FEWEST_SEARCHED = 15_000  # A type of 0.1% of the cells then has enough for a micro-cluster and its test.
_FEWEST_TRAINING_CELLS = 100  # The dip test's balanced sample has this many.


@dataclass(frozen=True, kw_only=True)
class HierarchySettings:
    """See :func:`mucluster.tl.scunc` for the meaning of each."""

    n_clusters: int | None
    n_neighbors: int
    resolution: float
    flavor: Flavor
    merge_rule: MergeRule
    merge_threshold: float
    look_again: bool
    max_cells: int
    min_clusters: int
    patience: int
    assignment: Assignment

    def __post_init__(self) -> None:
        check_count("n_neighbors", self.n_neighbors, above=2)
        check_number("resolution", self.resolution, above=0)
        check_choice("flavor", self.flavor, get_args(Flavor))
        check_choice("merge_rule", self.merge_rule, get_args(MergeRule))
        check_number("merge_threshold", self.merge_threshold)
        check_flag("look_again", self.look_again)
        check_count("max_cells", self.max_cells, above=_FEWEST_TRAINING_CELLS - 1)
        check_count("min_clusters", self.min_clusters)
        check_count("patience", self.patience)
        check_choice("assignment", self.assignment, get_args(Assignment))

    @property
    def n_searched(self) -> int:
        """The number of cells in which the first clusters are sought, however few the method learns from."""
        return max(self.max_cells, _FEWEST_SEARCHED)


def check_n_clusters(n_clusters: object, n_cells: int) -> None:
    """Refuse a number of clusters that the cells cannot give."""
    most = n_cells // _CELLS_PER_CLUSTER
    if isinstance(n_clusters, bool) or not isinstance(n_clusters, int | np.integer) or not 1 <= n_clusters <= most:
        raise ValueError(
            f"`n_clusters` must be a whole number from 1 to {most} for {n_cells} cells, not {n_clusters!r}."
        )
