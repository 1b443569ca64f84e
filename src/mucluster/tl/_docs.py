"""Document the arguments and the slots that both tools share."""

from __future__ import annotations

import inspect
from collections.abc import Callable

_COMMON = """\
data
    A MuData, or an AnnData whose `var["feature_types"]` or `obsm["protein_expression"]` tells modalities apart.
n_clusters
    The exact number of clusters. None finds it from the data.
modalities
    The modalities to use, or a mapping from each to its kind: `"rna"`, `"atac"`, `"adt"` or `"generic"`. None uses
    all that describe cell state, and detects their kinds.
layer
    The layer to read, or a mapping by modality; `"X"` and `"raw"` name those slots. None takes the matrix that is
    nearest to raw counts. A single name applies to the modalities that have it, as in the next two.
use_rep
    An entry of a modality's `obsm` to use as it is, or a mapping by modality.
mask_var
    The features to use, as a boolean array or the name of a `var` column, or a mapping by modality. None chooses.
mask_obs
    The cells to cluster, as a boolean array or the name of an `obs` column. Features are chosen and reduced on
    those cells alone, and the other cells get missing values.
batch_key
    An `obs` column, global or in a modality, whose effect is to be removed between mutual nearest neighbours
    (:ref:`Haghverdi et al. 2018 <haghverdi>`).
weights
    A fixed weight for each modality. None learns them.
preset
    `"paper"` replaces the defaults below with the published settings. A parameter that you pass is kept, unless it is
    None.
device
    `"cpu"`, `"cuda"`, `"cuda:<index>"`, or `"auto"` for a GPU if one works.
rng
    A seed or a numpy generator. The same seed on the same machine gives the same labels.
key_added
    The name of the result, by default that of the tool.
copy
    Whether to return a changed copy, and leave `data` as it is.
overwrite
    Whether to replace slots that mucluster did not write. An earlier result of the same name is always replaced.
keep_empty
    Whether to cluster the barcodes that look like empty droplets. If not, they get no label and a confidence of 0."""

_GRAPH = """\
neighbors_key
    A graph of your own to find the clusters in, by its key in `uns`, as :func:`scanpy.pp.neighbors` or muon's WNN
    stored it. A modality's graph can be named as in `"rna:neighbors"`. None builds a Jaccard graph.
n_neighbors
    The neighbours of each cell in the Jaccard graph, counting itself.
resolution
    The resolution of Leiden (:ref:`Traag et al. 2019 <traag>`) for the micro-clusters. It need only be too high.
flavor
    The Leiden implementation: `"igraph"` or `"leidenalg"`.
merge_rule
    How a pair of clusters is scored, from 0 to 1: `"evidence"` keeps it apart if it has a valley and is clearly
    separate. `"dip"` is the p-value of the dip test (:ref:`Hartigan and Hartigan 1985 <hartigan>`) on
    the line through the centres.
merge_threshold
    Pairs merge while their score reaches this. Lower gives fewer clusters; above 1, nothing merges.
look_again
    Whether to look for more types inside each cluster, with features and components of its own. That is not done with
    `neighbors_key`, or with the `"dip"` rule.
max_cells
    The method learns from this many cells, plus the rare groups that such a sample would miss. The first clusters are
    sought in as many, and in no fewer than 15,000. All cells are there when the clusters are looked into."""

_RETURNS = """\
A changed copy if `copy=True`, otherwise None. With `key` for `key_added`, it sets:

`obs[key]`
    The types, `"0"` for the largest; also in each modality's `obs`.
`obs[f"{key}_coarse"]`, `obs[f"{key}_fine"]`
    The lineages that hold those types, and the states within them; also in each modality's `obs`.
`obs[f"{key}_confidence"]`, `obs[f"{key}_weight_{modality}"]`
    How sure each label is, and how much of the evidence for it each modality gave, from 0 to 1.
`obsm[f"X_{key}"]`
    The joint embedding.
`obsp[f"{key}_connectivities"]`, `obsp[f"{key}_distances"]`
    Its graph. Pass `neighbors_key=key` to scanpy, and `neighbors_key=f"{key}_muon"` to `muon.tl.umap`.
`uns[key]`
    The parameters, what each modality used, the loss history, the merge tree and the fitted model."""


def shared_docs[F: Callable[..., object]](function: F) -> F:
    """Fill in the parts of a docstring that both tools share."""
    text = inspect.getdoc(function) or ""
    for name, part in {"common": _COMMON, "graph": _GRAPH, "returns": _RETURNS}.items():
        text = text.replace(f"<{name}>", part)
    function.__doc__ = text
    return function
