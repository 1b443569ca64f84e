"""Bring the record of an earlier format to the present one. The user's object is not changed."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from .._cluster._classify import USUAL_TEMPERATURE
from .._cluster._tests import N_BINS
from .._math._backend import Backend, host
from .._math._modes import computing
from .._scunc._network import Network
from .._space._panels import Panels
from .._space._weigh import join
from ._group import Group
from ._schema._hierarchy import read_tree
from ._schema._space import read_weighting


def migrate(record: Group) -> Group:
    """Return the record in the present format."""
    if record.count("format_version") == 1:
        return replace(record, fields=_from_version_1(record))
    return record


def _from_version_1(record: Group) -> dict[str, object]:
    """Fill in what version 1 did not store.

    It has no corrections of its own batches, so every batch of a query is aligned anew, as it was then. It has one
    level and no tests, and finds its cells by name alone. Its pool is both the stand-ins and the landmarks. Nothing
    says how often its features were detected, so a query's zeros are all values, as they were then.
    """
    model = record.group("model")
    names = model.texts("order", "modalities")
    stored = [model.group("modalities").group(name) for name in names]
    usage = record.group("modalities")
    modalities = {name: _modality(own, usage.group(name)) for name, own in zip(names, stored, strict=True)}
    migrated = {
        **model.fields,
        "modalities": modalities,
        "landmarks": _pool_in_joint_space(stored, len(model.counts("pool_labels", "pool"))),
        "profiled": np.zeros(0, object),
        "profiles": {},
        **_hierarchy(record, names),
    }
    params = {**record.group("params").fields, "look_again": False}
    if record.text("method") == "scunc":
        migrated["embedder"] = _network(model.group("embedder"), record.group("params"))
        params["architecture"] = "attention"
    else:
        params |= {"min_clusters": 1, "patience": 1, "assignment": "student"}
        params |= {"start": "merged", "background": False, "weight_priors": True, "binary_graph": False}
    tree = record.group("tree")
    no_hashes = np.zeros_like(tree.hashes("cells", "cells"))
    migrated_tree = {**tree.fields, "embedded": no_hashes}
    changed = {"format_version": 2, "params": params, "tree": migrated_tree, "model": migrated, "set_aside": {}}
    return {**record.fields, **changed}


def _modality(stored: Group, usage: Group) -> dict[str, object]:
    reducer = stored.group("reducer")
    no_rows = np.zeros((0, len(reducer.numbers("variances", "components"))), np.float32)
    no_batches = dict.fromkeys(("names", "n_cells", "widths", "n_regions"), np.zeros(0))
    normaliser = reducer.group("normaliser")
    scale = normaliser.numbers("scale", "chosen")
    n_features = len(stored.texts("feature_names", "features"))
    # The means of the normalised values stand in for those of the counts. CLR takes the plain mean of what is there.
    levels = np.zeros(n_features)
    if normaliser.text("transform") != "clr":
        levels[normaliser.counts("features", "chosen", below=n_features)] = reducer.numbers("mean", len(scale)) / scale
    factors = np.ones((n_features, 1))
    panels = Panels.whole(np.ones(len(stored.numbers("pool", "pool", "components")), bool), len(scale))
    return {
        **stored.fields,
        "panels": panels.features,
        "pool_panels": panels.of_cells,
        "kind": usage.text("kind"),
        "reducer": {
            **reducer.fields,
            "normaliser": {**normaliser.fields, "levels": levels, "factors": factors},
            "detection": np.zeros(len(scale)),
            "bias_knots": np.zeros(0),
            "bias": no_rows[:, None],
            "sampled_rows": np.zeros(0, np.uint64),
        },
        "batches": no_batches | dict.fromkeys(("means", "centres", "shifts"), no_rows),
    }


def _pool_in_joint_space(modalities: list[Group], n_cells: int) -> np.ndarray:
    backend = Backend.create()
    scores = []
    weightings = []
    for stored in modalities:
        scores.append(backend.tensor(stored.numbers("pool", n_cells, "components")))
        weightings.append(read_weighting(stored.group("weighting")))
    with computing(backend):
        return host(join(weightings, scores, backend))


def _hierarchy(record: Group, names: np.ndarray) -> dict[str, object]:
    """Give all leaves one centre: a new cell then gets its cluster's first leaf, and only the cluster is shown."""
    tree = read_tree(record.group("tree"))
    classifier = record.group("model").group("classifier")
    n_clusters, n_coordinates = classifier.numbers("centres", "clusters", "width").shape
    centres = np.zeros((tree.n_leaves, n_coordinates), np.float32)
    nothing = np.zeros(0)
    tests = dict.fromkeys(
        ("scores", "significance", "required", "rise", "depth", "distance", "overlap", "has_graph", "is_flat"), nothing
    )
    tests |= dict.fromkeys(("nodes", "spans"), np.zeros((0, 2)))
    tests |= {"shares": np.zeros((0, len(names))), "counts": np.zeros((0, 2, N_BINS))}
    terms = dict.fromkeys(("dividers", "n_features", "features", "weights", "means", "gaps"), nothing)
    terms |= {"depth_slopes": nothing, "offsets": nothing, "batch_offsets": np.zeros((0, 0))}
    no_dividers = {"groups": nothing, "priors": nothing, "terms": dict.fromkeys(names, terms)}
    return {
        "classifier": {**classifier.fields, "temperature": USUAL_TEMPERATURE},
        "cuts": dict.fromkeys(("coarse", "types", "fine"), n_clusters),
        "dividers": no_dividers,
        "subdivisions": {"dividers": no_dividers, "leaves": np.zeros((0, tree.n_leaves), bool)},
        "leaf_groups": tree.cut(n_clusters),
        "leaf_centres": centres,
        "exemplars": centres[:0],
        "exemplar_leaves": nothing,
        "tests": tests,
    }


def _network(embedder: Group, params: Group) -> dict[str, object]:
    """Split the one vector of parameters into layers, each of which has its weights and then its bias."""
    widths = embedder.group("scaling").counts("widths", "modalities").tolist()
    hidden = params.counts("hidden_layers", "layers").tolist()
    shapes = Network.layer_shapes(widths, hidden, params.count("code_size") or None)
    n_parameters = sum((n_in + 1) * n_out for n_in, n_out in shapes.values())
    remaining = embedder.numbers("parameters", n_parameters)
    layers = {}
    for name, (n_in, n_out) in shapes.items():
        weight, bias, remaining = np.split(remaining, [n_in * n_out, (n_in + 1) * n_out])
        layers[name] = {"weight": weight.reshape(n_in, n_out), "bias": bias}
    return {**embedder.fields, "layers": layers}
