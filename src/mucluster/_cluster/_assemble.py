"""Put one tree together: micro-clusters, states, the splits inside branches, and the lineages above them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy.spatial.distance import cdist

from .._branch._divide import Division
from ._classes import count_classes
from ._lineages import Link
from ._search import Search
from ._settings import HierarchySettings
from ._states import as_different_as_types, find_states
from ._tests import NodeTest, SplitTest
from ._tree import Cuts, Tree


def share_leaves(search: Search, groups: np.ndarray, group_branches: np.ndarray) -> np.ndarray:
    """Return each leaf's group: the one of its branch that has most of its cells. Groups that got none get new ones."""
    votes = count_classes(search.leaves, groups, search.tree.n_leaves, len(group_branches))
    is_own_branch = search.leaf_labels[:, None] == group_branches
    leaf_groups = np.where(is_own_branch, votes, -1).argmax(1)
    return np.append(leaf_groups, np.setdiff1d(np.arange(len(group_branches)), leaf_groups))


def assemble(
    search: Search,
    divisions: Sequence[Division],
    leaf_groups: np.ndarray,
    has_left: np.ndarray,
    settings: HierarchySettings,
) -> tuple[Tree, Cuts, list[NodeTest]]:
    """Return the complete tree, its cuts and its tests.

    `has_left` marks the training cells that a split took out of their leaf's group.
    """
    n_branches = search.tree.n_roots
    first_leaves = np.unique(leaf_groups, return_index=True)[1]
    within = _within_groups(search.tree, leaf_groups)
    leaves = np.where(has_left, within.n_leaves, search.leaves)  # One past the last takes those not to be tested.
    states = find_states(within, search.tester(leaves), settings)
    are_types = np.zeros_like(states.is_state)
    if n_branches > 1 and settings.merge_rule == "evidence":
        are_types = as_different_as_types(within, states.is_state, search.joint, leaves, search.labels)
    tree = within.keep_merges(np.lexsort([states.is_state, are_types]))
    tests = [
        NodeTest(tree.node_of(within.members[each.a]), tree.node_of(within.members[each.b]), each.test)
        for each in states.tests
    ]

    for i in _weakest_first(divisions, n_branches):
        staying = first_leaves[divisions[i].divider.group]
        leaving = first_leaves[n_branches + i]
        tests.append(NodeTest(tree.top_of(staying), tree.top_of(leaving), divisions[i].test))
        tree = tree.with_merge(staying, leaving, divisions[i].test.score)

    links = search.links()
    scores, pair_tests = _test_branches(search, links)
    tests += [
        NodeTest(tree.top_of(first_leaves[a]), tree.top_of(first_leaves[b]), test)
        for (a, b), test in pair_tests.items()
    ]
    for link, score in zip(links, scores, strict=True):
        tree = tree.with_merge(first_leaves[link.a], first_leaves[link.b], score)

    n_lineages = n_branches - int(np.cumprod([link.are_kin for link in links]).sum())
    n_types = settings.n_clusters or len(first_leaves) + int(are_types.sum())
    n_states = len(first_leaves) + int(states.is_state.sum())
    return tree, Cuts(min(n_lineages, n_types), n_types, max(n_states, n_types)), tests


def _within_groups(tree: Tree, leaf_groups: np.ndarray) -> Tree:
    """Keep each merge of micro-clusters for the groups that have leaves on both its sides."""
    groups = leaf_groups[: tree.n_leaves]
    within = Tree.unmerged(len(leaf_groups))
    for children, score in zip(tree.children, tree.scores, strict=True):
        left, right = tree.members[children]
        for group in np.intersect1d(groups[left], groups[right]):
            is_in_group = groups == group
            within = within.with_merge((left & is_in_group).argmax(), (right & is_in_group).argmax(), score)
    return within


def _weakest_first(divisions: Sequence[Division], n_branches: int) -> list[int]:
    """Order the splits for merging. One counts as at least as strong as those below it, which must merge before it."""
    lowest = np.ones(n_branches + len(divisions))
    scores = np.zeros(len(divisions))
    for i in reversed(range(len(divisions))):
        group = divisions[i].divider.group
        scores[i] = min(divisions[i].test.score, lowest[group], lowest[n_branches + i])
        lowest[group] = scores[i]
    return sorted(range(len(divisions)), key=lambda i: (-scores[i], -i))


def _test_branches(search: Search, links: Sequence[Link]) -> tuple[list[float], dict[tuple[int, int], SplitTest]]:
    """Return the score of each link, and the tests of the pairs of branches that are not remote.

    Where two sides are remote throughout, their nearest branches are tested, so that each link has its evidence.
    """
    n_branches = search.tree.n_roots
    tester = search.tester(search.labels)
    parts = [tester.part(np.array([branch])) for branch in range(n_branches)]
    means = [part.cluster.mean for part in parts]
    distances = cdist(means, means)
    tests = {}
    pair_scores = np.full((n_branches, n_branches), -np.inf)

    def run_test(a: int, b: int) -> None:
        tests[a, b] = tester.test(parts[a], parts[b])
        pair_scores[[a, b], [b, a]] = tests[a, b].score

    for a, b in combinations(range(n_branches), 2):
        if not tester.are_remote(parts[a], parts[b]):
            run_test(a, b)
    owners = np.arange(n_branches)
    scores = []
    for link in links:
        is_across = (owners[:, None] == link.a) & (owners == link.b)
        if np.isinf(pair_scores[is_across]).all():
            run_test(*sorted(np.argwhere(is_across)[distances[is_across].argmin()].tolist()))
        scores.append(float(pair_scores[is_across].max()))
        owners[owners == link.b] = link.a
    return scores, tests
