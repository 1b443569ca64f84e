"""Sample cells without losing the rare ones."""

from __future__ import annotations

import numpy as np
import torch

from .._math._backend import Backend, host
from .._math._neighbors import nearest

_LANDMARKS = 512
_GROUP = 10


def sample_with_rare(points: torch.Tensor, size: int, backend: Backend) -> np.ndarray:
    """Return a uniform sample of `size` points, plus the small, tight groups that it would miss. Sorted."""
    uniform = backend.sample(len(points), size)
    if len(uniform) == len(points):
        return uniform
    landmarks = points[backend.index(backend.sample(len(points), _LANDMARKS))]
    remoteness = nearest(points, landmarks, 3)[0][:, -1]
    remote = remoteness.topk(max(size // 8, _GROUP)).indices
    candidates = points[remote]
    # A member of a rare group is much closer to the other remote points than to the bulk. A lone outlier is not.
    tight = nearest(candidates, candidates, _GROUP)[0][:, -1] < 0.6 * remoteness[remote]
    return np.union1d(uniform, host(remote[tight]))
