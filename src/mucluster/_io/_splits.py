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
        fitted = leaves[: len(branches)]
        is_subdivision = not sides[1, : len(branches)].any()
        is_in_branch = is_subdivision or (not np.ptp(branches[fitted]) and bool(np.ptp(hierarchy.leaf_groups[fitted])))
        splits.append(Split(step, level, sides, is_in_branch, find_test(hierarchy.tests, tree.members, *sides)))
    return splits


def leaf_names(stored: StoredResult, leaves: np.ndarray, suffix: str = "") -> pd.Series:
    """Return the commonest label of each leaf's cells in a column. It is missing if the cells or the column are."""
    name = f"{stored.key}{suffix}"
    labels = stored.column(suffix) if name in stored.data.obs or not suffix else pd.Series(np.full(len(leaves), None))
    pairs = pd.DataFrame({"leaf": leaves, "label": labels.to_numpy(dtype=object)})[leaves >= 0]
    by_leaf = pairs.value_counts().reset_index().drop_duplicates("leaf").set_index("leaf")["label"]
    return by_leaf.reindex(range(stored.result.model.hierarchy.tree.n_leaves))
