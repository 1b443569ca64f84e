"""Choose the modalities to use, and for each one its matrix, kind and features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._math._linear import Block, entries
from .._prep._assay import KINDS, Assay, examples
from .._prep._encoding import FORMS, Encoding, detect_encoding
from .._prep._matrix import Matrix
from ._kinds import control_features, detect_kind
from ._sources import Source

_PROBE_ROWS = 400


@dataclass(frozen=True)
class Choice:
    """An assay whose rows are not yet paired with cells, and where it came from."""

    assay: Assay
    source: Source
    columns: np.ndarray
    """The positions of its features in the var table, or table in obsm, that they come from."""
    dropped: dict[str, list[str]]
    """Features left out, by reason."""

    def without(self, mask: np.ndarray, reason: str) -> Choice:
        """Leave out some features, unless they are all that there is."""
        if not mask.any() or mask.all():
            return self
        dropped = {**self.dropped, reason: self.assay.feature_names[mask].tolist()}
        return replace(self.keep(np.flatnonzero(~mask)), dropped=dropped)

    def matching(self, feature_names: np.ndarray) -> tuple[Choice, np.ndarray]:
        """Narrow to the named features, in their order. Also return which of the names were found."""
        found = find_features(self.assay.feature_names, feature_names)
        return self.keep(found[found >= 0]), found >= 0

    def keep(self, positions: np.ndarray) -> Choice:
        """Narrow to some features."""
        assay, units = self.assay, self.assay.encoding.feature_units
        narrowed = replace(
            assay,
            matrix=assay.matrix.keep_columns(positions),
            encoding=replace(assay.encoding, feature_units=None if units is None else units[positions]),
            feature_names=assay.feature_names[positions],
            mask=None if assay.mask is None else assay.mask[positions],
        )
        return Choice(narrowed, self.source, self.columns[positions], self.dropped)


def find_features(names: Any, wanted: Any) -> np.ndarray:
    """Return the position of each wanted name, or -1. Repeated names are matched in order of appearance."""

    def numbered(values: Any) -> pd.MultiIndex:
        series = pd.Series(np.asarray(values, dtype=object))
        return pd.MultiIndex.from_arrays([series, series.groupby(series).cumcount()])

    return numbered(names).get_indexer(numbered(wanted))


def choose(
    sources: dict[str, Source], modalities: Any, layer: Any, use_rep: Any, mask_var: Any
) -> tuple[list[Choice], dict[str, str]]:
    """Return the assays to use, and the reason for each modality that is left out."""
    left_out: dict[str, str] = {}
    if modalities is None:
        roles = {name: source.role for name, source in sources.items()}
        left_out = {name: role for name, role in roles.items() if role and role not in KINDS}
        kinds: dict[str, str | None] = {name: None for name in sources if name not in left_out}
    else:
        names = [modalities] if isinstance(modalities, str) else modalities
        kinds = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names)
        check_names("modalities", kinds, sources)
        if unknown := [kind for kind in kinds.values() if kind is not None and kind not in KINDS]:
            raise ValueError(f"Unknown kind {unknown[0]!r} in `modalities`: use one of {examples(KINDS, 4)}.")
    if not kinds:
        found = "; ".join(f"{name!r} holds {role}" for name, role in left_out.items()) or "none was given"
        raise ValueError(f"There is no modality to cluster: {found}. Name those to use in `modalities`.")
    used = {name: sources[name] for name in kinds}
    layers = _by_modality("layer", layer, sources, used, lambda s, key: key in {*s.adata.layers, "X", "raw"})
    reps = _by_modality("use_rep", use_rep, sources, used, lambda s, key: key in {*s.adata.obsm, "X"})
    masks = _by_modality("mask_var", mask_var, sources, used, lambda s, key: key in s.adata.var)
    if isinstance(use_rep, str) and len({id(source.adata) for source in used.values()}) < len(used):
        used = dict([next(iter(used.items()))])  # One embedding of one AnnData stands for all its feature types.
    choices = [
        _choose_one(source, kinds[name], _place(source, layers.get(name), reps.get(name)), masks.get(name))
        for name, source in used.items()
    ]
    if modalities is None:
        choices = _drop_copies(choices, {*layers, *reps}, left_out)
    # An order that does not depend on the names, so that renaming a modality changes nothing.
    return sorted(choices, key=lambda c: (KINDS.index(c.assay.kind), -c.assay.matrix.shape[1], c.assay.name)), left_out


def check_names(argument: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Refuse a modality name that the object does not have."""
    if unknown := [name for name in names if name not in known]:
        raise KeyError(f"`{argument}` names {examples(unknown)}, but the modalities are {examples(known, 20)}.")


