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
ALWAYS_KIN = 0.25
_NEVER_KIN = 0.7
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

    The first modality, which has genes if any has, counts for half on its own. A few antibodies weigh much in the joint
    space, and would put monocytes beside T cells for their CD4. Lineages end at the widest gap between the joins.
    """
    if len(sizes) == 1:
        return []
    distances = _relative_distances(centres, sizes)
    if weights[0] >= _LEAST_WEIGHT:
        distances = (distances + _relative_distances(centres[:, : widths[0]], sizes)) / 2
    plain = _link(distances, sizes, np.full_like(classes, -1), kin=np.inf, size_exponent=0)
    heights = np.array([0, *(link.distance for link in plain)]).clip(min=ALWAYS_KIN)
    gaps = np.where(heights[:-1] < _NEVER_KIN, heights[1:] / heights[:-1], 0)
    kin = np.sqrt(heights[gaps.argmax()] * heights[gaps.argmax() + 1])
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
    """Join all groups, those within the distance of `kin` first."""
    distances = distances.copy()
    sizes = sizes.astype(np.float64)
    classes = classes.copy()
    np.fill_diagonal(distances, np.inf)
    links = []
    for _ in range(len(sizes) - 1):
        has_class = classes >= 0
        in_conflict = has_class[:, None] & has_class & (classes[:, None] != classes)
        costs = np.log(distances + TINY) - size_exponent * np.log(1 / sizes[:, None] + 1 / sizes)
        costs += _LATER * ((distances > kin) + 2 * in_conflict)
        a, b = sorted(map(int, np.unravel_index(costs.argmin(), costs.shape)))
        links.append(Link(a, b, float(distances[a, b]), bool(distances[a, b] <= kin)))
        merged = np.average(distances[[a, b]], axis=0, weights=sizes[[a, b]])
        distances[a] = merged
        distances[:, a] = merged
        distances[b] = np.inf
        distances[:, b] = np.inf
        sizes[a] += sizes[b]
        classes[a] = max(classes[a], classes[b])
    return links
