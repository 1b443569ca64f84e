"""Share work between threads in whole blocks, and run each operation on one thread.

torch would split every operation, and wait for all its threads at the end of each. A fit is thousands of small ones, so
a single core that another process also wants would hold up all the others, thousands of times.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import joblib
import torch

from ._shared import Shared

_MOST_THREADS = 8  # More are held back by memory bandwidth and by the interpreter's lock.


@dataclass(frozen=True)
class _Workers:
    """One pool for all calls that run at once."""

    pool: ThreadPoolExecutor
    n_threads: int
    """torch's number, as the first of those calls found it."""


class _Thread(threading.local):
    workers: _Workers | None = None
    """Set while its operations are single-threaded."""
    is_worker = False


@contextmanager
def _start_workers() -> Iterator[_Workers]:
    n_threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(min(n_threads, _MOST_THREADS), initializer=_start_worker)
    try:
        yield _Workers(pool, n_threads)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(n_threads)  # What new threads start with, which a worker may have set last.


def _start_worker() -> None:
    _THREAD.is_worker = True
    _use_one_thread()


def _use_one_thread() -> None:
    torch.get_num_threads()  # A thread's first call also sets it up, which would undo the next one.
    torch.set_num_threads(1)


_THREAD = _Thread()
_WORKERS = Shared(_start_workers)


@contextmanager
def single_threaded_operations() -> Iterator[_Workers]:
    """Keep this thread's operations on this thread, and the pool open."""
    if _THREAD.workers is not None:
        yield _THREAD.workers
        return
    with _WORKERS.held() as workers:
        _THREAD.workers = workers
        _use_one_thread()
        try:
            yield workers
        finally:
            _THREAD.workers = None
            torch.set_num_threads(workers.n_threads)


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], *, on_gpu: bool = False) -> list[R]:
    """Apply `function` to each item, and return the results in order. A GPU takes one item at a time."""
    items = list(items)
    if on_gpu or len(items) < 2 or _THREAD.is_worker:
        return [function(item) for item in items]
    with_gradients = torch.is_grad_enabled()

    def work(item: T) -> R:
        with torch.set_grad_enabled(with_gradients):
            return function(item)

    with single_threaded_operations() as workers:
        return list(workers.pool.map(work, items))


@contextmanager
def split_operations() -> Iterator[None]:
    """Let torch use all its threads for each operation. That pays where one takes longer than a wait for a core."""
    with single_threaded_operations() as workers:
        # torch counts the cores that it sees. joblib also knows a container's quota, which may be far lower.
        torch.set_num_threads(min(workers.n_threads, joblib.cpu_count()))
        try:
            yield
        finally:
            torch.set_num_threads(1)
