"""Let a preset replace the defaults that a tool's signature shows."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from typing import get_args

from .._io._result import Preset


def with_paper_preset[**P, R](**published: object) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Use the `published` values under ``preset="paper"``, for each parameter that is left out or passed as None."""
    presets: Mapping[str, Mapping[str, object]] = {"default": {}, "paper": published}

    def decorate(tool: Callable[P, R]) -> Callable[P, R]:
        parameters = inspect.signature(tool).parameters
        # For these two, None has a meaning of its own.
        defaults = {name: each.default for name, each in parameters.items() if name not in {"data", "rng"}}

        @wraps(tool)
        def with_preset(*args: P.args, **kwargs: P.kwargs) -> R:
            preset = kwargs.get("preset", "default")
            if not isinstance(preset, str) or preset not in presets:
                raise ValueError(f"Unknown preset {preset!r}: use {' or '.join(map(repr, get_args(Preset)))}.")
            for name, value in {**defaults, **presets[preset]}.items():
                if kwargs.get(name) is None:
                    kwargs[name] = value
            return tool(*args, **kwargs)

        return with_preset

    return decorate
