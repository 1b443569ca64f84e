"""The splits of a stored tree, with the cells and the labels that the object has now."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from .._cluster._tests import SplitTest, find_test
from ._stored import StoredResult

Level = Literal["coarse", "types", "fine"]


@dataclass(frozen=True)
class Split:
    """A merge of the tree, seen from above."""

    step: int
    """Of the merge."""
    level: Level
    """The first at which its sides are apart."""
    sides: np.ndarray
    """2 x leaves."""
    is_in_branch: bool
    """Whether it was found by looking again inside a cluster of the joint space."""
    test: SplitTest | None
    """The one that came nearest to joining the sides."""


def find_splits(stored: StoredResult) -> list[Split]:
    """Return the splits from the top of the tree down to the fine level."""
    hierarchy = stored.result.model.hierarchy
    tree = hierarchy.tree
    cuts = hierarchy.cuts
    branches = hierarchy.leaf_branches
    splits = []
    for n_before in range(1, cuts.fine):
        step = tree.n_leaves - 1 - n_before
        sides = tree.members[tree.children[step]]
        leaves = sides.any(0)
        level: Level = "coarse" if n_before < cuts.coarse else "types" if n_before < cuts.types else "fine"
        is_in_branch = not np.ptp(branches[leaves]) and bool(np.ptp(hierarchy.leaf_groups[leaves]))
        splits.append(Split(step, level, sides, is_in_branch, find_test(hierarchy.tests, tree.members, *sides)))
    return splits


def leaf_names(stored: StoredResult, leaves: np.ndarray, suffix: str = "") -> pd.Series:
    """Return the label that each leaf's cells have in a column. It is missing if the cells or the column are."""
    name = f"{stored.key}{suffix}"
    labels = stored.column(suffix) if name in stored.data.obs or not suffix else pd.Series(np.full(len(leaves), None))
    by_leaf = pd.Series(labels.to_numpy(dtype=object)[leaves >= 0]).groupby(leaves[leaves >= 0]).first()
    return by_leaf.reindex(range(stored.result.model.hierarchy.tree.n_leaves))
