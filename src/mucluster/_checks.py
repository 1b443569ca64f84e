"""Refuse a bad argument, with a message that names it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np


def examples(names: Iterable[object], n: int = 3) -> str:
    """Quote the first few names, for a message."""
    values = list(names)
    quoted = ", ".join(repr(str(value)) for value in values[:n])
    return f"{quoted}, ..." if len(values) > n else quoted


def check_choice(name: str, value: object, options: Sequence[str]) -> None:
    """Refuse anything but one of the `options`."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"`{name}` must be {' or '.join(map(repr, options))}, not {value!r}.")


def check_flag(name: str, value: object) -> None:
    """Refuse anything but True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"`{name}` must be True or False, not {value!r}.")


def check_count(name: str, value: object, *, above: int | None = 0) -> None:
    """Refuse anything but a whole number above the bound. Without a bound, it may be 0 or more."""
    if not isinstance(value, int | np.integer) or not _is_within(int(value), above):
        raise ValueError(f"`{name}` must be a whole number{_describe(above)}, not {value!r}.")


def check_number(name: str, value: object, *, above: int | None = None) -> None:
    """Refuse anything but a finite number above the bound. Without a bound, it may be 0 or more."""
    if not isinstance(value, int | float | np.integer | np.floating) or not _is_within(float(value), above):
        raise ValueError(f"`{name}` must be a number{_describe(above)}, not {value!r}.")


def check_modality_names(argument: str, names: Iterable[str], known: Sequence[str]) -> None:
    """Refuse a modality name that the object does not have."""
    unknown = [name for name in names if name not in known]
    if unknown:
        raise KeyError(f"`{argument}` names {examples(unknown)}, but the modalities are {examples(known, 20)}.")


def _is_within(value: float, above: int | None) -> bool:
    if not math.isfinite(value):
        return False
    return value >= 0 if above is None else value > above


def _describe(above: int | None) -> str:
    return ", 0 or more" if above is None else f" above {above}"
