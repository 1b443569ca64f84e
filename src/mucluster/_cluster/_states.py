"""Find the graded states inside types, and tell which of them differ enough to be types themselves."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._math._linear import indicator
from ._leaves import leaf_means
from ._lineages import mean_squared_distance
from ._settings import HierarchySettings
from ._tester import Tester
from ._tests import NodeTest
from ._tree import Tree

_FAR = 1 / 4  # Of the mean squared distance between branches: half their usual distance.
_LARGE = 1 / 30  # Of the variance of all cells: what the mean one of 30 components holds.


@dataclass(frozen=True)
class States:
    """The top merges of each cluster, as tested."""

    is_state: np.ndarray
    """For each merge: whether it joins states."""
    tests: list[NodeTest]


def find_states(tree: Tree, tester: Tester, settings: HierarchySettings) -> States:
    """Test the merges from the top of each cluster, until a test finds nothing.

    A piece from the middle of one population is flat too, so only what a split has left whole is tested.
    """
    is_state = np.zeros(len(tree.merges), bool)
    is_whole = np.ones(len(tree.members), bool)
    tests = []
    for step in reversed(range(len(tree.merges))):
        left, right = tree.children[step].tolist()
        was_forced = tree.scores[step] < settings.merge_threshold
        if is_whole[tree.n_leaves + step] and (was_forced or settings.merge_rule == "evidence"):
            a = tester.part(np.flatnonzero(tree.members[left]))
            b = tester.part(np.flatnonzero(tree.members[right]))
            if tester.can_test(a, b):
                tests.append(NodeTest(left, right, tester.test(a, b)))
                is_state[step] = was_forced or tests[-1].test.evidence.kind != "none"
        is_whole[[left, right]] = is_state[step]
    return States(is_state, tests)


def as_different_as_types(
    tree: Tree, is_state: np.ndarray, points: np.ndarray, leaves: np.ndarray, branches: np.ndarray
) -> np.ndarray:
    """Tell which merges join states that lie as far apart as the `branches` do, or make much of all the variance.

    Noise or a few cells hide the valley between such states. Points may be in one leaf past the last, and are then
    in no state.
    """
    member = indicator(leaves, tree.n_leaves + 1)[:, :-1].T
    sizes = member.getnnz(1)
    sums = member @ points
    far = _FAR * mean_squared_distance(leaf_means(points, branches), np.bincount(branches))
    large = _LARGE * len(points) * points.var(0).sum()

    are_types = np.zeros(len(tree.merges), bool)
    is_type = np.ones(len(tree.members), bool)
    for step in reversed(range(len(tree.merges))):
        if is_state[step] and is_type[tree.n_leaves + step]:
            left, right = tree.members[tree.children[step]]
            n_left = sizes[left].sum()
            n_right = sizes[right].sum()
            squared_gap = np.square(left @ sums / n_left - right @ sums / n_right).sum()
            are_types[step] = squared_gap > far or squared_gap / (1 / n_left + 1 / n_right) > large
        is_type[tree.children[step]] = are_types[step]
    return are_types
