"""Convert fitted models to and from nested dicts of arrays, strings and numbers, which every anndata can store."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

import numpy as np

T = TypeVar("T")


def to_plain(value: Any) -> Any:
    """Convert dataclasses and mappings to dicts, and sequences to arrays. Entries that are None are left out."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple | np.ndarray):
        array = np.asarray(value)
        return array.astype(object) if array.dtype.kind == "U" else array
    return value.item() if isinstance(value, np.generic) else value


def from_plain(cls: type[T], stored: Mapping[str, Any]) -> T:
    """Rebuild a dataclass that :func:`to_plain` converted."""
    values: dict[str, Any] = {}
    for name, hint in get_type_hints(cls).items():
        if is_dataclass(hint):
            values[name] = from_plain(hint, stored[name])  # type: ignore[arg-type]
        elif get_origin(hint) is tuple:
            values[name] = tuple(stored[name].tolist())
        else:
            values[name] = hint(stored[name]) if hint in {bool, int, float, str} else stored[name]
    return cls(**values)
