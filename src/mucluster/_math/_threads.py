"""Share work between threads in whole blocks, and run each operation on one thread.

torch would split every operation, and wait for all its threads at the end of each. A fit is thousands of small ones, so
a single core that another process also wants would hold up all the others, thousands of times.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

_MOST_THREADS = 8  # More are held back by memory bandwidth and by the interpreter's lock.


class _Thread(threading.local):
    depth = 0
    """How many calls that hold the workers it is inside."""
    is_worker = False


class _Workers:
    """One pool for all calls that run at once. The first reads torch's number of threads, and each restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._n_users = 0
        self.n_threads = 1

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the pool open, and this thread's operations on this thread."""
        if not _THREAD.depth:
            self._enter()
        _THREAD.depth += 1
        try:
            yield
        finally:
            _THREAD.depth -= 1
            if not _THREAD.depth:
                self._leave()

    def _enter(self) -> None:
        with self._lock:
            own = torch.get_num_threads()  # A thread's first call also sets it up, which would undo the next one.
            if not self._n_users:
                self.n_threads = own
                self.pool = ThreadPoolExecutor(min(own, _MOST_THREADS), initializer=_start_worker)
            self._n_users += 1
            torch.set_num_threads(1)

    def _leave(self) -> None:
        with self._lock:
            self._n_users -= 1
            if not self._n_users:
                self.pool.shutdown(cancel_futures=True)
            torch.set_num_threads(self.n_threads)


_THREAD = _Thread()
_WORKERS = _Workers()

single_threaded_operations = _WORKERS.held


def in_parallel[T, R](function: Callable[[T], R], items: Iterable[T], *, on_gpu: bool = False) -> list[R]:
    """Apply `function` to each item, and return the results in order. A GPU takes one item at a time."""
    items = list(items)
    if on_gpu or len(items) < 2 or _THREAD.is_worker:
        return [function(item) for item in items]
    with_gradients = torch.is_grad_enabled()

    def work(item: T) -> R:
        with torch.set_grad_enabled(with_gradients):
            return function(item)

    with _WORKERS.held():
        if _WORKERS.n_threads == 1:
            return [function(item) for item in items]
        return list(_WORKERS.pool.map(work, items))


@contextmanager
def split_operations() -> Iterator[None]:
    """Let torch use all its threads for each operation. That pays where one takes longer than a wait for a core."""
    with _WORKERS.held():
        torch.set_num_threads(_WORKERS.n_threads)
        try:
            yield
        finally:
            torch.set_num_threads(1)


def _start_worker() -> None:
    _THREAD.is_worker = True
    _THREAD.depth = 1
    torch.get_num_threads()
    torch.set_num_threads(1)
