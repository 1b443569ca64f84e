"""The top of the record: what users read, and the model's parts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np

from ..._model._model import Landmarks, Model
from ..._model._profiles import Profiles
from ..._screen._screening import Screening
from ..._space._joint import JointSpace
from ..._space._views import KINDS
from .._group import Group, to_plain
from .._result import Method, Options, Preset, Result, Usage
from ._embedders import read_embedder, write_embedder
from ._hierarchy import read_hierarchy, read_settings, read_tree, write_hierarchy, write_settings
from ._space import read_space, write_space

FORMAT_VERSION = 2

Derivation = Literal["cut", "impute", "annotate", "normalize", "quality"]


def write_result(result: Result) -> dict[str, object]:
    """Return `uns[key]`."""
    model = result.model
    embedder = write_embedder(model.embedder, model.space.names)
    record = {
        "format_version": FORMAT_VERSION,
        "method": result.method,
        "n_clusters": result.n_clusters,
        "params": embedder.params | write_settings(model.settings) | _write_options(result.options),
        "modalities": _write_usage(result),
        "left_out": result.left_out,
        "set_aside": result.set_aside,
        "history": embedder.history,
        "tree": {
            "merges": model.hierarchy.tree.merges.astype("int32"),
            "scores": model.hierarchy.tree.scores,
            "cells": result.cell_hashes,
            "embedded": result.embedding_hashes,
            "leaves": result.leaves.astype("int32"),
        },
        "model": {
            **write_space(model.space),
            **embedder.model,
            **write_hierarchy(model.hierarchy, model.space),
            "landmarks": model.landmarks.points,
            "profiled": np.array(list(model.landmarks.profiles), dtype=object),
            "profiles": {name: _write_profiles(own) for name, own in model.landmarks.profiles.items()},
        },
    }
    return to_plain(record)


def read_result(record: Group) -> Result:
    """Read and check `uns[key]`."""
    method: Method = record.choice("method", get_args(Method))
    params = record.group("params")
    stored_tree = record.group("tree")
    stored_model = record.group("model")
    stored_usage = record.group("modalities")

    space = read_space(stored_model)
    embedder, n_coordinates = read_embedder(method, record, space)
    tree = read_tree(stored_tree)
    hierarchy = read_hierarchy(stored_model, tree, space, n_coordinates)
    model = Model(
        space=space,
        embedder=embedder,
        hierarchy=hierarchy,
        settings=read_settings(params),
        landmarks=Landmarks(
            points=stored_model.numbers("landmarks", "landmarks", sum(space.widths)),
            profiles=_read_profiles(stored_model, space),
        ),
    )
    left_out = record.group("left_out")
    set_aside = record.group("set_aside")
    return Result(
        model=model,
        options=_read_options(params),
        usage={name: _read_usage(stored_usage.group(name)) for name in space.names},
        left_out={name: left_out.text(name) for name in left_out.names},
        set_aside={reason: set_aside.count(reason) for reason in set_aside.names},
        cell_hashes=stored_tree.hashes("cells", "cells"),
        embedding_hashes=stored_tree.hashes("embedded", "cells"),
        leaves=stored_tree.counts("leaves", "cells", below=tree.n_leaves),
    )


def write_mapping(key: str, batch_key: str | None, space: JointSpace, screening: Screening) -> dict[str, object]:
    """Return the record of a query that was mapped to the result `key`. Only its names are ever read back."""
    views = screening.views
    modalities = {
        fitted.name: {
            "kind": views.modalities[fitted.name].kind,
            "matrix": views.modalities[fitted.name].place,
            "n_features_missing": len(fitted.feature_names) - len(views.modalities[fitted.name].feature_names),
        }
        for fitted in space.modalities
        if fitted.name in views.modalities
    }
    record = {
        "format_version": FORMAT_VERSION,
        "method": "ingest",
        "params": {"key": key, "batch_key": batch_key},
        "modalities": modalities,
        "set_aside": screening.set_aside,
    }
    return to_plain(record)


def write_note(method: Derivation, key: str) -> dict[str, object]:
    """Return the record of labels or a layer that were derived from the result `key`. It marks them as replaceable."""
    return {"format_version": FORMAT_VERSION, "method": method, "params": {"key": key}}


def is_note(value: object) -> bool:
    """Tell whether an entry of uns is such a record."""
    return isinstance(value, Mapping) and "format_version" in value and value.get("method") in get_args(Derivation)


def _write_profiles(profiles: Profiles) -> dict[str, object]:
    return {
        "centres": profiles.centres,
        "sizes": profiles.sizes,
        "means": profiles.means,
        "variances": profiles.variances,
    }


def _read_profiles(model: Group, space: JointSpace) -> dict[str, Profiles]:
    names = model.texts("profiled", "profiled")
    stored = model.group("profiles")
    profiles = {}
    for fitted, width in zip(space.modalities, space.widths, strict=True):
        if fitted.name in names:
            own = stored.group(fitted.name, chosen=len(fitted.chosen_features))
            profiles[fitted.name] = Profiles(
                centres=own.numbers("centres", "regions", width),
                sizes=own.counts("sizes", "regions"),
                means=own.numbers("means", "regions", "chosen"),
                variances=own.numbers("variances", "regions", "chosen"),
            )
    return profiles


def _write_options(options: Options) -> dict[str, object]:
    return {
        "preset": options.preset,
        "batch_key": options.batch_key,
        "neighbors_key": options.neighbors_key,
        "pseudo_labels": options.pseudo_labels,
        "fixed_weights": options.fixed_weights,
        "rng": options.seed,
        "device": options.device,
    }


def _read_options(params: Group) -> Options:
    return Options(
        preset=params.choice("preset", get_args(Preset)),
        batch_key=params.optional_text("batch_key"),
        neighbors_key=params.optional_text("neighbors_key"),
        pseudo_labels=params.optional_text("pseudo_labels"),
        fixed_weights=params.flag("fixed_weights"),
        seed=params.optional_count("rng"),
        device=params.text("device"),
    )


def _write_usage(result: Result) -> dict[str, object]:
    """Say what each modality used. The transform, the features and the weight repeat the model, for users to read."""
    space = result.model.space
    described: dict[str, object] = {}
    for fitted, weighting in zip(space.modalities, space.weightings, strict=True):
        usage = result.usage[fitted.name]
        described[fitted.name] = {
            "kind": usage.kind,
            "matrix": usage.place,
            "values": usage.values,
            "transform": fitted.reducer.normaliser.transform,
            "n_cells": usage.n_cells,
            "n_features": len(fitted.chosen_features),
            "weight": weighting.weight,
            "features_left_out": usage.features_left_out,
        }
    return described


def _read_usage(usage: Group) -> Usage:
    left_out = usage.group("features_left_out")
    return Usage(
        kind=usage.choice("kind", KINDS),
        place=usage.text("matrix"),
        values=usage.text("values"),
        n_cells=usage.count("n_cells"),
        features_left_out={reason: left_out.texts(reason, reason).tolist() for reason in left_out.names},
    )
