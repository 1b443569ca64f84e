"""Tools: cluster cells, and work with the result."""

from ._annotate import annotate
from ._composition import composition
from ._cut import cut
from ._impute import impute
from ._ingest import ingest
from ._markers import markers
from ._plnmfg import plnmfg
from ._predict import predict
from ._quality import quality
from ._scunc import scunc
from ._splits import splits
from ._stability import stability
from ._subcluster import subcluster
from ._top_features import top_features

__all__ = [
    "annotate",
    "composition",
    "cut",
    "impute",
    "ingest",
    "markers",
    "plnmfg",
    "predict",
    "quality",
    "scunc",
    "splits",
    "stability",
    "subcluster",
    "top_features",
]
