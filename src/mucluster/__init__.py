"""Find cell types, and their number, in multimodal single-cell data."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import datasets, metrics, pl, pp, tl

__all__ = ["datasets", "metrics", "pl", "pp", "tl"]


def __getattr__(name: str) -> object:
    # Loaded on first use: torch and scanpy take seconds to import.
    if name in __all__:
        return import_module(f".{name}", __name__)
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
