"""The hierarchy in the stored model, and its parameters."""

from __future__ import annotations

from typing import get_args

import numpy as np

from ..._cluster._classify import Classifier
from ..._cluster._hierarchy import Hierarchy
from ..._cluster._pairs import N_BINS, PairTest
from ..._cluster._settings import Assignment, Flavor, HierarchySettings, MergeRule
from ..._cluster._tree import Tree
from .._group import Group


def write_settings(settings: HierarchySettings) -> dict[str, object]:
    """Return the fields that the procedure adds to the parameters."""
    return {
        "n_clusters": settings.n_clusters,
        "n_neighbors": settings.n_neighbors,
        "resolution": settings.resolution,
        "flavor": settings.flavor,
        "merge_rule": settings.merge_rule,
        "merge_threshold": settings.merge_threshold,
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
        max_cells=params.count("max_cells"),
        min_clusters=params.count("min_clusters"),
        patience=params.count("patience"),
        assignment=params.choice("assignment", get_args(Assignment)),
    )


def write_hierarchy(hierarchy: Hierarchy) -> dict[str, object]:
    """Return the fields that a hierarchy adds to the model. Its tree is stored beside the model."""
    classifier = hierarchy.classifier
    tests = hierarchy.tests
    return {
        "classifier": {
            "whitening": classifier.whitening,
            "centres": classifier.centres,
            "spreads": classifier.spreads,
            "log_priors": classifier.log_priors,
        },
        "leaf_centres": hierarchy.leaf_centres,
        "exemplars": hierarchy.exemplars,
        "exemplar_leaves": hierarchy.exemplar_leaves,
        "tests": {
            "pairs": np.array([(test.a, test.b) for test in tests], np.int32).reshape(-1, 2),
            "scores": np.array([test.score for test in tests]),
            "spans": np.array([test.span for test in tests]).reshape(-1, 2),
            "counts": np.array([test.counts for test in tests], np.int32).reshape(-1, 2, N_BINS),
        },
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


def read_hierarchy(model: Group, tree: Tree, n_coordinates: int) -> Hierarchy:
    """Read the hierarchy from the model. Its points have `n_coordinates`."""
    stored = model.group("classifier")
    classifier = Classifier(
        whitening=stored.numbers("whitening", n_coordinates, n_coordinates),
        centres=stored.numbers("centres", "clusters", n_coordinates),
        spreads=stored.numbers("spreads", "clusters"),
        log_priors=stored.numbers("log_priors", "clusters"),
    )
    if not 1 <= len(classifier.centres) <= tree.n_leaves:
        raise stored.error("centres", "does not fit the tree")
    return Hierarchy(
        tree=tree,
        classifier=classifier,
        leaf_centres=model.numbers("leaf_centres", tree.n_leaves, n_coordinates),
        exemplars=model.numbers("exemplars", "exemplars", n_coordinates),
        exemplar_leaves=model.counts("exemplar_leaves", "exemplars", below=tree.n_leaves),
        tests=_read_tests(model.group("tests"), len(classifier.centres)),
    )


def _read_tests(stored: Group, n_clusters: int) -> list[PairTest]:
    pairs = stored.counts("pairs", "tests", 2, below=n_clusters)
    scores = stored.numbers("scores", "tests")
    spans = stored.numbers("spans", "tests", 2)
    counts = stored.counts("counts", "tests", 2, "bins")
    return [
        PairTest(int(a), int(b), float(score), (float(low), float(high)), histogram)
        for (a, b), score, (low, high), histogram in zip(pairs, scores, spans, counts, strict=True)
    ]
