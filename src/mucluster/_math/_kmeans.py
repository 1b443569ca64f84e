"""k-means on a device."""

from __future__ import annotations

import torch

from ._backend import Backend


def one_hot(labels: torch.Tensor, n_groups: int) -> torch.Tensor:
    """Return the points x groups indicator matrix."""
    return torch.zeros(len(labels), n_groups, dtype=torch.float32, device=labels.device).scatter_(1, labels[:, None], 1)


def group_means(points: torch.Tensor, labels: torch.Tensor, n_groups: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each group's mean and size. An empty group's mean is zero."""
    sizes = torch.bincount(labels, minlength=n_groups)
    # Sorted bags, since scattered additions do not repeat exactly on CUDA.
    means = torch.nn.functional.embedding_bag(labels.argsort(stable=True), points, sizes.cumsum(0) - sizes, mode="mean")
    return means, sizes


def closest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Return the position of each point's nearest centre."""
    norms = centres.square().sum(1)
    blocks = points.split(max(1, 2**21 // len(centres)))
    return torch.cat([torch.addmm(norms, block, centres.T, alpha=-2).min(1).indices for block in blocks])


def spread_seeds(points: torch.Tensor, k: int, backend: Backend) -> torch.Tensor:
    """Choose `k` starting centres by greedy k-means++ on a sample."""
    points = points[backend.index(backend.sample(len(points), 2000))]
    chosen = points[backend.rng.integers(len(points))][None]
    gaps = (points - chosen).square().sum(1)
    for draws in backend.tensor(backend.rng.random((k - 1, 4))):
        trials = points[torch.searchsorted(gaps.cumsum(0), draws * gaps.sum()).clamp(max=len(points) - 1)]
        options = torch.minimum(gaps, torch.cdist(trials, points).square())
        best = options.sum(1).argmin()
        chosen, gaps = torch.cat([chosen, trials[best][None]]), options[best]
    return chosen


def kmeans(
    points: torch.Tensor, start: int | torch.Tensor, backend: Backend, n_iter: int = 10
) -> tuple[torch.Tensor, torch.Tensor]:
    """Run Lloyd's algorithm from the centres in `start`, or from that many random points. Return centres and labels."""
    centres = points[backend.index(backend.sample(len(points), start))] if isinstance(start, int) else start
    labels = closest(points, centres)
    for _ in range(n_iter):
        means, sizes = group_means(points, labels, len(centres))
        centres = torch.where(sizes[:, None] > 0, means, centres)
        labels, previous = closest(points, centres), labels
        if torch.equal(labels, previous):
            break
    return centres, labels
