"""Nearest neighbours and Jaccard overlaps, in blocks of rows."""

from __future__ import annotations

import math

import torch
from torch.nn.functional import pad

from ._backend import TINY, Backend
from ._kmeans import kmeans
from ._linear import BLOCK_ENTRIES, GPU_BLOCK_FACTOR
from ._threads import in_parallel

_FOLD = 8  # Columns whose minimum is taken before selecting. The fastest for lists of 1,000 to 7,000 points.
_FEWEST_ROWS = 16  # A thinner product wastes the processor's vector units.

# The approximate search, an inverted file. These values find over 95% of the neighbours of clustered points.
_EXACT_UP_TO = 12_000  # Three times `_CANDIDATES`: below that, the lists would save little.
_LIST_SIZE = 256
_CANDIDATES = 4096
_FEWEST_LISTS = 8
_TRAINING_POINTS_PER_LIST = 24
_TRAINING_STEPS = 4
_LISTS_VOTED_FOR = 4
_LONGEST_PROBE = 8  # In `_CANDIDATES`. Identical points all fall into one list, which must not cost n^2.

_JACCARD_ROWS = 256  # The membership table grows with the square of this.
_GPU_JACCARD_FACTOR = 8  # A GPU is faster on fewer, larger blocks.
_JACCARD_BLOCKS = 16  # That a thread takes at a time.


