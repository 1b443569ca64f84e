"""Put one tree together: micro-clusters, states, the splits inside branches, and the lineages above them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from .._branch._divide import Division
from ._search import Search
from ._settings import HierarchySettings
from ._tester import Tester
from ._tests import NodeTest, SplitTest
from ._tree import Cuts, Join, Tree


@dataclass(frozen=True)
class _Tested:
    """A test between two sets of leaves."""

    a: np.ndarray
    b: np.ndarray
    test: SplitTest


def share_leaves(search: Search, groups: np.ndarray, group_branches: np.ndarray) -> np.ndarray:
    """Return each leaf's group: the one of its branch that has most of its cells. Groups that got none get new ones."""
    votes = np.zeros((search.tree.n_leaves, len(group_branches)))
    np.add.at(votes, (search.leaves, groups), 1)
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
    n_leaves = len(leaf_groups)
    first_leaves = np.unique(leaf_groups, return_index=True)[1]
    within = Tree.of_joins(n_leaves, _within_groups(search.tree, leaf_groups))
    # One leaf past the last takes the cells that are not to be tested.
    is_state, state_tests = _find_states(within, search.tester(np.where(has_left, n_leaves, search.leaves)), settings)
    inner = [Join(a, b, score) for (a, b), score in zip(within.merges.tolist(), within.scores, strict=True)]
    joins = [inner[step] for step in np.argsort(is_state, kind="stable")]

    n_branches = search.tree.n_roots
    order = _weakest_first(divisions, n_branches)
    for i in order:
        division = divisions[i]
        joins.append(Join(first_leaves[division.divider.group], first_leaves[n_branches + i], division.test.score))
    top, n_lineages, pair_tests = _join_branches(search)
    tree = Tree.of_joins(
        n_leaves, joins + [Join(first_leaves[join.a], first_leaves[join.b], join.score) for join in top]
    )

    tests = [NodeTest(tree.node_of(each.a), tree.node_of(each.b), each.test) for each in state_tests]
    for step, i in enumerate(order, len(inner)):
        a, b = sorted(tree.children[step], key=lambda node: tree.members[node, first_leaves[n_branches + i]])
        tests.append(NodeTest(int(a), int(b), divisions[i].test))
    leaf_branches = tree.cut(n_branches)
    nodes = [tree.node_of(leaf_branches == leaf_branches[leaf]) for leaf in first_leaves[:n_branches]]
    tests += [NodeTest(nodes[a], nodes[b], test) for (a, b), test in pair_tests.items()]

    n_types = settings.n_clusters or len(first_leaves)
    cuts = Cuts(min(n_lineages, n_types), n_types, max(len(first_leaves) + int(is_state.sum()), n_types))
    return tree, cuts, tests


def _within_groups(tree: Tree, leaf_groups: np.ndarray) -> list[Join]:
    """Keep each merge of micro-clusters for the groups that have leaves on both its sides."""
    groups = leaf_groups[: tree.n_leaves]
    joins = []
    for children, score in zip(tree.children, tree.scores, strict=True):
        left, right = tree.members[children]
        for group in np.intersect1d(groups[left], groups[right]):
            joins.append(
                Join(int((left & (groups == group)).argmax()), int((right & (groups == group)).argmax()), score)
            )
    return joins


def _find_states(tree: Tree, tester: Tester, settings: HierarchySettings) -> tuple[np.ndarray, list[_Tested]]:
    """Tell which merges join states: from the top of each group, until a test finds nothing.

    A piece from the middle of one population is flat too, so only what a split has left whole is tested.
    """
    is_state = np.zeros(len(tree.merges), bool)
    is_whole = np.ones(len(tree.members), bool)
    tests = []
    for step in reversed(range(len(tree.merges))):
        was_forced = tree.scores[step] < settings.merge_threshold
        if is_whole[tree.n_leaves + step] and (was_forced or settings.merge_rule == "evidence"):
            left, right = (np.flatnonzero(side) for side in tree.members[tree.children[step]])
            a = tester.part(left)
            b = tester.part(right)
            if tester.can_test(a, b):
                tests.append(_Tested(left, right, tester.test(a, b)))
                is_state[step] = was_forced or tests[-1].test.evidence.kind != "none"
        is_whole[tree.children[step]] = is_state[step]
    return is_state, tests


def _weakest_first(divisions: Sequence[Division], n_branches: int) -> list[int]:
    """Order the splits for merging. One counts as at least as strong as those below it, which must merge before it."""
    lowest = np.ones(n_branches + len(divisions))
    scores = np.zeros(len(divisions))
    for i in reversed(range(len(divisions))):
        group = divisions[i].divider.group
        scores[i] = min(divisions[i].test.score, lowest[group], lowest[n_branches + i])
        lowest[group] = scores[i]
    return sorted(range(len(divisions)), key=lambda i: (-scores[i], -i))


def _join_branches(search: Search) -> tuple[list[Join], int, dict[tuple[int, int], SplitTest]]:
    """Return the joins between branches, the number of lineages, and the tests of the pairs that are not remote.

    Where two sides are remote throughout, their nearest branches are tested, so that each join has its evidence.
    """
    n_branches = search.tree.n_roots
    tester = search.tester(search.labels)
    parts = [tester.part(np.array([branch])) for branch in range(n_branches)]
    pairs = list(combinations(range(n_branches), 2))
    tests = {(a, b): tester.test(parts[a], parts[b]) for a, b in pairs if not tester.are_remote(parts[a], parts[b])}
    distances = {(a, b): np.linalg.norm(parts[a].cluster.mean - parts[b].cluster.mean) for a, b in pairs}

    links = search.links()
    owners = list(range(n_branches))
    joins = []
    for link in links:
        across = [(a, b) for a, b in pairs if {owners[a], owners[b]} == {link.a, link.b}]
        if not tests.keys() & across:
            a, b = min(across, key=distances.__getitem__)
            tests[a, b] = tester.test(parts[a], parts[b])
        joins.append(Join(link.a, link.b, max(tests[pair].score for pair in tests.keys() & across)))
        owners = [link.a if owner == link.b else owner for owner in owners]
    return joins, n_branches - int(np.cumprod([link.are_kin for link in links]).sum()), tests
