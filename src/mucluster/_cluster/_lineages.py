"""The top of the tree: join types by how alike they are, and say which of those joins stay within a lineage.

The graph cannot order them. Lineages touch through their doublets, and most types do not touch at all.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from .._math._backend import TINY

# Distances are shares of the mean squared distance between types. At 0.5, two profiles have a correlation of a half.
_ALWAYS_KIN = 0.4
_NEVER_KIN = 0.7
_CLEAR_GAP = 1.3  # A ratio of two joins. Where types merge evenly, as in the cortex, the widest is under 1.2.
_SIZE_EXPONENT = 0.15  # Ward's linkage has 1, which would hide every rare lineage. With 0, doublets outlast lineages.
_LEAST_WEIGHT = 0.1  # Of a modality that lineages are told by. One with less is mostly noise.
_LATER = 100  # Added to the log of a cost, it puts a join after all that lack it.


@dataclass(frozen=True)
class Link:
    """The group of types numbered `b` joins the one numbered `a`."""

    a: int
    b: int
    distance: float
    are_kin: bool


def link_types(
    centres: np.ndarray, sizes: np.ndarray, classes: np.ndarray, widths: Sequence[int], weights: np.ndarray
) -> list[Link]:
    """Join types by average linkage of their `centres` in the joint space. Those of different `classes` join last.

    The first modality, which has genes if any has, counts for half on its own, and alone joins the lineages.
    A few antibodies weigh much in the joint space, and would put monocytes beside T cells for their CD4, or beside NK
    cells for their CD16. Lineages end at the widest gap between the joins if that is clear, and otherwise as late as
    they may.
    """
    if len(sizes) == 1:
        return []
    in_joint = _relative_distances(centres, sizes)
    in_first = _relative_distances(centres[:, : widths[0]], sizes) if weights[0] >= _LEAST_WEIGHT else in_joint
    distances = np.dstack([(in_joint + in_first) / 2, in_first])
    plain = _link(distances, sizes, np.full_like(classes, -1), kin=np.inf, size_exponent=0)
    heights = np.array([0, *(link.distance for link in plain)]).clip(min=_ALWAYS_KIN)
    gaps = np.where(heights[:-1] < _NEVER_KIN, heights[1:] / heights[:-1], 0)
    widest = gaps.argmax()
    kin = np.sqrt(heights[widest] * heights[widest + 1]) if gaps[widest] >= _CLEAR_GAP else _NEVER_KIN
    return _link(distances, sizes, classes, kin=kin, size_exponent=_SIZE_EXPONENT)


def mean_squared_distance(centres: np.ndarray, sizes: np.ndarray) -> float:
    """Return the mean squared distance between the centres of two cells of different types."""
    shares = sizes / sizes.sum()
    return float(shares @ cdist(centres, centres, "sqeuclidean") @ shares / (1 - shares @ shares))


def _relative_distances(centres: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return cdist(centres, centres, "sqeuclidean") / (mean_squared_distance(centres, sizes) + TINY)


def _link(
    distances: np.ndarray, sizes: np.ndarray, classes: np.ndarray, kin: float, size_exponent: float
) -> list[Link]:
    """Join all groups, those within the distance of `kin` first. Each pair has two `distances`: as kin, and if not."""
    distances = distances.copy()
    sizes = sizes.astype(np.float64)
    classes = classes.copy()
    distances[np.diag_indices(len(sizes))] = np.inf
    links = []
    for _ in range(len(sizes) - 1):
        has_class = classes >= 0
        in_conflict = has_class[:, None] & has_class & (classes[:, None] != classes)
        are_kin = distances[:, :, 0] <= kin
        apart = np.where(are_kin, distances[:, :, 0], distances[:, :, 1])
        costs = np.log(apart + TINY) - size_exponent * np.log(1 / sizes[:, None] + 1 / sizes)
        costs += _LATER * (~are_kin + 2 * in_conflict)
        a, b = sorted(map(int, np.unravel_index(costs.argmin(), costs.shape)))
        links.append(Link(a, b, float(apart[a, b]), bool(are_kin[a, b])))
        merged = np.average(distances[[a, b]], axis=0, weights=sizes[[a, b]])
        distances[a] = merged
        distances[:, a] = merged
        distances[b] = np.inf
        distances[:, b] = np.inf
        sizes[a] += sizes[b]
        classes[a] = max(classes[a], classes[b])
    return links
