"""The joint space in the stored model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

import numpy as np

from ..._space._batch import Batch, Correction
from ..._space._depth import DepthBias
from ..._space._fitted import FittedModality
from ..._space._joint import JointSpace
from ..._space._levels import Levels
from ..._space._normalise import Normaliser, Transform
from ..._space._panels import Panels
from ..._space._pool import Pool
from ..._space._reduce import Reducer
from ..._space._views import KINDS
from ..._space._weigh import Weighting
from .._group import Group


def write_space(space: JointSpace) -> dict[str, object]:
    """Return the fields that a space adds to the model."""
    modalities = {}
    for m, fitted in enumerate(space.modalities):
        modalities[fitted.name] = {
            "kind": fitted.kind,
            "feature_names": fitted.feature_names,
            "mask": fitted.mask,
            "reducer": _write_reducer(fitted.reducer),
            "batches": _write_batches(fitted.batches, len(fitted.reducer.variances)),
            "weighting": _write_weighting(space.weightings[m]),
            "pool": space.pool.scores[m],
            "panels": space.pool.panels[m].features,
            "pool_panels": space.pool.panels[m].of_cells.astype(np.int32),
        }
    return {"order": space.names, "modalities": modalities}


def read_space(model: Group) -> JointSpace:
    """Read the space from the model."""
    names = model.texts("order", "modalities")
    modalities = []
    weightings = []
    pool_scores = []
    pool_panels = []
    sizes: dict[str, int] = {}
    for name in names:
        stored = model.group("modalities").group(name, **sizes)
        feature_names = stored.texts("feature_names", "features")
        reducer = _read_reducer(stored.group("reducer"), len(feature_names))
        n_components = reducer.axes.shape[1]
        fitted = FittedModality(
            name=name,
            kind=stored.choice("kind", KINDS),
            feature_names=feature_names,
            mask=stored.flags("mask", "features") if "mask" in stored else None,
            reducer=reducer,
            batches=_read_batches(stored.group("batches", components=n_components)),
        )
        modalities.append(fitted)
        weightings.append(read_weighting(stored.group("weighting", components=n_components)))
        pool_scores.append(stored.numbers("pool", "pool", n_components))
        panels = stored.flags("panels", "panels", len(reducer.axes))
        pool_panels.append(Panels(panels, stored.counts("pool_panels", "pool", below=len(panels))))
        sizes["pool"] = len(pool_scores[0])
    return JointSpace(modalities, weightings, Pool(pool_scores, pool_panels))


def _write_reducer(reducer: Reducer) -> dict[str, object]:
    normaliser = reducer.normaliser
    return {
        "normaliser": {
            "transform": normaliser.transform,
            "features": normaliser.features,
            "scale": normaliser.scale,
            "target": normaliser.target,
            "levels": normaliser.levels.means,
            "factors": normaliser.levels.factors,
            "low": normaliser.low,
            "high": normaliser.high,
            "is_sparse": normaliser.is_sparse,
        },
        "mean": reducer.mean,
        "detection": reducer.detection,
        "axes": reducer.axes,
        "variances": reducer.variances,
        "depth_effect": reducer.depth_effect,
        "bias_knots": reducer.depth_bias.knots,
        "bias": reducer.depth_bias.coefficients,
        "needs_unit_length": reducer.needs_unit_length,
        "sampled_rows": reducer.sampled_rows,
    }


def _read_reducer(reducer: Group, n_features: int) -> Reducer:
    stored = reducer.group("normaliser")
    normaliser = Normaliser(
        transform=stored.choice("transform", get_args(Transform)),
        features=stored.counts("features", "chosen", below=n_features),
        scale=stored.numbers("scale", "chosen"),
        target=stored.number("target"),
        levels=Levels(stored.numbers("levels", n_features), stored.numbers("factors", n_features, "factors")),
        low=stored.numbers("low", "chosen", infinite=True),
        high=stored.numbers("high", "chosen", infinite=True),
        is_sparse=stored.flag("is_sparse"),
    )
    n_chosen = len(normaliser.features)
    return Reducer(
        normaliser=normaliser,
        mean=reducer.numbers("mean", n_chosen),
        detection=reducer.numbers("detection", n_chosen),
        axes=reducer.numbers("axes", n_chosen, "components"),
        variances=reducer.numbers("variances", "components"),
        depth_effect=reducer.numbers("depth_effect", 2, "components"),
        depth_bias=DepthBias(
            reducer.numbers("bias_knots", "knots"), reducer.numbers("bias", "knots", "terms", "components")
        ),
        needs_unit_length=reducer.flag("needs_unit_length"),
        sampled_rows=reducer.hashes("sampled_rows", "sampled"),
    )


def _write_batches(batches: Mapping[str, Batch], n_components: int) -> dict[str, object]:
    """Write one row for each batch, and the regions of all batches one after another."""
    corrections = [batch.correction for batch in batches.values()]
    no_rows = np.zeros((0, n_components), np.float32)
    return {
        "names": np.array(list(batches), dtype=object),
        "n_cells": [batch.n_cells for batch in batches.values()],
        "means": np.vstack([no_rows, *(batch.mean for batch in batches.values())]),
        "widths": [correction.width for correction in corrections],
        "n_regions": [len(correction.centres) for correction in corrections],
        "centres": np.vstack([no_rows, *(correction.centres for correction in corrections)]),
        "shifts": np.vstack([no_rows, *(correction.shifts for correction in corrections)]),
    }


def _read_batches(stored: Group) -> dict[str, Batch]:
    names = stored.texts("names", "batches")
    n_cells = stored.counts("n_cells", "batches")
    means = stored.numbers("means", "batches", "components")
    widths = stored.numbers("widths", "batches")
    bounds = np.append(0, stored.counts("n_regions", "batches").cumsum())
    centres = stored.numbers("centres", int(bounds[-1]), "components")
    shifts = stored.numbers("shifts", int(bounds[-1]), "components")
    batches = {}
    for i, name in enumerate(names):
        regions = slice(bounds[i], bounds[i + 1])
        correction = Correction(centres[regions], shifts[regions], float(widths[i]))
        batches[name] = Batch(int(n_cells[i]), means[i], correction)
    return batches


def _write_weighting(weighting: Weighting) -> dict[str, object]:
    return {"unit_length": weighting.unit_length, "projection": weighting.projection, "weight": weighting.weight}


def read_weighting(stored: Group) -> Weighting:
    """Read one modality's weighting."""
    return Weighting(
        unit_length=stored.flag("unit_length"),
        projection=stored.numbers("projection", "components", "columns"),
        weight=stored.number("weight"),
    )