def _by_modality(
    argument: str, value: Any, sources: dict[str, Source], used: dict[str, Source], has: Any
) -> dict[str, Any]:
    """Expand an argument to a mapping. A single name applies to the modalities that have it; one of them must."""
    if value is None:
        return {}
    if isinstance(value, Mapping):
        check_names(argument, value, sources)
        given = {name: item for name, item in value.items() if item is not None and name in used}
    elif isinstance(value, str):
        given = {name: value for name, source in used.items() if has(source, value)} or dict.fromkeys(used, value)
    else:
        given = dict.fromkeys(used, value)
    for name, item in given.items():
        if not isinstance(item, str) and argument != "mask_var":
            raise TypeError(f"`{argument}` must be a name, or a mapping from modality to name.")
        if isinstance(item, str) and not has(used[name], item):
            raise KeyError(f"`{argument}`: modality {name!r} has no {item!r}.")
    return given


def _place(source: Source, layer: str | None, rep: str | None) -> str | None:
    if layer is not None and rep is not None:
        raise ValueError(f"Both `layer` and `use_rep` were given for modality {source.name!r}. Choose one.")
    if rep is not None and rep != "X":
        return f"obsm/{rep}"
    if source.obsm_key is not None or (name := layer or rep) is None:
        return None
    if name in source.adata.layers:
        return f"layers/{name}"
    if name not in source.places():
        raise KeyError(f"Modality {source.name!r} has no {name}.")
    return name


def probe(matrix: Matrix) -> tuple[Block, np.ndarray]:
    """Read some rows. Return them with finite values only, and which columns held nothing but NaN."""
    n = matrix.shape[0]
    block = matrix.keep_rows(np.unique(np.linspace(0, n - 1, _PROBE_ROWS).astype(int))).read().copy()
    values = entries(block)
    if sparse.issparse(block):
        void = np.bincount(block.indices[np.isnan(values)], minlength=block.shape[1]) == block.shape[0]
    else:
        void = np.isnan(values).all(0)
    values[~np.isfinite(values)] = 0
    block = sparse.csr_matrix(block)
    block.eliminate_zeros()
    filled = np.diff(block.indptr) > 0
    return block[filled] if filled.any() else block, void


def _choose_one(source: Source, kind: str | None, place: str | None, mask: Any) -> Choice:
    places = [place] if place else source.places()
    if not places or source.adata.n_obs == 0 or (source.adata.n_vars == 0 and not places[0].startswith("obsm")):
        raise ValueError(
            f"Modality {source.name!r} is empty: it has no cells, no features, or no values in X, layers or raw. "
            "Leave it out with `modalities`."
        )
    options: list[tuple[Any, ...]] = []
    for option in places:
        matrix, names, columns = source.open(option)
        sample, void = probe(matrix)
        encoding = detect_encoding(sample)
        # A layer of zeros and ones is a mask or a binarised copy, and one of zeros is a placeholder.
        rank = (
            FORMS.index(encoding.form) if (sample.nnz and sample.max() > 1) or (option == "X" and sample.nnz) else 6.5
        )
        options.append((rank, len(options), option, matrix, names, columns, sample, void, encoding))
        if rank == 0:
            break
    _, _, place, matrix, names, columns, sample, void, encoding = min(options)
    is_embedding = place.startswith("obsm") and source.obsm_key is None
    hint = source.role if source.role in KINDS else None
    kind = "generic" if is_embedding else kind or detect_kind(hint, sample, encoding)
    if kind == "generic" and encoding.form != "signed":
        encoding = Encoding("normalised")  # Taken as it is.
    chosen = None if mask is None or is_embedding else _feature_mask(source, mask, place, names, columns)
    cells = np.arange(matrix.shape[0])
    assay = Assay(source.name, kind, place, matrix, encoding, names.to_numpy(dtype=object), cells, chosen)
    choice = Choice(assay, source, columns, {}).without(void, "all NaN")
    if kind == "adt" and chosen is None:
        choice = choice.without(control_features(pd.Index(choice.assay.feature_names)), "isotype controls or hashtags")
    return choice


