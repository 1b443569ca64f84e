from __future__ import annotations

import pandas as pd
from anndata import AnnData
from mudata import MuData

from .._io._handler import DataHandler
from .._io._labelled import read_labels
from .._io._stored import labels_column, result_key, used_batch_key


def composition(
    data: MuData | AnnData, sample_key: str | None = None, *, key: str | None = None, groupby: str | None = None
) -> pd.DataFrame:
    """Count each sample's cells in each cluster.

    The cells of one sample are not independent, so test differences in abundance with pertpy, and not on these counts.

    Parameters
    ----------
    data
        A clustered object.
    sample_key
        An `obs` column of samples, by default the fit's `batch_key`.
    key
        The result to count. It can be left out if the object holds one.
    groupby
        An `obs` column of your own, such as one from :func:`~mucluster.tl.annotate`, in place of the result's labels.

    Returns
    -------
    A table of samples x clusters. Cells without a label or a sample are not counted.

    Examples
    --------
    >>> import mucluster as mc
    >>> mdata = mc.datasets.simulate(600, n_types=4, n_batches=2)
    >>> mc.tl.composition(mdata, "batch", groupby="cell_type").shape
    (2, 4)
    """
    handler = DataHandler(data)
    column, argument = labels_column(data, key, groupby)
    labels = read_labels(handler, column, argument)
    sample_key = sample_key or used_batch_key(handler, result_key(data, key, groupby))
    if sample_key is None:
        raise ValueError("Name the column of samples in `sample_key`: the fit was given no `batch_key`.")
    samples = read_labels(handler, sample_key, "sample_key")
    return pd.crosstab(samples.array, labels.array, rownames=[sample_key], colnames=[column])
