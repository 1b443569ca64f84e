"""The splits inside branches in the stored model. Each modality has its terms one after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ..._branch._divider import Divider, Subdivision, Term
from ..._space._fitted import FittedModality
from ..._space._joint import JointSpace
from .._group import Group


def write_dividers(dividers: Sequence[Divider], space: JointSpace) -> dict[str, object]:
    """Return the field for all splits."""
    by_modality = {
        fitted.name: _write_terms({i: own.terms[m] for i, own in enumerate(dividers) if m in own.terms}, fitted)
        for m, fitted in enumerate(space.modalities)
    }
    return {
        "groups": np.array([divider.group for divider in dividers], np.int32),
        "priors": np.array([divider.prior for divider in dividers]),
        "terms": by_modality,
    }


def read_dividers(stored: Group, space: JointSpace, n_branches: int) -> list[Divider]:
    """Read them back."""
    groups = stored.counts("groups", "dividers")
    priors = stored.numbers("priors", "dividers")
    if (groups >= n_branches + np.arange(len(groups))).any():
        raise stored.error("groups", "names a group that no earlier split made")
    terms = [_read_terms(stored.group("terms").group(fitted.name), fitted, len(groups)) for fitted in space.modalities]
    return [
        Divider(int(group), float(prior), {m: own[i] for m, own in enumerate(terms) if i in own})
        for i, (group, prior) in enumerate(zip(groups, priors, strict=True))
    ]


def write_subdivisions(subdivisions: Sequence[Subdivision], space: JointSpace, n_leaves: int) -> dict[str, object]:
    """Return the field for the splits that the user asked for."""
    is_asked = [np.isin(np.arange(n_leaves), own.leaves) for own in subdivisions]
    dividers = write_dividers([own.divider for own in subdivisions], space)
    return {"dividers": dividers, "leaves": np.array(is_asked, bool).reshape(-1, n_leaves)}


def read_subdivisions(stored: Group, space: JointSpace, n_leaves: int) -> list[Subdivision]:
    """Read them back."""
    dividers = read_dividers(stored.group("dividers"), space, 1)
    is_asked = stored.flags("leaves", len(dividers), n_leaves)
    return [Subdivision(np.flatnonzero(own), divider) for own, divider in zip(is_asked, dividers, strict=True)]


def _write_terms(by_divider: Mapping[int, Term], fitted: FittedModality) -> dict[str, object]:
    terms = list(by_divider.values())
    no_values = np.zeros(0, np.float32)
    offsets = [[term.batch_offsets.get(name, term.offset) for name in fitted.batches] for term in terms]
    return {
        "dividers": np.array(list(by_divider), np.int32),
        "n_features": np.array([len(term.features) for term in terms], np.int32),
        "features": np.concatenate([no_values, *(term.features for term in terms)]).astype(np.int32),
        "weights": np.concatenate([no_values, *(term.weights for term in terms)]),
        "means": np.concatenate([no_values, *(term.means for term in terms)]),
        "gaps": np.concatenate([no_values, *(term.gaps for term in terms)]),
        "depth_slopes": np.array([term.depth_slope for term in terms]),
        "offsets": np.array([term.offset for term in terms]),
        "batch_offsets": np.array(offsets).reshape(len(terms), len(fitted.batches)),
    }


def _read_terms(stored: Group, fitted: FittedModality, n_dividers: int) -> dict[int, Term]:
    dividers = stored.counts("dividers", "own", below=n_dividers)
    bounds = np.append(0, stored.counts("n_features", "own").cumsum())
    n_entries = int(bounds[-1])
    features = stored.counts("features", n_entries, below=len(fitted.with_all_genes().chosen_features))
    weights = stored.numbers("weights", n_entries)
    means = stored.numbers("means", n_entries)
    gaps = stored.numbers("gaps", n_entries)
    slopes = stored.numbers("depth_slopes", "own")
    offsets = stored.numbers("offsets", "own")
    batch_offsets = stored.numbers("batch_offsets", "own", len(fitted.batches))
    terms = {}
    for i, divider in enumerate(dividers.tolist()):
        own = slice(bounds[i], bounds[i + 1])
        terms[divider] = Term(
            features=features[own],
            weights=weights[own],
            means=means[own],
            gaps=gaps[own],
            depth_slope=float(slopes[i]),
            offset=float(offsets[i]),
            batch_offsets=dict(zip(fitted.batches, batch_offsets[i].tolist(), strict=True)),
        )
    return terms
