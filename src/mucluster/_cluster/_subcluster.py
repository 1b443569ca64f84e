"""Divide one type of a fitted hierarchy further."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._branch._descend import subdivide
from .._branch._divide import Division, divide_once
from .._branch._divider import Subdivision
from .._math._backend import Backend
from .._space._cells import JointCells
from ._hierarchy import Hierarchy
from ._tests import NodeTest
from ._tree import SMALLEST_CLUSTER, Cuts, Tree


def divide_type(
    hierarchy: Hierarchy,
    cells: JointCells,
    leaves: np.ndarray,
    is_member: np.ndarray,
    n_parts: int | None,
    backend: Backend,
) -> tuple[Hierarchy, np.ndarray]:
    """Make types of a type's states, and then split the largest part until there are `n_parts`, by default two.

    Also return the cells' new leaves. There are fewer parts if no line divides the largest.
    """

    def count_parts() -> int:
        return len(np.unique(hierarchy.leaf_clusters[leaves[is_member]]))

    step = _top_state(hierarchy, leaves[is_member])
    while step is not None and count_parts() != n_parts:
        hierarchy = _promote(hierarchy, step)
        step = _top_state(hierarchy, leaves[is_member])

    while count_parts() < (n_parts or 2):
        types = hierarchy.leaf_clusters
        is_largest = types == np.bincount(types[leaves[is_member]]).argmax()
        is_asked = is_member & is_largest[leaves]
        division = divide_once(cells, is_asked, backend)
        if division is None:
            break
        subdivision = Subdivision(np.flatnonzero(is_largest), division.divider)
        is_leaving = subdivide(subdivision, cells, leaves, align=None)[0]
        if min(is_leaving[is_asked].sum(), (~is_leaving[is_asked]).sum()) < SMALLEST_CLUSTER:
            break
        leaves = np.where(is_leaving, hierarchy.tree.n_leaves, leaves)
        hierarchy = _add_leaf(hierarchy, subdivision, division)
    return hierarchy, leaves


def _top_state(hierarchy: Hierarchy, leaves: np.ndarray) -> int | None:
    """Return the last merge that joins states, in the types that hold some leaves."""
    tree = hierarchy.tree
    types = hierarchy.leaf_clusters
    steps = np.arange(tree.n_leaves - hierarchy.cuts.fine, tree.n_leaves - hierarchy.cuts.types)
    own = steps[np.isin(types[tree.merges[steps, 0]], types[leaves])]
    return int(own[-1]) if len(own) else None


def _promote(hierarchy: Hierarchy, step: int) -> Hierarchy:
    """Move a merge of states above the cut of the types."""
    cuts = hierarchy.cuts
    others = np.delete(np.arange(len(hierarchy.tree.merges)), step)
    order = np.insert(others, hierarchy.tree.n_leaves - cuts.types - 1, step)
    return _with_tree(hierarchy, hierarchy.tree.keep_merges(order), replace(cuts, types=cuts.types + 1))


def _add_leaf(hierarchy: Hierarchy, subdivision: Subdivision, division: Division) -> Hierarchy:
    """Join a new leaf to the type that it came from, just above the cut of the types."""
    old = hierarchy.tree
    cuts = hierarchy.cuts
    step = old.n_leaves - cuts.types
    merges = np.insert(old.merges, step, (subdivision.leaves[0], old.n_leaves), axis=0)
    tree = Tree(old.n_leaves + 1, merges, np.insert(old.scores, step, division.test.score))
    hierarchy = _with_tree(hierarchy, tree, Cuts(cuts.coarse, cuts.types + 1, cuts.fine + 1))
    test = NodeTest(int(tree.children[step, 0]), old.n_leaves, division.test)
    return replace(hierarchy, tests=[*hierarchy.tests, test], subdivisions=[*hierarchy.subdivisions, subdivision])


def _with_tree(hierarchy: Hierarchy, tree: Tree, cuts: Cuts) -> Hierarchy:
    """Replace the tree, and find each test's nodes in the new one."""
    nodes = [tree.node_of(np.flatnonzero(members)) for members in hierarchy.tree.members]
    tests = [NodeTest(nodes[each.a], nodes[each.b], each.test) for each in hierarchy.tests]
    return replace(hierarchy, tree=tree, cuts=cuts, tests=tests)
