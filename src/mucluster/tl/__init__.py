"""Tools: cluster cells, and work with the result."""

from ._cut import cut
from ._plnmfg import plnmfg
from ._scunc import scunc

__all__ = ["cut", "plnmfg", "scunc"]
