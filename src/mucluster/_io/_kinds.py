"""Tell what a modality measures, and which of its features are not cell state."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from .._math._linear import Block, column_moments, entries
from .._space._encoding import Encoding
from .._space._reduce import WIDEST_EMBEDDING
from .._space._views import Kind

_WORD = r"(?<![a-z])(?:sc|sn)?(?:{})s?(?![a-z])"
_BY_NAME = {  # For modality names and 10x feature types. The first match counts.
    "hashtags": _WORD.format("hto|cmo|hash(?:tag|ing)?|multiplexing|multi-?seq|sample[ _]?tag"),
    "guides": _WORD.format("crispr|s?grna|gdo|guide"),
    "motif scores": _WORD.format("chromvar|motif"),
    "receptor data": _WORD.format("airr|tcr|bcr|vdj|antigen[ _]capture"),
    "gene activities derived from ATAC": _WORD.format("(?:gene)?activity|gene[ _]?score"),
    "controls": _WORD.format(
        "control|neg(?:ative)?|blank|isotype|(?:unassigned|deprecated)[ _]?codeword|ercc|spike-?in"
    ),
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
# Rows that a counting tool adds, controls of imaging panels, and spike-ins. Each word is the start of a name.
_NOT_BIOLOGY = (
    r"(?i)^(?:\w+[:_])?(?:unmapped|unassigned|undetermined|no[-_ ]?(?:match|feature)|bad[-_ ]?struct|total[-_ ]?reads"
    r"|ambiguous|multimapping|__[a-z]|ercc[-_.]\d{5}|blank[-_.]?\d|neg(?:ative)?[-_. ]?(?:control|prb|probe|\d)"
    r"|(?:unassigned|deprecated)codeword|(?:system|genomic)[-_ ]?control|falsecode)"
)
_CONTROL = r"(?i)isotype|(?<![a-z])(?:control|ctrl|ctl|iso)(?![a-z])"
# An isotype control has no target, so it goes by its own class: a subclass of IgG, or any class with its host.
_OWN_CLASS = (
    r"(?i)(?<![a-z])(?:[mr]|ms|rt)?igg[-_. ]?(?:1|2[abc]?|3)(?![0-9])"
    r"|(?:mouse|rat|hamster|rabbit|goat|(?<![a-z])(?:ms|rt|rb|ah))[-_. ]*ig[gm]"
)
_TARGET = r"(?i)(?<![a-z])(?:anti|cd\d|hu(?:man)?(?![a-z]))"
_NAME_SAMPLE = 200
_MOST_NAMES = 0.8  # A set of hashtags or guides often has a few other rows, such as "unmapped".

# What each kind looks like when its names do not tell.
_DENSE = 0.9  # The share of values that are not zero. Only computed values reach this in a wide table.
_SMALL_PANEL = 50  # Hardly any panel of genes is this small.
_LARGEST_PANEL = 500  # The largest cocktails of antibodies have under 300.
_PANEL_DENSITY = 0.7  # Antibodies have a background in every cell.
_FEWEST_PEAKS = 5000
_TOP_SHARE = 0.15  # Of the reads, in the top 1% of features. A peak has two copies in a cell, and a gene thousands.


def role_by_name(name: str) -> str | None:
    """Return the kind that a name suggests, or what it holds if that is not cell state, or None."""
    return next((role for role, pattern in _BY_NAME.items() if re.search(pattern, name.lower())), None)


def role_by_features(feature_names: pd.Index) -> str | None:
    """Do the same from the names of most of the features."""
    names = [str(name) for name in feature_names[:: len(feature_names) // _NAME_SAMPLE + 1]]
    for role, pattern in _BY_FEATURES.items():
        if sum(bool(re.search(pattern, name)) for name in names) > _MOST_NAMES * len(names):
            return role
    return None


def detect_kind(hint: Kind | None, probe: Block, encoding: Encoding) -> Kind:
    """Choose the kind from a sample of rows, and from the `hint` that names gave where the values allow it."""
    n_cells, n_features = probe.shape
    density = np.count_nonzero(entries(probe)) / (n_cells * n_features)
    if not encoding.gives_counts and density > _DENSE and n_features <= WIDEST_EMBEDDING:
        return "adt" if hint == "adt" else "generic"  # Components or topics, whatever they were made from.
    if hint is not None:
        return hint
    if encoding.form == "signed" or (encoding.form == "linear" and density > _DENSE):
        return "generic"
    if n_features <= _SMALL_PANEL or (n_features <= _LARGEST_PANEL and density > _PANEL_DENSITY):
        return "adt"
    # Reads spread thinly and evenly over peaks, while a few genes take a large share of them.
    means = np.sort(column_moments(encoding.decode(probe))[0])
    is_even = means[-n_features // 100 :].sum() < _TOP_SHARE * means.sum()
    return "atac" if n_features >= _FEWEST_PEAKS and is_even else "rna"


def control_features(feature_names: np.ndarray, kind: Kind) -> np.ndarray:
    """Find the features that measure the assay and not the cell: bookkeeping, controls and hashtags."""
    names = pd.Series(feature_names, dtype=object).astype(str)
    is_control = names.str.contains(_NOT_BIOLOGY)
    if kind == "adt":
        is_control |= names.str.contains(_CONTROL) | names.str.contains(_BY_FEATURES["hashtags"])
        is_control |= names.str.contains(_OWN_CLASS) & ~names.str.contains(_TARGET)
    return is_control.to_numpy(dtype=bool)
