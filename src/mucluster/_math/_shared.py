"""Settings of the whole process, which fits in several threads must share."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class Shared[T]:
    """A context that the first of its users enters, and the last one leaves."""

    def __init__(self, context: Callable[[], AbstractContextManager[T]]) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._n_users = 0
        self._stack = ExitStack()

    @contextmanager
    def held(self) -> Iterator[T]:
        """Be one of its users."""
        with self._lock:
            if not self._n_users:
                self._value = self._stack.enter_context(self._context())
            self._n_users += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._stack.close()
