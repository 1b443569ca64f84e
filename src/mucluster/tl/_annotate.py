from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from .. import _log
from .._checks import examples
from .._describe._expression import Expression
from .._describe._names import FeatureNames
from .._describe._naming import Marker, name_clusters
from .._describe._sums import Sums
from .._io._handler import DataHandler
from .._io._labelled import Labelled, read_labels
from .._io._schema import write_note
from .._io._slots import check_free, check_writable, earlier_slots, label_slots
from .._io._stored import default_key, is_record, source_key
from .._io._write import Slots, write
from .._quiet import LIBRARY_LOCK


def annotate(
    data: MuData | AnnData,
    names: Mapping[str | int, str | None] | Mapping[str, Collection[str]] | pd.Series,
    *,
    key: str | None = None,
    key_added: str = "cell_type",
    copy: bool = False,
    overwrite: bool = False,
) -> MuData | AnnData | None:
    """Name, merge and drop clusters, from your names for them or from lists of markers.

    Parameters
    ----------
    data
        A clustered object.
    names
        Either a name for each cluster: `{"0": "T", "3": "T", "9": None}` merges two clusters and drops a third, whose
        cells stay in the object without a label.

        Or markers for each name: `{"NK": ["NKG7", "CD56", "CD3-"]}`. They are genes or proteins, and one that ends in
        `-` must be absent. `"rna:CD4"` names the modality. A cluster is named only if one list fits it clearly.

        A cluster that gets no name keeps its label.
    key
        The result to name, or any `obs` column of labels. It can be left out if the object holds one result.
    key_added
        The name of the new column.
    copy
        Whether to return a changed copy, and leave `data` as it is.
    overwrite
        Whether to replace slots that mucluster did not write. An earlier result of the same name is always replaced.

    Returns
    -------
    A changed copy if `copy=True`, otherwise None. It sets `obs[key_added]`, also in each modality's `obs`. From
    markers, `uns[key_added]["evidence"]` has each cluster's `best` name and its `rival`, with scores from 0 to 1.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4)
    >>> mc.tl.scunc(mdata)
    >>> mc.tl.annotate(mdata, {"0": "T", "1": "T", "3": None}, key_added="named")
    >>> list(mdata.obs["named"].cat.categories)
    ['T', '2']
    """
    with LIBRARY_LOCK:
        handler = DataHandler(data)
        key = default_key(data) if key is None else key
        labels = read_labels(handler, key, "key")
        check_writable(handler, key_added, copy=copy)
        if is_record(data.uns.get(key_added)):
            raise ValueError(f"`key_added` {key_added!r} names a fit, whose other slots describe its own labels.")
        if not overwrite:
            check_free(label_slots(handler, key_added), earlier_slots(handler, key_added))
    if not isinstance(names, Mapping | pd.Series) or not len(names):
        raise ValueError("`names` must map clusters to names, or names to lists of markers.")

    clusters = labels.cat.categories.astype(str)
    record = write_note("annotate", source_key(data, key))
    if all(pd.api.types.is_list_like(value) for _, value in names.items()):
        evidence = _by_markers(handler, key, names).set_axis(pd.Index(clusters, object, name="cluster"))
        record["evidence"] = evidence
        given = dict(evidence.loc[evidence["is_clear"], "best"])
    else:
        given = _by_cluster(names, clusters)

    with LIBRARY_LOCK:
        codes, categories = pd.factorize(np.array([given.get(cluster, cluster) for cluster in clusters], object))
        named = pd.Categorical.from_codes(codes, pd.Index(categories, object))
        rows = labels.cat.codes.to_numpy(dtype=int)
        slots = Slots(positions=np.arange(len(rows)), rows=rows, labels=named, record=record)
        written = write(handler, key_added, slots, copy=copy)
        unnamed = [cluster for cluster in clusters if cluster not in given]
        _log.info(f"named {len(given)} of {len(clusters)} clusters and added {key_added!r} (obs)")
        if unnamed:
            _log.info(f"    {examples(unnamed, 20)} keep their labels")
    return written


def _by_cluster(names: Mapping | pd.Series, clusters: pd.Index) -> dict[str, str | None]:
    """Check a mapping from cluster to name."""
    given: dict[str, str | None] = {}
    for cluster, name in names.items():
        if str(cluster) not in clusters:
            raise KeyError(
                f"`names`: there is no cluster {str(cluster)!r}. They are {examples(clusters, 12)}. "
                "To give markers, put each name's in a list."
            )
        is_dropped = pd.api.types.is_scalar(name) and pd.isna(name)
        if not is_dropped and not (isinstance(name, str) and name.strip()):
            raise ValueError(f"`names`: cluster {str(cluster)!r} needs a name, or None to drop it, not {name!r}.")
        if str(cluster) in given:
            raise ValueError(f"`names` has cluster {str(cluster)!r} twice.")
        given[str(cluster)] = None if is_dropped else name
    if all(given.get(cluster, cluster) is None for cluster in clusters):
        raise ValueError("`names` drops every cluster.")
    return given


def _by_markers(handler: DataHandler, key: str, lists: Mapping | pd.Series) -> pd.DataFrame:
    """Return the evidence for each cluster."""
    cells = Labelled.read(handler, key, None)
    modalities = cells.views.modalities
    feature_names = FeatureNames(modalities)
    parsed = {str(name): [Marker.parse(str(text), feature_names) for text in own] for name, own in lists.items()}
    unknown = dict.fromkeys(marker.name for own in parsed.values() for marker in own if not marker.features)
    known = {name: [marker for marker in own if marker.features] for name, own in parsed.items()}
    usable = {name: own for name, own in known.items() if any(marker.is_positive for marker in own)}
    if not usable:
        raise KeyError(f"`names`: no list has a positive marker that the data has. It lacks {examples(unknown, 8)}.")
    if unknown:
        _log.warning(f"ignored the markers that the data lacks: {examples(unknown, 20)}")
    if len(usable) < len(known):
        _log.warning(f"no positive marker is left for {examples(known.keys() - usable.keys(), 20)}")

    used = {feature.modality for own in usable.values() for marker in own for feature in marker.features}
    moments = {
        name: Sums.read(
            Expression.of(modalities[name]), cells.clusters, len(cells.names), cells.views.batches
        ).by_cluster()
        for name in used
    }
    return name_clusters(usable, moments, [name for name in used if modalities[name].kind == "adt"])
