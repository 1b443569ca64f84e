"""Read a table of clusters and their names, as a spreadsheet saves it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection
from pathlib import Path

from .._checks import examples

DROP = "drop"
"""In place of a name. A blank is a row that has not been filled in yet."""


def read_names(path: Path, clusters: Collection[str]) -> dict[str, str | None]:
    """Return the name of each cluster that has one, and None for those to drop. A header is skipped."""
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
    separator = re.search(r"[,;\t]", re.sub(r'"[^"]*"|(?<=\d),(?=\d+[;\t])', "", text))
    if separator is None:
        raise ValueError(f"{path} needs two columns, the cluster and its name, parted by commas, semicolons or tabs.")
    lines = csv.reader(io.StringIO(text), delimiter=separator[0])
    rows = [[cell.strip() for cell in row] for row in lines if any(cell.strip() for cell in row)]
    if rows and _find(rows[0][0], clusters) is None and not rows[0][0][:1].isdigit():
        rows = rows[1:]

    names: dict[str, str | None] = {}
    seen = set()
    for label, *others in rows:
        cluster = _find(label, clusters)
        if cluster is None:
            raise ValueError(f"{path} names cluster {label!r}, but the clusters are {examples(clusters, 12)}.")
        if cluster in seen:
            raise ValueError(
                f"{path} has cluster {cluster!r} twice. A spreadsheet turns 4.10 into 4.1: make that column text."
            )
        if any(others[1:]):
            raise ValueError(
                f"{path} has more than two columns in the row of {label!r}. Put a name with a comma in quotes."
            )
        seen.add(cluster)
        if any(others):
            names[cluster] = None if others[0].casefold() == DROP else others[0]
    if not names:
        raise ValueError(f"{path} gives no cluster a name.")
    return names


def _find(label: str, clusters: Collection[str]) -> str | None:
    """Undo what a spreadsheet does to a label that looks like a number: 4.0 becomes 4, or 4.1 becomes 4,1."""
    spellings = (label, label.replace(",", "."), f"{label}.0")
    return next((spelling for spelling in spellings if spelling in clusters), None)
