"""One self-contained HTML page about a clustered object."""

from __future__ import annotations

import base64
import io
from html import escape
from importlib import metadata

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mudata import MuData

import mucluster as mc

from .._io._handler import DataHandler
from .._io._slots import own_suffixes

_N_MARKERS = 6  # They fit on one line of the table.
_MOST_WITH_TWO_DOTS = 30  # Clusters. More get one marker of each modality in the dot plot.
_DOUBTFUL = 0.8  # A cluster's mean confidence. Below it, a fifth of its cells would get another type.
_PAGE_DPI = 105  # The plots' text is then about as large as the page's.
_IMAGE_DPI = 150  # Finer than the page, for dense screens.
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: white; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: break-word }
h2 { border-bottom: 2px solid #d5dbe3; margin-top: 2.5rem }
img { max-width: 100% }
div img { max-width: none }
figure { margin: 0 }
figure img { max-width: 33rem; vertical-align: top }
div { overflow-x: auto }
table { border-collapse: collapse; font-size: 14px }
th, td { text-align: left; vertical-align: top; padding: .25rem .7rem; border-bottom: 1px solid #e3e7ec }
"""


def render(mdata: MuData, keys: list[str], name: str, *, overwrite: bool) -> str:
    """Return the page. It has no script and loads nothing, and every name from the data is escaped."""
    title = escape(f"Clusters of {name}")
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>{_STYLE}</style></head><body><h1>{title}</h1>
{"".join(_section(mdata, key, overwrite=overwrite) for key in keys)}
<p>Made with mucluster {escape(metadata.version("mucluster"))}.</p></body></html>
"""


def _section(mdata: MuData, key: str, *, overwrite: bool) -> str:
    labels = mdata.obs[key]
    quality = mc.tl.quality(mdata, key=key, overwrite=overwrite)
    quality.insert(2, "confidence", mdata.obs[f"{key}_confidence"].groupby(labels, observed=True).mean())
    parts = [
        f"<h2>{escape(key)}: {labels.nunique()} clusters in {labels.notna().sum():,} cells</h2>",
        _attention(mdata, key, quality),
        _levels(mdata, key),
        _quality(quality),
        _markers(mdata, key),
        _batches(mdata, key),
        _splits(mdata, key),
        _inputs(mdata, key),
    ]
    return "\n".join(parts)


def _attention(mdata: MuData, key: str, quality: pd.DataFrame) -> str:
    record = mdata.uns[key]
    notes = [f"Modality {name} was left out: {reason}." for name, reason in record["left_out"].items()]
    notes += [f"{n_cells:,} barcodes were set aside: {reason}." for reason, n_cells in record["set_aside"].items()]
    faults = quality[quality["verdict"] != "ok"]
    notes += [f"Cluster {row.Index} ({row.n_cells:,} cells): {row.verdict}." for row in faults.itertuples()]
    doubtful = quality.index[quality["confidence"] < _DOUBTFUL]
    if len(doubtful):
        notes.append(
            f"These clusters have no sharp border, with a confidence under {_DOUBTFUL}: {', '.join(doubtful)}."
        )
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f"<h3>What needs attention</h3>{f'<ul>{items}</ul>' if notes else '<p>No check found a fault.</p>'}"


def _levels(mdata: MuData, key: str) -> str:
    own = own_suffixes(DataHandler(mdata), key)
    columns = {"lineages": f"{key}_coarse", "types": key, "states": f"{key}_fine"}
    columns = {level: name for level, name in columns.items() if name == key or name.removeprefix(f"{key}_") in own}
    images = []
    for level, name in columns.items():
        if name != key and mdata.obs[name].nunique() == mdata.obs[key].nunique():
            continue
        title = f"{mdata.obs[name].nunique()} {level}: {name}"
        images.append(_image(mc.pl.embedding(mdata, name, key=key, title=title, show=False), f"UMAP of the {level}"))
    note = (
        "Each level is nested in the one before, and is left out if it is the same. A lineage's clusters share a hue."
    )
    return f"<h3>Levels</h3><p>{note}</p><figure>{''.join(images)}</figure>"


def _quality(quality: pd.DataFrame) -> str:
    table = quality.reset_index()
    for name in table.filter(regex="^(depth|features)_"):
        table[name] = table[name].map("{:,.0f}".format, na_action="ignore")
    note = "The confidence is each cluster's mean, and the other measures are its medians."
    return f"<h3>Quality</h3><p>{note}</p>{_table(table)}"


def _markers(mdata: MuData, key: str) -> str:
    n_clusters = mdata.obs[key].nunique()
    markers = mc.tl.markers(mdata, _N_MARKERS, key=key) if n_clusters > 1 else pd.DataFrame()
    if markers.empty:
        return "<h3>Markers</h3><p>No feature sets a cluster apart.</p>"
    table = markers.pivot_table("feature", "cluster", "modality", _join, observed=True, sort=False).sort_index()
    plot = mc.pl.dotplot(mdata, key=key, n_features=2 if n_clusters <= _MOST_WITH_TWO_DOTS else 1, show=False)
    image = _image(plot, "Dot plot of the markers")
    return f"<h3>Markers</h3><div>{image}</div>{_table(table.rename_axis(columns=None).reset_index())}"


def _join(names: pd.Series) -> str:
    return ", ".join(map(str, names))


def _batches(mdata: MuData, key: str) -> str:
    batch_key = mdata.uns[key]["params"].get("batch_key")
    if batch_key is None:
        return ""
    cells = _image(mc.pl.embedding(mdata, batch_key, key=key, show=False), "UMAP of the batches")
    shares = _image(mc.pl.composition(mdata, key=key, show=False), "Each batch's shares of the clusters")
    return f"<h3>Batch mixing</h3><p>Corrected for {escape(batch_key)}.</p><figure>{cells}</figure>{shares}"


def _splits(mdata: MuData, key: str) -> str:
    splits = mc.tl.splits(mdata, key=key)
    shown = splits.drop(columns=["found_in", "depth", "distance", "overlap", "score", "n_left", "n_right"])
    return f"""<h3>Splits</h3><p>Lineages split into types and states from left to right. Each split has its
significance, in standard errors, each modality's share of the gap, and the features that are raised on each side.</p>
{_image(mc.pl.merge_tree(mdata, key=key, show=False), "Merge tree")}{_table(shown)}"""


def _inputs(mdata: MuData, key: str) -> str:
    inputs = pd.DataFrame([{"modality": name, **used} for name, used in mdata.uns[key]["modalities"].items()])
    inputs["features_left_out"] = [
        "; ".join(f"{len(names)} ({reason})" for reason, names in entry.items())
        for entry in inputs["features_left_out"]
    ]
    return f"""<h3>Inputs</h3>{_table(inputs)}<p>How much of what sets each cluster apart comes from each modality:</p>
{_image(mc.pl.modality_weights(mdata, key=key, show=False), "Modality weights by cluster")}"""


def _table(table: pd.DataFrame) -> str:
    table = table.rename(columns=lambda name: name.removeprefix("n_").replace("_", " "))
    with pd.option_context("display.max_colwidth", None):
        return (
            f"<div>{table.to_html(index=False, border=0, na_rep='', float_format='{:.2f}'.format, escape=True)}</div>"
        )


def _image(axes: Axes | list[Axes] | None, description: str) -> str:
    assert axes is not None  # A plot that is not shown returns its axes.
    figure = (axes[0] if isinstance(axes, list) else axes).figure
    assert isinstance(figure, Figure)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_IMAGE_DPI)
    plt.close(figure)
    source = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return f'<img alt="{description}" width="{figure.get_figwidth() * _PAGE_DPI:.0f}" src="{source}">'
