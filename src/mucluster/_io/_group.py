"""Read and write nested dicts of arrays, strings and numbers, which every anndata can store. Reading checks them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

Size = int | str
"""The length of an axis: a number, or a name that must stand for the same number wherever it appears."""


def damaged(key: str, problem: str) -> ValueError:
    """Return the error for a result that cannot be used."""
    return ValueError(f"Result {key!r} is damaged: {problem}. Restore it from a saved copy, or fit again.")


def to_plain(record: Mapping[str, object]) -> dict[str, object]:
    """Convert mappings to dicts, sequences to arrays and numpy's scalars to Python's. Entries of None are left out."""
    plain: dict[str, object] = {}
    for name, value in record.items():
        if isinstance(value, Mapping):
            plain[name] = to_plain(value)
        elif isinstance(value, np.generic):
            plain[name] = value.item()
        elif isinstance(value, str | int | float):
            plain[name] = value
        elif value is not None:
            array = np.asarray(value)
            plain[name] = array.astype(object) if array.dtype.kind == "U" else array
    return plain


@dataclass(frozen=True)
class Group:
    """One dict of a stored result. Each method returns a field, or says what is wrong with it."""

    key: str
    path: str
    fields: Mapping[str, object]
    sizes: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of_result(cls, key: str, record: Mapping[str, object]) -> Group:
        """Start at `uns[key]`."""
        return cls(key, f"uns[{key!r}]", record)

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    @property
    def names(self) -> list[str]:
        """The names of the fields."""
        return list(self.fields)

    def error(self, name: str, problem: str) -> ValueError:
        """Return the error for a field."""
        return damaged(self.key, f"{self.path}[{name!r}] {problem}")

    def group(self, name: str, **sizes: int) -> Group:
        """Return a nested group. It knows the named sizes that this one does, and the ones given."""
        value = self._get(name)
        if not isinstance(value, Mapping):
            raise self.error(name, "is not a mapping")
        return Group(self.key, f"{self.path}[{name!r}]", value, self.sizes | sizes)

    def text(self, name: str) -> str:
        """Return a string."""
        return str(self._array(name, "UO", "text", ()))

    def optional_text(self, name: str) -> str | None:
        """Return a string, or None if there is none."""
        return self.text(name) if name in self else None

    def choice[Option: str](self, name: str, options: Sequence[Option]) -> Option:
        """Return one of the `options`."""
        value = self.text(name)
        for option in options:
            if option == value:
                return option
        raise self.error(name, f"is {value!r}, which this mucluster does not know")

    def flag(self, name: str) -> bool:
        """Return True or False."""
        return bool(self.flags(name))

    def count(self, name: str) -> int:
        """Return a whole number that is not negative."""
        return int(self.counts(name))

    def optional_count(self, name: str) -> int | None:
        """Return such a number, or None if there is none."""
        return self.count(name) if name in self else None

    def count_or[Option: str](self, name: str, word: Option) -> int | Option:
        """Return such a number, or the one word that may stand in its place."""
        return self.choice(name, [word]) if isinstance(self._get(name), str) else self.count(name)

    def number(self, name: str) -> float:
        """Return a finite number."""
        return float(self.numbers(name))

    def texts(self, name: str, *shape: Size) -> np.ndarray:
        """Return an array of strings."""
        return self._array(name, "UOT", "text", shape).astype(object)

    def flags(self, name: str, *shape: Size) -> np.ndarray:
        """Return a boolean array."""
        return self._array(name, "b", "True or False", shape).astype(bool, copy=False)

    def counts(self, name: str, *shape: Size, below: int | None = None) -> np.ndarray:
        """Return an array of whole numbers that are not negative, such as positions `below` some length."""
        values = self._array(name, "iu", "whole numbers", shape)
        if (values < 0).any() or (below is not None and (values >= below).any()):
            raise self.error(name, "has values that are out of range")
        return values.astype(np.int64)

    def hashes(self, name: str, *shape: Size) -> np.ndarray:
        """Return an array of 64-bit hashes."""
        return self._array(name, "u", "hashes", shape).astype(np.uint64, copy=False)

    def numbers(self, name: str, *shape: Size, infinite: bool = False) -> np.ndarray:
        """Return an array of numbers, which must be finite unless they may be `infinite`."""
        values = self._array(name, "fiu", "numbers", shape)
        if np.isnan(values).any() or not (infinite or np.isfinite(values).all()):
            raise self.error(name, "has NaN or infinite values")
        return values

    def _get(self, name: str) -> object:
        if name not in self.fields:
            raise self.error(name, "is missing")
        return self.fields[name]

    def _array(self, name: str, kinds: str, content: str, shape: Sequence[Size]) -> np.ndarray:
        values = np.asarray(self._get(name))
        if values.size and values.dtype.kind not in kinds:
            raise self.error(name, f"does not hold {content}")
        if values.ndim != len(shape):
            raise self.error(name, f"has {values.ndim} dimensions in place of {len(shape)}")
        for size, length in zip(shape, values.shape, strict=True):
            expected = size if isinstance(size, int) else self.sizes.setdefault(size, length)
            if length != expected:
                raise self.error(name, f"has the shape {values.shape}, which does not fit the rest")
        return values
