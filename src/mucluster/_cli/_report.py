"""One self-contained HTML page about a clustered object."""

from __future__ import annotations

import base64
import io
from html import escape
from importlib import metadata

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

import mucluster as mc

from .._math._backend import Backend
from .._math._sample import sample_by_group

_UMAP_CELLS = 15_000  # More dots would only cover each other.
_UMAP_CELLS_PER_CLUSTER = 50  # Over two lists of neighbours, so that a rare cluster keeps its own place.
_N_MARKERS = 6  # They fit on one line of the table.
_PAGE_DPI = 105  # The plots' text is then about as large as the page's.
_IMAGE_DPI = 150  # Finer than the page, for dense screens.
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h2 { border-bottom: 2px solid #d5dbe3; margin-top: 2.5rem }
img { max-width: 100% }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px }
th, td { text-align: left; vertical-align: top; padding: .25rem .7rem; border-bottom: 1px solid #e3e7ec }
"""


def render(mdata: MuData, keys: list[str], name: str) -> str:
    """Return the page. It has no script and loads nothing, and every name from the data is escaped."""
    title = escape(f"Clusters of {name}")
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>
{"".join(_section(mdata, key) for key in keys)}
<p>Made with mucluster {escape(metadata.version("mucluster"))}.</p></body></html>
"""


def _section(mdata: MuData, key: str) -> str:
    record = mdata.uns[key]
    labels = mdata.obs[key]
    inputs = pd.DataFrame([{"modality": name, **used} for name, used in record["modalities"].items()])
    inputs["features_left_out"] = [
        "; ".join(f"{len(names)} ({reason})" for reason, names in entry.items())
        for entry in inputs["features_left_out"]
    ]
    inputs.columns = inputs.columns.str.removeprefix("n_").str.replace("_", " ")
    notes = [f"Left out {name}: {reason}." for name, reason in record["left_out"].items()]
    if "batch_key" in record["params"]:
        notes.append(f"Corrected for {record['params']['batch_key']}.")
    return f"""<h2>{escape(key)}: {record["n_clusters"]} clusters in {labels.notna().sum():,} cells</h2>
<h3>Inputs</h3>{_table(inputs)}<p>{escape(" ".join(notes))}</p>
<h3>UMAP</h3>{_image(_umap(mdata, key), "UMAP of the cells, coloured by cluster")}
<h3>Clusters and their markers</h3>{_table(_clusters(mdata, key))}
<h3>Modality weights</h3><p>How much of what sets each cluster apart comes from each modality.</p>
{_image(mc.pl.modality_weights(mdata, key=key, show=False), "Modality weights by cluster")}
<h3>Merge tree</h3><p>Lineages split into types and states from left to right. Each split has its significance, in
standard errors.</p>{_image(mc.pl.merge_tree(mdata, key=key, show=False), "Merge tree")}
"""


def _umap(mdata: MuData, key: str) -> Axes | None:
    """Draw a sample of the cells that has some from every cluster."""
    clusters = mdata.obs[key].cat.codes.to_numpy(dtype=int)
    sizes = np.bincount(clusters[clusters >= 0])
    limits = np.maximum(sizes * _UMAP_CELLS // sizes.sum(), _UMAP_CELLS_PER_CLUSTER)
    rows = sample_by_group(clusters, limits, Backend.create())
    sample = AnnData(obs=mdata.obs[[key]].iloc[rows], obsm={f"X_{key}": mdata.obsm[f"X_{key}"][rows]})
    return mc.pl.embedding(sample, key=key, show=False)


def _clusters(mdata: MuData, key: str) -> pd.DataFrame:
    confidence = mdata.obs[f"{key}_confidence"].groupby(mdata.obs[key], observed=True)
    table = pd.DataFrame({"cells": confidence.size(), "mean confidence": confidence.mean()})
    if len(table) > 1:
        for name, markers in mc.tl.markers(mdata, _N_MARKERS, key=key).groupby("modality", sort=False):
            table[f"{name} markers"] = (
                markers["feature"].astype(str).groupby(markers["cluster"], observed=False).agg(", ".join)
            )
    return table.rename_axis("cluster").reset_index()


def _table(table: pd.DataFrame) -> str:
    with pd.option_context("display.max_colwidth", None):
        return (
            f"<div>{table.to_html(index=False, border=0, na_rep='', float_format='{:.2f}'.format, escape=True)}</div>"
        )


def _image(axes: Axes | None, description: str) -> str:
    assert axes is not None  # A plot that is not shown returns its axes.
    figure = axes.figure
    assert isinstance(figure, Figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_IMAGE_DPI)
    plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<img alt="{description}" width="{figure.get_figwidth() * _PAGE_DPI:.0f}" src="{source}">'
