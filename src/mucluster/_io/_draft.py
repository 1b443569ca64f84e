"""A file for HDF5 to write to, which never lets it see a failure: after one, it can crash the process."""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer


class Draft(io.FileIO):
    """An open file that keeps its first failure to itself. It also serves as its own path, as mudata needs one."""

    failure: OSError | None = None

    def __fspath__(self) -> str:
        return str(self.name)

    def write(self, data: ReadableBuffer, /) -> int:
        """Write all of `data`, or nothing more after a failure."""
        remaining = memoryview(data).cast("B")
        size = len(remaining)
        try:
            while remaining and self.failure is None:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.failure = error
        return size

    def readinto(self, buffer: WriteableBuffer, /) -> int:
        """Fill all of `buffer`, with zeros where the file ends. HDF5 would follow what was left in it as addresses."""
        view = memoryview(buffer).cast("B")
        n_read = super().readinto(view)
        view[n_read:] = bytes(len(view) - n_read)
        return len(view)

    def truncate(self, size: int | None = None, /) -> int:
        """Set the length."""
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return 0


@contextmanager
def open_draft(path: Path) -> Iterator[Draft]:
    """Open a new file, and raise its failure once HDF5 is done with it."""
    with Draft(path, "w+") as draft:
        try:
            yield draft
        finally:
            if draft.failure is not None:
                raise draft.failure
