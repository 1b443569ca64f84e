"""What each command does."""

from __future__ import annotations

import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import mucluster as mc

from .._quiet import scanpy_setting
from ._outputs import check_outputs, write_outputs

if TYPE_CHECKING:
    from mudata import MuData

_CONNECT_SECONDS = 10  # Dask's own 30 is long to wait for a mistyped address.


def demo(arguments: Namespace) -> None:
    """Cluster simulated cells with both tools, and compare with the truth."""
    mdata = mc.datasets.simulate(arguments.cells, rare_types=[max(1, arguments.cells // 100)], rng=arguments.rng)
    truth = mdata.obs["cell_type"]
    print(f"Simulated {mdata.n_obs} cells of {truth.nunique()} types, with {' and '.join(mdata.mod)} counts.")
    for tool in (mc.tl.scunc, mc.tl.plnmfg):
        start = time.perf_counter()
        tool(mdata, device=arguments.device, rng=arguments.rng)
        seconds = time.perf_counter() - start
        labels = mdata.obs[tool.__name__]
        print(f"{tool.__name__}: {labels.nunique()} clusters, ARI {mc.metrics.ari(truth, labels):.3f}, {seconds:.1f} s")


def run(arguments: Namespace) -> None:
    """Cluster a file."""
    check_outputs(arguments)
    options = {
        "n_clusters": arguments.n_clusters,
        "modalities": _by_modality(arguments.modalities),
        "layer": _name_or_pairs(arguments.layer),
        "use_rep": _name_or_pairs(arguments.use_rep),
        "mask_var": _name_or_pairs(arguments.mask_var),
        "mask_obs": arguments.mask_obs,
        "keep_empty": arguments.keep_empty,
        "batch_key": arguments.batch_key,
        "weights": _weights(arguments.weights),
        "neighbors_key": arguments.neighbors_key,
        "preset": arguments.preset,
        "device": arguments.device,
        "rng": arguments.rng,
        "overwrite": arguments.overwrite,
    }
    if arguments.tool == "both":
        keys = {tool: f"{arguments.key_added}_{tool}" if arguments.key_added else tool for tool in ("scunc", "plnmfg")}
    else:
        keys = {arguments.tool: arguments.key_added or arguments.tool}
    with _speaking(arguments):
        with _opened(arguments) as mdata:
            for tool, key in keys.items():
                getattr(mc.tl, tool)(mdata, key_added=key, **options)
        write_outputs(mdata, list(keys.values()), arguments)


def ingest(arguments: Namespace) -> None:
    """Map a file to a reference."""
    check_outputs(arguments)
    from .._io._files import read_any
    from .._io._stored import default_key

    with _speaking(arguments):
        reference = read_any(arguments.reference, backed=True)
        key = arguments.key or default_key(reference)
        with _opened(arguments) as query:
            mc.tl.ingest(
                query,
                reference,
                key=key,
                obs=list(_pairs(arguments.obs) or ()),
                layer=_name_or_pairs(arguments.layer),
                min_confidence=arguments.min_confidence,
                keep_empty=arguments.keep_empty,
                batch_key=arguments.batch_key,
                device=arguments.device,
                rng=arguments.rng,
                key_added=arguments.key_added,
                overwrite=arguments.overwrite,
            )
        del reference
        write_outputs(query, [arguments.key_added or key], arguments)


def annotate(arguments: Namespace) -> None:
    """Name the clusters of a file."""
    check_outputs(arguments)
    from .._io._handler import DataHandler
    from .._io._labelled import read_labels
    from .._io._names_table import read_names
    from .._io._stored import default_key

    with _speaking(arguments):
        with _opened(arguments) as mdata:
            key = arguments.key or default_key(mdata)
            clusters = read_labels(DataHandler(mdata), key, "key").cat.categories.astype(str)
            names = read_names(arguments.names, list(clusters))
            mc.tl.annotate(mdata, names, key=key, key_added=arguments.key_added, overwrite=arguments.overwrite)
        write_outputs(mdata, [arguments.key_added], arguments)


@contextmanager
def _speaking(arguments: Namespace) -> Iterator[None]:
    """Log what is used. Of Python's warnings only mucluster's own are shown, as plain lines."""
    from sklearn.exceptions import ConvergenceWarning

    # Standard error is kept for the one message of a failure.
    output = scanpy_setting("logfile", sys.stdout)
    level = scanpy_setting("verbosity", 0 if arguments.quiet else 2)
    with warnings.catch_warnings(), level, output:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ConvergenceWarning)
        warnings.showwarning = _log_warning
        yield


def _log_warning(message: Warning | str, *_: object, **__: object) -> None:
    from .. import _log

    _log.warning(str(message))


@contextmanager
def _opened(arguments: Namespace) -> Iterator[MuData]:
    """Read the input, with a Dask client for as long as it is being worked on if a scheduler was given."""
    from .._io._files import as_mudata, read_any, read_streamed
    from .._io._r_names import with_r_names

    with ExitStack() as stack:
        if arguments.stream or arguments.scheduler:
            mdata = read_streamed(arguments.input)
        else:
            mdata = as_mudata(read_any(arguments.input))
        if arguments.scheduler:
            from distributed import Client

            stack.enter_context(Client(arguments.scheduler, timeout=_CONNECT_SECONDS))
        yield with_r_names(mdata)


def _pairs(text: str | None) -> dict[str, str | None] | None:
    if text is None:
        return None
    pairs = {}
    for item in text.split(","):
        name, _, value = item.partition("=")
        pairs[name.strip()] = value.strip() or None
    return pairs


def _by_modality(text: str | None) -> dict[str, str | None] | None:
    from .._io._r_names import r_name

    pairs = _pairs(text)
    return None if pairs is None else {r_name(name): value for name, value in pairs.items()}


def _name_or_pairs(text: str | None) -> str | dict[str, str | None] | None:
    return _by_modality(text) if text and "=" in text else text


def _weights(text: str | None) -> dict[str, float] | None:
    pairs = _by_modality(text)
    try:
        return None if pairs is None else {name: float(value or "") for name, value in pairs.items()}
    except ValueError:
        raise ValueError(f"--weights takes pairs such as rna=2,adt=1, not {text!r}.") from None
