"""Choose one modality's matrix, and tell its kind and its features."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from .._math._backend import TINY
from .._math._linear import dense, entries
from .._math._sample import evenly
from .._space._encoding import FORMS, Encoding, detect_encoding
from .._space._matrix import Matrix
from .._space._views import KINDS, Kind, Modality
from ._handler import DataHandler
from ._kinds import detect_kind
from ._likeness import likeness
from ._raw import var_positions
from ._schema import is_note
from ._selection import Mask

PROBE_ROWS = 400
"""The rows by which a matrix is judged: what 1% of the cells have is then seen, with a chance of 98%."""

_COMPARED_FEATURES = 2000  # With the probe's rows, thousands of non-zero values even in sparse peaks.
_AS_ALIKE = 0.02  # Counts that were recovered from logarithms differ this little from the stored ones.
_BINARY_RANK = FORMS.index("signed") - 0.5  # Zeros and ones are a mask, a binarised copy or a placeholder.


@dataclass(frozen=True)
class _Candidate:
    """A matrix, with what a sample of its rows shows."""

    place: str
    matrix: Matrix
    feature_names: pd.Index
    columns: np.ndarray
    sample: sparse.csr_matrix
    """The same rows for each of a modality's matrices, with finite values only."""
    probe: sparse.csr_matrix
    """Those of them that hold something."""
    all_nan: np.ndarray
    encoding: Encoding

    @property
    def rank(self) -> float:
        """How far the values are from raw counts. Lower is better."""
        is_telling = self.probe.nnz > 0 and (self.probe.max() > 1 or self.place == "X")
        return FORMS.index(self.encoding.form) if is_telling else _BINARY_RANK

    @property
    def size(self) -> float:
        """What decides between equal ranks: the name ``counts``, and then the most values in a row of `var`."""
        if self.place == "layers/counts":
            return np.inf
        return 0 if self.place == "raw" else self.probe.nnz


def read_modality(
    handler: DataHandler, name: str, kind: Kind | None = None, place: str | None = None, mask: Mask | None = None
) -> Modality:
    """Describe a modality. What is not given is detected. Its rows are not yet paired with cells."""
    best = _best_candidate(handler, name, [place] if place else _observed_places(handler, name))
    is_embedding = best.place.startswith("obsm") and not handler.is_in_obsm(name)
    if is_embedding:
        kind = "generic"
    elif kind is None:
        role = handler.role(name)
        hint = next((option for option in KINDS if option == role), None)
        kind = detect_kind(hint, best.probe, best.encoding)
    as_it_is = kind == "generic" and best.encoding.form != "signed"
    modality = Modality(
        name=name,
        kind=kind,
        place=best.place,
        matrix=best.matrix,
        encoding=Encoding("normalised") if as_it_is else best.encoding,
        feature_names=best.feature_names.to_numpy(dtype=object),
        columns=best.columns,
        cells=np.arange(best.matrix.shape[0]),
        mask=None if mask is None or is_embedding else _feature_mask(handler, name, mask, best),
    )
    return modality.without(best.all_nan, "all NaN")


def _observed_places(handler: DataHandler, name: str) -> list[str]:
    """List a modality's matrices without the layers that mucluster made from them, unless no other is left."""
    places = handler.places(name)
    notes = handler.adata(name).uns
    return [place for place in places if not is_note(notes.get(place.removeprefix("layers/")))] or places


def _best_candidate(handler: DataHandler, name: str, places: list[str]) -> _Candidate:
    adata = handler.adata(name)
    if not places or adata.n_obs == 0 or (adata.n_vars == 0 and not places[0].startswith("obsm")):
        raise ValueError(
            f"Modality {name!r} is empty: it has no cells, no features, or no values in X, layers or raw. "
            "Leave it out with `modalities`."
        )
    candidates = []
    for place in places:
        candidates.append(_probe(handler, name, place))
        if place == "X" and candidates[0].rank == 0:
            break
    return min(_without_strangers(adata, candidates), key=lambda candidate: (candidate.rank, -candidate.size))


def _without_strangers(adata: AnnData, candidates: list[_Candidate]) -> list[_Candidate]:
    """Drop the counts that X was not made from, such as the spliced ones alone."""
    x = candidates[0]
    counts = [candidate for candidate in candidates if candidate.encoding.gives_counts]
    if len(candidates) == 1 or x.place != "X" or not x.probe.nnz or not counts:
        return candidates
    scores = {candidate.place: _likeness_to(x, candidate, adata) for candidate in counts}
    if not x.encoding.gives_counts and not any(scores.values()) and "layers/counts" in scores:
        scores["layers/counts"] = 1  # Imputed values have lost the pattern of their counts. Only the name is left.
    needed = max(max(scores.values()) - _AS_ALIKE, TINY)
    return [candidate for candidate in candidates if candidate is x or scores.get(candidate.place, 1) >= needed]


def _likeness_to(x: _Candidate, candidate: _Candidate, adata: AnnData) -> float:
    positions = var_positions(adata, candidate.place, candidate.columns)
    shared, in_x, in_candidate = np.intersect1d(x.columns[~x.all_nan], positions, return_indices=True)
    if not len(shared):  # Nothing speaks against a .raw whose features cannot be matched.
        return 1.0
    chosen = evenly(len(shared), _COMPARED_FEATURES)
    counts = candidate.encoding.decode(candidate.sample)[:, in_candidate[chosen]]
    values = x.encoding.decode(x.sample)[:, np.flatnonzero(~x.all_nan)[in_x[chosen]]]
    return likeness(dense(counts), dense(values))


def _probe(handler: DataHandler, name: str, place: str) -> _Candidate:
    matrix, feature_names, columns = handler.open(name, place)
    block = matrix.keep_rows(evenly(matrix.shape[0], PROBE_ROWS)).read().copy()
    values = entries(block)
    if isinstance(block, np.ndarray):
        n_nan = np.isnan(values).sum(0)
    else:
        n_nan = np.bincount(block.indices[np.isnan(values)], minlength=block.shape[1])
    values[~np.isfinite(values)] = 0
    sample = sparse.csr_matrix(block)
    sample.eliminate_zeros()
    probe = sample[np.diff(sample.indptr) > 0] if sample.nnz else sample
    all_nan = n_nan == block.shape[0]
    return _Candidate(place, matrix, feature_names, columns, sample, probe, all_nan, detect_encoding(probe))


def _feature_mask(handler: DataHandler, name: str, mask: Mask, candidate: _Candidate) -> np.ndarray | None:
    adata = handler.adata(name)
    in_obsm = candidate.place.startswith("obsm")
    if in_obsm and isinstance(mask, str):
        return None
    values = np.asarray(adata.var[mask] if isinstance(mask, str) else mask)
    if values.dtype != bool or values.ndim != 1:
        raise ValueError(f"`mask_var` for modality {name!r} must be boolean, with one value for each feature.")
    if (
        isinstance(mask, pd.Series)
        and len(values) < len(candidate.columns)
        and mask.index.isin(candidate.feature_names).all()
    ):
        values = candidate.feature_names.isin(mask.index[values])
    elif len(values) == adata.n_vars and not in_obsm:
        positions = var_positions(adata, candidate.place, candidate.columns)
        values = values[positions] & (positions >= 0)
    if len(values) != len(candidate.columns):
        raise ValueError(
            f"`mask_var` has {len(values)} values, but modality {name!r} has {len(candidate.columns)} features. "
            "Give a mapping from modality to mask."
        )
    if not values.any():
        raise ValueError(f"`mask_var` selects no feature of modality {name!r}.")
    return values
