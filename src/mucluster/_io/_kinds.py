"""Tell what a modality measures, and which of its features are not cell state."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from .._math._linear import Block, column_moments, entries
from .._prep._encoding import Encoding

_WORD = r"(?<![a-z])(?:sc|sn)?(?:{})s?(?![a-z])"
_BY_NAME = {  # For modality names and 10x feature types. The first match counts.
    "hashtags": _WORD.format("hto|cmo|hash(?:tag|ing)?|multiplexing|multi-?seq|sample[ _]?tag"),
    "guides": _WORD.format("crispr|s?grna|gdo|guide"),
    "motif scores": _WORD.format("chromvar|motif"),
    "receptor data": _WORD.format("airr|tcr|bcr|vdj|antigen[ _]capture"),
    "gene activities derived from ATAC": _WORD.format("(?:gene)?activity|gene[ _]?score"),
    "predicted values": _WORD.format("predicted|prediction"),
    "adt": _WORD.format("adt|prot|protein|antibody|antibodies|abseq"),
    "atac": _WORD.format("atac(?:seq)?|peak|tile|chromatin"),
    "rna": _WORD.format("m?rna(?:seq)?|gex|gene|sct|integrated|(?:un)?spliced"),
}
_BY_FEATURES = {
    "hashtags": r"(?i)(?<![a-z])(?:hto|hashtag)(?![a-z])|^cmo\d{3}|^hash[-_ ]?\d|^sampletag",
    "guides": r"(?i)(?<![a-z])(?:sgrna|grna|guide)(?![a-z])|(?-i:^sg[A-Z])|non[-_ ]?targeting",
    "motif scores": r"^MA\d{4}\.\d",
    "atac": r"^[\w.]+[:_-]\d{2,}[_-]\d{2,}$",
}
_ISOTYPE = (
    r"(?i)isotype|(?<![a-z])(?:control|ctrl)(?![a-z])|(?:mouse|rat|hamster)[-_. ]*igg|^[mr]?igg[-_. ]?(?:1|2[abc])"
)
_LARGEST_PANEL = 500
_LARGEST_EMBEDDING = 128


def role_by_name(name: str) -> str | None:
    """Return the kind that a name suggests, or what it holds if that is not cell state, or None."""
    return next((role for role, pattern in _BY_NAME.items() if re.search(pattern, name.lower())), None)


def role_by_features(feature_names: pd.Index) -> str | None:
    """Do the same from the names of most of the features."""
    names = [str(name) for name in feature_names[:: len(feature_names) // 200 + 1]]
    for role, pattern in _BY_FEATURES.items():
        if sum(bool(re.search(pattern, name)) for name in names) > 0.8 * len(names):
            return role
    return None


def detect_kind(hint: str | None, probe: Block, encoding: Encoding) -> str:
    """Choose the kind from a sample of rows, and from the `hint` that names gave where the values allow it."""
    n, p = probe.shape
    values = entries(probe)
    density = np.count_nonzero(values) / (n * p)
    if not encoding.gives_counts and density > 0.9 and p <= _LARGEST_EMBEDDING:
        return "adt" if hint == "adt" else "generic"  # Components or topics, whatever they were made from.
    if hint is not None:
        return hint
    if encoding.form == "signed" or (encoding.form == "linear" and density > 0.9):
        return "generic"
    if p <= 50 or (p <= _LARGEST_PANEL and density > 0.7):
        return "adt"
    # Reads spread thinly and evenly over peaks, while a few genes take a large share of them.
    totals = np.sort(column_moments(encoding.decode(probe))[0])
    return "atac" if p >= 5000 and totals[-p // 100 :].sum() < 0.15 * totals.sum() else "rna"


def control_features(feature_names: pd.Index) -> np.ndarray:
    """Find the isotype controls and hashtags in an antibody panel."""
    patterns = _ISOTYPE, _BY_FEATURES["hashtags"]
    return np.array([any(re.search(pattern, str(name)) for pattern in patterns) for name in feature_names], bool)
