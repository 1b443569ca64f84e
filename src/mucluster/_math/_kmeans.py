"""k-means on a device."""

from __future__ import annotations

import torch
from torch.nn.functional import embedding_bag

from ._backend import Backend
from ._linear import BLOCK_ENTRIES
from ._threads import in_parallel

_SEEDING_SAMPLE = 2000  # Enough to hold every group of 0.2% of the points, with a chance of 98%.
_SEEDING_TRIALS = 4  # scikit-learn's 2 + log(k), for about ten centres.


def one_hot(labels: torch.Tensor, n_groups: int) -> torch.Tensor:
    """Return the points x groups indicator matrix."""
    indicator = torch.zeros(len(labels), n_groups, dtype=torch.float32, device=labels.device)
    return indicator.scatter_(1, labels[:, None], 1)


def group_means(points: torch.Tensor, labels: torch.Tensor, n_groups: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each group's mean and size. An empty group's mean is zero."""
    sizes = torch.bincount(labels, minlength=n_groups)
    starts = sizes.cumsum(0) - sizes
    # Sorted bags, since scattered additions do not repeat exactly on CUDA.
    means = embedding_bag(labels.argsort(stable=True), points, starts, mode="mean")
    return means, sizes


def closest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Return the position of each point's nearest centre."""
    norms = centres.square().sum(1)
    blocks = points.split(max(1, BLOCK_ENTRIES // len(centres)))

    def search(block: torch.Tensor) -> torch.Tensor:
        return torch.addmm(norms, block, centres.T, alpha=-2).min(1).indices

    return torch.cat(in_parallel(search, blocks, on_gpu=points.is_cuda))


def spread_seeds(points: torch.Tensor, k: int, backend: Backend) -> torch.Tensor:
    """Choose `k` starting centres by greedy k-means++ on a sample."""
    points = backend.sample_rows(points, _SEEDING_SAMPLE)
    chosen = points[backend.rng.integers(len(points))][None]
    gaps = (points - chosen).square().sum(1)
    for draws in backend.tensor(backend.rng.random((k - 1, _SEEDING_TRIALS))):
        drawn = torch.searchsorted(gaps.cumsum(0), draws * gaps.sum())
        trials = points[drawn.clamp(max=len(points) - 1)]
        gaps_after = torch.minimum(gaps, torch.cdist(trials, points).square())
        best = gaps_after.sum(1).argmin()
        chosen = torch.cat([chosen, trials[best][None]])
        gaps = gaps_after[best]
    return chosen


def kmeans(points: torch.Tensor, centres: torch.Tensor, n_iter: int = 10) -> tuple[torch.Tensor, torch.Tensor]:
    """Run Lloyd's algorithm from the given centres. Return the final centres and the labels."""
    labels = closest(points, centres)
    for _ in range(n_iter):
        means, sizes = group_means(points, labels, len(centres))
        centres = torch.where(sizes[:, None] > 0, means, centres)
        previous = labels
        labels = closest(points, centres)
        if torch.equal(labels, previous):
            break
    return centres, labels