def _feature_mask(source: Source, mask: Any, place: str, names: pd.Index, columns: np.ndarray) -> np.ndarray | None:
    if place.startswith("obsm") and isinstance(mask, str):
        return None
    values = np.asarray(source.adata.var[mask] if isinstance(mask, str) else mask)
    if values.dtype != bool or values.ndim != 1:
        raise ValueError(f"`mask_var` for modality {source.name!r} must be boolean, with one value for each feature.")
    if len(values) == source.adata.n_vars and not place.startswith("obsm"):
        values = names.isin(source.adata.var_names[values]) if place == "raw" else values[columns]
    if len(values) != len(names):
        raise ValueError(
            f"`mask_var` has {len(values)} values, but modality {source.name!r} has {len(names)} features. "
            "Give a mapping from modality to mask."
        )
    if not values.any():
        raise ValueError(f"`mask_var` selects no feature of modality {source.name!r}.")
    return values


def _drop_copies(choices: list[Choice], named: set[str], left_out: dict[str, str]) -> list[Choice]:
    """Keep one of each group of modalities that are one measurement: the one named, or the nearest to raw counts."""

    def preference(choice: Choice) -> tuple[bool, int, bool, int]:
        assay = choice.assay
        derived = assay.name.lower() in {"sct", "integrated", "unspliced"}
        return assay.name not in named, FORMS.index(assay.encoding.form), derived, -assay.matrix.shape[1]

    kept: list[Choice] = []
    for choice in sorted(choices, key=preference):
        if original := next((other for other in kept if _same_measurement(choice, other)), None):
            left_out[choice.assay.name] = f"a second copy of {original.assay.name!r}"
        else:
            kept.append(choice)
    return kept


def _same_measurement(a: Choice, b: Choice) -> bool:
    kinds = {a.assay.kind, b.assay.kind}
    if a.source.adata is b.source.adata or len(kinds - {"generic"}) > 1:
        return False
    if kinds == {"atac"}:
        return _same_depths(a, b)
    first, second = a.source.adata.var_names, b.source.adata.var_names
    # Names such as "0", "PC_1" or "feature2" say nothing about what was measured.
    telling = first[:100].str.replace(r"\d+$", "", regex=True).nunique() > len(first[:100]) / 2
    both_rna = a.source.role == b.source.role == "rna" and "rna" in kinds
    return (telling or both_rna) and bool(first.isin(second).sum() > 0.5 * min(len(first), len(second)))


def _same_depths(a: Choice, b: Choice) -> bool:
    """Tell whether two sets of peaks come from the same fragments: they share no names, but the cells' depths."""
    cells = a.source.adata.obs_names.intersection(b.source.adata.obs_names)[:_PROBE_ROWS]
    if len(cells) < 3:
        return False
    depths = []
    for choice in (a, b):
        rows = choice.source.adata.obs_names.isin(cells)
        opened = choice.assay.matrix.keep_rows(rows).read() > 0
        depths.append(pd.Series(np.asarray(opened.sum(1)).ravel(), choice.source.adata.obs_names[rows]))
    return bool(depths[0].corr(depths[1], method="spearman") > 0.95)
