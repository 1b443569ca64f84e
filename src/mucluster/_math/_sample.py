"""Sample points without losing the rare ones."""

from __future__ import annotations

import numpy as np
import torch

from ._backend import Backend, host
from ._neighbors import nearest

_LANDMARKS = 512  # A group of under 0.5% of the points then has fewer than three of them, so it is remote.
_LANDMARK_RANK = 3
_REMOTE_SHARE = 4  # The remote points add at most a quarter to the sample.
_SMALLEST_GROUP = 10
_TIGHT = 0.6  # A lone outlier is about as far from other outliers as from the bulk: a ratio of 1 or more.


def evenly(n: int, at_most: int) -> np.ndarray:
    """Return evenly spaced positions below `n`: a sample that needs no random numbers."""
    return np.linspace(0, n - 1, min(n, at_most)).astype(np.int64)


def sample_by_group(groups: np.ndarray, at_most: int | np.ndarray, backend: Backend) -> np.ndarray:
    """Draw from each group, up to one limit or to a limit for each. Group -1 is skipped. The positions are sorted."""
    limits = np.broadcast_to(at_most, groups.max(initial=-1) + 1)
    drawn = [np.arange(0)]
    for group, limit in enumerate(limits):
        members = np.flatnonzero(groups == group)
        drawn.append(members[backend.sample(len(members), limit)])
    return np.sort(np.concatenate(drawn))


def sample_with_rare(points: torch.Tensor, size: int, backend: Backend) -> np.ndarray:
    """Return a uniform sample of `size` points, plus the small, separate groups that it would miss. Sorted."""
    uniform = backend.sample(len(points), size)
    if len(uniform) == len(points):
        return uniform
    landmarks = backend.sample_rows(points, _LANDMARKS)
    remoteness = nearest(points, landmarks, _LANDMARK_RANK)[0][:, -1]
    n_remote = max(size // _REMOTE_SHARE, _SMALLEST_GROUP)
    ranked = remoteness.topk(min(2 * n_remote, len(points)))
    distances, neighbors = nearest(points[ranked.indices], points[ranked.indices], _SMALLEST_GROUP)
    # A member of a rare group is much closer to the other remote points than to the bulk.
    is_tight = distances[:, -1] < _TIGHT * ranked.values
    # So is the tail of a large group. Drawn in full, it would be denser than its base, and pass for a type.
    is_whole = _walk_inwards(neighbors) < n_remote
    return np.union1d(uniform, host(ranked.indices[is_tight & is_whole]))


def _walk_inwards(neighbors: torch.Tensor) -> torch.Tensor:
    """Step from each point to its least remote neighbour, and return where that ends. The most remote come first."""
    ends = neighbors.amax(1).maximum(torch.arange(len(neighbors), device=neighbors.device))
    while not torch.equal(ends, ends[ends]):
        ends = ends[ends]
    return ends
