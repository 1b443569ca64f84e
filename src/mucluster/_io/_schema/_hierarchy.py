"""The hierarchy in the stored model, and its parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import get_args

import numpy as np

from ..._cluster._classify import Classifier
from ..._cluster._hierarchy import Hierarchy
from ..._cluster._settings import Assignment, Flavor, HierarchySettings, MergeRule
from ..._cluster._split import Evidence
from ..._cluster._tests import N_BINS, NodeTest, SplitTest
from ..._cluster._tree import Cuts, Tree
from ..._space._joint import JointSpace
from .._group import Group
from ._dividers import read_dividers, read_subdivisions, write_dividers, write_subdivisions


def write_settings(settings: HierarchySettings) -> dict[str, object]:
    """Return the fields that the procedure adds to the parameters."""
    return {
        "n_clusters": settings.n_clusters,
        "n_neighbors": settings.n_neighbors,
        "resolution": settings.resolution,
        "flavor": settings.flavor,
        "merge_rule": settings.merge_rule,
        "merge_threshold": settings.merge_threshold,
        "look_again": settings.look_again,
        "max_cells": settings.max_cells,
        "min_clusters": settings.min_clusters,
        "patience": settings.patience,
        "assignment": settings.assignment,
    }


def read_settings(params: Group) -> HierarchySettings:
    """Read them back."""
    return HierarchySettings(
        n_clusters=params.optional_count("n_clusters"),
        n_neighbors=params.count("n_neighbors"),
        resolution=params.number("resolution"),
        flavor=params.choice("flavor", get_args(Flavor)),
        merge_rule=params.choice("merge_rule", get_args(MergeRule)),
        merge_threshold=params.number("merge_threshold"),
        look_again=params.flag("look_again"),
        max_cells=params.count("max_cells"),
        min_clusters=params.count("min_clusters"),
        patience=params.count("patience"),
        assignment=params.choice("assignment", get_args(Assignment)),
    )


def write_hierarchy(hierarchy: Hierarchy, space: JointSpace) -> dict[str, object]:
    """Return the fields that a hierarchy adds to the model. Its tree is stored beside the model."""
    classifier = hierarchy.classifier
    cuts = hierarchy.cuts
    return {
        "classifier": {
            "whitening": classifier.whitening,
            "centres": classifier.centres,
            "spreads": classifier.spreads,
            "log_priors": classifier.log_priors,
            "temperature": classifier.temperature,
        },
        "cuts": {"coarse": cuts.coarse, "types": cuts.types, "fine": cuts.fine},
        "dividers": write_dividers(hierarchy.dividers, space),
        "subdivisions": write_subdivisions(hierarchy.subdivisions, space, hierarchy.tree.n_leaves),
        "leaf_groups": hierarchy.leaf_groups,
        "leaf_centres": hierarchy.leaf_centres,
        "exemplars": hierarchy.exemplars,
        "exemplar_leaves": hierarchy.exemplar_leaves,
        "tests": _write_tests(hierarchy.tests, len(space.names)),
    }


def _write_tests(between_nodes: Sequence[NodeTest], n_modalities: int) -> dict[str, object]:
    tests = [each.test for each in between_nodes]
    evidence = [test.evidence for test in tests]
    return {
        "nodes": np.array([(each.a, each.b) for each in between_nodes], np.int32).reshape(-1, 2),
        "scores": np.array([test.score for test in tests]),
        "significance": np.array([own.significance for own in evidence]),
        "required": np.array([own.required for own in evidence]),
        "rise": np.array([own.rise for own in evidence]),
        "depth": np.array([own.depth for own in evidence]),
        "distance": np.array([own.distance for own in evidence]),
        "overlap": np.array([own.overlap or 0.0 for own in evidence]),
        "has_graph": np.array([own.overlap is not None for own in evidence], bool),
        "is_flat": np.array([own.is_flat for own in evidence], bool),
        "shares": np.array([test.shares for test in tests]).reshape(-1, n_modalities),
        "spans": np.array([test.span for test in tests]).reshape(-1, 2),
        "counts": np.array([test.counts for test in tests], np.int32).reshape(-1, 2, N_BINS),
    }


def read_tree(stored: Group) -> Tree:
    """Read a complete tree."""
    scores = stored.numbers("scores", "merges")
    n_leaves = len(scores) + 1
    merges = stored.counts("merges", "merges", 2, below=n_leaves)
    joined = set()
    for a, b in merges:
        if a >= b or a in joined or b in joined:
            raise stored.error("merges", "is not a tree")
        joined.add(b)
    return Tree(n_leaves, merges, scores)


def read_hierarchy(model: Group, tree: Tree, space: JointSpace, n_coordinates: int) -> Hierarchy:
    """Read the hierarchy from the model. Its points have `n_coordinates`."""
    stored = model.group("classifier")
    classifier = Classifier(
        whitening=stored.numbers("whitening", n_coordinates, n_coordinates),
        centres=stored.numbers("centres", "clusters", n_coordinates),
        spreads=stored.numbers("spreads", "clusters"),
        log_priors=stored.numbers("log_priors", "clusters"),
        temperature=stored.number("temperature"),
    )
    if not classifier.n_clusters:
        raise stored.error("centres", "is empty")
    dividers = read_dividers(model.group("dividers"), space, classifier.n_clusters)
    n_groups = classifier.n_clusters + len(dividers)
    subdivisions = read_subdivisions(model.group("subdivisions"), space, tree.n_leaves)
    n_fitted = tree.n_leaves - len(subdivisions)
    leaf_groups = model.counts("leaf_groups", n_fitted, below=n_groups)
    if len(np.unique(leaf_groups)) < n_groups:
        raise model.error("leaf_groups", "leaves a cluster without a leaf")
    stored_cuts = model.group("cuts")
    cuts = Cuts(stored_cuts.count("coarse"), stored_cuts.count("types"), stored_cuts.count("fine"))
    if not 1 <= cuts.coarse <= cuts.types <= cuts.fine <= tree.n_leaves:
        raise model.error("cuts", "does not fit the tree")
    return Hierarchy(
        tree=tree,
        cuts=cuts,
        classifier=classifier,
        dividers=dividers,
        leaf_groups=leaf_groups,
        leaf_centres=model.numbers("leaf_centres", n_fitted, n_coordinates),
        exemplars=model.numbers("exemplars", "exemplars", n_coordinates),
        exemplar_leaves=model.counts("exemplar_leaves", "exemplars", below=n_fitted),
        tests=_read_tests(model.group("tests"), 2 * tree.n_leaves - 1, len(space.names)),
        subdivisions=subdivisions,
    )


def _read_tests(stored: Group, n_nodes: int, n_modalities: int) -> list[NodeTest]:
    nodes = stored.counts("nodes", "tests", 2, below=n_nodes)
    measures = [
        stored.numbers(name, "tests").tolist() for name in ("significance", "required", "rise", "depth", "distance")
    ]
    overlaps = np.ma.masked_array(stored.numbers("overlap", "tests"), ~stored.flags("has_graph", "tests")).tolist()
    evidence = map(Evidence, *measures, overlaps, stored.flags("is_flat", "tests").tolist())
    scores = stored.numbers("scores", "tests").tolist()
    shares = stored.numbers("shares", "tests", n_modalities)
    spans = [(low, high) for low, high in stored.numbers("spans", "tests", 2).tolist()]
    tests = map(SplitTest, evidence, scores, shares, spans, stored.counts("counts", "tests", 2, "bins"))
    return [NodeTest(int(a), int(b), test) for (a, b), test in zip(nodes, tests, strict=True)]
