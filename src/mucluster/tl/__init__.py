"""Tools: cluster cells, and work with the result."""

from ._cut import cut
from ._impute import impute
from ._ingest import ingest
from ._markers import markers
from ._plnmfg import plnmfg
from ._predict import predict
from ._scunc import scunc
from ._splits import splits
from ._stability import stability
from ._top_features import top_features

__all__ = ["cut", "impute", "ingest", "markers", "plnmfg", "predict", "scunc", "splits", "stability", "top_features"]
