"""Nearest neighbours and Jaccard overlaps, in blocks of rows."""

from __future__ import annotations

import math

import torch
from torch.nn.functional import pad

from ._backend import Backend
from ._kmeans import kmeans

_FOLD = 16
_EXACT_UP_TO = 12_000
_LIST_SIZE = 256
_CANDIDATES = 4096


def nearest(queries: torch.Tensor, points: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the distances to each query's `k` nearest points, nearest first, and their positions. Exact."""
    centre = points.mean(0)
    points = points - centre
    # With a column of ones on the queries, one product gives |p|^2 - 2 q.p.
    table = pad(torch.cat([-2 * points, points.square().sum(1, keepdim=True)], 1), (0, 0, 0, -len(points) % _FOLD))
    table[len(points) :, -1] = torch.finfo(table.dtype).max
    rows = min(len(queries), max(16, (2**26 if queries.is_cuda else 2**21) // len(table)))
    buffer = table.new_empty(rows, len(table))
    distances = table.new_empty(len(queries), k)
    positions = torch.empty_like(distances, dtype=torch.int64)
    for start in range(0, len(queries), max(rows, 1)):
        block = queries[start : start + rows] - centre
        scores = torch.mm(pad(block, (0, 1), value=1), table.T, out=buffer[: len(block)])
        best, positions[start : start + rows] = _smallest(scores, k)
        distances[start : start + rows] = best + block.square().sum(1, keepdim=True)
    return distances.clamp_(min=0).sqrt_(), positions


def _smallest(scores: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Select the k smallest of each row. They lie in the k groups of columns with the smallest minima."""
    n_groups = scores.shape[1] // _FOLD
    if n_groups < 2 * k:
        return scores.topk(k, largest=False)
    groups = scores.view(len(scores), _FOLD, n_groups).amin(1).topk(k, largest=False, sorted=False).indices
    columns = (groups[:, None, :] + n_groups * torch.arange(_FOLD, device=scores.device)[:, None]).flatten(1)
    best, which = scores.gather(1, columns).topk(k, largest=False)
    return best, columns.gather(1, which)


def neighbors(points: torch.Tensor, k: int, backend: Backend) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the distances to each point's `k` nearest points, itself first, and their positions.

    Exact for small inputs. Large ones are split into k-means lists, each searched within the lists around it.
    """
    if len(points) <= _EXACT_UP_TO:
        distances, positions = nearest(points, points, k)
    else:
        distances, positions = _search_lists(points, k, backend)
    # Ties and rounding can put a point's twin before it, or push it out of its own list.
    own = torch.arange(len(points), device=points.device)
    place = torch.where((found := positions == own[:, None]).any(1), found.byte().argmax(1), k - 1)
    positions[own, place], distances[own, place] = positions[:, 0].clone(), distances[:, 0].clone()
    positions[:, 0], distances[:, 0] = own, 0
    return distances, positions


def _search_lists(points: torch.Tensor, k: int, backend: Backend) -> tuple[torch.Tensor, torch.Tensor]:
    n = len(points)
    scale = 8 if points.is_cuda else 1  # A GPU is faster on fewer, larger products.
    n_lists = max(8, min(n // (_LIST_SIZE * scale), int(2 * math.sqrt(n))))
    centres, _ = kmeans(points[backend.index(backend.sample(n, 24 * n_lists))], n_lists, backend, n_iter=4)
    closest = nearest(points, centres, 4)[1]
    order = closest[:, 0].argsort(stable=True)
    sizes = torch.bincount(closest[:, 0], minlength=n_lists)
    # A list probes itself, then the lists that its own points are most often close to, then the nearest others.
    votes = torch.bincount((closest[:, :1] * n_lists + closest).flatten(), minlength=n_lists**2).view(n_lists, -1)
    apart = torch.cdist(centres, centres)
    priority = (votes / sizes.clamp(min=1) - 1e-6 * apart / apart.max().clamp(min=1e-30)).fill_diagonal_(math.inf)
    ranking = priority.argsort(dim=1, descending=True, stable=True)
    n_probed = (sizes[ranking].cumsum(1) < max(_CANDIDATES * scale, k)).sum(1) + 1
    members = order.split(sizes.tolist())
    distances = points.new_empty(n, k)
    positions = torch.empty_like(distances, dtype=torch.int64)
    for own, ranked, count in zip(members, ranking.cpu(), n_probed.tolist(), strict=True):
        if len(own):
            candidates = torch.cat([members[i] for i in ranked[:count].tolist()])[: 8 * max(_CANDIDATES * scale, k)]
            distances[own], found = nearest(points[own], points.index_select(0, candidates), k)
            positions[own] = candidates[found]
    return distances, positions


def jaccard(positions: torch.Tensor) -> torch.Tensor:
    """Return ``|N(i) & N(j)| / |N(i) | N(j)|`` for each point i and each j in its list N(i). scUNC's Eq. 6."""
    n, k = positions.shape
    rows = 2048 if positions.is_cuda else 256
    compact = positions.int()
    slot = torch.zeros(n, dtype=torch.int32, device=positions.device)
    shared = torch.empty(n, k, dtype=torch.float32, device=positions.device)
    for start in range(0, n, rows):
        block = positions[start : start + rows]
        # Number this block's neighbours from 1, so that membership is a look-up in a small table.
        flat = block.flatten()
        slot[flat] = torch.arange(1, len(flat) + 1, dtype=torch.int32, device=block.device)
        member = torch.zeros(len(block), len(flat) + 1, dtype=torch.uint8, device=block.device)
        member.scatter_(1, slot[block].long(), 1)
        second = slot.index_select(0, compact.index_select(0, flat).flatten()).view(len(block), -1)
        shared[start : start + rows] = member.gather(1, second.long()).view(-1, k, k).sum(2, dtype=torch.int16)
        slot[flat] = 0
    return shared / (2 * k - shared)