def nearest(queries: torch.Tensor, points: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the distances to each query's `k` nearest points, nearest first, and their positions.

    It is exact, but distances that agree to about four digits count as equal.
    """
    centre = points.mean(0)
    points = points - centre
    # With the same two columns on the queries, but swapped, one product gives |p|^2 - 2 q.p + |q|^2.
    norms = points.square().sum(1, keepdim=True)
    table = torch.cat([-2 * points, norms, torch.ones_like(norms)], 1)
    table = pad(table, (0, 0, 0, -len(points) % _FOLD))
    table[len(points) :, -2] = torch.finfo(table.dtype).max
    budget = BLOCK_ENTRIES * (GPU_BLOCK_FACTOR if queries.is_cuda else 1)
    n_rows = max(_FEWEST_ROWS, budget // len(table))

    def search(block: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        block = block - centre
        own_norms = block.square().sum(1, keepdim=True)
        squares = torch.cat([block, torch.ones_like(own_norms), own_norms], 1) @ table.T
        found = _smallest(squares, k)
        return squares.gather(1, found), found

    squares, positions = zip(*in_parallel(search, queries.split(n_rows), on_gpu=queries.is_cuda), strict=True)
    return torch.cat(squares).clamp_(min=0).sqrt_(), torch.cat(positions)


def _smallest(squares: torch.Tensor, k: int) -> torch.Tensor:
    """Return the columns of each row's k smallest values. They lie in the k groups with the smallest minima."""
    n_groups = squares.shape[1] // _FOLD
    if n_groups < 2 * k:
        return _select(squares, k)
    folded = squares.view(len(squares), _FOLD, n_groups)
    groups = _select(folded.amin(1), k)
    candidates = folded.gather(2, groups[:, None].expand(-1, _FOLD, -1))
    chosen = _select(candidates.flatten(1), k)
    places = torch.arange(_FOLD * k, device=squares.device)
    return (places // k * n_groups).take(chosen) + groups.gather(1, (places % k).take(chosen))


def _select(squares: torch.Tensor, k: int) -> torch.Tensor:
    """Return the columns of each row's k smallest values, in order. Of equal ones, the first wins on every device."""
    # Positive floats are in the order of their bits. With its column in the last bits, a value is sorted on its own,
    # which numpy does in vector registers, several times faster than any selection that also moves positions.
    n_columns = squares.shape[1]
    column_bits = 2 ** (n_columns - 1).bit_length() - 1
    keys = squares.view(torch.int32) & ~column_bits
    keys |= torch.arange(n_columns, dtype=torch.int32, device=keys.device)
    if keys.is_cuda:
        keys = keys.topk(k, largest=False).values
    else:
        keys.numpy().partition(k - 1)
        keys = keys[:, :k]
        keys.numpy().sort()
    return (keys & column_bits).long()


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
    is_own = positions == own[:, None]
    place = torch.where(is_own.any(1), is_own.byte().argmax(1), k - 1)
    positions[own, place] = positions[:, 0].clone()
    distances[own, place] = distances[:, 0].clone()
    positions[:, 0] = own
    distances[:, 0] = 0
    return distances, positions


def _search_lists(points: torch.Tensor, k: int, backend: Backend) -> tuple[torch.Tensor, torch.Tensor]:
    n = len(points)
    n_candidates = max(_CANDIDATES, k)
    n_lists = max(_FEWEST_LISTS, min(n // _LIST_SIZE, int(2 * math.sqrt(n))))
    sample = backend.sample_rows(points, _TRAINING_POINTS_PER_LIST * n_lists)
    centres = kmeans(sample, backend.sample_rows(sample, n_lists), _TRAINING_STEPS)[0]
    nearest_lists = nearest(points, centres, _LISTS_VOTED_FOR)[1]
    sizes = torch.bincount(nearest_lists[:, 0], minlength=n_lists)
    members = nearest_lists[:, 0].argsort(stable=True).split(sizes.tolist())
    ranking = _rank_lists(nearest_lists, centres, sizes)
    n_probed = (sizes[ranking].cumsum(1) < n_candidates).sum(1) + 1

    distances = points.new_empty(n, k)
    positions = torch.empty_like(distances, dtype=torch.int64)
    probed = [ranked[:count] for ranked, count in zip(ranking.cpu(), n_probed.tolist(), strict=True)]

    def search(i: int) -> None:
        own = members[i]
        candidates = torch.cat([members[other] for other in probed[i].tolist()])[: _LONGEST_PROBE * n_candidates]
        distances[own], found = nearest(points[own], points.index_select(0, candidates), k)
        positions[own] = candidates[found]

    in_parallel(search, sizes.nonzero().flatten().tolist(), on_gpu=points.is_cuda)
    return distances, positions


def _rank_lists(nearest_lists: torch.Tensor, centres: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """Order the lists that each list probes: itself, those that its points are most often close to, the nearest."""
    n_lists = len(centres)
    ballots = nearest_lists[:, :1] * n_lists + nearest_lists
    votes = torch.bincount(ballots.flatten(), minlength=n_lists**2).view(n_lists, -1)
    apart = torch.cdist(centres, centres)
    tie_break = 1e-6 * apart / apart.max().clamp(min=TINY)  # Less than one vote in any list.
    priority = (votes / sizes.clamp(min=1) - tie_break).fill_diagonal_(math.inf)
    return priority.argsort(dim=1, descending=True, stable=True)


def jaccard(positions: torch.Tensor) -> torch.Tensor:
    """Return ``|N(i) & N(j)| / |N(i) | N(j)|`` for each point i and each j in its list N(i). scUNC's Eq. 6."""
    n, k = positions.shape
    n_rows = _JACCARD_ROWS * (_GPU_JACCARD_FACTOR if positions.is_cuda else 1)
    compact = positions.int()

    def count_shared(part: torch.Tensor) -> torch.Tensor:
        slot = torch.zeros(n, dtype=torch.int32, device=positions.device)
        return torch.cat([_count_shared(block, compact, slot) for block in part.split(n_rows)])

    parts = positions.split(n_rows * _JACCARD_BLOCKS)
    shared = torch.cat(in_parallel(count_shared, parts, on_gpu=positions.is_cuda)).float()
    return shared / (2 * k - shared)


def _count_shared(block: torch.Tensor, lists: torch.Tensor, slot: torch.Tensor) -> torch.Tensor:
    """Count what some lists share with their members' own `lists`. `slot` is zero for all points, before and after."""
    # Number this block's neighbours from 1, so that membership is a look-up in a small table.
    first = block.flatten()
    slot[first] = torch.arange(1, len(first) + 1, dtype=torch.int32, device=block.device)
    member = torch.zeros(len(block), len(first) + 1, dtype=torch.uint8, device=block.device)
    member.scatter_(1, slot[block].long(), 1)
    second = lists.index_select(0, first).flatten()
    second_slots = slot.index_select(0, second).view(len(block), -1)
    slot[first] = 0
    is_shared = member.gather(1, second_slots.long()).view(*block.shape, -1)
    return is_shared.sum(2, dtype=torch.int16)
