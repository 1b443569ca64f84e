"""Plots of a result. As in scanpy, each draws on `ax` if given, and returns its axes unless it is shown."""

from ._compare import compare
from ._composition import composition
from ._convergence import convergence
from ._dip import dip
from ._dotplot import dotplot
from ._embedding import embedding
from ._factors import factors
from ._loadings import loadings
from ._merge_tree import merge_tree
from ._modality_weights import modality_weights

__all__ = [
    "compare",
    "composition",
    "convergence",
    "dip",
    "dotplot",
    "embedding",
    "factors",
    "loadings",
    "merge_tree",
    "modality_weights",
]
